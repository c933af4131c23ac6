//! The pixels and collisions of a stretch of a line, sixteen pixels at a time.

use std::{array, iter};

use wide::u8x16;

use super::shapes::*;
use crate::SCREEN_WIDTH;

pub type Line = [u8; SCREEN_WIDTH];

/// The pixels at the start of a line that a horizontal move blanks.
pub const MOVE_BLANK: u8 = 8;
/// The width of one bit of the playfield.
pub const PLAYFIELD_PIXELS: u8 = 4;

const LANES: u8x16 = u8x16::from_array([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]);
const ZERO: u8x16 = u8x16::splat(0);

/// The block of pixels that four bits of playfield cover.
static PLAYFIELD_BLOCKS: [u8x16; 16] = {
    let (mut blocks, mut bits) = ([ZERO; 16], 0);
    while bits < blocks.len() {
        let (mut pixels, mut lane) = ([0; BLOCK], 0);
        while lane < BLOCK {
            pixels[lane] = 0xff * (bits >> (lane / PLAYFIELD_PIXELS as usize) & 1) as u8;
            lane += 1;
        }
        blocks[bits] = u8x16::from_array(pixels);
        bits += 1;
    }
    blocks
};

/// Pixels `from..to` of a line, and the state that the video chip had while the beam crossed them.
#[derive(Clone, Copy)]
pub struct Span {
    pub line: u16,
    pub from: u8,
    pub to: u8,
    /// The enabled objects, and how they are coloured and layered.
    pub objects: u8,
    pub move_blank: bool,
    pub mirrored: bool,
    pub player_graphics: [u8; 2],
    /// The background, the playfield and the two players.
    pub colours: [u8; 4],
    pub playfield: u32,
    pub shapes: [Shape; SPRITES],
}

impl Span {
    pub fn blacked_out(self) -> Self {
        Self { objects: 0, colours: [0; 4], ..self }
    }

    pub fn start(&self) -> (u16, u8) {
        (self.line, self.from)
    }

    pub fn end(&self) -> (u16, u8) {
        (self.line, self.to)
    }

    /// Whether the two are sure to paint the same. Where a disabled sprite is makes no difference.
    #[inline(always)]
    pub fn looks_like(&self, other: &Self) -> bool {
        let settings = |span: &Self| (span.end(), span.from, span.objects, span.move_blank, span.mirrored);
        let contents = |span: &Self| (span.player_graphics, span.colours, span.playfield);
        let moved =
            (0..SPRITES).fold(0, |set, sprite| set | u8::from(self.shapes[sprite] != other.shapes[sprite]) << sprite);
        settings(self) == settings(other) && contents(self) == contents(other) && moved & self.objects == 0
    }

    /// The collision bits that these pixels set.
    #[inline]
    pub fn collisions(&self, shapes: &Shapes) -> u16 {
        let (mut occupied, mut shared) = (0, 0);
        for blocks in self.sprite_blocks(shapes) {
            shared |= occupied & blocks;
            occupied |= blocks;
        }
        let candidates = self.blocks() & if self.objects & PLAYFIELD == 0 { shared } else { occupied };
        if candidates == 0 {
            return 0;
        }
        let (playfield, mut collisions) = (self.playfield_bits(), 0);
        for block in ones(candidates.into()) {
            let (mut present, mut several) = (playfield_block(playfield, block) & u8x16::splat(PLAYFIELD), ZERO);
            for sprite in 0..SPRITES {
                let shown = self.sprite(shapes, sprite, block);
                several |= present & shown;
                present |= shown & u8x16::splat(1 << sprite);
            }
            for lane in ones((several.simd_ne(ZERO) & self.inside(block)).to_bitmask()) {
                collisions |= shapes.collisions[usize::from(present.as_array()[lane] & OBJECTS)];
            }
        }
        collisions
    }

