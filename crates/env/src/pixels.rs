//! From two screens of palette indices to one frame: grey, the brighter of the two, area resize.
//!
//! Little of a screen changes between steps, so the work is done in tiles and only on those that did.

use std::array;

use ale_sys::SCREEN_WIDTH;
use dqn_recipe::FRAME_SIDE;

/// Pixel edges of the screen and the frame line up this many times across: every 40 pixels, which become 21.
const TILES: usize = 4;
const TILE_IN: usize = SCREEN_WIDTH / TILES;
const TILE_OUT: usize = FRAME_SIDE / TILES;
/// The most screen rows under one row of the frame, for screens of up to 252 rows, and the most columns.
const ROW_TAPS: usize = 4;
const COLUMN_TAPS: usize = 3;
const COLUMNS: [Taps<COLUMN_TAPS>; TILE_OUT] = Taps::for_resize(TILE_IN);

type Row = [u8; SCREEN_WIDTH];

/// The input pixels under one output pixel, weighted by how much of each it covers.
#[derive(Clone, Copy)]
struct Taps<const N: usize> {
    first: usize,
    /// They sum to the length of the input.
    weights: [u16; N],
}

impl<const N: usize> Taps<N> {
    const fn for_resize<const OUTPUTS: usize>(inputs: usize) -> [Self; OUTPUTS] {
        let mut all = [Self { first: 0, weights: [0; N] }; OUTPUTS];
        // Walk along the axis in units so small that each lies in one input and one output pixel.
        let mut unit = 0;
        while unit < inputs * OUTPUTS {
            let (input, taps) = (unit / OUTPUTS, &mut all[unit / inputs]);
            if unit % inputs == 0 {
                taps.first = if input + N > inputs { inputs - N } else { input };
            }
            taps.weights[input - taps.first] += 1;
            unit += 1;
        }
        all
    }
}

pub struct Pipeline {
    grey: [u8; 256],
    rows: [Taps<ROW_TAPS>; FRAME_SIDE],
    /// What the frame was made from.
    screens: [Vec<Row>; 2],
    pooled: Vec<Row>,
    /// For each screen row, a bit for each tile of `pooled` that the last update changed.
    changed: Vec<u8>,
    frame: Box<[[u8; FRAME_SIDE]; FRAME_SIDE]>,
}

impl Pipeline {
    pub fn new(height: usize, grey: [u8; 256]) -> Self {
        Self {
            grey,
            rows: Taps::for_resize(height),
            screens: array::repeat(vec![[0; SCREEN_WIDTH]; height]),
            pooled: vec![[grey[0]; SCREEN_WIDTH]; height],
            changed: vec![0; height],
            frame: Box::new([[grey[0]; FRAME_SIDE]; FRAME_SIDE]),
        }
    }

    pub fn frame(&self) -> &[u8] {
        self.frame.as_flattened()
    }

    /// The arguments of the last `update`.
    pub fn screens(&self) -> [&[Row]; 2] {
        self.screens.each_ref().map(Vec::as_slice)
    }

    pub fn update(&mut self, older: &[Row], newer: &[Row]) {
        let [kept_older, kept_newer] = &mut self.screens;
        for (y, (older, newer)) in older.iter().zip(newer).enumerate() {
            let stale = differing_tiles(older, &kept_older[y]) | differing_tiles(newer, &kept_newer[y]);
            self.changed[y] = 0;
            if stale != 0 {
                (kept_older[y], kept_newer[y]) = (*older, *newer);
                self.changed[y] = pool(&self.grey, older, newer, stale, &mut self.pooled[y]);
            }
        }
        let divisor = Divisor::new(self.pooled.len() * TILE_IN);
        for (taps, out) in self.rows.iter().zip(self.frame.iter_mut()) {
            let under = taps.first..taps.first + ROW_TAPS;
            let changed = self.changed[under.clone()].iter().fold(0, |all, tiles| all | tiles);
            for tile in tiles_in(changed) {
                let rows = array::from_fn(|tap| tile_of(&self.pooled[under.start + tap], tile));
                out.as_chunks_mut().0[tile] = resize(rows, taps.weights, divisor);
            }
        }
    }
}

fn tile_of(row: &Row, tile: usize) -> &[u8; TILE_IN] {
    &row.as_chunks().0[tile]
}

fn tiles_in(set: u8) -> impl Iterator<Item = usize> {
    (0..TILES).filter(move |tile| set >> tile & 1 == 1)
}

fn differ(a: &[u8; TILE_IN], b: &[u8; TILE_IN]) -> bool {
    // Comparing the arrays themselves would call memcmp.
    let words = a.as_chunks().0.iter().zip(b.as_chunks().0);
    words.fold(0, |bits, (a, b)| bits | (u64::from_ne_bytes(*a) ^ u64::from_ne_bytes(*b))) != 0
}

