//! A linear layer whose inputs come from a ReLU, and so are mostly zero.

use std::ops::Range;

use anyhow::Result;
use tch::Tensor;

use super::{
    Aligned,
    elementwise::{add_to, relu, relu_backward},
    padded,
    simd::Simd,
    sparse::Sparse,
    tiles::{Tile, Use, dot_rows, register_groups},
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
    output: Tensor,
}

impl SparseLinear {
    pub fn new(shape: LinearShape, simd: Simd) -> Self {
        Self { shape, simd, input: Tensor::new(), weight: Tensor::new(), output: Tensor::new() }
    }

    /// Tiles that span the outputs, for a matrix with rows `stride` apart.
    fn tiles(&self, stride: usize) -> Vec<Tile> {
        let lanes = self.simd.lanes();
        let tile = |group: Range<usize>| Tile {
            start: group.start * lanes,
            stride,
            offsets: group.map(|index| index * lanes).collect(),
        };
        register_groups(self.shape.outputs / lanes).map(tile).collect()
    }

    /// The gradient before the ReLU, in padded rows. Their sum is the bias's.
    fn before_relu(&self, gradient: &[f32], of_bias: &mut [f32]) -> Result<Aligned> {
        let (outputs, stride) = (self.shape.outputs, padded(self.shape.outputs));
        let mut result = Aligned::zeros(gradient.len() / outputs * stride);
        of_bias.fill(0.0);
        let rows = gradient.chunks(outputs).zip(elements(&self.output)?.chunks(outputs));
        for (row, (gradient, output)) in result.chunks_mut(stride).zip(rows) {
            if self.shape.relu {
                relu_backward(self.simd, row, gradient, output)
            } else {
                row[..outputs].copy_from_slice(gradient)
            }
            add_to(self.simd, of_bias, row);
        }
        Ok(result)
    }
}

/// Sparse row `n` goes with row `n` of a dense matrix.
fn row_for_row(rows: usize, length: usize) -> Vec<Use> {
    (0..rows).map(|row| (row, row * length)).collect()
}

impl Operation for SparseLinear {
    fn forward(&mut self, input: Tensor, weight: &Tensor, bias: &Tensor) -> Result<Tensor> {
        let (shape, simd, tiles) = (self.shape, self.simd, self.tiles(self.shape.outputs));
        let mut output = unfilled(&[input.numel() / shape.inputs, shape.outputs])?;
        let (all_weights, bias) = (elements(weight)?, elements(bias)?);
        let pieces = elements(&input)?
            .chunks(SAMPLES * shape.inputs)
            .zip(elements_mut(&mut output)?.chunks_mut(SAMPLES * shape.outputs));
        parallel::each(pieces, |(inputs, outputs)| {
            outputs.chunks_mut(shape.outputs).for_each(|row| row.copy_from_slice(bias));
            let (mut active, uses) = (Sparse::default(), row_for_row(inputs.len() / shape.inputs, shape.outputs));
            for (first, weights) in (0..).step_by(INPUTS).zip(all_weights.chunks(INPUTS * shape.outputs)) {
                active.set_columns(simd, inputs, shape.inputs, first..first + weights.len() / shape.outputs);
                let next = all_weights.chunks(INPUTS * shape.outputs).nth(first / INPUTS + 1).unwrap_or_default();
                multiply(simd, &tiles, &uses, &active, weights, outputs, next);
            }
            if shape.relu {
                relu(simd, outputs);
            }
        });
        (self.input, self.weight, self.output) = (input, weight.shallow_clone(), output.shallow_clone());
        Ok(output)
    }

    fn backward(&mut self, gradient: Tensor, of_weight: &mut Tensor, of_bias: &mut Tensor) -> Result<Option<Tensor>> {
        let (shape, simd, stride) = (self.shape, self.simd, padded(self.shape.outputs));
        let (inputs, tiles, uses) = (elements(&self.input)?, self.tiles(stride), row_for_row(INPUTS, shape.outputs));
        let gradients = self.before_relu(elements(&gradient)?, elements_mut(of_bias)?)?;

        // Inputs x samples. Each holds the inputs that are not zero, until their gradients replace them.
        let mut found: Vec<Sparse> = (0..shape.inputs).step_by(INPUTS).map(|_| Sparse::default()).collect();
        let length = INPUTS * shape.outputs;
        let pieces =
            elements(&self.weight)?.chunks(length).zip(elements_mut(of_weight)?.chunks_mut(length)).zip(&mut found);
        parallel::each((0..).step_by(INPUTS).zip(pieces), |(first, ((weights, of_weights), active))| {
            let count = weights.len() / shape.outputs;
            active.set_transposed(inputs, shape.inputs, first..first + count);
            of_weights.fill(0.0);
            multiply(simd, &tiles, &uses[..count], active, &gradients, of_weights, weights);
            for (input, weights) in weights.chunks(shape.outputs).enumerate() {
                let (samples, results) = active.row_mut(input);
                dot_rows(simd, weights, &gradients, stride, samples, results);
            }
        });

        let mut of_input = self.input.f_zeros_like()?;
        let dense = elements_mut(&mut of_input)?;
        for input in 0..shape.inputs {
            let (samples, values) = found[input / INPUTS].row(input % INPUTS);
            samples
                .iter()
                .zip(values)
                .for_each(|(&sample, &value)| dense[sample as usize * shape.inputs + input] = value);
        }
        Ok(Some(of_input))
    }
}

/// The weights are too many for the cache, and the hardware cannot foresee which rows are read, so each tile also fetches
/// a share of those that are needed next.
fn multiply(
    simd: Simd,
    tiles: &[Tile],
    uses: &[Use],
    sparse: &Sparse,
    matrix: &[f32],
    product: &mut [f32],
    next: &[f32],
) {
    let mut shares = next.chunks(next.len().div_ceil(tiles.len()).max(1));
    for tile in tiles {
        tile.multiply(simd, uses, sparse, matrix, product, shares.next().unwrap_or_default());
    }
}
