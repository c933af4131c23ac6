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
    cells.restart(frames.len() * BLOCK);
    for (y, reference) in reference.iter().enumerate() {
        let pair = |frame: usize| (&frames[frame][y], frames.get(frame + 1).map_or(reference, |next| &next[y]));
        // For each cell of this band, a bit for each frame that differs there.
        let mut changed = [0u32; CELLS_ACROSS];
        for frame in 0..frames.len() {
            let (band, next) = pair(frame);
            for (x, changed) in changed.iter_mut().enumerate() {
                let bits = |row: usize| u32::from_ne_bytes(band[row][x]) ^ u32::from_ne_bytes(next[row][x]);
                *changed |= u32::from(bits(0) | bits(1) | bits(2) | bits(3) != 0) << frame;
            }
        }
        for (x, mut changed) in changed.into_iter().enumerate() {
            while changed != 0 {
                let frame = changed.trailing_zeros() as usize;
                changed &= changed - 1;
                let (band, next) = pair(frame);
                cells.push_differences(has, frame * BLOCK, &grey_levels(band, x), &grey_levels(next, x));
            }
            cells.end_row();
        }
    }
}

#[inline(always)]
fn grey_levels(band: &Band, x: usize) -> [f32; BLOCK] {
    let bytes: [u8; BLOCK] = bytemuck::cast([band[0][x], band[1][x], band[2][x], band[3][x]]);
    let mut levels = [0.0; BLOCK];
    levels.iter_mut().zip(bytes).for_each(|(level, byte)| *level = f32::from(byte));
    levels
}
