//! Where on a line the video chip's objects are, read from ALE's tables.

use std::sync::LazyLock;

use wide::u8x16;

use crate::SCREEN_WIDTH;
use crate::ffi::{self, TIA};

/// A line is worked on in blocks of this many pixels.
pub const BLOCK: usize = 16;

// The bits of ALE's set of enabled objects. The first five are the sprites, in the order of `Span::shapes`.
pub const PLAYER_0: u8 = 0x01;
pub const MISSILE_0: u8 = 0x02;
pub const PLAYER_1: u8 = 0x04;
pub const MISSILE_1: u8 = 0x08;
pub const BALL: u8 = 0x10;
pub const PLAYFIELD: u8 = 0x20;
pub const OBJECTS: u8 = 0x3f;
pub const SCORE_COLOURS: u8 = 0x40;
pub const PLAYFIELD_IN_FRONT: u8 = 0x80;
pub const SPRITES: usize = 5;

/// Shapes start at multiples of this in ALE's tables.
const SHAPE_STEP: usize = 4;
const PLAYER_BYTES: usize = size_of::<[[[[u8; 320]; 8]; 2]; 4]>();
const MISSILE_BYTES: usize = size_of::<[[[[u8; 320]; 4]; 8]; 4]>();

/// A line of a sprite: for each pixel, the bit of its graphics that shows there. An index into `Shapes`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Shape(u16);

/// The shapes that the chip's sprites have now.
#[inline(always)]
pub fn current_shapes(tia: &TIA) -> [Shape; SPRITES] {
    let within = |mask: *const u8, table: usize| mask.addr().wrapping_sub(table);
    let player = |mask| within(mask, (&raw const ffi::TIA_ourPlayerMaskTable).addr());
    let missile = |mask| within(mask, (&raw const ffi::TIA_ourMissleMaskTable).addr());
    let ball = within(tia.myCurrentBLMask, (&raw const ffi::TIA_ourBallMaskTable).addr());
    [
        player(tia.myCurrentP0Mask),
        // ALE hides this missile by pointing outside the table.
        PLAYER_BYTES + missile(tia.myCurrentM0Mask).min(MISSILE_BYTES),
        player(tia.myCurrentP1Mask),
        PLAYER_BYTES + missile(tia.myCurrentM1Mask),
        PLAYER_BYTES + MISSILE_BYTES + SCREEN_WIDTH + ball,
    ]
    .map(|offset| Shape((offset / SHAPE_STEP) as u16))
}

pub struct Shapes {
    /// ALE's tables of players and missiles, an empty line, and its table of balls.
    pixels: Vec<u8>,
    /// For each shape, a bit for each block that it touches.
    blocks: Vec<u16>,
    /// For each set of objects that share a pixel, the collision bits that they set.
    pub collisions: [u16; 64],
}

impl Shapes {
    /// Only once a machine exists, which is when ALE has filled its tables.
    pub fn shared() -> &'static Self {
        static SHAPES: LazyLock<Shapes> = LazyLock::new(|| {
            // SAFETY: ALE writes these once, while its first video chip is made.
            let (players, missiles, balls, collisions) = unsafe {
                (
                    ffi::TIA_ourPlayerMaskTable,
                    ffi::TIA_ourMissleMaskTable,
                    ffi::TIA_ourBallMaskTable,
                    ffi::TIA_ourCollisionTable,
                )
            };
            // ALE marks a missile or the ball with a 1, so they are sprites whose graphics are all ones.
            let pixels = [
                players.as_flattened().as_flattened().as_flattened(),
                missiles.as_flattened().as_flattened().as_flattened(),
                &[0; SCREEN_WIDTH],
                balls.as_flattened().as_flattened(),
            ]
            .concat();
            let touched =
                |line: &[u8]| line.chunks(BLOCK).rfold(0, |set, block| set << 1 | u16::from(block != [0; BLOCK]));
            let blocks = pixels.windows(SCREEN_WIDTH).step_by(SHAPE_STEP).map(touched).collect();
            Shapes { pixels, blocks, collisions }
        });
        &SHAPES
    }

    #[inline(always)]
    pub fn blocks(&self, shape: Shape) -> u16 {
        self.blocks[usize::from(shape.0)]
    }

    #[inline(always)]
    pub fn block(&self, shape: Shape, block: usize) -> u8x16 {
        let start = usize::from(shape.0) * SHAPE_STEP + block * BLOCK;
        u8x16::from_array(*self.pixels[start..start + BLOCK].as_array().expect("the range is one block"))
    }
}

/// Points at the shape of a player with all its copies showing.
#[inline(always)]
pub fn player_mask(position: i16, copies: u8) -> *const u8 {
    mask_in((&raw const ffi::TIA_ourPlayerMaskTable).cast(), 2 * 8, usize::from(copies & 7), position)
}

#[inline(always)]
pub fn missile_mask(position: i16, copies: u8, width: u8) -> *const u8 {
    mask_in(
        (&raw const ffi::TIA_ourMissleMaskTable).cast(),
        8 * 4,
        usize::from((copies & 7) * 4 + (width & 3)),
        position,
    )
}

#[inline(always)]
pub fn ball_mask(position: i16, width: u8) -> *const u8 {
    mask_in((&raw const ffi::TIA_ourBallMaskTable).cast(), 4, usize::from(width & 3), position)
}

/// A table holds each of its `variants` in four alignments, two lines long so that a shape can start anywhere.
#[inline(always)]
fn mask_in(table: *const u8, variants: usize, variant: usize, position: i16) -> *const u8 {
    let (alignment, shift) = (position as usize % SHAPE_STEP, position as usize / SHAPE_STEP * SHAPE_STEP);
    table.wrapping_add((alignment * variants + variant) * 2 * SCREEN_WIDTH + SCREEN_WIDTH - shift)
}

#[inline(always)]
pub fn playfield_mask(mirrored: bool) -> *const u32 {
    (&raw const ffi::TIA_ourPlayfieldTable).cast::<u32>().wrapping_add(usize::from(mirrored) * SCREEN_WIDTH)
}
