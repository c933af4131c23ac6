use std::env;
use std::process::Command;

use ale_sys::{Action, Emulator, Title};

use crate::{emulator, options, rom};

#[test]
fn every_title_is_identified_by_its_rom() {
    assert_eq!(Title::all().count(), 104);
    for title in Title::all() {
        assert_eq!(Title::identify(&rom(title.id())), Some(title));
    }
}

#[test]
fn a_rom_on_which_ale_would_exit_is_an_error() {
    for rom in [vec![], vec![0xea; 4096], rom("combat"), rom("joust"), rom("maze_craze"), rom("warlords")] {
        assert_eq!(Title::identify(&rom), None);
        let error = Emulator::new(&rom, options(false)).err().unwrap();
        assert_eq!(error.to_string(), "the ROM is not supported");
    }
}

#[test]
fn a_state_is_refused_by_another_game() {
    let state = emulator("pong", false).save().unwrap();
    assert!(emulator("boxing", false).restore(&state).is_err());
    assert!(emulator("pong", false).restore(&state).is_ok());
}

/// Fills the RAM with an illegal instruction, of which ALE complains, and with return addresses that lead to it.
#[test]
fn a_crashed_game_runs_again_after_a_reset() {
    let (mut crashed, mut whole) = (emulator("ms_pacman", false), emulator("ms_pacman", false));
    for _ in 0..3 {
        crashed.ram().fill(0x92);
        crashed.act(Action::NOOP).unwrap();
    }
    for emulator in [&mut crashed, &mut whole] {
        emulator.reset().unwrap();
    }
    assert_eq!(crashed.screens().current, whole.screens().current);
}

#[test]
fn ale_prints_nothing() {
    let test = "interface::a_crashed_game_runs_again_after_a_reset";
    let output = Command::new(env::current_exe().unwrap()).args(["--exact", "--quiet", test]).output().unwrap();
    let stdout = String::from_utf8(output.stdout).unwrap();
    assert!(stdout.starts_with("\nrunning 1 test\n.\ntest result: ok. 1 passed"), "{stdout}");
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
}
