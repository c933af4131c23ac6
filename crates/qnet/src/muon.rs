//! Muon (Jordan et al. 2024): a convolution steps along its mean gradient, with the singular values evened out.
//!
//! A screen's background gives that gradient a few huge directions. Adam follows those, and is slow to learn the rest.

use anyhow::Result;
use dqn_recipe::{OptimizerConfig, OptimizerKind};
use tch::Tensor;

use crate::parallel;

/// Each iteration maps a singular value s to a s + b s^3 + c s^5, which drives it towards 1.
const COEFFICIENTS: [f64; 3] = [3.4445, -4.775, 2.0315];
const ITERATIONS: usize = 4;

/// Views of a convolution's weight and of its mean gradient, with a row for each output channel.
struct Matrix {
    weight: Tensor,
    mean: Tensor,
}

pub struct Muon {
    scale: f64,
    matrices: Vec<Matrix>,
}

impl Muon {
    pub fn new(config: &OptimizerConfig, weights: &[Tensor], means: &[Tensor]) -> Result<Self> {
        let scale = if config.kind == OptimizerKind::Adam { config.muon_scale } else { 0.0 };
        let convolutions = weights.iter().zip(means).filter(|(weight, _)| scale > 0.0 && weight.dim() == 4);
        let matrix = |(weight, mean): (&Tensor, &Tensor)| {
            Ok(Matrix { weight: weight.f_flatten(1, -1)?, mean: mean.f_flatten(1, -1)? })
        };
        Ok(Self { scale, matrices: convolutions.map(matrix).collect::<Result<_>>()? })
    }

    /// Runs `adam`, which updates the means, and replaces the step that it gave each convolution.
    pub fn around<T>(&mut self, schedule: &Tensor, adam: impl FnOnce() -> Result<T>) -> Result<T> {
        let before = self.matrices.iter().map(|matrix| matrix.weight.f_add_scalar(0.0));
        let before = before.collect::<Result<Vec<_>, _>>()?;
        let result = adam()?;
        let mut steps = Vec::new();
        for (matrix, before) in self.matrices.iter_mut().zip(before) {
            // An orthogonal matrix's entries are about one over this in size.
            let root = (matrix.weight.size().into_iter().max().unwrap_or(1) as f64).sqrt();
            steps.push((matrix, before, schedule.f_get(0)?.f_mul_scalar(self.scale * root)?));
        }
        let step = |(matrix, before, rate): (&mut Matrix, Tensor, Tensor)| {
            Ok(before.f_addcmul_out(&matrix.weight, &evened_out(&matrix.mean)?, &rate).map(drop)?)
        };
        parallel::map(steps.into_iter(), step).into_iter().collect::<Result<()>>()?;
        Ok(result)
    }
}

/// Newton-Schulz iterations.
fn evened_out(matrix: &Tensor) -> Result<Tensor> {
    let [a, b, c] = COEFFICIENTS;
    let mut matrix = matrix.f_div(&matrix.f_norm()?.f_add_scalar(1e-12)?)?;
    for _ in 0..ITERATIONS {
        let gram = matrix.f_mm(&matrix.f_tr()?)?;
        let factor = gram.f_mul_scalar(b)?.f_addmm_(&gram.f_mul_scalar(c)?, &gram)?;
        let _ = factor.f_diagonal(0, 0, 1)?.f_add_scalar_(a)?;
        matrix = factor.f_mm(&matrix)?;
    }
    Ok(matrix)
}
