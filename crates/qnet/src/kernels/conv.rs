//! conv(x) = conv(reference) + conv(x - reference), followed by a ReLU.
//!
//! Cells that no difference reaches come out with the very bits of the reference's, so the next layer finds them equal
//! too. Any reference gives the right result; one that is like most samples gives it sooner.

use super::{
    Aligned,
    elementwise::{add_to, pass_active, relu_marking, take_agreed},
    filter::Filter,
    gather::Gather,
    pixels::{FRAME, pixel_differences},
    simd::Simd,
    sparse::Sparse,
};
use crate::network::operations::ConvShape;

/// Grey levels, or an earlier layer's outputs.
pub trait Input: Copy + Default + PartialEq + Sync {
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

/// What a sample's forward pass leaves for its backward one.
#[derive(Default)]
pub struct Trace {
    /// The input's differences from the reference.
    cells: Sparse,
    /// For each vector of outputs, those that the ReLU let through.
    active: Vec<u16>,
}

pub struct Conv {
    pub filter: Filter,
    reference: Sparse,
    /// The reference's output before the ReLU.
    start: Aligned,
}

impl Conv {
    pub fn new(shape: ConvShape, simd: Simd) -> Self {
        let filter = Filter::new(shape, simd);
        Self { start: Aligned::zeros(filter.output_length()), reference: Sparse::default(), filter }
    }

    /// Takes the weights, and returns a reference for inputs that are like `polled`.
    pub fn prepare<T: Input>(&mut self, [weight, bias]: [&[f32]; 2], polled: &[T]) -> Vec<T> {
        self.filter.pack_forward(weight);
        let (filter, length) = (&self.filter, self.filter.input_length());
        let mut reference = T::first_guess(&polled[..length]);
        let skipped = length - reference.len();
        // A value on which two samples agree is likely the commonest.
        let samples = polled.chunks(length).map(|sample| &sample[skipped..]);
        for (first, second) in samples.clone().zip(samples.skip(1)) {
            take_agreed(filter.simd, &mut reference, first, second);
        }

        // The reference is itself a sample, whose own reference is zero.
        let (as_sample, zeros) = (reference.repeat(length / reference.len()), vec![T::default(); reference.len()]);
        T::differences(filter, &mut self.reference, &as_sample, &zeros);
        self.start.chunks_mut(bias.len()).for_each(|cell| cell.copy_from_slice(bias));
        filter.forward.multiply(filter.simd, &self.reference, &filter.forward_matrix, &mut self.start);
        reference
    }

    pub fn forward<T: Input>(&self, input: &[T], reference: &[T], trace: &mut Trace, output: &mut [f32]) {
        let filter = &self.filter;
        T::differences(filter, &mut trace.cells, input, reference);
        output.copy_from_slice(&self.start);
        filter.forward.multiply(filter.simd, &trace.cells, &filter.forward_matrix, output);
        relu_marking(filter.simd, output, &mut trace.active);
    }

    /// Adds a sample to `sums`, and sets `of_input` if there is one. `gradient` is spent.
    pub fn backward(&self, trace: &Trace, gradient: &mut [f32], sums: &mut Sums, of_input: Option<&mut [f32]>) {
        let (filter, channels) = (&self.filter, self.filter.shape.outputs);
        pass_active(filter.simd, gradient, &trace.active, &mut sums.image);
        sums.gather.add_gradient(filter.simd, &trace.cells, gradient, &mut sums.matrix);
        if let Some(of_input) = of_input {
            sums.active.set_columns(filter.simd, gradient, channels, 0..channels);
            of_input.fill(0.0);
            filter.backward.multiply(filter.simd, &sums.active, &filter.backward_matrix, of_input);
        }
    }

    /// From the sums of a whole batch to the gradients of the weight and the bias.
    pub fn finish(&self, sums: &mut Sums, of_weight: &mut [f32], of_bias: &mut [f32]) {
        let filter = &self.filter;
        // The reference is part of every sample, so its gradient is the sum of theirs.
        sums.gather.add_gradient(filter.simd, &self.reference, &sums.image, &mut sums.matrix);
        filter.unpack_gradient(&mut sums.matrix, of_weight);
        of_bias.fill(0.0);
        sums.image.chunks(of_bias.len()).for_each(|cell| add_to(filter.simd, of_bias, cell));
    }
}

/// Gradients summed over samples: of the forward matrix, and of the output before its ReLU.
pub struct Sums {
    matrix: Aligned,
    image: Aligned,
    /// Room to work on one sample.
    active: Sparse,
    gather: Gather,
}

impl Sums {
    pub fn new(conv: &Conv) -> Self {
        let [matrix, image] = [&conv.filter.forward_matrix, &conv.start].map(|like| Aligned::zeros(like.len()));
        Self { matrix, image, active: Sparse::default(), gather: Gather::new(conv.filter.shape) }
    }

    pub fn clear(&mut self) {
        self.matrix.fill(0.0);
        self.image.fill(0.0);
    }

    pub fn add(&mut self, simd: Simd, other: &Self) {
        add_to(simd, &mut self.matrix, &other.matrix);
        add_to(simd, &mut self.image, &other.image);
    }
}
