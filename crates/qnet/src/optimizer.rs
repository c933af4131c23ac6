//! Adam and both RMSProps, over the flat buffer. With m and v the running means of the gradient g and of its square:
//!
//! | kind | step |
//! | --- | --- |
//! | Adam | rate x m' / (sqrt(v') + epsilon), where ' corrects for the start from zero |
//! | RMSProp | rate x g / sqrt(v + epsilon) |
//! | centred RMSProp | rate x g / sqrt(v - m^2 + epsilon) |

use anyhow::Result;
use dqn_recipe::{OptimizerConfig, OptimizerKind, Recipe};
use tch::Tensor;

use crate::{
    device::Backend,
    kernels::{self, Simd},
    shim,
};

/// The numbers that change from one update to the next. They are inputs, so that a captured graph follows them.
pub fn schedule(recipe: &Recipe, updates: u64) -> [f32; 2] {
    let (config, rate) = (&recipe.optimizer, recipe.learning_rate(updates));
    let filled = |decay: f64| 1.0 - decay.powf(updates as f64 + 1.0);
    let (rate, epsilon) = match config.kind {
        OptimizerKind::Adam => {
            let root = filled(config.square_decay).sqrt();
            (rate * root / filled(config.momentum_decay), config.epsilon * root)
        }
        _ => (rate, config.epsilon),
    };
    [-rate as f32, (epsilon as f32).max(f32::MIN_POSITIVE)]
}

pub struct Optimizer {
    config: OptimizerConfig,
    simd: Option<Simd>,
    pub mean: Tensor,
    pub square: Tensor,
}

impl Optimizer {
    pub(crate) fn new(config: &OptimizerConfig, weights: &Tensor, backend: Backend) -> Result<Self> {
        Ok(Self {
            config: config.clone(),
            simd: backend.simd,
            mean: weights.f_zeros_like()?,
            square: weights.f_zeros_like()?,
        })
    }

    /// `schedule` holds what [`schedule`] returned. The result is the gradient's norm before clipping, if it is clipped.
    pub fn step(&mut self, weights: &mut Tensor, gradient: &mut Tensor, schedule: &Tensor) -> Result<Option<Tensor>> {
        let limit = self.config.max_grad_norm;
        let norm = (limit > 0.0).then(|| gradient.f_norm()).transpose()?;
        if let Some(norm) = &norm {
            let _ = gradient.f_div_(&norm.f_div_scalar(limit)?.f_clamp_min(1.0)?)?;
        }
        match self.simd {
            Some(simd) => {
                let [weights, mean, square] = [weights, &mut self.mean, &mut self.square].map(shim::elements_mut);
                let (gradient, schedule) = (shim::elements(gradient)?, shim::elements(schedule)?.try_into()?);
                kernels::optimizer_step(simd, &self.config, schedule, gradient, [weights?, mean?, square?]);
            }
            None => self.step_with_torch(weights, gradient, schedule)?,
        }
        Ok(norm)
    }

    fn step_with_torch(&mut self, weights: &mut Tensor, gradient: &Tensor, schedule: &Tensor) -> Result<()> {
        let (rate, epsilon) = (schedule.f_get(0)?, schedule.f_get(1)?);
        let square = self.square.f_lerp_(&gradient.f_square()?, 1.0 - self.config.square_decay)?;
        let direction = match self.config.kind {
            OptimizerKind::Adam => {
                let mean = self.mean.f_lerp_(gradient, 1.0 - self.config.momentum_decay)?;
                mean.f_div(&square.f_sqrt()?.f_add_(&epsilon)?)?
            }
            OptimizerKind::Rmsprop => square.f_add(&epsilon)?.f_rsqrt_()?.f_mul_(gradient)?,
            OptimizerKind::CentredRmsprop => {
                let mean = self.mean.f_lerp_(gradient, 1.0 - self.config.square_decay)?;
                // Rounding can take the variance below zero.
                square.f_sub(&mean.f_square()?)?.f_relu_()?.f_add_(&epsilon)?.f_rsqrt_()?.f_mul_(gradient)?
            }
        };
        Ok(weights.f_addcmul_(&direction, &rate).map(drop)?)
    }
}
