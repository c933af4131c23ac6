//! What a network's outputs mean.

use anyhow::Result;
use dqn_recipe::{Head, NetworkConfig};
use tch::{Kind, Tensor};

/// How the return of an action is described, by some number of points.
pub enum Distribution {
    /// One point: the mean.
    Scalar,
    /// A logit for each value in `support` (Bellemare et al. 2017).
    Categorical { support: Tensor, limit: f64 },
    /// The return at this many sampled fractions (Dabney et al. 2018).
    Quantiles(i64),
}

pub struct Prediction {
    /// Batch x points x actions.
    pub outputs: Tensor,
    /// The outputs, with logits turned into probabilities.
    pub points: Tensor,
    /// Batch x actions.
    pub q_values: Tensor,
    /// Batch x points, for quantiles.
    pub fractions: Option<Tensor>,
}

impl Distribution {
    pub fn new(config: &NetworkConfig, device: tch::Device) -> Result<Self> {
        Ok(match config.head {
            Head::Scalar => Self::Scalar,
            Head::C51 => {
                let limit = config.value_limit;
                let support = Tensor::f_linspace(-limit, limit, config.atoms.into(), (Kind::Float, device))?;
                Self::Categorical { support, limit }
            }
            Head::Iqn => Self::Quantiles(config.quantiles.into()),
        })
    }

    pub fn points(&self) -> i64 {
        match self {
            Self::Scalar => 1,
            Self::Categorical { support, .. } => support.numel() as i64,
            Self::Quantiles(count) => *count,
        }
    }

    pub(super) fn predict(&self, outputs: Tensor, fractions: Option<Tensor>) -> Result<Prediction> {
        let (points, q_values) = match self {
            Self::Scalar => (outputs.shallow_clone(), outputs.f_squeeze_dim(1)?),
            Self::Categorical { support, .. } => {
                let probabilities = outputs.f_softmax(1, None)?;
                let mean = probabilities.f_mul(&support.f_unsqueeze(1)?)?.f_sum_dim_intlist(1, false, None)?;
                (probabilities, mean)
            }
            Self::Quantiles(_) => (outputs.shallow_clone(), outputs.f_mean_dim(1, false, None)?),
        };
        Ok(Prediction { outputs, points, q_values, fractions })
    }
}

/// Value plus advantage minus mean advantage (Wang et al. 2016), as one matrix. The value comes first.
pub(super) struct Dueling(Tensor);

impl Dueling {
    pub fn new(actions: i64, device: tch::Device) -> Result<Self> {
        let options = (Kind::Float, device);
        let centred = Tensor::f_eye(actions, options)?.f_sub_scalar(1.0 / actions as f64)?;
        Ok(Self(Tensor::f_cat(&[Tensor::f_ones([1, actions], options)?, centred], 0)?))
    }

    pub fn forward(&self, streams: &Tensor) -> Result<Tensor> {
        Ok(streams.f_matmul(&self.0)?)
    }

    pub fn backward(&self, gradient: &Tensor) -> Result<Tensor> {
        Ok(gradient.f_matmul(&self.0.f_tr()?)?)
    }
}
