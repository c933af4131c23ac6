//! A convolution's weights, arranged for its two plans.

use super::{Aligned, BLOCK, elementwise::add_to, plan::Plan, simd::Simd};
use crate::network::operations::{ConvShape, PIXEL_SCALE};

pub struct Filter {
    pub simd: Simd,
    pub shape: ConvShape,
    pub forward: Plan,
    pub backward: Plan,
    pub forward_matrix: Aligned,
    pub backward_matrix: Aligned,
}

impl Filter {
    pub fn new(shape: ConvShape, simd: Simd) -> Self {
        let (forward, backward) = (Plan::forward(&shape, simd.lanes()), Plan::backward(&shape, simd.lanes()));
        let forward_matrix = Aligned::zeros(shape.stride.pow(2) * shape.inputs * forward.stride);
        let backward_matrix = Aligned::zeros(shape.outputs * backward.stride);
        Self { simd, shape, forward, backward, forward_matrix, backward_matrix }
    }

    pub fn input_length(&self) -> usize {
        self.shape.side.pow(2) * self.shape.inputs
    }

    pub fn output_length(&self) -> usize {
        self.shape.output_side().pow(2) * self.shape.outputs
    }

    /// Pixels arrive as each frame's difference from the next. A difference is part of every older frame too, so its
    /// weight is the sum of theirs and its own.
    pub fn pack_forward(&mut self, weight: &[f32]) {
        let (mut matrix, scale) = (std::mem::take(&mut self.forward_matrix), self.scale());
        self.each_run(|stored, step, packed| {
            let run = &mut matrix[packed..][..self.shape.outputs];
            run.iter_mut().enumerate().for_each(|(output, value)| *value = weight[stored + output * step] * scale);
        });
        self.sum_frames(matrix.chunks_mut(BLOCK * self.forward.stride));
        self.forward_matrix = matrix;
    }

    /// From the forward matrix's gradient to the stored weight's.
    pub fn unpack_gradient(&self, matrix: &mut [f32], of_weight: &mut [f32]) {
        self.sum_frames(matrix.chunks_mut(BLOCK * self.forward.stride).rev());
        let scale = self.scale();
        self.each_run(|stored, step, packed| {
            let run = &matrix[packed..][..self.shape.outputs];
            run.iter().enumerate().for_each(|(output, value)| of_weight[stored + output * step] = value * scale);
        });
    }

    pub fn pack_backward(&mut self, weight: &[f32]) {
        let rows = weight.chunks(weight.len() / self.shape.outputs);
        for (padded, row) in self.backward_matrix.chunks_mut(self.backward.stride).zip(rows) {
            padded[..row.len()].copy_from_slice(row);
        }
    }

    /// For each tap and input channel: where its outputs start in the stored weight, how far apart they are there, and
    /// where they start in the forward matrix.
    fn each_run(&self, mut visit: impl FnMut(usize, usize, usize)) {
        let (taps, inputs) = (self.forward.tap_positions(&self.shape), self.shape.inputs);
        for (tap, position) in taps.iter().enumerate() {
            (0..inputs).for_each(|input| {
                visit(tap * inputs + input, taps.len() * inputs, position + input * self.forward.stride)
            });
        }
    }

    fn scale(&self) -> f32 {
        if self.shape.pixel_cell.is_some() { PIXEL_SCALE as f32 } else { 1.0 }
    }

    /// In the first layer, adds to each frame's rows those of all the frames before it.
    fn sum_frames<'a>(&self, frames: impl Iterator<Item = &'a mut [f32]>) {
        if self.shape.pixel_cell.is_some() {
            frames.reduce(|sum, frame| {
                add_to(self.simd, frame, sum);
                frame
            });
        }
    }
}
