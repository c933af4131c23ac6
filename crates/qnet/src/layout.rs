//! Where each parameter lies in a network's one flat buffer, and how it starts.

use anyhow::Result;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rand_pcg::Pcg64Mcg;
use tch::{Kind, Tensor};

/// Parameters start at multiples of this many elements, which suits every vector unit.
const ALIGNMENT: usize = 64;

/// A parameter's position in its [`Layout`].
pub type ParameterId = usize;

#[derive(Clone, Copy)]
pub enum Start {
    Constant(f64),
    Normal { deviation: f64 },
    Uniform { limit: f64 },
}

/// One array in two orders: the one that is fast to compute with, and PyTorch's.
#[derive(Clone)]
pub struct Shape {
    pub stored: Vec<i64>,
    pub file: Vec<i64>,
    /// `stored`, cut into as many axes as it takes for `axes` to permute it into the file's order.
    pub split: Vec<i64>,
    pub axes: Vec<i64>,
}

#[derive(Clone)]
pub struct Parameter {
    pub name: String,
    pub shape: Shape,
    start: Start,
    offset: usize,
}

impl Parameter {
    pub fn len(&self) -> usize {
        self.shape.stored.iter().product::<i64>() as usize
    }

    pub fn end(&self) -> usize {
        (self.offset + self.len()).next_multiple_of(ALIGNMENT)
    }

    pub fn view(&self, flat: &Tensor) -> Result<Tensor> {
        Ok(flat.f_narrow(0, self.offset as i64, self.len() as i64)?.f_view(self.shape.stored.as_slice())?)
    }

    /// Calls `visit` with each element's position in the flat buffer and in the weight file's tensor.
    pub fn each_position(&self, mut visit: impl FnMut(usize, usize)) {
        let Shape { split, axes, .. } = &self.shape;
        let length = |axis: &i64| split[*axis as usize] as usize;
        let stored_step = |axis: &i64| split[*axis as usize + 1..].iter().product::<i64>() as usize;
        // The innermost stored axis is walked last and the others in the file's order, so both sides stay in the cache.
        let (mut starts, mut innermost) = (vec![(self.offset, 0)], (0, 0));
        for (place, axis) in axes.iter().enumerate() {
            let (step, file_step) = (stored_step(axis), axes[place + 1..].iter().map(length).product());
            if *axis as usize == axes.len() - 1 {
                innermost = (length(axis), file_step);
            } else {
                let along =
                    |(stored, file)| (0..length(axis)).map(move |at| (stored + at * step, file + at * file_step));
                starts = starts.into_iter().flat_map(along).collect();
            }
        }
        for (stored, file) in starts {
            (0..innermost.0).for_each(|at| visit(stored + at, file + at * innermost.1));
        }
    }

    pub fn values<'a>(&self, flat: &'a [f32]) -> &'a [f32] {
        &flat[self.offset..][..self.len()]
    }
}

#[derive(Clone, Default)]
pub struct Layout {
    pub parameters: Vec<Parameter>,
}

impl Layout {
    pub fn add(&mut self, name: String, shape: Shape, start: Start) -> ParameterId {
        self.parameters.push(Parameter { name, shape, start, offset: self.len() });
        self.parameters.len() - 1
    }

    pub fn len(&self) -> usize {
        self.parameters.last().map_or(0, Parameter::end)
    }

    pub fn zeros(&self, device: tch::Device) -> Result<Parameters> {
        let flat = Tensor::f_zeros([self.len() as i64], (Kind::Float, device))?;
        Ok(Parameters { views: self.views(&flat)?, flat })
    }

    pub fn views(&self, flat: &Tensor) -> Result<Vec<Tensor>> {
        self.parameters.iter().map(|parameter| parameter.view(flat)).collect()
    }

    pub fn initial_values(&self, seed: u64) -> Vec<f32> {
        let mut generator = Pcg64Mcg::seed_from_u64(seed);
        let mut values = vec![0.0; self.len()];
        for parameter in &self.parameters {
            values[parameter.offset..][..parameter.len()].fill_with(|| match parameter.start {
                Start::Constant(value) => value as f32,
                Start::Normal { deviation } => deviation as f32 * generator.sample::<f32, _>(StandardNormal),
                Start::Uniform { limit } => limit as f32 * generator.random_range(-1.0..1.0),
            });
        }
        values
    }
}

/// A value for every parameter: one buffer, and a view of it for each [`ParameterId`].
pub struct Parameters {
    pub flat: Tensor,
    pub views: Vec<Tensor>,
}
