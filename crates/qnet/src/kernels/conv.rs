//! conv(x) = conv(reference) + conv(x - reference), followed by a ReLU.
//!
//! Cells that no difference reaches come out with the very bits of the reference's, so the next layer finds them equal
//! too. Any reference gives the right result; one that is like most samples gives it sooner.

use anyhow::Result;
use tch::Tensor;

use super::{
    Aligned,
    elementwise::{add_to, relu, relu_backward, take_agreed},
    filter::Filter,
    pixels::{FRAME, pixel_differences},
    simd::Simd,
    sparse::Sparse,
    unfilled,
};
use crate::{
    network::operations::{ConvShape, Operation},
    parallel,
    shim::{elements, elements_mut},
};

/// Samples in one piece of a forward pass.
const PIECE: usize = 4;
/// Pairs of samples that are compared to choose a reference.
const POLLED: usize = 7;

/// Grey levels, or an earlier layer's outputs.
trait Input: Copy + Default + PartialEq + Sync {
    /// The reference before any samples agree. It stands for the end of a sample: for pixels, the newest frame.
    fn first_guess(sample: &[Self]) -> Vec<Self>;
    fn differences(filter: &Filter, cells: &mut Sparse, sample: &[Self], reference: &[Self]);
}

impl Input for u8 {
    fn first_guess(sample: &[u8]) -> Vec<u8> {
        sample[sample.len() - FRAME..].to_vec()
    }

    fn differences(filter: &Filter, cells: &mut Sparse, sample: &[u8], reference: &[u8]) {
        pixel_differences(filter.simd, cells, sample, reference);
    }
}

impl Input for f32 {
    fn first_guess(sample: &[f32]) -> Vec<f32> {
        vec![0.0; sample.len()]
    }

    fn differences(filter: &Filter, cells: &mut Sparse, sample: &[f32], reference: &[f32]) {
        cells.set_differences(filter.simd, filter.shape.inputs, sample, reference);
    }
}

/// A value on which two samples agree is likely the commonest.
fn choose_reference<T: Input>(simd: Simd, inputs: &[T], length: usize) -> Vec<T> {
    let mut reference = T::first_guess(&inputs[..length]);
    let skipped = length - reference.len();
    let samples = inputs.chunks(length).map(|sample| &sample[skipped..]);
    for (first, second) in samples.clone().zip(samples.skip(1)).take(POLLED) {
        take_agreed(simd, &mut reference, first, second);
    }
    reference
}

pub struct SparseConv {
    filter: Filter,
    /// What the last forward pass left.
    reference: Sparse,
    samples: Vec<Sparse>,
    weight: Tensor,
    output: Tensor,
}

impl SparseConv {
    pub fn new(shape: ConvShape, simd: Simd) -> Self {
        let (reference, samples, weight, output) = Default::default();
        Self { filter: Filter::new(shape, simd), reference, samples, weight, output }
    }

    fn convolve<T: Input>(&mut self, inputs: &[T], bias: &[f32], outputs: &mut [f32]) {
        let filter = &self.filter;
        let (simd, input_length, output_length) = (filter.simd, filter.input_length(), filter.output_length());
        let apply = |cells: &mut Sparse, input: &[T], reference: &[T], output: &mut [f32]| {
            T::differences(filter, cells, input, reference);
            filter.forward.multiply(simd, cells, &filter.forward_matrix, output);
        };

        // The reference is itself a sample, whose own reference is zero.
        let reference = choose_reference(simd, inputs, input_length);
        let (as_sample, zeros) =
            (reference.repeat(input_length / reference.len()), vec![T::default(); reference.len()]);
        let mut start = bias.repeat(output_length / bias.len());
        apply(&mut self.reference, &as_sample, &zeros, &mut start);

        self.samples.resize_with(inputs.len() / input_length, Sparse::default);
        let pieces = inputs.chunks(PIECE * input_length).zip(outputs.chunks_mut(PIECE * output_length));
        parallel::each(pieces.zip(self.samples.chunks_mut(PIECE)), |((inputs, outputs), samples)| {
            for ((input, output), cells) in
                inputs.chunks(input_length).zip(outputs.chunks_mut(output_length)).zip(samples)
            {
                output.copy_from_slice(&start);
                apply(cells, input, &reference, output);
                relu(simd, output);
            }
        });
    }
}

