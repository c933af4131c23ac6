//! Games with damaged RAM jump into data, write any register at any time and break off their frames. That reaches
//! corners of the fast paths which honest play does not, and here the whole state is compared with stock ALE's.

use std::env;

use ale_sys::{Emulator, Title};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use crate::{options, rom};

#[test]
fn games_with_damaged_ram_equal_stock_ale() {
    let rounds = env::var("ROUNDS").map_or(12, |rounds| rounds.parse().expect("ROUNDS is a number"));
    Title::all().for_each(|title| compare(title, rounds));
}

/// In its 58th round this game halts between two bits of playfield, on a line that a horizontal move has blanked.
#[test]
fn a_frame_that_ends_in_mid_line_keeps_what_ale_drew_ahead_of_the_beam() {
    compare(Title::all().find(|title| title.id() == "time_pilot").unwrap(), 58);
}

fn compare(title: Title, rounds: usize) {
    let seed = Title::all().position(|other| other == title).unwrap() as u64;
    let (rom, actions, mut random) = (rom(title.id()), title.actions(), Pcg64::seed_from_u64(seed));
    let mut pair = [Emulator::new, Emulator::stock].map(|load| load(&rom, options(true)).unwrap());
    let start = pair[1].save().unwrap();
    for round in 0..rounds {
        let (action, frames) = (*actions.choose(&mut random).unwrap(), random.random_range(1..8));
        let damage: Vec<(usize, u8)> =
            (0..1 << random.random_range(0..8)).map(|_| (random.random_range(0..128), random.random())).collect();
        let [tuned, stock] = pair.each_mut().map(|emulator| {
            match round % 16 {
                3 | 7 | 15 => emulator.restore(&start).unwrap(),
                11 => emulator.reset().unwrap(),
                _ => {}
            }
            for &(address, value) in &damage {
                emulator.ram()[address] = value;
            }
            let rewards: Vec<_> = (0..frames).map(|_| emulator.act(action).unwrap()).collect();
            (rewards, emulator.screens().previous.to_vec(), emulator.save().unwrap())
        });
        assert!(tuned == stock, "{}, round {round}", title.id());
    }
}
