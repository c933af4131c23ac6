//! A forward pass's random numbers. They are made on the host and fed in, so a captured graph gets new ones each time.

use anyhow::Result;
use rand::{Rng, RngExt};
use rand_distr::StandardNormal;
use tch::Tensor;

/// The noisy layers' factors, then each state's quantile fractions.
#[derive(Clone, Copy, Default)]
pub struct NoiseShape {
    pub factors: usize,
    pub quantiles: usize,
}

impl NoiseShape {
    pub fn len(&self, batch: usize) -> usize {
        self.factors + batch * self.quantiles
    }

    pub fn fill(&self, values: &mut Vec<f32>, batch: usize, generator: &mut impl Rng) {
        let normal = (0..self.factors).map(|_| generator.sample::<f32, _>(StandardNormal));
        values.extend(normal.map(|value| value.abs().sqrt().copysign(value)));
        values.extend((0..batch * self.quantiles).map(|_| generator.random::<f32>()));
    }

    /// No noise, and fractions evenly spread.
    pub fn fill_quiet(&self, values: &mut Vec<f32>, batch: usize) {
        values.resize(values.len() + self.factors, 0.0);
        let fraction = |index| ((index % self.quantiles) as f32 + 0.5) / self.quantiles as f32;
        values.extend((0..batch * self.quantiles).map(fraction));
    }

    /// Batch x quantiles.
    pub fn fractions(&self, noise: &Tensor, batch: i64) -> Result<Tensor> {
        Ok(noise.f_narrow(0, self.factors as i64, batch * self.quantiles as i64)?.f_view([batch, -1])?)
    }
}
