//! Moving the beam. Where ALE would draw, a span is noted instead.

use super::paint::{MOVE_BLANK, PLAYFIELD_PIXELS, Span};
use super::shapes::{Shapes, current_shapes, missile_mask, player_mask, playfield_mask};
use crate::SCREEN_WIDTH;
use crate::ffi::{self, TIA};

/// Colour clocks: three to a processor cycle, and one to a pixel.
pub const LINE_CLOCKS: i32 = 228;
pub const BLANK_CLOCKS: i32 = 68;

/// What the beam has passed over since the processor started running.
#[derive(Default)]
pub struct Beam {
    pub spans: Vec<Span>,
    /// How far into the buffer ALE has blanked. That may be ahead of the beam.
    blanked_to: usize,
}

impl Beam {
    #[inline(always)]
    pub fn advance(&mut self, tia: &mut TIA, clock: i32) {
        let clock = clock.min(tia.myClockStopDisplay);
        if clock >= tia.myClockStartDisplay && clock > tia.myClockAtLastUpdate {
            self.sweep(tia, clock);
        }
    }

    fn sweep(&mut self, tia: &mut TIA, clock: i32) {
        let mut clocks = clock - tia.myClockAtLastUpdate;
        let mut from = LINE_CLOCKS - tia.myClocksToEndOfScanLine;
        while from + clocks > LINE_CLOCKS {
            self.cross(tia, from, LINE_CLOCKS);
            end_line(tia);
            (clocks, from) = (clocks - (LINE_CLOCKS - from), 0);
        }
        self.cross(tia, from, from + clocks);
        (tia.myClockAtLastUpdate, tia.myClocksToEndOfScanLine) = (clock, LINE_CLOCKS - from - clocks);
    }

    /// Passes over these clocks of one line.
    #[inline(always)]
    fn cross(&mut self, tia: &mut TIA, from: i32, to: i32) {
        let (from, position) = (from.max(BLANK_CLOCKS.min(to)), position(tia));
        if from < to {
            let span = snapshot(tia, position, (from - BLANK_CLOCKS) as u8, (to - BLANK_CLOCKS) as u8);
            self.spans.push(if tia.myVBLANK & 2 == 0 { span } else { span.blacked_out() });
            tia.myFramePointer = tia.myFramePointer.wrapping_add((to - from) as usize);
        }
        let blank_end = BLANK_CLOCKS + i32::from(MOVE_BLANK);
        if tia.myHMOVEBlankEnabled && from < blank_end {
            self.blanked_to = self.blanked_to.max(position + (blank_end - from) as usize);
            tia.myHMOVEBlankEnabled = to < blank_end;
        }
    }

    /// Adds the pixels that ALE has drawn ahead of the beam. They stay on the screen if a frame ends in mid-picture.
    pub fn note_overshoot(&mut self, tia: &TIA, shapes: &Shapes) {
        let position = position(tia);
        let mut x = (position % SCREEN_WIDTH) as u8;
        let group = x - x % PLAYFIELD_PIXELS;
        let blanked_to = x + self.blanked_to.saturating_sub(position) as u8;
        if group < x
            && let Some(&span) = self.spans.iter().rev().find(|span| span.from <= group)
            && span.is_painted_in_fours(shapes, group)
        {
            self.spans.push(Span { from: x, to: group + PLAYFIELD_PIXELS, ..span });
            x = group + PLAYFIELD_PIXELS;
        }
        if x < blanked_to {
            self.spans.push(snapshot(tia, position, x, blanked_to).blacked_out());
        }
        self.blanked_to = 0;
    }
}

/// The pixel of the current buffer that is drawn next.
#[inline(always)]
fn position(tia: &TIA) -> usize {
    tia.myFramePointer.addr() - tia.myCurrentFrameBuffer.addr()
}

#[inline(always)]
fn snapshot(tia: &TIA, position: usize, from: u8, to: u8) -> Span {
    Span {
        line: position as u16 / SCREEN_WIDTH as u16,
        from,
        to,
        objects: tia.myEnabledObjects | tia.myPlayfieldPriorityAndScore,
        move_blank: tia.myHMOVEBlankEnabled,
        mirrored: tia.myCurrentPFMask == playfield_mask(true),
        player_graphics: [tia.myCurrentGRP0, tia.myCurrentGRP1],
        colours: tia.myColor.map(|colour| colour as u8),
        playfield: tia.myPF,
        shapes: current_shapes(tia),
    }
}

/// Some changes take effect only on the next line.
#[inline(always)]
fn end_line(tia: &mut TIA) {
    tia.myCurrentPFMask = playfield_mask(tia.myCTRLPF & 1 == 1);
    tia.myCurrentP0Mask = player_mask(tia.myPOSP0, tia.myNUSIZ0);
    tia.myCurrentP1Mask = player_mask(tia.myPOSP1, tia.myNUSIZ1);
    if tia.myM0CosmicArkMotionEnabled {
        move_star(tia);
    }
}

/// A fault of the chip that games use for star fields: the first missile jumps on every line, in a cycle of four.
#[cold]
fn move_star(tia: &mut TIA) {
    tia.myM0CosmicArkCounter = (tia.myM0CosmicArkCounter + 1) % 4;
    let (jump, widening) = [(18, Some(0)), (33, Some(1)), (0, None), (17, Some(0))][tia.myM0CosmicArkCounter as usize];
    tia.myPOSM0 = (tia.myPOSM0 - jump).rem_euclid(SCREEN_WIDTH as i16);
    tia.myCurrentM0Mask = match widening {
        Some(widening) => missile_mask(tia.myPOSM0, tia.myNUSIZ0, tia.myNUSIZ0 >> 4 | widening),
        None => (&raw const ffi::TIA_ourDisabledMaskTable).cast(),
    };
}
