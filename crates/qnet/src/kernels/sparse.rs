//! A sparse matrix, built a row at a time.

use std::ops::Range;

use super::{
    BLOCK,
    simd::{Has, Lanes, Simd, dispatch},
};

#[derive(Default)]
pub struct Sparse {
    /// Every column is below this.
    width: usize,
    /// Where each row starts, and where the last one ends.
    bounds: Vec<u32>,
    columns: Vec<u32>,
    values: Vec<f32>,
}

impl Sparse {
    /// Empties it and keeps its memory.
    pub fn restart(&mut self, width: usize) {
        self.width = width;
        self.bounds.clear();
        self.bounds.push(0);
        self.columns.clear();
        self.values.clear();
    }

    pub fn width(&self) -> usize {
        self.width
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> (&[u32], &[f32]) {
        let range = self.bounds[row] as usize..self.bounds[row + 1] as usize;
        // SAFETY: bounds are lengths that both vectors have had since they were last emptied.
        unsafe { (self.columns.get_unchecked(range.clone()), self.values.get_unchecked(range)) }
    }

    #[inline(always)]
    pub fn end_row(&mut self) {
        self.bounds.push(self.values.len() as u32);
    }

    /// Lets `write` add at most `most` entries and say how many it did.
    ///
    /// # Safety
    /// `write` fills as many entries as it reports, with columns below `width`.
    #[inline(always)]
    unsafe fn extend(&mut self, most: usize, write: impl FnOnce(*mut u32, *mut f32) -> usize) {
        self.columns.reserve(most);
        self.values.reserve(most);
        let length = self.values.len();
        // SAFETY: the room was just reserved, and the caller fills it.
        unsafe {
            let length = length + write(self.columns.as_mut_ptr().add(length), self.values.as_mut_ptr().add(length));
            self.columns.set_len(length);
            self.values.set_len(length);
        }
    }

    /// Adds `values - reference` to the open row, from column `first`.
    #[inline(always)]
    pub fn push_differences<L: Lanes>(
        &mut self,
        _: Has<L>,
        first: usize,
        values: &[f32; BLOCK],
        reference: &[f32; BLOCK],
    ) {
        assert!(first + BLOCK <= self.width);
        // SAFETY: the columns were just checked, and no more entries are written than values have been read.
        unsafe {
            self.extend(
                BLOCK,
                #[inline(always)]
                |columns, kept| {
                    let mut count = 0;
                    for at in (0..BLOCK).step_by(L::COUNT) {
                        let difference = L::load(values.as_ptr().add(at)).sub(L::load(reference.as_ptr().add(at)));
                        count += difference.compress((first + at) as u32, columns.add(count), kept.add(count));
                    }
                    count
                },
            );
        }
    }

    /// Becomes `values - reference`, cut into rows of `width`. Most rows are expected to be empty.
    pub fn set_differences(&mut self, simd: Simd, width: usize, values: &[f32], reference: &[f32]) {
        #[inline(always)]
        fn run<L: Lanes>(has: Has<L>, sparse: &mut Sparse, values: &[f32], reference: &[f32]) {
            for (values, reference) in values.chunks_exact(sparse.width).zip(reference.chunks_exact(sparse.width)) {
                let blocks = values.as_chunks::<BLOCK>().0.iter().zip(reference.as_chunks::<BLOCK>().0);
                for (index, (values, reference)) in blocks.enumerate() {
                    if (0..BLOCK).fold(0, |bits, lane| bits | (values[lane].to_bits() ^ reference[lane].to_bits())) != 0
                    {
                        sparse.push_differences(has, index * BLOCK, values, reference);
                    }
                }
                sparse.end_row();
            }
        }
        self.restart(width);
        dispatch!(simd, run(self, values, reference));
    }

    /// Becomes these `columns` of a dense matrix with rows of `length`.
    pub fn set_columns(&mut self, simd: Simd, dense: &[f32], length: usize, columns: Range<usize>) {
        #[inline(always)]
        fn run<L: Lanes>(has: Has<L>, sparse: &mut Sparse, dense: &[f32], length: usize, columns: Range<usize>) {
            for row in dense.chunks_exact(length) {
                for (index, values) in row[columns.clone()].as_chunks::<BLOCK>().0.iter().enumerate() {
                    sparse.push_differences(has, index * BLOCK, values, &[0.0; BLOCK]);
                }
                sparse.end_row();
            }
        }
        self.restart(columns.len());
        dispatch!(simd, run(self, dense, length, columns));
    }

    /// Becomes the transpose of these `columns` of a dense matrix with rows of `length`.
    pub fn set_transposed(&mut self, dense: &[f32], length: usize, columns: Range<usize>) {
        assert!(columns.end <= length);
        let rows = dense.len() / length;
        self.restart(rows);
        for column in columns {
            let write = |found: *mut u32, kept: *mut f32| {
                (0..rows).fold(0, |count, row| {
                    // SAFETY: the element is inside `dense`, and `count` is at most `row`.
                    unsafe {
                        let value = *dense.get_unchecked(row * length + column);
                        (*found.add(count), *kept.add(count)) = (row as u32, value);
                        count + usize::from(value.to_bits() << 1 != 0)
                    }
                })
            };
            // SAFETY: it writes rows of `dense`, which are this matrix's columns.
            unsafe { self.extend(rows, write) };
            self.end_row();
        }
    }

    #[inline(always)]
    pub fn row_mut(&mut self, row: usize) -> (&[u32], &mut [f32]) {
        let range = self.bounds[row] as usize..self.bounds[row + 1] as usize;
        (&self.columns[range.clone()], &mut self.values[range])
    }
}
