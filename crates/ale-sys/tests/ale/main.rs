mod exactness;
mod interface;
mod sabotage;

use std::fs;
use std::path::Path;

use ale_sys::{Emulator, Options, SOURCE_ROMS};

fn rom(game: &str) -> Vec<u8> {
    fs::read(Path::new(SOURCE_ROMS).join(game).with_extension("bin")).unwrap()
}

/// As in stock_traces.py.
fn options(sticky: bool) -> Options {
    Options { seed: 7, sticky_actions: if sticky { 0.25 } else { 0.0 }, max_episode_frames: 18_000 }
}

fn emulator(game: &str, sticky: bool) -> Emulator {
    Emulator::new(&rom(game), options(sticky)).unwrap()
}
