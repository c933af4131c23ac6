//! Reads and writes of the video chip. Those that games make on every line are done here, the rest by ALE.

use super::beam::{BLANK_CLOCKS, LINE_CLOCKS};
use super::shapes::{BALL, MISSILE_0, MISSILE_1, PLAYER_0, PLAYER_1, PLAYFIELD, ball_mask, missile_mask, player_mask};
use super::video::Video;
use crate::SCREEN_WIDTH;
use crate::ffi::{self, TIA};

// The registers, by the names that they have in all writing on the console.
const WSYNC: u8 = 0x02;
const COLUP0: u8 = 0x06;
const COLUBK: u8 = 0x09;
const REFP0: u8 = 0x0b;
const REFP1: u8 = 0x0c;
const PF0: u8 = 0x0d;
const PF1: u8 = 0x0e;
const PF2: u8 = 0x0f;
const RESP0: u8 = 0x10;
const RESP1: u8 = 0x11;
const AUDC0: u8 = 0x15;
const AUDV1: u8 = 0x1a;
const GRP0: u8 = 0x1b;
const GRP1: u8 = 0x1c;
const ENAM0: u8 = 0x1d;
const ENAM1: u8 = 0x1e;
const ENABL: u8 = 0x1f;
const HMP0: u8 = 0x20;
const HMP1: u8 = 0x21;
const HMM0: u8 = 0x22;
const HMM1: u8 = 0x23;
const HMBL: u8 = 0x24;
const HMOVE: u8 = 0x2a;
const HMCLR: u8 = 0x2b;
const CXCLR: u8 = 0x2c;
pub const REGISTERS: u8 = 0x40;
/// Reads below this address give collisions, and the others inputs.
const INPT0: u8 = 0x08;

const LINE_CYCLES: u32 = LINE_CLOCKS as u32 / 3;

/// Calls a macro with the registers that `Video::write` may write.
macro_rules! fast_registers {
    ($each:ident) => {
        $each!(
            0x02, 0x06, 0x07, 0x08, 0x09, 0x0b, 0x0c, 0x0d, 0x0e, 0x0f, 0x15, 0x16, 0x17, 0x18, 0x19, 0x1a, 0x1b, 0x1c,
            0x1d, 0x1e, 0x1f, 0x20, 0x21, 0x22, 0x23, 0x24, 0x2a, 0x2b
        )
    };
}
pub(super) use fast_registers;

impl Video {
    /// Returns the processor's cycle count after the write, or `None` if ALE has to do it.
    #[inline(always)]
    pub fn write(&mut self, tia: &mut TIA, register: u8, value: u8, cycles: u32) -> Option<u32> {
        let clock = clock_of(cycles);
        // ALE ends a frame that has gone on too long.
        if clock.wrapping_sub(tia.myClockWhenFrameStarted) as u32
            >= ((tia.myMaximumNumberOfScanlines + 1) * LINE_CLOCKS) as u32
        {
            return None;
        }
        match register {
            WSYNC => {
                self.reach(tia, clock, false);
                let into_line = cycles.wrapping_sub((tia.myClockWhenFrameStarted / 3) as u32) % LINE_CYCLES;
                return Some(cycles + (LINE_CYCLES - into_line) % LINE_CYCLES);
            }
            COLUP0..=COLUBK => {
                let loses_colour = tia.myColorLossEnabled && tia.myScanlineCountForLastFrame & 1 == 1;
                let colour = u32::from_ne_bytes([value & !1 | u8::from(loses_colour); 4]);
                let slot = [2, 3, 1, 0][usize::from(register - COLUP0)];
                self.reach(tia, clock, tia.myColor[slot] != colour);
                tia.myColor[slot] = colour;
            }
            PF0 => self.set_playfield(tia, clock, 0x0000f, u32::from(value) >> 4),
            PF1 => self.set_playfield(tia, clock, 0x00ff0, u32::from(value) << 4),
            PF2 => self.set_playfield(tia, clock, 0xff000, u32::from(value) << 12),
            GRP0 => {
                (tia.myGRP0, tia.myDGRP1) = (value, tia.myGRP1);
                self.show_players(tia, clock, tia.myEnabledObjects);
            }
            GRP1 => {
                (tia.myGRP1, tia.myDGRP0, tia.myDENABL) = (value, tia.myGRP0, tia.myENABL);
                self.show_players(tia, clock, with_ball(tia));
            }
            ENAM0 => {
                tia.myENAM0 = value & 2 != 0;
                self.enable(tia, clock, with(tia.myEnabledObjects, MISSILE_0, tia.myENAM0 && !tia.myRESMP0));
            }
            ENAM1 => {
                tia.myENAM1 = value & 2 != 0;
                self.enable(tia, clock, with(tia.myEnabledObjects, MISSILE_1, tia.myENAM1 && !tia.myRESMP1));
            }
            ENABL => {
                tia.myENABL = value & 2 != 0;
                self.enable(tia, clock, with_ball(tia));
            }
            HMOVE => {
                self.reach(tia, clock, true);
                move_sprites(tia, clock);
            }
            REFP0 if tia.myREFP0 == (value & 8 != 0) => self.reach(tia, clock + 1, false),
            REFP1 if tia.myREFP1 == (value & 8 != 0) => self.reach(tia, clock + 1, false),
            _ => {
                set_unseen(tia, register, value)?;
                self.reach(tia, clock, false);
            }
        }
        Some(cycles)
    }

