//! A convolution as a scatter: each cell of one image adds its channels times a matrix to a window of another.

use std::collections::BTreeMap;

use super::{
    padded,
    simd::Simd,
    sparse::Sparse,
    tiles::{Tile, Use, tile_groups},
};
use crate::network::operations::ConvShape;

/// The work is ordered by tile, so that the weights in use stay in the first-level cache.
pub struct Plan {
    tiles: Vec<(Tile, Vec<Use>)>,
    /// The distance between the matrix's rows. A row has a block of channels for each tap.
    pub stride: usize,
}

impl Plan {
    /// From input cells to the output. A cell meets only the taps that suit its position within the stride, so each such
    /// position has its own rows of the matrix.
    pub fn forward(shape: &ConvShape, lanes: usize) -> Self {
        let &ConvShape { side, inputs, outputs, kernel, stride, .. } = shape;
        let (taps, output_side) = (kernel / stride, shape.output_side());
        let output_at =
            move |input: usize, tap: usize| (input / stride + tap).checked_sub(taps - 1).filter(|&at| at < output_side);
        let windows = grid(side).map(|(y, x)| {
            let place = |(tap_y, tap_x)| Some((output_at(y, tap_y)? * output_side + output_at(x, tap_x)?) * outputs);
            ((y % stride * stride + x % stride) * inputs, grid(taps).map(place).collect())
        });
        Self::new(windows, taps * taps, [inputs, outputs], lanes)
    }

    /// For each tap of the kernel, where input channel 0 and output channel 0 meet in [`Plan::forward`]'s matrix.
    pub fn tap_positions(&self, shape: &ConvShape) -> Vec<usize> {
        let (stride, taps) = (shape.stride, shape.kernel / shape.stride);
        let position = |(y, x): (usize, usize)| {
            let row = (y % stride * stride + x % stride) * shape.inputs;
            row * self.stride + ((taps - 1 - y / stride) * taps + taps - 1 - x / stride) * shape.outputs
        };
        grid(shape.kernel).map(position).collect()
    }

    /// From output cells back to the input. The matrix is the stored weight, with padded rows.
    pub fn backward(shape: &ConvShape, lanes: usize) -> Self {
        let &ConvShape { side, inputs, kernel, stride, .. } = shape;
        let windows = grid(shape.output_side()).map(|(y, x)| {
            let place = |(tap_y, tap_x)| Some(((y * stride + tap_y) * side + x * stride + tap_x) * inputs);
            (0, grid(kernel).map(place).collect())
        });
        Self::new(windows, kernel * kernel, [shape.outputs, inputs], lanes)
    }

    /// `windows` has, for each cell, its first row in the matrix and where each tap lands, if it is inside the image.
    fn new(
        windows: impl Iterator<Item = (usize, Vec<Option<usize>>)>,
        taps: usize,
        [rows, channels]: [usize; 2],
        lanes: usize,
    ) -> Self {
        let stride = padded(taps * channels);
        let mut uses = BTreeMap::<(usize, Vec<usize>), Vec<Use>>::new();
        for (cell, (first_row, places)) in windows.enumerate() {
            let mut start = first_row * stride;
            for run in places.chunk_by(|a, b| a.is_some() == b.is_some()) {
                let targets: Vec<usize> =
                    run.iter().flatten().flat_map(|&place| (place..place + channels).step_by(lanes)).collect();
                for group in tile_groups(targets.len(), rows, lanes) {
                    let place = targets[group.start];
                    let offsets = targets[group.clone()].iter().map(|target| target - place).collect();
                    uses.entry((start + group.start * lanes, offsets)).or_default().push((cell, place));
                }
                start += run.len() * channels;
            }
        }
        let tiles = uses.into_iter().map(|((start, offsets), uses)| (Tile { start, stride, offsets }, uses));
        Self { tiles: tiles.collect(), stride }
    }

    pub fn multiply(&self, simd: Simd, cells: &Sparse, matrix: &[f32], image: &mut [f32]) {
        for (tile, uses) in &self.tiles {
            tile.multiply(simd, uses, cells, matrix, image, &[]);
        }
    }
}

/// The rows and columns of a square, row by row.
fn grid(side: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..side * side).map(move |index| (index / side, index % side))
}
