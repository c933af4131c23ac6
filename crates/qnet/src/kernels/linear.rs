//! A linear layer whose inputs come from a ReLU, and so are mostly zero.

use std::ops::Range;

use anyhow::Result;
use tch::Tensor;

use super::{
    Aligned, BLOCK,
    elementwise::{add_to, pass_active, relu_marking},
    padded,
    simd::{Has, Lanes, Simd, dispatch},
    sparse::Sparse,
    tiles::{Tile, Use, input_backward, tile_groups},
    unfilled,
};
use crate::{
    network::operations::{LinearShape, Operation},
    parallel,
    shim::{elements, elements_mut},
};

/// Samples that share one pass over the weights.
const SAMPLES: usize = 64;
/// Inputs whose weights are used together, while they are in the cache.
const INPUTS: usize = 32;

pub struct SparseLinear {
    shape: LinearShape,
    simd: Simd,
    /// What the last forward pass left.
    input: Tensor,
    weight: Tensor,
    active: Vec<u16>,
}

impl SparseLinear {
    pub fn new(shape: LinearShape, simd: Simd) -> Self {
        Self { shape, simd, input: Tensor::new(), weight: Tensor::new(), active: Vec::new() }
    }

    /// The gradient before the ReLU, in padded rows. Their sum is the bias's.
    fn before_relu(&self, gradient: &[f32], of_bias: &mut [f32]) -> Aligned {
        let (outputs, stride) = (self.shape.outputs, padded(self.shape.outputs));
        let mut result = Aligned::zeros(gradient.len() / outputs * stride);
        let mut active = self.active.chunks(outputs / self.simd.lanes());
        of_bias.fill(0.0);
        for (row, gradient) in result.chunks_mut(stride).zip(gradient.chunks(outputs)) {
            row[..outputs].copy_from_slice(gradient);
            match active.next() {
                Some(active) => pass_active(self.simd, row, active, of_bias),
                None => add_to(self.simd, of_bias, row),
            }
        }
        result
    }
}

/// Adds `inputs` times `weights` to `outputs`.
fn multiply(simd: Simd, shape: LinearShape, inputs: &[f32], weights: &[f32], outputs: &mut [f32]) {
    let lanes = simd.lanes();
    let uses: Vec<Use> = (0..inputs.len() / shape.inputs).map(|row| (row, row * shape.outputs)).collect();
    let tile = |group: Range<usize>| Tile {
        start: group.start * lanes,
        stride: shape.outputs,
        offsets: group.map(|index| index * lanes).collect(),
    };
    let tiles: Vec<Tile> = tile_groups(shape.outputs / lanes, INPUTS, lanes).map(tile).collect();
    let mut active = Sparse::default();
    let blocks = weights.chunks(INPUTS * shape.outputs);
    for (first, (block, next)) in (0..).step_by(INPUTS).zip(blocks.clone().zip(blocks.skip(1).chain([&[][..]]))) {
        active.set_columns(simd, inputs, shape.inputs, first..first + block.len() / shape.outputs);
        // The weights are too many for the cache, so each tile fetches a share of those that are needed next.
        let mut shares = next.chunks(next.len().div_ceil(tiles.len()).max(1));
        for tile in &tiles {
            tile.multiply(simd, &uses, &active, block, outputs, shares.next().unwrap_or_default());
        }
    }
}

/// Some inputs' rows of the weight and of its gradient, and where the first of them is.
struct Rows<'a> {
    first: usize,
    weights: &'a [f32],
    of_weights: &'a mut [f32],
}

/// Sets the rows' gradient. Returns that of their inputs, as blocks x samples x `BLOCK`.
#[inline(always)]
fn backward_rows<L: Lanes>(
    has: Has<L>,
    simd: Simd,
    shape: LinearShape,
    inputs: &[f32],
    gradients: &[f32],
    rows: Rows,
) -> Aligned {
    let (batch, stride) = (inputs.len() / shape.inputs, padded(shape.outputs));
    let (length, height) = (BLOCK * shape.outputs, batch.next_multiple_of(BLOCK));
    let mut result = Aligned::zeros(rows.weights.len() / shape.outputs * batch);
    let (mut columns, mut products) = (Aligned::zeros(BLOCK * height), Aligned::zeros(batch * L::COUNT));
    let mut active = Sparse::default();
    let blocks =
        rows.weights.chunks(length).zip(rows.of_weights.chunks_mut(length)).zip(result.chunks_mut(batch * BLOCK));
    for (first, ((weights, of_weights), of_inputs)) in (rows.first..).step_by(BLOCK).zip(blocks) {
        for (sample, row) in inputs.chunks(shape.inputs).enumerate() {
            for (column, &value) in columns.chunks_exact_mut(height).zip(&row[first..][..BLOCK]) {
                column[sample] = value;
            }
        }
        active.set_columns(simd, &columns, height, 0..height);
        for (input, (weights, of_weights)) in
            weights.chunks(shape.outputs).zip(of_weights.chunks_mut(shape.outputs)).enumerate()
        {
            let found @ (samples, _) = active.row(input);
            input_backward(has, found, (gradients, stride), weights, of_weights, &mut products);
            for (&sample, product) in samples.iter().zip(products.chunks_exact(L::COUNT)) {
                // SAFETY: there is a `Has<L>`.
                of_inputs[sample as usize * BLOCK + input] = unsafe { has.load(product).sum() };
            }
        }
    }
    result
}

impl Operation for SparseLinear {
    fn forward(&mut self, input: Tensor, weight: &Tensor, bias: &Tensor) -> Result<Tensor> {
        let (shape, simd) = (self.shape, self.simd);
        let mut output = unfilled(&[input.numel() / shape.inputs, shape.outputs])?;
        let (weights, bias, outputs) = (elements(weight)?, elements(bias)?, elements_mut(&mut output)?);
        let pieces = elements(&input)?.chunks(SAMPLES * shape.inputs).zip(outputs.chunks_mut(SAMPLES * shape.outputs));
        parallel::each(pieces, |(inputs, outputs)| {
            outputs.chunks_mut(shape.outputs).for_each(|row| row.copy_from_slice(bias));
            multiply(simd, shape, inputs, weights, outputs);
        });
        if shape.relu {
            relu_marking(simd, outputs, &mut self.active);
        }
        (self.input, self.weight) = (input, weight.shallow_clone());
        Ok(output)
    }

    fn backward(&mut self, gradient: Tensor, of_weight: &mut Tensor, of_bias: &mut Tensor) -> Result<Option<Tensor>> {
        let (shape, simd, inputs) = (self.shape, self.simd, elements(&self.input)?);
        let (batch, gradients) =
            (inputs.len() / shape.inputs, self.before_relu(elements(&gradient)?, elements_mut(of_bias)?));
        let length = INPUTS * shape.outputs;
        let pieces = elements(&self.weight)?.chunks(length).zip(elements_mut(of_weight)?.chunks_mut(length));
        let found = parallel::map((0..).step_by(INPUTS).zip(pieces), |(first, (weights, of_weights))| {
            dispatch!(simd, backward_rows(simd, shape, inputs, &gradients, Rows { first, weights, of_weights }))
        });

        let mut of_input = unfilled(&[batch, shape.inputs])?;
        for (sample, row) in elements_mut(&mut of_input)?.chunks_mut(shape.inputs).enumerate() {
            let blocks = found.iter().flat_map(|piece| piece.as_chunks::<BLOCK>().0.iter().skip(sample).step_by(batch));
            row.as_chunks_mut().0.iter_mut().zip(blocks).for_each(|(block, found)| *block = *found);
        }
        Ok(Some(of_input))
    }
}