    #[inline(always)]
    fn set_playfield(&mut self, tia: &mut TIA, clock: i32, part: u32, bits: u32) {
        let playfield = tia.myPF & !part | bits;
        self.reach(tia, clock + playfield_delay(tia, clock), playfield != tia.myPF);
        (tia.myPF, tia.myEnabledObjects) = (playfield, with(tia.myEnabledObjects, PLAYFIELD, playfield != 0));
    }

    #[inline(always)]
    fn show_players(&mut self, tia: &mut TIA, clock: i32, objects: u8) {
        let oriented = |graphics: u8, reflected| if reflected { graphics.reverse_bits() } else { graphics };
        let first = oriented(if tia.myVDELP0 { tia.myDGRP0 } else { tia.myGRP0 }, tia.myREFP0);
        let second = oriented(if tia.myVDELP1 { tia.myDGRP1 } else { tia.myGRP1 }, tia.myREFP1);
        let objects = with(with(objects, PLAYER_0, first != 0), PLAYER_1, second != 0);
        let changes = (first ^ tia.myCurrentGRP0) | (second ^ tia.myCurrentGRP1) | (objects ^ tia.myEnabledObjects);
        self.reach(tia, clock + 1, changes != 0);
        (tia.myCurrentGRP0, tia.myCurrentGRP1, tia.myEnabledObjects) = (first, second, objects);
    }

    #[inline(always)]
    fn enable(&mut self, tia: &mut TIA, clock: i32, objects: u8) {
        self.reach(tia, clock, objects != tia.myEnabledObjects);
        tia.myEnabledObjects = objects;
    }

    pub fn before_stock_read(&mut self, tia: &mut TIA, address: u8, cycles: u32) {
        self.reach(tia, clock_of(cycles), true);
        if address & INPT0 == 0 {
            self.update_collisions(tia);
        }
    }

    /// Moves the beam as far as ALE is about to.
    pub fn before_stock_write(&mut self, tia: &mut TIA, address: u8, cycles: u32) {
        let (register, clock) = (address % REGISTERS, clock_of(cycles));
        let delay = match register {
            PF0..=PF2 => playfield_delay(tia, clock),
            // SAFETY: the table is constant.
            _ => unsafe { ffi::TIA_ourPokeDelayTable[usize::from(register)] }.into(),
        };
        self.reach(tia, clock + delay, true);
        match register {
            RESP0 => self.finish_player(tia, clock, tia.myNUSIZ0, tia.myPOSP0),
            RESP1 => self.finish_player(tia, clock, tia.myNUSIZ1, tia.myPOSP1),
            CXCLR => self.forget_collisions(),
            _ => {}
        }
    }

