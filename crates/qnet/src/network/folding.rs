//! From the weights that are trained to the plain ones that every forward pass uses and every file holds.

use anyhow::Result;
use tch::{Kind, Tensor};

use super::Network;
use crate::layout::{Parameter, ParameterId, Parameters};

/// Power iterations on weights that are new, where an update takes one.
const SETTLING_ITERATIONS: usize = 100;

#[derive(Clone, Copy)]
pub enum Fold {
    /// Older frames count as `gain` times their difference from the newest.
    FrameDifferences { weight: ParameterId, gain: f64 },
    /// The weight is divided by its largest singular value (Miyato et al. 2018).
    SpectralNorm { weight: ParameterId },
}

impl Fold {
    fn weight(self) -> ParameterId {
        let (Self::FrameDifferences { weight, .. } | Self::SpectralNorm { weight }) = self;
        weight
    }
}

pub struct Folding {
    /// Views of the plain weights, by [`ParameterId`].
    pub weights: Vec<Tensor>,
    /// Folds touch only the start of the flat buffer. This is that part, folded.
    folded: Tensor,
    /// The trained weights: that part, and the rest.
    trained: [Tensor; 2],
    differences: Option<FrameDifferences>,
    norms: Vec<SpectralNorm>,
}

impl Folding {
    pub fn new(network: &Network, trained: &Parameters) -> Result<Self> {
        let parameters = &network.layout.parameters;
        let length = network.folds.iter().map(|fold| parameters[fold.weight()].end()).max().unwrap_or(0);
        let parts = split(&trained.flat, length as i64)?;
        let folded = parts[0].f_zeros_like()?;
        let view =
            |parameter: &Parameter| parameter.view(if parameter.end() <= length { &folded } else { &trained.flat });
        let weights = parameters.iter().map(view).collect::<Result<Vec<_>>>()?;
        let (mut differences, mut norms) = (None, Vec::new());
        for fold in &network.folds {
            match *fold {
                Fold::FrameDifferences { weight, gain } => {
                    differences =
                        Some(FrameDifferences { weight, gain, split: parameters[weight].shape.split.clone() });
                }
                Fold::SpectralNorm { weight } => norms.push(SpectralNorm::new(weight, &weights[weight])?),
            }
        }
        Ok(Self { weights, folded, trained: parts, differences, norms })
    }

    /// Brings the plain weights up to date after the trained ones have taken a step.
    pub fn refresh(&mut self) -> Result<()> {
        self.fold(1)
    }

    /// The same after the trained weights have been replaced.
    pub fn settle(&mut self) -> Result<()> {
        self.fold(SETTLING_ITERATIONS)
    }

    fn fold(&mut self, iterations: usize) -> Result<()> {
        self.folded.f_copy_(&self.trained[0])?;
        if let Some(differences) = &self.differences {
            differences.fold(&self.weights)?;
        }
        self.norms.iter_mut().try_for_each(|norm| norm.fold(&self.weights, iterations))
    }

    /// Turns plain weights into ones to train, in place. Spectral norm has no inverse, and needs none.
    pub fn unfold(&self, weights: &[Tensor]) -> Result<()> {
        self.differences.iter().try_for_each(|differences| differences.unfold(weights))
    }

    /// Turns the gradients of the plain weights into those of the trained ones, in place.
    pub fn backward(&self, gradients: &[Tensor]) -> Result<()> {
        self.differences.iter().try_for_each(|differences| differences.backward(gradients))?;
        self.norms.iter().try_for_each(|norm| norm.backward(&self.weights, gradients))
    }

    /// Moves the flat buffer `destination` this share of the way to the plain weights.
    pub fn blend_into(&self, destination: &Tensor, share: f64) -> Result<()> {
        let parts = split(destination, self.folded.numel() as i64)?;
        for (mut part, source) in parts.into_iter().zip([&self.folded, &self.trained[1]]) {
            if share == 1.0 { part.f_copy_(source) } else { part.f_lerp_(source, share).map(drop) }?;
        }
        Ok(())
    }

    /// What must be saved to continue exactly.
    pub fn state(&self) -> impl Iterator<Item = &Tensor> {
        [&self.folded].into_iter().chain(self.norms.iter().flat_map(|norm| [&norm.left, &norm.right, &norm.value]))
    }
}

fn split(flat: &Tensor, at: i64) -> Result<[Tensor; 2]> {
    Ok([flat.f_slice(0, 0, at, 1)?, flat.f_slice(0, at, None, 1)?])
}

struct FrameDifferences {
    weight: ParameterId,
    gain: f64,
    split: Vec<i64>,
}

impl FrameDifferences {
    const FRAME_AXIS: i64 = 3;

    /// The parts of the first weight that read the older frames and the newest.
    fn parts(&self, views: &[Tensor]) -> Result<(Tensor, Tensor)> {
        let by_frame = views[self.weight].f_view(self.split.as_slice())?;
        Ok((by_frame.f_slice(Self::FRAME_AXIS, 0, -1, 1)?, by_frame.f_slice(Self::FRAME_AXIS, -1, None, 1)?))
    }

    fn fold(&self, weights: &[Tensor]) -> Result<()> {
        let (mut older, mut newest) = self.parts(weights)?;
        Ok(newest
            .f_sub_(&older.f_mul_scalar_(self.gain)?.f_sum_dim_intlist(Self::FRAME_AXIS, true, None)?)
            .map(drop)?)
    }

    fn unfold(&self, weights: &[Tensor]) -> Result<()> {
        let (mut older, mut newest) = self.parts(weights)?;
        let _ = newest.f_add_(&older.f_sum_dim_intlist(Self::FRAME_AXIS, true, None)?)?;
        Ok(older.f_div_scalar_(self.gain).map(drop)?)
    }

    fn backward(&self, gradients: &[Tensor]) -> Result<()> {
        let (mut older, newest) = self.parts(gradients)?;
        Ok(older.f_sub_(&newest)?.f_mul_scalar_(self.gain).map(drop)?)
    }
}

/// The running estimate of a weight's largest singular value and its two vectors.
struct SpectralNorm {
    weight: ParameterId,
    left: Tensor,
    right: Tensor,
    value: Tensor,
}

impl SpectralNorm {
    fn new(weight: ParameterId, view: &Tensor) -> Result<Self> {
        let (rows, columns) = view.f_flatten(1, -1)?.size2()?;
        let ones = |length| Tensor::f_ones([length], (Kind::Float, view.device()));
        Ok(Self { weight, left: ones(rows)?, right: ones(columns)?, value: ones(1)? })
    }

    fn fold(&mut self, weights: &[Tensor], iterations: usize) -> Result<()> {
        let length = |vector: &Tensor| vector.f_norm()?.f_clamp_min(1e-12);
        let mut matrix = weights[self.weight].f_flatten(1, -1)?;
        for _ in 0..iterations {
            let right = matrix.f_tr()?.f_mv(&self.left)?;
            let left = matrix.f_mv(&right.f_div_out(&self.right, &length(&right)?)?)?;
            self.value.f_copy_(&length(&left)?)?;
            let _ = left.f_div_out(&self.left, &self.value)?;
        }
        Ok(matrix.f_div_(&self.value).map(drop)?)
    }

    fn backward(&self, weights: &[Tensor], gradients: &[Tensor]) -> Result<()> {
        let mut gradient = gradients[self.weight].f_flatten(1, -1)?;
        let along = gradients[self.weight].f_mul(&weights[self.weight])?.f_sum(None)?;
        Ok(gradient.f_sub_(&self.left.f_mul(&along)?.f_outer(&self.right)?)?.f_div_(&self.value).map(drop)?)
    }
}
