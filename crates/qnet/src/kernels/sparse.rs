//! A sparse matrix, built a row at a time.

use std::ops::Range;

use super::simd::{Has, Lanes, Simd, dispatch};

#[derive(Default)]
pub struct Sparse {
    /// Every column is below this.
    width: usize,
    /// Where each row starts, and where the last one ends.
    bounds: Vec<u32>,
    columns: Vec<u32>,
    values: Vec<f32>,
}

/// Fills a [`Sparse`]. It is a value of its own so that its counts stay in registers.
pub struct Writer<'a> {
    width: usize,
    bounds: std::slice::IterMut<'a, u32>,
    columns: &'a mut [std::mem::MaybeUninit<u32>],
    values: &'a mut [std::mem::MaybeUninit<f32>],
    count: usize,
}

impl Writer<'_> {
    /// Adds the lanes that are not zero to the open row, from column `first`.
    #[inline(always)]
    pub fn push<L: Lanes>(&mut self, _: Has<L>, first: usize, vector: L) {
        assert!(first + L::COUNT <= self.width && self.count + L::COUNT <= self.values.len());
        // SAFETY: there is a `Has<L>`, and both slices have the room that was just checked.
        self.count += unsafe {
            let (columns, values) =
                (self.columns.as_mut_ptr().add(self.count), self.values.as_mut_ptr().add(self.count));
            vector.compress(first as u32, columns.cast(), values.cast())
        };
    }

    #[inline(always)]
    pub fn end_row(&mut self) {
        *self.bounds.next().expect("no more rows than were asked for") = self.count as u32;
    }
}

impl Sparse {
    /// Becomes what `fill` writes, which must be exactly `rows` rows.
    #[inline(always)]
    pub fn write(&mut self, rows: usize, width: usize, fill: impl FnOnce(&mut Writer)) {
        // Should `fill` panic, these leave a matrix with no entries.
        let mut bounds = std::mem::take(&mut self.bounds);
        self.columns.clear();
        self.values.clear();

        let room = rows * width;
        bounds.resize(rows + 1, 0);
        self.columns.reserve(room);
        self.values.reserve(room);
        let (columns, values) = (self.columns.spare_capacity_mut(), self.values.spare_capacity_mut());
        let (columns, values) = (&mut columns[..room], &mut values[..room]);
        let mut writer = Writer { width, bounds: bounds[1..].iter_mut(), columns, values, count: 0 };
        fill(&mut writer);
        assert!(writer.bounds.len() == 0);
        let count = writer.count;
        // SAFETY: the writer has filled this many entries.
        unsafe {
            self.columns.set_len(count);
            self.values.set_len(count);
        }
        (self.width, self.bounds) = (width, bounds);
    }

    pub fn width(&self) -> usize {
        self.width
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> (&[u32], &[f32]) {
        let range = self.bounds[row] as usize..self.bounds[row + 1] as usize;
        // SAFETY: bounds are counts that the writer has had, in order.
        unsafe { (self.columns.get_unchecked(range.clone()), self.values.get_unchecked(range)) }
    }

    /// Becomes `values - reference`, cut into rows of `width`.
    pub fn set_differences(&mut self, simd: Simd, width: usize, values: &[f32], reference: &[f32]) {
        #[inline(always)]
        fn run<L: Lanes>(has: Has<L>, sparse: &mut Sparse, width: usize, values: &[f32], reference: &[f32]) {
            sparse.write(
                values.len() / width,
                width,
                #[inline(always)]
                |writer| {
                    for (values, reference) in values.chunks_exact(width).zip(reference.chunks_exact(width)) {
                        for first in (0..width).step_by(L::COUNT) {
                            // SAFETY: there is a `Has<L>`.
                            let difference = unsafe { has.load(&values[first..]).sub(has.load(&reference[first..])) };
                            writer.push(has, first, difference);
                        }
                        writer.end_row();
                    }
                },
            );
        }
        dispatch!(simd, run(self, width, values, reference));
    }

    /// Becomes these `columns` of a dense matrix with rows of `length`.
    pub fn set_columns(&mut self, simd: Simd, dense: &[f32], length: usize, columns: Range<usize>) {
        #[inline(always)]
        fn run<L: Lanes>(has: Has<L>, sparse: &mut Sparse, dense: &[f32], length: usize, columns: Range<usize>) {
            sparse.write(
                dense.len() / length,
                columns.len(),
                #[inline(always)]
                |writer| {
                    for row in dense.chunks_exact(length) {
                        for (index, values) in row[columns.clone()].chunks_exact(L::COUNT).enumerate() {
                            writer.push(has, index * L::COUNT, has.load(values));
                        }
                        writer.end_row();
                    }
                },
            );
        }
        dispatch!(simd, run(self, dense, length, columns));
    }
}