    #[inline]
    pub fn paint(&self, shapes: &Shapes, line: &mut Line) {
        let [background, plain, player_0, player_1] = self.colours.map(u8x16::splat);
        let in_front = self.objects & PLAYFIELD_IN_FRONT != 0;
        // In front, ALE gives the playfield its score colours only while nothing else is enabled.
        let scores = self.objects & SCORE_COLOURS != 0 && (!in_front || self.objects & OBJECTS == PLAYFIELD);
        let halves = if scores { [player_0, player_1] } else { [plain; 2] };
        let (playfield, with_sprites) =
            (self.playfield_bits(), self.sprite_blocks(shapes).iter().fold(0, |a, b| a | b));
        let (first, last) = self.block_range();
        for (block, out) in line.as_chunks_mut().0.iter_mut().enumerate().take(last + 1).skip(first) {
            let (field, is_right) = (playfield_block(playfield, block), block >= SCREEN_WIDTH / BLOCK / 2);
            let mut pixels = field.bitselect(halves[usize::from(is_right)], background);
            if with_sprites >> block & 1 == 1 {
                let [p0, m0, p1, m1, ball] = array::from_fn(|sprite| self.sprite(shapes, sprite, block));
                let covered = if in_front { field | ball } else { ZERO };
                // A playfield in the first player's colour also has that player's priority.
                let covers_second = if scores && !is_right { field } else { covered };
                pixels = (ball & !field).bitselect(plain, pixels);
                pixels = ((p1 | m1) & !covers_second).bitselect(player_1, pixels);
                pixels = ((p0 | m0) & !covered).bitselect(player_0, pixels);
            }
            *out = self.inside(block).bitselect(pixels, u8x16::from_array(*out)).to_array();
        }
        if self.move_blank && self.from < MOVE_BLANK {
            let start = u8x16::from_array(line.as_chunks().0[0]);
            let blank = self.inside(0) & LANES.simd_lt(u8x16::splat(MOVE_BLANK));
            line.as_chunks_mut().0[0] = (start & !blank).to_array();
        }
    }

    /// Whether ALE paints the four pixels from `at` in one go, which it does even if the span ends among them.
    pub fn is_painted_in_fours(&self, shapes: &Shapes, at: u8) -> bool {
        let objects = self.objects & OBJECTS;
        let has_own_loop = match (objects & !PLAYFIELD, objects & PLAYFIELD != 0) {
            (0, has_playfield) => has_playfield,
            (PLAYER_0 | PLAYER_1 | BALL, true) => self.objects & SCORE_COLOURS == 0,
            (_, true) => false,
            (sprites, false) => {
                let pairs =
                    [PLAYER_0 | PLAYER_1, MISSILE_0 | MISSILE_1, BALL | MISSILE_0, BALL | MISSILE_1, BALL | PLAYER_1];
                sprites.is_power_of_two() || pairs.contains(&sprites)
            }
        };
        let (block, lane) = (usize::from(at) / BLOCK, usize::from(at) % BLOCK);
        let is_absent = |sprite: usize| shapes.block(self.shapes[sprite], block).as_array()[lane..][..4] == [0; 4];
        has_own_loop && ones((objects & !PLAYFIELD).into()).all(is_absent)
    }

    #[inline(always)]
    fn block_range(&self) -> (usize, usize) {
        (usize::from(self.from) / BLOCK, usize::from(self.to - 1) / BLOCK)
    }

    #[inline(always)]
    fn blocks(&self) -> u16 {
        let (first, last) = self.block_range();
        (2 << last) - (1 << first)
    }

    #[inline(always)]
    fn inside(&self, block: usize) -> u8x16 {
        let from_start = LANES + u8x16::splat(((block * BLOCK) as u8).wrapping_sub(self.from));
        from_start.min(u8x16::splat(self.to - self.from - 1)).simd_eq(from_start)
    }

    /// For each sprite, the blocks that it touches if it is enabled.
    #[inline(always)]
    fn sprite_blocks(&self, shapes: &Shapes) -> [u16; SPRITES] {
        array::from_fn(|sprite| shapes.blocks(self.shapes[sprite]) * u16::from(self.objects >> sprite & 1))
    }

    #[inline(always)]
    fn sprite(&self, shapes: &Shapes, sprite: usize, block: usize) -> u8x16 {
        let graphics = match 1 << sprite {
            PLAYER_0 | PLAYER_1 => self.player_graphics[sprite / 2],
            _ => 0xff,
        };
        let shown = u8x16::splat(graphics * (self.objects >> sprite & 1));
        (shapes.block(self.shapes[sprite], block) & shown).simd_ne(ZERO)
    }

    /// The 40 bits of the playfield, from left to right. The middle register is stored the other way round.
    #[inline(always)]
    fn playfield_bits(&self) -> u64 {
        if self.objects & PLAYFIELD == 0 {
            return 0;
        }
        let (stored, reversed) = (self.playfield, self.playfield.reverse_bits() >> 12);
        let left = stored & 0xff00f | (reversed & 0x0ff00) >> 4;
        let right = if self.mirrored { reversed & 0xf00ff | (stored & 0x00ff0) << 4 } else { left };
        u64::from(right) << 20 | u64::from(left)
    }
}

#[inline(always)]
fn playfield_block(bits: u64, block: usize) -> u8x16 {
    PLAYFIELD_BLOCKS[(bits >> (4 * block)) as usize & 15]
}

/// The positions of the set bits.
#[inline(always)]
fn ones(mut bits: u32) -> impl Iterator<Item = usize> {
    iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        lowest
    })
}