fn differing_tiles(a: &Row, b: &Row) -> u8 {
    (0..TILES).fold(0, |set, tile| set | u8::from(differ(tile_of(a, tile), tile_of(b, tile))) << tile)
}

/// Pools the `stale` tiles of a row anew, and returns those that came out different.
fn pool(grey: &[u8; 256], older: &Row, newer: &Row, stale: u8, pooled: &mut Row) -> u8 {
    let mut changed = 0;
    for tile in tiles_in(stale) {
        let (older, newer) = (tile_of(older, tile), tile_of(newer, tile));
        let mut brighter = to_grey(grey, newer);
        if differ(older, newer) {
            for (level, other) in brighter.iter_mut().zip(&to_grey(grey, older)) {
                *level = (*level).max(*other);
            }
        }
        changed |= u8::from(differ(&brighter, tile_of(pooled, tile))) << tile;
        pooled.as_chunks_mut().0[tile] = brighter;
    }
    changed
}

#[inline(always)]
fn to_grey(grey: &[u8; 256], tile: &[u8; TILE_IN]) -> [u8; TILE_IN] {
    let mut levels = [0; TILE_IN];
    for (levels, indices) in levels.as_chunks_mut::<8>().0.iter_mut().zip(tile.as_chunks::<8>().0) {
        // Most of a screen is long runs of one colour.
        *levels = [grey[usize::from(indices[0])]; 8];
        if *indices != [indices[0]; 8] {
            for x in 1..8 {
                levels[x] = grey[usize::from(indices[x])];
            }
        }
    }
    levels
}

// Plain loops, because they are vectorised and unrolled where `array::from_fn` and `map` are not.
fn resize(rows: [&[u8; TILE_IN]; ROW_TAPS], weights: [u16; ROW_TAPS], divisor: Divisor) -> [u8; TILE_OUT] {
    let mut columns = [0; TILE_IN];
    for tap in 0..ROW_TAPS {
        for x in 0..TILE_IN {
            columns[x] += u16::from(rows[tap][x]) * weights[tap];
        }
    }
    let mut out = [0; TILE_OUT];
    for x in 0..TILE_OUT {
        let (Taps { first, weights }, mut sum) = (&COLUMNS[x], 0);
        for tap in 0..COLUMN_TAPS {
            sum += u64::from(columns[first + tap]) * u64::from(weights[tap]);
        }
        out[x] = divisor.divide(sum);
    }
    out
}

/// The reciprocal of the weights' total, in fixed point.
#[derive(Clone, Copy)]
struct Divisor(u64);

impl Divisor {
    fn new(total: usize) -> Self {
        Self((1 << 40) / total as u64)
    }

    #[inline(always)]
    fn divide(self, sum: u64) -> u8 {
        ((sum * self.0 + (1 << 39)) >> 40) as u8
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The mean brightness over the area under a pixel of the frame.
    fn area_mean(screens: &[Vec<Row>; 2], grey: &[u8; 256], row: usize, column: usize) -> f64 {
        let overlaps = |inputs: usize, output: usize| {
            let [start, end] = [output, output + 1].map(|edge| (edge * inputs) as f64 / FRAME_SIDE as f64);
            let share = move |at: usize| (end.min(at as f64 + 1.0) - start.max(at as f64)) / (end - start);
            (start as usize..end.ceil() as usize).map(move |at| (at, share(at)))
        };
        let brightness = |y: usize, x: usize| screens.iter().map(|rows| grey[usize::from(rows[y][x])]).max().unwrap();
        let along =
            |y| overlaps(SCREEN_WIDTH, column).map(|(x, share)| share * f64::from(brightness(y, x))).sum::<f64>();
        overlaps(screens[0].len(), row).map(|(y, share)| share * along(y)).sum()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn updating_only_what_changed_gives_the_area_mean(
            height in 200..=250usize,
            grey: [u8; 256],
            rounds in vec(vec((0..2usize, 0..40_000usize, 1..2_000usize, any::<u8>()), 0..20), 1..5),
        ) {
            let mut pipeline = Pipeline::new(height, grey);
            let mut screens = array::repeat(vec![[0; SCREEN_WIDTH]; height]);
            for strokes in rounds {
                for (screen, start, length, colour) in strokes {
                    screens[screen].as_flattened_mut().iter_mut().skip(start).take(length).for_each(|at| *at = colour);
                }
                pipeline.update(&screens[0], &screens[1]);
                for (at, &level) in pipeline.frame().iter().enumerate() {
                    let mean = area_mean(&screens, &grey, at / FRAME_SIDE, at % FRAME_SIDE);
                    prop_assert!((f64::from(level) - mean).abs() < 0.501);
                }
            }
        }
    }
}
