//! Muon (Jordan et al. 2024): a convolution steps along its mean gradient, with the singular values evened out.
//!
//! A screen's background gives that gradient a few huge directions. Adam follows those, and is slow to learn the rest.

use anyhow::Result;
use dqn_recipe::{OptimizerConfig, OptimizerKind};
use tch::{Kind, Tensor};

/// Each iteration maps a singular value s to a s + b s^3 + c s^5, which drives it towards 1.
const COEFFICIENTS: [f64; 3] = [3.4445, -4.775, 2.0315];
const ITERATIONS: usize = 4;

/// One convolution's part of each buffer, with a row for each output channel.
struct Convolution {
    weight: Tensor,
    weight_before: Tensor,
    mean: Tensor,
    mean_transposed: Tensor,
    gram: Tensor,
    mixer: Tensor,
}

/// The operations are tiny, so their number sets the time. They work on small square matrices, all in one batch.
pub struct Muon {
    convolutions: Vec<Convolution>,
    /// Each mean times its transpose, padded with zeros.
    grams: Tensor,
    /// What turns each mean into its step, from the left.
    mixers: Tensor,
    identity: Tensor,
    step_scales: Tensor,
}

impl Muon {
    /// `None` where no weight takes Muon's step.
    pub fn new(config: &OptimizerConfig, weights: &[Tensor], means: &[Tensor]) -> Result<Option<Self>> {
        let is_wanted = config.kind == OptimizerKind::Adam && config.muon_scale > 0.0;
        let pairs: Vec<_> = weights.iter().zip(means).filter(|(weight, _)| is_wanted && weight.dim() == 4).collect();
        let Some(side) = pairs.iter().map(|(weight, _)| weight.size()[0]).max() else { return Ok(None) };
        let floats = (Kind::Float, weights[0].device());
        let grams = Tensor::f_zeros([pairs.len() as i64, side, side], floats)?;
        let mixers = grams.f_zeros_like()?;
        let (mut convolutions, mut step_scales) = (Vec::new(), Vec::new());
        for (index, (weight, mean)) in (0..).zip(pairs) {
            let (weight, mean) = (weight.f_flatten(1, -1)?, mean.f_flatten(1, -1)?);
            let (rows, columns) = weight.size2()?;
            let corner = |batch: &Tensor| batch.f_get(index)?.f_narrow(0, 0, rows)?.f_narrow(1, 0, rows);
            // An orthogonal matrix's entries are about one over this root in size.
            step_scales.push((config.muon_scale * (rows.max(columns) as f64).sqrt()) as f32);
            convolutions.push(Convolution {
                weight_before: weight.f_zeros_like()?,
                mean_transposed: mean.f_tr()?,
                gram: corner(&grams)?,
                mixer: corner(&mixers)?,
                weight,
                mean,
            });
        }
        let step_scales = Tensor::f_from_slice(&step_scales)?.f_view([-1, 1, 1])?.f_to_device(floats.1)?;
        Ok(Some(Self { convolutions, grams, mixers, identity: Tensor::f_eye(side, floats)?, step_scales }))
    }

    /// Runs `adam`, which updates the means, and replaces the step that it gave each convolution.
    pub fn around<T>(&mut self, schedule: &Tensor, adam: impl FnOnce() -> Result<T>) -> Result<T> {
        for each in &mut self.convolutions {
            each.weight_before.f_copy_(&each.weight)?;
        }
        let result = adam()?;
        for each in &self.convolutions {
            let _ = each.mean.f_mm_out(&each.gram, &each.mean_transposed)?;
        }
        // The constant keeps a mean of zeros from being divided by zero.
        let squared_norms = self.grams.f_diagonal(0, 1, 2)?.f_sum_dim_intlist(1, false, None)?.f_add_scalar_(1e-24)?;
        let squared_norms = squared_norms.f_view([-1, 1, 1])?;
        let rates = squared_norms.f_rsqrt()?.f_mul_(&self.step_scales)?.f_mul_(&schedule.f_get(0)?)?;
        let _ = self.evening_factors(self.grams.f_div(&squared_norms)?)?.f_mul_out(&self.mixers, &rates)?;
        for each in &self.convolutions {
            let _ = each.weight_before.f_addmm_out(&each.weight, &each.mixer, &each.mean)?;
        }
        Ok(result)
    }

    /// Newton-Schulz iterations. Each multiplies a matrix by a polynomial of its Gram matrix; this is their product.
    fn evening_factors(&self, mut grams: Tensor) -> Result<Tensor> {
        let [a, b, c] = COEFFICIENTS;
        let constant = self.identity.f_mul_scalar(a)?;
        let polynomial = |grams: &Tensor| grams.f_baddbmm(grams, grams, b, c)?.f_add_(&constant);
        let mut factors = polynomial(&grams)?;
        let mut product = factors.shallow_clone();
        for _ in 1..ITERATIONS {
            grams = factors.f_bmm(&grams)?.f_bmm(&factors)?;
            factors = polynomial(&grams)?;
            product = factors.f_bmm(&product)?;
        }
        Ok(product)
    }
}
