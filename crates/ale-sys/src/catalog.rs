//! The games that ALE supports, and their actions.

use std::ffi::CStr;

use crate::ffi;

/// A game that ALE knows how to score.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Title(usize);

impl Title {
    pub fn all() -> impl Iterator<Item = Self> {
        // SAFETY: the call has no preconditions.
        (0..unsafe { ffi::ale_game_count() }).map(Self)
    }

    /// The game whose ROM this is, by its checksum.
    pub fn identify(rom: &[u8]) -> Option<Self> {
        // SAFETY: the pointer and size are those of one slice.
        let game = unsafe { ffi::ale_identify(rom.as_ptr(), rom.len().try_into().ok()?) };
        game.try_into().ok().map(Self)
    }

    /// The ROM id, such as `space_invaders`.
    pub fn id(self) -> &'static str {
        // SAFETY: the index is in range, and ALE returns a string literal.
        unsafe { CStr::from_ptr(ffi::ale_game_id(self.0)) }.to_str().expect("ROM ids are ASCII")
    }

    /// The minimal action set, in ALE's order.
    pub fn actions(self) -> Vec<Action> {
        // SAFETY: the index is in range.
        let set = unsafe { ffi::ale_game_actions(self.0) };
        (0..ACTION_NAMES.len() as u8).filter(|action| set >> action & 1 == 1).map(Action).collect()
    }
}

const ACTION_NAMES: [&str; 18] = [
    "NOOP",
    "FIRE",
    "UP",
    "RIGHT",
    "LEFT",
    "DOWN",
    "UPRIGHT",
    "UPLEFT",
    "DOWNRIGHT",
    "DOWNLEFT",
    "UPFIRE",
    "RIGHTFIRE",
    "LEFTFIRE",
    "DOWNFIRE",
    "UPRIGHTFIRE",
    "UPLEFTFIRE",
    "DOWNRIGHTFIRE",
    "DOWNLEFTFIRE",
];

/// A position of the joystick and its button. ALE exits on any other number, so none can be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Action(pub(crate) u8);

impl Action {
    pub const NOOP: Self = Self(0);

    pub fn name(self) -> &'static str {
        ACTION_NAMES[usize::from(self.0)]
    }
}
