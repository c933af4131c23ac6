//! A state's pixels as the few that change from frame to frame.

use dqn_recipe::FRAME_SIDE;

use super::{
    BLOCK,
    simd::{Has, Lanes, Simd, dispatch},
    sparse::Sparse,
};

/// The side of the squares of pixels that count as one cell.
pub const CELL: usize = 4;
pub const FRAME: usize = FRAME_SIDE * FRAME_SIDE;
const CELLS_ACROSS: usize = FRAME_SIDE / CELL;

/// The rows of pixels that make one row of cells.
type Band = [[[u8; CELL]; CELLS_ACROSS]; CELL];

/// Sets `cells` to each frame of `state` minus the next, and the newest minus `reference`.
pub fn pixel_differences(simd: Simd, cells: &mut Sparse, state: &[u8], reference: &[u8]) {
    dispatch!(simd, differences(cells, state, reference));
}

#[inline(always)]
fn differences<L: Lanes>(has: Has<L>, cells: &mut Sparse, state: &[u8], reference: &[u8]) {
    let (frames, reference): (&[[Band; CELLS_ACROSS]], &[Band]) =
        (bytemuck::cast_slice(state), bytemuck::cast_slice(reference));
    cells.write(
        CELLS_ACROSS * CELLS_ACROSS,
        frames.len() * BLOCK,
        #[inline(always)]
        |writer| {
            for (y, reference) in reference.iter().enumerate() {
                let pair = |frame: usize| (&frames[frame][y], frames.get(frame + 1).map_or(reference, |next| &next[y]));
                // The next state follows this one in memory, and was last touched by another thread.
                let ahead = state.as_ptr_range().end.wrapping_add(y * frames.len() * size_of::<Band>());
                for line in (0..frames.len() * size_of::<Band>()).step_by(64) {
                    // SAFETY: there is a `Has<L>`.
                    unsafe { L::prefetch(ahead.wrapping_add(line)) };
                }
                let mut changed = [0u32; CELLS_ACROSS];
                for frame in 0..frames.len() {
                    let (band, next) = pair(frame);
                    for (x, changed) in changed.iter_mut().enumerate() {
                        let bits = |row: usize| u32::from_ne_bytes(band[row][x]) ^ u32::from_ne_bytes(next[row][x]);
                        *changed |= bits(0) | bits(1) | bits(2) | bits(3);
                    }
                }
                for (x, changed) in changed.into_iter().enumerate() {
                    // Visiting every frame of a cell that changed costs less than the branches to skip some.
                    for frame in 0..if changed == 0 { 0 } else { frames.len() } {
                        let (band, next) = pair(frame);
                        let (levels, others) = (grey_levels(band, x), grey_levels(next, x));
                        for at in (0..BLOCK).step_by(L::COUNT) {
                            // SAFETY: there is a `Has<L>`, and a block is a whole number of vectors.
                            let vector = unsafe { L::byte_differences(levels[at..].as_ptr(), others[at..].as_ptr()) };
                            writer.push(has, frame * BLOCK + at, vector);
                        }
                    }
                    writer.end_row();
                }
            }
        },
    );
}

#[inline(always)]
fn grey_levels(band: &Band, x: usize) -> [u8; BLOCK] {
    bytemuck::cast([band[0][x], band[1][x], band[2][x], band[3][x]])
}
