//! One console with its cartridge.

use std::ffi::{CStr, c_char};
use std::{ptr, slice};

use sha2::{Digest, Sha256};

use crate::tuned::Tuning;
use crate::{Action, AleError, SCREEN_WIDTH, ffi};

/// Changes whenever the layout of a saved state does.
const STATE_VERSION: u8 = 1;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Seeds the sticky actions, which are all that is random in ALE.
    pub seed: u32,
    pub sticky_actions: f32,
    pub max_episode_frames: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    pub lives: i32,
    pub terminated: bool,
    pub truncated: bool,
}

impl Status {
    pub fn is_over(self) -> bool {
        self.terminated || self.truncated
    }
}

/// Rows of palette indices, as they were before and after the last call of [`Emulator::act`].
pub struct Screens<'a> {
    pub previous: &'a [[u8; SCREEN_WIDTH]],
    pub current: &'a [[u8; SCREEN_WIDTH]],
}

pub struct Palette {
    pub grey: [u8; 256],
    pub rgb: [[u8; 3]; 256],
}

pub struct Emulator {
    machine: *mut ffi::AleMachine,
    tuning: Option<Tuning>,
    /// Has taken in the state's version and the ROM, so that a state's checksum also depends on those.
    seal: Sha256,
}

// SAFETY: a machine shares only constant tables with others, and belongs to no thread.
unsafe impl Send for Emulator {}

impl Emulator {
    /// Does what ALE's `loadROM` does, which includes one reset.
    pub fn new(rom: &[u8], options: Options) -> Result<Self, AleError> {
        Self::load(rom, options, true)
    }

    /// The same on ALE's own processor loop and drawing, to compare with.
    pub fn stock(rom: &[u8], options: Options) -> Result<Self, AleError> {
        Self::load(rom, options, false)
    }

    fn load(rom: &[u8], options: Options, tuned: bool) -> Result<Self, AleError> {
        let size = rom.len().try_into().map_err(|_| AleError("the ROM is too large".into()))?;
        let options = ffi::AleOptions {
            seed: options.seed,
            sticky_actions: options.sticky_actions,
            max_episode_frames: options.max_episode_frames.try_into().unwrap_or(i32::MAX),
        };
        let mut machine = ptr::null_mut();
        // SAFETY: the shim refuses a ROM that it does not know, and sets `machine` when it succeeds.
        unsafe { check(ffi::ale_create(rom.as_ptr(), size, options, &mut machine)) }?;
        // SAFETY: the machine is new, and `drop` destroys it before the tuning.
        let tuning = tuned.then(|| unsafe { Tuning::install(machine) });
        let mut emulator = Self { machine, tuning, seal: Sha256::new_with_prefix([STATE_VERSION]).chain_update(rom) };
        emulator.reset()?;
        Ok(emulator)
    }

    pub fn reset(&mut self) -> Result<(), AleError> {
        // SAFETY: the machine lives as long as `self`, here and in the methods below.
        unsafe { check(ffi::ale_reset(self.machine)) }
    }

    /// Runs one frame, unless the game is over, and returns its reward.
    pub fn act(&mut self, action: Action) -> Result<i32, AleError> {
        let mut reward = 0;
        // SAFETY: every `Action` is in range.
        unsafe { check(ffi::ale_act(self.machine, action.0.into(), &mut reward)) }?;
        Ok(reward)
    }

    pub fn status(&self) -> Status {
        // SAFETY: the call only reads.
        let ffi::AleStatus { lives, terminated, truncated } = unsafe { ffi::ale_status(self.machine) };
        Status { lives, terminated, truncated }
    }

    pub fn screens(&mut self) -> Screens<'_> {
        self.finish_drawing();
        // SAFETY: both buffers have `height` rows, and the borrow keeps the machine from running.
        unsafe {
            let ffi::AleScreens { previous, current, height } = ffi::ale_screens(self.machine);
            let rows = |screen: *const u8| slice::from_raw_parts(screen.cast(), height);
            Screens { previous: rows(previous), current: rows(current) }
        }
    }

    pub fn ram(&mut self) -> &mut [u8; 128] {
        // SAFETY: the RAM has this size, any contents are valid, and the borrow keeps the machine from running.
        unsafe { &mut *ffi::ale_ram(self.machine).cast() }
    }

    pub fn palette(&self) -> Palette {
        let mut palette = Palette { grey: [0; 256], rgb: [[0; 3]; 256] };
        // SAFETY: the arrays have the sizes that the shim fills.
        unsafe { ffi::ale_palette(self.machine, palette.grey.as_mut_ptr(), palette.rgb.as_mut_ptr().cast()) };
        palette
    }

    /// All that decides the machine's future, with the screen, the generators and the sticky action.
    pub fn save(&mut self) -> Result<Vec<u8>, AleError> {
        self.finish_drawing();
        let (mut start, mut size) = (ptr::null(), 0);
        // SAFETY: on success the shim points at `size` bytes, which last until the next call.
        let state = unsafe {
            check(ffi::ale_save(self.machine, &mut start, &mut size))?;
            slice::from_raw_parts(start, size)
        };
        Ok([&self.checksum(state), state].concat())
    }

    pub fn restore(&mut self, saved: &[u8]) -> Result<(), AleError> {
        let checked = saved.split_first_chunk().filter(|(checksum, state)| **checksum == self.checksum(state));
        let (_, state) = checked.ok_or_else(|| AleError("it is damaged, or from another game or version".into()))?;
        if let Some(tuning) = &mut self.tuning {
            tuning.forget_drawing();
        }
        // SAFETY: ALE trusts a state, and the checksum shows that this one is what `save` gave for this ROM.
        unsafe { check(ffi::ale_restore(self.machine, state.as_ptr(), state.len())) }
    }

    fn finish_drawing(&mut self) {
        if let Some(tuning) = &mut self.tuning {
            tuning.finish_drawing();
        }
    }

    fn checksum(&self, state: &[u8]) -> [u8; 32] {
        self.seal.clone().chain_update(state).finalize().into()
    }
}

impl Drop for Emulator {
    fn drop(&mut self) {
        // SAFETY: nothing else owns the machine.
        unsafe { ffi::ale_destroy(self.machine) }
    }
}

/// # Safety
/// `message` is what a function of the shim has just returned.
unsafe fn check(message: *const c_char) -> Result<(), AleError> {
    if message.is_null() {
        return Ok(());
    }
    // SAFETY: the shim's messages end in a zero.
    Err(AleError(unsafe { CStr::from_ptr(message) }.to_string_lossy().into_owned()))
}
