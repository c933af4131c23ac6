//! The Arcade Learning Environment behind a C shim, and a safe interface to it.

#![allow(unsafe_code)]

mod catalog;
mod emulator;
mod tuned;

#[allow(dead_code, non_camel_case_types, non_snake_case, non_upper_case_globals, clippy::all)]
mod ffi {
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}

pub use catalog::{Action, Title};
pub use emulator::{Emulator, Options, Palette, Screens, Status};

/// Where ALE's source, as found at build time, keeps its ROMs.
pub const SOURCE_ROMS: &str = env!("ALE_ROMS");
/// Every screen's width; its height depends on the game.
pub const SCREEN_WIDTH: usize = 160;

/// An exception that the shim caught, or a state that ALE cannot be given.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct AleError(String);
