//! The inner loops: sparse rows against as many columns of a dense matrix as fit in registers.

use super::{
    BLOCK,
    simd::{Has, Lanes, Simd, dispatch},
    sparse::Sparse,
};

/// Sums held in registers at once. AVX2 has 16.
const MOST: usize = 12;

/// Evaluates `$call` with `$count`, which is 1 to `MOST`, as the constant `$name`.
macro_rules! with_count {
    ($name:ident = $count:expr, $call:expr) => {
        with_count!($name = $count, $call, 1 2 3 4 5 6 7 8 9 10 11 12)
    };
    ($name:ident = $count:expr, $call:expr, $($value:literal)*) => {
        match $count {
            $($value => {
                const $name: usize = $value;
                $call
            })*
            _ => unreachable!("more vectors than registers"),
        }
    };
}
pub(super) use with_count;

/// Cuts `0..count` into the fewest ranges of at most `most`, of nearly equal length.
#[inline(always)]
pub fn register_groups(count: usize, most: usize) -> impl Iterator<Item = std::ops::Range<usize>> {
    let size = if count <= most { most } else { count.div_ceil(count.div_ceil(most)) };
    (0..count).step_by(size).map(move |start| start..(start + size).min(count))
}

/// Cuts the `vectors` of a matrix's row into tiles, so that all `rows` of one stay in the first-level cache.
pub fn tile_groups(vectors: usize, rows: usize, lanes: usize) -> impl Iterator<Item = std::ops::Range<usize>> {
    const CACHED_FLOATS: usize = 8192;
    register_groups(vectors, (CACHED_FLOATS / (rows * lanes)).clamp(4, MOST))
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
            with_count!(N = tile.offsets.len(), multiply::<L, N>(has, tile, uses, sparse, matrix, image, ahead));
        }
        dispatch!(simd, run(self, uses, sparse, matrix, image, ahead));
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
            share.chunks(BLOCK).for_each(|line| unsafe { L::prefetch(line.as_ptr().cast()) });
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

/// One input's share of a linear layer's backward pass. Each row of `gradients` is loaded once, for both results.
///
/// `input` has the samples in which it is not zero, and its values there. `of_weights` becomes the sum of those samples'
/// `gradients`, each times its value. `products` gets a vector for each, whose sum is its gradient times `weights`.
#[inline(always)]
pub fn input_backward<L: Lanes>(
    has: Has<L>,
    input: (&[u32], &[f32]),
    (gradients, stride): (&[f32], usize),
    weights: &[f32],
    of_weights: &mut [f32],
    products: &mut [f32],
) {
    products[..input.0.len() * L::COUNT].fill(0.0);
    for group in register_groups(weights.len() / L::COUNT, MOST.min(L::REGISTERS / 2)) {
        let columns = group.start * L::COUNT..group.end * L::COUNT;
        let gradients = (&gradients[columns.start..], stride);
        let (weights, of_weights) = (&weights[columns.clone()], &mut of_weights[columns]);
        with_count!(N = group.len(), group_backward::<L, N>(has, input, gradients, weights, of_weights, products));
    }
}

#[inline(always)]
fn group_backward<L: Lanes, const N: usize>(
    has: Has<L>,
    (samples, values): (&[u32], &[f32]),
    (gradients, stride): (&[f32], usize),
    weights: &[f32],
    of_weights: &mut [f32],
    products: &mut [f32],
) {
    // SAFETY: there is a `Has<L>`.
    unsafe {
        let (mut held, mut sums) = ([L::splat(0.0); N], [L::splat(0.0); N]);
        for (index, weight) in held.iter_mut().enumerate() {
            *weight = has.load(&weights[index * L::COUNT..]);
        }
        for ((&sample, &value), product) in samples.iter().zip(values).zip(products.chunks_exact_mut(L::COUNT)) {
            let (row, value) = (&gradients[sample as usize * stride..][..N * L::COUNT], L::splat(value));
            // Two sums halve the chain of dependent additions.
            let mut halves = [has.load(product), L::splat(0.0)];
            for (index, (sum, weight)) in sums.iter_mut().zip(held).enumerate() {
                let gradient = has.load(&row[index * L::COUNT..]);
                *sum = value.mul_add(gradient, *sum);
                halves[index % 2] = weight.mul_add(gradient, halves[index % 2]);
            }
            has.store(halves[0].add(halves[1]), product);
        }
        for (index, sum) in sums.into_iter().enumerate() {
            has.store(sum, &mut of_weights[index * L::COUNT..]);
        }
    }
}