    /// A player that is moved while the beam is on it is first drawn to its end.
    fn finish_player(&mut self, tia: &mut TIA, clock: i32, copies: u8, position: i16) {
        let x = clock_in_line(tia, clock) - BLANK_CLOCKS;
        let target = if x < 0 { 3 } else { (x as usize + 5) % SCREEN_WIDTH };
        // SAFETY: ALE wrote the table before it made the chip, and never does again.
        if unsafe { ffi::TIA_ourPlayerPositionResetWhenTable[usize::from(copies & 7)][position as usize][target] } == 1
        {
            self.reach(tia, clock + 11, true);
        }
    }
}

#[inline(always)]
fn move_sprites(tia: &mut TIA, clock: i32) {
    let cycle = clock_in_line(tia, clock) as usize / 3;
    // SAFETY: the tables are constant.
    let (blanks, distances) =
        unsafe { (ffi::TIA_ourHMOVEBlankEnableCycles[cycle], &ffi::TIA_ourCompleteMotionTable[cycle]) };
    let shift = |position: &mut i16, motion: i8| {
        let ahead = (*position + SCREEN_WIDTH as i16 + distances[motion as usize % 16] as i16) as u16;
        *position = (ahead % SCREEN_WIDTH as u16) as i16;
        *position
    };
    tia.myCurrentP0Mask = player_mask(shift(&mut tia.myPOSP0, tia.myHMP0), tia.myNUSIZ0);
    tia.myCurrentP1Mask = player_mask(shift(&mut tia.myPOSP1, tia.myHMP1), tia.myNUSIZ1);
    tia.myCurrentM0Mask = missile_mask(shift(&mut tia.myPOSM0, tia.myHMM0), tia.myNUSIZ0, tia.myNUSIZ0 >> 4);
    tia.myCurrentM1Mask = missile_mask(shift(&mut tia.myPOSM1, tia.myHMM1), tia.myNUSIZ1, tia.myNUSIZ1 >> 4);
    tia.myCurrentBLMask = ball_mask(shift(&mut tia.myPOSBL, tia.myHMBL), tia.myCTRLPF >> 4);
    tia.myHMOVEBlankEnabled |= tia.myAllowHMOVEBlanks & blanks;
    (tia.myLastHMOVEClock, tia.myM0CosmicArkMotionEnabled) = (clock, false);
}

/// Writes a register that has no effect on the picture by itself.
#[inline(always)]
fn set_unseen(tia: &mut TIA, register: u8, value: u8) -> Option<()> {
    let motion = (value >> 4) as i8;
    match register {
        HMP0 => tia.myHMP0 = motion,
        HMP1 => tia.myHMP1 = motion,
        // This change of motion can start a star field.
        HMM0 if (tia.myHMM0, motion) != (7, 6) => tia.myHMM0 = motion,
        HMM1 => tia.myHMM1 = motion,
        HMBL => tia.myHMBL = motion,
        HMCLR => (tia.myHMP0, tia.myHMP1, tia.myHMM0, tia.myHMM1, tia.myHMBL) = (0, 0, 0, 0, 0),
        // There is no sound.
        AUDC0..=AUDV1 => {}
        _ => return None,
    }
    Some(())
}

#[inline(always)]
fn clock_of(cycles: u32) -> i32 {
    cycles.wrapping_mul(3) as i32
}

#[inline(always)]
fn clock_in_line(tia: &TIA, clock: i32) -> i32 {
    (clock.wrapping_sub(tia.myClockWhenFrameStarted) as u32 % LINE_CLOCKS as u32) as i32
}

/// The playfield changes only between its bits.
#[inline(always)]
fn playfield_delay(tia: &TIA, clock: i32) -> i32 {
    2 + (clock_in_line(tia, clock) / 3 + 2) % 4
}

#[inline(always)]
fn with(objects: u8, object: u8, enabled: bool) -> u8 {
    objects & !object | (object * u8::from(enabled))
}

#[inline(always)]
fn with_ball(tia: &TIA) -> u8 {
    with(tia.myEnabledObjects, BALL, if tia.myVDELBL { tia.myDENABL } else { tia.myENABL })
}
