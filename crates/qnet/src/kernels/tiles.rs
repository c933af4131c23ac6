//! The inner loops: sparse rows against as many columns of a dense matrix as fit in registers.

use super::{
    BLOCK,
    simd::{Has, Lanes, Simd, dispatch},
    sparse::Sparse,
};

/// Sums held in registers at once. AVX2 has 16.
const MOST: usize = 12;

/// Calls a function with `$count`, which is 1 to `MOST`, as a constant.
macro_rules! with_count {
    ($count:expr, $function:ident $arguments:tt) => {
        with_count!($count, $function $arguments, 1 2 3 4 5 6 7 8 9 10 11 12)
    };
    ($count:expr, $function:ident $arguments:tt, $($value:literal)*) => {
        match $count {
            $($value => $function::<_, $value> $arguments,)*
            _ => unreachable!("more vectors than registers"),
        }
    };
}

/// Cuts `0..count` into the fewest ranges that fit in registers, of nearly equal length.
#[inline(always)]
pub fn register_groups(count: usize) -> impl Iterator<Item = std::ops::Range<usize>> {
    let size = if count <= MOST { MOST } else { count.div_ceil(count.div_ceil(MOST)) };
    (0..count).step_by(size).map(move |start| start..(start + size).min(count))
}

/// Some adjacent columns of a dense matrix, and the places in an image that go with them.
pub struct Tile {
    /// The position of the first column in the matrix's first row.
    pub start: usize,
    /// The distance between the matrix's rows.
    pub stride: usize,
    /// For each vector of columns, its offset from a place.
    pub offsets: Vec<usize>,
}

/// A sparse row's number, and its place in the image.
pub type Use = (usize, usize);

impl Tile {
    /// Checks that the matrix has every row that `sparse` can name. Returns the last place that the image has room for.
    #[inline(always)]
    fn check<L: Lanes>(&self, sparse: &Sparse, matrix: &[f32], image: &[f32]) -> usize {
        assert!(
            self.start + sparse.width().saturating_sub(1) * self.stride + self.offsets.len() * L::COUNT <= matrix.len()
        );
        let reach = self.offsets.iter().max().map_or(0, |last| last + L::COUNT);
        image.len().checked_sub(reach).expect("the image holds a tile")
    }

    /// Adds each used row times the matrix to its place in the image, and meanwhile fetches `ahead` into the cache.
    pub fn multiply(
        &self,
        simd: Simd,
        uses: &[Use],
        sparse: &Sparse,
        matrix: &[f32],
        image: &mut [f32],
        ahead: &[f32],
    ) {
        #[inline(always)]
        fn run<L: Lanes>(
            has: Has<L>,
            tile: &Tile,
            uses: &[Use],
            sparse: &Sparse,
            matrix: &[f32],
            image: &mut [f32],
            ahead: &[f32],
        ) {
            with_count!(tile.offsets.len(), multiply(has, tile, uses, sparse, matrix, image, ahead));
        }
        dispatch!(simd, run(self, uses, sparse, matrix, image, ahead));
    }

    /// Adds to the matrix its gradient in [`Tile::multiply`], given the image's.
    pub fn add_gradient(&self, simd: Simd, uses: &[Use], sparse: &Sparse, matrix: &mut [f32], image: &[f32]) {
        #[inline(always)]
        fn run<L: Lanes>(has: Has<L>, tile: &Tile, uses: &[Use], sparse: &Sparse, matrix: &mut [f32], image: &[f32]) {
            with_count!(tile.offsets.len(), add_gradient(has, tile, uses, sparse, matrix, image));
        }
        dispatch!(simd, run(self, uses, sparse, matrix, image));
    }
}

