//! The Q-network: a torso, IQN's optional embedding, and a head.
//!
//! Layers compute their own gradients rather than use autograd. That lets gradients land in one flat buffer, lets a
//! layer's two gradients run side by side, and lets a CPU kernel stand in for any one operation.

mod build;
mod folding;
mod head;
pub mod layers;
mod noise;
pub mod operations;

use anyhow::{Context, Result};
use tch::{Kind, Tensor};

use self::{
    folding::Fold,
    head::Dueling,
    layers::{Layer, Pass, Sequence},
};
pub use self::{
    folding::Folding,
    head::{Distribution, Prediction},
    noise::NoiseShape,
};
use crate::layout::Layout;

/// Holds no weights, only what its last forward pass left for the backward one.
pub struct Network {
    pub layout: Layout,
    pub noise: NoiseShape,
    pub distribution: Distribution,
    pub folds: Vec<Fold>,
    /// Set on a network that takes backward passes.
    pub learns: bool,
    /// The shape of a state and its element type.
    state: (Vec<i64>, Kind),
    torso: Sequence,
    embedding: Option<QuantileEmbedding>,
    head: Sequence,
    dueling: Option<Dueling>,
}

impl Network {
    /// `states` is batch x bytes. `noise` is what [`NoiseShape::fill`] makes for this batch.
    pub fn forward(&mut self, weights: &[Tensor], states: &Tensor, noise: &Tensor) -> Result<Prediction> {
        let batch = states.size()[0];
        let pass = Pass { weights, noise, learns: self.learns };
        let (state_shape, state_kind) = &self.state;
        let states =
            states.f_view_dtype(*state_kind)?.f_view([&[batch], state_shape.as_slice()].concat().as_slice())?;
        let mut features = self.torso.forward(states, &pass)?.f_reshape([batch, -1])?;
        let mut fractions = None;
        if let Some(embedding) = &mut self.embedding {
            features = embedding.forward(features, fractions.insert(self.noise.fractions(noise, batch)?), &pass)?;
        }
        let mut outputs = self.head.forward(features, &pass)?.f_view([batch, self.distribution.points(), -1])?;
        if let Some(dueling) = &self.dueling {
            outputs = dueling.forward(&outputs)?;
        }
        self.distribution.predict(outputs, fractions)
    }

    /// From the gradient of the last forward pass's outputs to that of every parameter.
    pub fn backward(&mut self, mut gradient: Tensor, gradients: &mut [Tensor]) -> Result<()> {
        let batch = gradient.size()[0];
        if let Some(dueling) = &self.dueling {
            gradient = dueling.backward(&gradient)?;
        }
        let rows = if self.embedding.is_some() { batch * self.distribution.points() } else { batch };
        let mut gradient =
            self.head.backward(gradient.f_view([rows, -1])?, gradients)?.context("the head has an input")?;
        if let Some(embedding) = &mut self.embedding {
            gradient = embedding.backward(&gradient, gradients)?;
        }
        self.torso.backward(gradient, gradients).map(drop)
    }
}

/// Multiplies a state's features by an embedding of each quantile fraction (Dabney et al. 2018).
struct QuantileEmbedding {
    /// Pi times 1, 2, 3 and so on.
    frequencies: Tensor,
    linear: Box<dyn Layer>,
    /// Batch x 1 x features and batch x quantiles x features.
    factors: [Tensor; 2],
}

impl QuantileEmbedding {
    const COSINES: i64 = 64;

    fn forward(&mut self, features: Tensor, fractions: &Tensor, pass: &Pass) -> Result<Tensor> {
        let (batch, quantiles) = fractions.size2()?;
        let cosines = fractions.f_reshape([-1, 1])?.f_mul(&self.frequencies)?.f_cos()?;
        let embedded = self.linear.forward(cosines, pass)?.f_view([batch, quantiles, -1])?;
        self.factors = [features.f_unsqueeze(1)?, embedded];
        Ok(self.factors[0].f_mul(&self.factors[1])?.f_view([batch * quantiles, -1])?)
    }

    fn backward(&mut self, gradient: &Tensor, gradients: &mut [Tensor]) -> Result<Tensor> {
        let [features, embedded] = &self.factors;
        let gradient = gradient.f_view_as(embedded)?;
        self.linear.backward(gradient.f_mul(features)?.f_flatten(0, 1)?, gradients)?;
        Ok(gradient.f_mul(embedded)?.f_sum_dim_intlist(1, false, None)?)
    }
}
