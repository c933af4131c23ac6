//! A convolution's weight gradient. Inputs are sorted by channel, so that a channel's sums stay in registers.

use std::ops::Range;

use super::{
    Aligned,
    simd::{Has, Lanes, Simd, dispatch},
    sparse::Sparse,
    tiles::{register_groups, with_count},
};
use crate::network::operations::ConvShape;

/// The sides of window that have a kernel.
pub const TAPS: Range<usize> = 2..4;
const MOST: usize = 8;

pub struct Gather {
    shape: ConvShape,
    /// The output's gradient inside a border of zeros, so that every input cell has a whole window.
    bordered: Aligned,
    /// The length of a row of `bordered`.
    pitch: usize,
    /// For each input cell, its first row in the matrix and where its window starts.
    windows: Vec<(usize, u32)>,
    /// For each row of the matrix, room for `room` windows with their inputs, and how many it has.
    entries: Vec<(u32, f32)>,
    room: usize,
    counts: Vec<u32>,
}

impl Gather {
    pub fn new(shape: ConvShape) -> Self {
        let ConvShape { side, inputs, outputs, kernel, stride, .. } = shape;
        let (across, rows) = (side.div_ceil(stride), stride * stride * inputs);
        let bordered_side = across + kernel / stride - 1;
        // An odd length keeps the rows in different sets of the cache.
        let (pitch, room) = (bordered_side * outputs, (across * across) | 1);
        let window = |cell: usize| {
            let (y, x) = (cell / side, cell % side);
            ((y % stride * stride + x % stride) * inputs, (y / stride * pitch + x / stride * outputs) as u32)
        };
        Self {
            shape,
            bordered: Aligned::zeros(bordered_side * pitch),
            pitch,
            windows: (0..side * side).map(window).collect(),
            entries: vec![(0, 0.0); rows * room],
            room,
            counts: vec![0; rows],
        }
    }

    /// Adds to the forward `matrix` its gradient for one sample's input `cells` and output `gradient`.
    pub fn add_gradient(&mut self, simd: Simd, cells: &Sparse, gradient: &[f32], matrix: &mut [f32]) {
        let ConvShape { outputs, kernel, stride, inputs, .. } = self.shape;
        let (border, length) = (kernel / stride - 1, self.shape.output_side() * outputs);
        for (bordered, row) in self.bordered.chunks_mut(self.pitch).skip(border).zip(gradient.chunks(length)) {
            bordered[border * outputs..][..length].copy_from_slice(row);
        }
        assert!(cells.width() <= inputs);
        self.counts.fill(0);
        let (entries, counts, room) = (&mut self.entries[..], &mut self.counts[..], self.room);
        for (cell, &(first_row, window)) in self.windows.iter().enumerate() {
            let (channels, values) = cells.row(cell);
            for (&channel, &value) in channels.iter().zip(values) {
                let row = first_row + channel as usize;
                // SAFETY: channels are below the width, and each cell has a channel once, so `room` is enough.
                unsafe {
                    let count = counts.get_unchecked_mut(row);
                    *entries.get_unchecked_mut(row * room + *count as usize) = (window, value);
                    *count += 1;
                }
            }
        }
        dispatch!(simd, sum_rows(self, matrix));
    }
}

#[inline(always)]
fn sum_rows<L: Lanes>(has: Has<L>, gather: &Gather, matrix: &mut [f32]) {
    let taps = gather.shape.kernel / gather.shape.stride;
    for group in register_groups(taps * gather.shape.outputs / L::COUNT, MOST.min(L::REGISTERS / taps)) {
        let first = group.start * L::COUNT;
        match taps {
            2 => with_count!(N = group.len(), sum_columns::<L, N, 2>(has, gather, first, matrix), 1 2 3 4 5 6 7 8),
            _ => with_count!(N = group.len(), sum_columns::<L, N, 3>(has, gather, first, matrix), 1 2 3 4 5 6 7 8),
        }
    }
}

/// Sums `N` vectors, from `first` on, in each of a window's `ROWS` rows.
#[inline(always)]
fn sum_columns<L: Lanes, const N: usize, const ROWS: usize>(
    has: Has<L>,
    gather: &Gather,
    first: usize,
    matrix: &mut [f32],
) {
    let (run, stride) = (ROWS * gather.shape.outputs, matrix.len() / gather.counts.len());
    assert!(ROWS == gather.shape.kernel / gather.shape.stride && first + N * L::COUNT <= run);
    let rows = gather.entries.chunks(gather.room).zip(&gather.counts).zip(matrix.chunks_mut(stride));
    for ((entries, &count), row) in rows.filter(|((_, count), _)| **count > 0) {
        // SAFETY: there is a `Has<L>`, `bordered` holds every window, and these vectors lie within one.
        unsafe {
            let mut sums = [[L::splat(0.0); N]; ROWS];
            for &(window, value) in &entries[..count as usize] {
                let (start, value) = (gather.bordered.as_ptr().add(window as usize + first), L::splat(value));
                for (y, sums) in sums.iter_mut().enumerate() {
                    for (index, sum) in sums.iter_mut().enumerate() {
                        *sum = value.mul_add(L::load(start.add(y * gather.pitch + index * L::COUNT)), *sum);
                    }
                }
            }
            for (y, sums) in sums.into_iter().enumerate() {
                let targets = &mut row[y * run + first..][..N * L::COUNT];
                for (index, sum) in sums.into_iter().enumerate() {
                    let target = &mut targets[index * L::COUNT..];
                    has.store(sum.add(has.load(target)), target);
                }
            }
        }
    }
}