#[inline(always)]
fn multiply<L: Lanes, const N: usize>(
    _: Has<L>,
    tile: &Tile,
    uses: &[Use],
    sparse: &Sparse,
    matrix: &[f32],
    image: &mut [f32],
    ahead: &[f32],
) {
    let last_place = tile.check::<L>(sparse, matrix, image);
    let (first, stride, offsets) = (matrix[tile.start..].as_ptr(), tile.stride, &tile.offsets[..N]);
    let mut shares = ahead.chunks(BLOCK * ahead.len().div_ceil(BLOCK * uses.len().max(1)).max(1));
    for &(row, place) in uses {
        if let Some(share) = shares.next() {
            // SAFETY: there is a `Has<L>`.
            share.chunks(BLOCK).for_each(|line| unsafe { L::prefetch(&line[0]) });
        }
        let (columns, values) = sparse.row(row);
        if columns.is_empty() {
            continue;
        }
        assert!(place <= last_place);
        // SAFETY: there is a `Has<L>`, and the extents are checked above.
        unsafe {
            let mut sums = [L::splat(0.0); N];
            for (&column, &value) in columns.iter().zip(values) {
                let (weights, value) = (first.add(column as usize * stride), L::splat(value));
                for (index, sum) in sums.iter_mut().enumerate() {
                    *sum = value.mul_add(L::load(weights.add(index * L::COUNT)), *sum);
                }
            }
            for (sum, offset) in sums.iter().zip(offsets) {
                let target = image.as_mut_ptr().add(place + offset);
                sum.add(L::load(target)).store(target);
            }
        }
    }
}

#[inline(always)]
fn add_gradient<L: Lanes, const N: usize>(
    _: Has<L>,
    tile: &Tile,
    uses: &[Use],
    sparse: &Sparse,
    matrix: &mut [f32],
    image: &[f32],
) {
    let last_place = tile.check::<L>(sparse, matrix, image);
    let (first, stride, offsets) = (matrix[tile.start..].as_mut_ptr(), tile.stride, &tile.offsets[..N]);
    for &(row, place) in uses {
        let (columns, values) = sparse.row(row);
        if columns.is_empty() {
            continue;
        }
        assert!(place <= last_place);
        // SAFETY: there is a `Has<L>`, and the extents are checked above.
        unsafe {
            let mut gradients = [L::splat(0.0); N];
            for (gradient, offset) in gradients.iter_mut().zip(offsets) {
                *gradient = L::load(image.as_ptr().add(place + offset));
            }
            for (&column, &value) in columns.iter().zip(values) {
                let (sums, value) = (first.add(column as usize * stride), L::splat(value));
                for (index, gradient) in gradients.iter().enumerate() {
                    let sum = sums.add(index * L::COUNT);
                    value.mul_add(*gradient, L::load(sum)).store(sum);
                }
            }
        }
    }
}

/// Sets `results` to the dot products of `vector` with those `rows` of a matrix.
pub fn dot_rows(simd: Simd, vector: &[f32], matrix: &[f32], stride: usize, rows: &[u32], results: &mut [f32]) {
    #[inline(always)]
    fn run<L: Lanes>(has: Has<L>, vector: &[f32], matrix: &[f32], stride: usize, rows: &[u32], results: &mut [f32]) {
        for group in register_groups(rows.len()) {
            with_count!(group.len(), dot_group(has, vector, matrix, stride, &rows[group.clone()], &mut results[group]));
        }
    }
    dispatch!(simd, run(vector, matrix, stride, rows, results));
}

#[inline(always)]
fn dot_group<L: Lanes, const N: usize>(
    _: Has<L>,
    vector: &[f32],
    matrix: &[f32],
    stride: usize,
    rows: &[u32],
    results: &mut [f32],
) {
    let rows: [_; N] = std::array::from_fn(|index| matrix[rows[index] as usize * stride..][..vector.len()].as_ptr());
    // SAFETY: there is a `Has<L>`, and each row is as long as the vector.
    unsafe {
        let mut sums = [L::splat(0.0); N];
        for (index, part) in vector.chunks_exact(L::COUNT).enumerate() {
            let part = L::load(part.as_ptr());
            for (sum, row) in sums.iter_mut().zip(rows) {
                *sum = part.mul_add(L::load(row.add(index * L::COUNT)), *sum);
            }
        }
        for (result, sum) in results[..N].iter_mut().zip(sums) {
            *result = sum.sum();
        }
    }
}
