//! CPU back ends of single operations, in fp32. They give libtorch's results and skip most of its arithmetic.
//!
//! A game's screens are mostly alike, and most of a ReLU's outputs are zero. So each product here is that of a sparse
//! matrix (`sparse`) and a dense one (`tiles`), and costs in proportion to the values that differ from a reference.
#![allow(unsafe_code)]

mod conv;
mod elementwise;
mod filter;
mod gather;
mod linear;
mod optimizer;
mod pixels;
mod plan;
mod simd;
mod sparse;
mod tiles;
mod torso;
#[cfg(target_arch = "x86_64")]
mod x86;

use anyhow::Result;
use tch::{Kind, Tensor};

pub use self::{optimizer::optimizer_step, simd::Simd};
use crate::{
    device::Backend,
    layout::ParameterId,
    network::{
        layers::Layer,
        operations::{ConvShape, LinearShape, Operation},
    },
};

/// Lanes of the widest vector. Channels come in multiples of it.
const BLOCK: usize = 16;

fn simd_for(backend: Backend, channels: [usize; 2]) -> Option<Simd> {
    backend.simd.filter(|_| backend.kind == Kind::Float && channels.iter().all(|count| count.is_multiple_of(BLOCK)))
}

/// Our kernel for these convolutions of pixels, each with its weight and bias, if there is one.
pub(crate) fn torso(layers: &[(ConvShape, [ParameterId; 2])], backend: Backend) -> Option<Box<dyn Layer>> {
    let suits = |(shape, _): &(ConvShape, _)| {
        simd_for(backend, [shape.inputs, shape.outputs]).is_some()
            && shape.padding == 0
            && shape.relu
            && shape.kernel.is_multiple_of(shape.stride)
            && gather::TAPS.contains(&(shape.kernel / shape.stride))
    };
    let simd = backend.simd.filter(|_| layers[0].0.pixel_cell == Some(pixels::CELL) && layers.iter().all(suits))?;
    Some(Box::new(torso::SparseTorso::new(layers, simd)))
}

/// Our kernel for this linear layer, if there is one.
pub(crate) fn linear(shape: LinearShape, backend: Backend) -> Option<Box<dyn Operation>> {
    let simd = simd_for(backend, [shape.inputs, shape.outputs])?;
    (!shape.first).then(|| Box::new(linear::SparseLinear::new(shape, simd)) as _)
}

fn unfilled(shape: &[usize]) -> Result<Tensor> {
    let shape: Vec<i64> = shape.iter().map(|&size| size as i64).collect();
    Ok(Tensor::f_empty(shape, (Kind::Float, tch::Device::Cpu))?)
}

/// A buffer that starts on a cache line.
#[derive(Default)]
struct Aligned(Vec<Line>);

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([f32; BLOCK]);

impl Aligned {
    fn zeros(length: usize) -> Self {
        Self(vec![Line([0.0; BLOCK]); length.div_ceil(BLOCK)])
    }
}

impl std::ops::Deref for Aligned {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        // SAFETY: a line is `BLOCK` floats with no padding.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() * BLOCK) }
    }
}

impl std::ops::DerefMut for Aligned {
    fn deref_mut(&mut self) -> &mut [f32] {
        // SAFETY: as above.
        unsafe { std::slice::from_raw_parts_mut(self.0.as_mut_ptr().cast(), self.0.len() * BLOCK) }
    }
}

/// A matrix's row length plus one cache line, so that a column of it does not crowd into a few cache sets.
fn padded(row: usize) -> usize {
    row + BLOCK
}