impl Operation for SparseConv {
    fn forward(&mut self, input: Tensor, weight: &Tensor, bias: &Tensor) -> Result<Tensor> {
        // Freed first, the last output's memory serves again while it may still be in the cache.
        self.output = Tensor::new();
        let shape = self.filter.shape;
        let mut output =
            unfilled(&[input.size()[0] as usize, shape.output_side(), shape.output_side(), shape.outputs])?;
        self.filter.pack_forward(elements(weight)?);
        match shape.pixel_cell {
            Some(_) => self.convolve::<u8>(elements(&input)?, elements(bias)?, elements_mut(&mut output)?),
            None => self.convolve::<f32>(elements(&input)?, elements(bias)?, elements_mut(&mut output)?),
        }
        (self.weight, self.output) = (weight.shallow_clone(), output.shallow_clone());
        Ok(output)
    }

    fn backward(&mut self, gradient: Tensor, of_weight: &mut Tensor, of_bias: &mut Tensor) -> Result<Option<Tensor>> {
        let (simd, shape, batch) = (self.filter.simd, self.filter.shape, self.samples.len());
        let mut of_input = None;
        if shape.pixel_cell.is_none() {
            self.filter.pack_backward(elements(&self.weight)?);
            of_input = Some(unfilled(&[batch, shape.side, shape.side, shape.inputs])?);
        }

        // Each piece has sums of its own, and they are added in order, so timing changes nothing.
        let (filter, piece) = (&self.filter, batch.div_ceil(parallel::threads()));
        let mut sums: Vec<Sums> = self.samples.chunks(piece).map(|_| Sums::new(filter)).collect();
        let of_inputs = of_input.as_mut().map(elements_mut).transpose()?.unwrap_or_default();
        let mut of_inputs = of_inputs.chunks_mut(piece * filter.input_length());
        let length = piece * filter.output_length();
        let images = elements(&gradient)?.chunks(length).zip(elements(&self.output)?.chunks(length));
        let pieces = sums.iter_mut().zip(self.samples.chunks(piece)).zip(images).map(|piece| (piece, of_inputs.next()));
        parallel::each(pieces, |(((sums, samples), (gradients, outputs)), of_inputs)| {
            sums.backward(filter, samples, gradients, outputs, of_inputs.unwrap_or_default());
        });
        let mut total = sums.pop().unwrap_or_else(|| Sums::new(filter));
        for piece in &sums {
            add_to(simd, &mut total.matrix, &piece.matrix);
            add_to(simd, &mut total.image, &piece.image);
        }

        // The reference is part of every sample, so its gradient is the sum of theirs.
        filter.forward.add_gradient(simd, &self.reference, &mut total.matrix, &total.image);
        filter.unpack_gradient(&mut total.matrix, elements_mut(of_weight)?);
        let of_bias = elements_mut(of_bias)?;
        of_bias.fill(0.0);
        total.image.chunks(shape.outputs).for_each(|cell| add_to(simd, of_bias, cell));
        Ok(of_input)
    }
}

/// Gradients summed over samples: of the forward matrix, and of the output before its ReLU.
struct Sums {
    matrix: Aligned,
    image: Aligned,
}

impl Sums {
    fn new(filter: &Filter) -> Self {
        Self { matrix: Aligned::zeros(filter.forward_matrix.len()), image: Aligned::zeros(filter.output_length()) }
    }

    /// `of_inputs` is empty for the first layer.
    fn backward(
        &mut self,
        filter: &Filter,
        samples: &[Sparse],
        gradients: &[f32],
        outputs: &[f32],
        of_inputs: &mut [f32],
    ) {
        let (simd, length, channels) = (filter.simd, filter.output_length(), filter.shape.outputs);
        let (mut active, mut active_cells) = (Aligned::zeros(length), Sparse::default());
        let mut of_inputs = of_inputs.chunks_mut(filter.input_length());
        for ((cells, gradient), output) in samples.iter().zip(gradients.chunks(length)).zip(outputs.chunks(length)) {
            relu_backward(simd, &mut active, gradient, output);
            add_to(simd, &mut self.image, &active);
            filter.forward.add_gradient(simd, cells, &mut self.matrix, &active);
            if let Some(of_input) = of_inputs.next() {
                active_cells.set_columns(simd, &active, channels, 0..channels);
                of_input.fill(0.0);
                filter.backward.multiply(simd, &active_cells, &filter.backward_matrix, of_input);
            }
        }
    }
}
