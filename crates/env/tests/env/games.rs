//! Names, ROM files and specs.

use std::process::Command;
use std::{env, fs};

use dqn_env::{EnvError, Game, bench, games, rom_directory};
use dqn_recipe::{EnvSpec, Observation};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{NOOP, create};

fn error_of(text: &str) -> String {
    Game::resolve(text).unwrap_err().to_string()
}

#[test]
fn every_game_resolves_under_every_spelling() {
    assert_eq!(games().len(), 104);
    for id in games() {
        let title: String = id.split('_').map(|word| word[..1].to_uppercase() + &word[1..]).collect();
        let plain = [id.to_owned(), id.to_uppercase(), title.clone()];
        let decorated = [format!("ALE/{title}-v5"), format!("{title}NoFrameskip-v4"), format!("ale/{title}-V5")];
        for spelling in plain.iter().chain(&decorated) {
            let game = Game::resolve(spelling).unwrap();
            assert_eq!((game.name(), game.custom_rom()), (id, None));
            assert_eq!(Game::spelling_implies_protocol(spelling), decorated.contains(spelling), "{spelling}");
        }
    }
    for (spelling, id) in [("Ms. Pac-Man", "ms_pacman"), ("Q*bert", "qbert"), ("CartPole-v1", "cartpole")] {
        assert_eq!(Game::resolve(spelling).unwrap().name(), id);
        assert!(!Game::spelling_implies_protocol(spelling));
    }
}

#[test]
fn an_unknown_game_suggests_the_nearest() {
    assert_eq!(error_of("brekout"), "unknown game `brekout` (did you mean `breakout`?); `dqn games` lists them");
    assert!(error_of("ALE/SpaceInvader-v5").contains("`space_invaders`"));
    assert!(error_of("cartpol").contains("`cartpole`"));
    assert!(!error_of("zzzzzzzzzzzz").contains("did you mean"));
}

#[test]
fn a_rom_file_is_known_by_its_contents() {
    let (directory, rom) = (tempfile::tempdir().unwrap(), fs::read(rom_directory().join("pong.bin")).unwrap());
    let path = directory.path().join("Breakout (1978).a26");
    fs::write(&path, &rom).unwrap();
    for game in [Game::resolve(path.to_str().unwrap()).unwrap(), Game::from_rom(rom.clone()).unwrap()] {
        assert_eq!((game.name(), game.custom_rom()), ("pong", Some(&rom[..])));
        assert_eq!(game.create(&NOOP, 1).unwrap().frame(), create("pong", &NOOP, 1).frame());
        let sha256sum = Command::new("sha256sum").arg(&path).output().unwrap().stdout;
        assert_eq!(game.rom_sha256().unwrap().as_bytes(), &sha256sum[..64]);
    }
}

#[test]
fn a_missing_empty_huge_or_unknown_rom_is_an_error_value() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("pong.bin");
    let text = path.to_str().unwrap();
    assert!(error_of(text).contains("No such file"));
    assert!(error_of(directory.path().to_str().unwrap()).contains("Is a directory"));
    for (size, problem) in [(0, "is empty"), (4096, "not one that ALE supports"), (1 << 20, "larger than 512 KiB")] {
        fs::write(&path, vec![0; size]).unwrap();
        assert!(error_of(text).contains(problem) && error_of(text).contains(text));
        assert!(Game::from_rom(vec![0; size]).unwrap_err().to_string().contains(problem));
    }
    for unsupported in ["combat", "joust", "maze_craze", "warlords"] {
        assert!(matches!(Game::resolve(unsupported), Err(EnvError::UnknownGame { .. })));
        assert!(
            error_of(rom_directory().join(format!("{unsupported}.bin")).to_str().unwrap()).contains("not one that")
        );
    }
}

/// Runs itself in a copy of this program, since the variable and the executable's place belong to a process.
#[test]
fn roms_come_from_the_variable_or_from_beside_the_executable() {
    if let Ok(expected) = env::var("EXPECTED_ERROR") {
        return assert!(error_of("pong").contains(&expected), "{}", error_of("pong"));
    }
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (program, roms) = (directory.path().join("program"), directory.path().join("roms"));
    fs::hard_link(env::current_exe().unwrap(), &program).unwrap();
    fs::create_dir(&roms).unwrap();
    fs::copy(rom_directory().join("boxing.bin"), roms.join("pong.bin")).unwrap();
    for (variable, expected) in [("", "is the ROM of boxing, not of pong"), ("absent", "at absent/pong.bin")] {
        let mut child = Command::new(&program);
        child.arg("roms_come_from").env("DQN_ROMS", variable).env("EXPECTED_ERROR", expected);
        let stdout = String::from_utf8(child.output().unwrap().stdout).unwrap();
        assert!(stdout.contains("ok. 1 passed"), "{stdout}");
    }
}

#[test]
fn specs_describe_their_environments() {
    let pong = EnvSpec { observation: Observation::Pixels, actions: 6, stack: 4, frames_per_step: 4 };
    let cartpole = EnvSpec { observation: Observation::Vector(4), actions: 2, stack: 1, frames_per_step: 1 };
    for (name, spec) in [("pong", pong), ("cartpole", cartpole)] {
        assert_eq!(Game::resolve(name).unwrap().spec(&NOOP).unwrap(), spec);
        let environment = create(name, &NOOP, 0);
        assert_eq!((environment.frame().len(), environment.action_names().len()), (spec.frame_bytes(), spec.actions));
        let image = environment.render();
        assert_eq!(image.rgb.len(), image.width * image.height * 3);
        assert_ne!(image.rgb.iter().min(), image.rgb.iter().max());
    }
}

#[test]
fn a_benchmark_gives_a_rate_and_refuses_an_impossible_duration() {
    let game = Game::resolve("cartpole").unwrap();
    assert!(bench(&game, &NOOP, 0.0).unwrap().is_normal());
    for seconds in [-1.0, f64::NAN, f64::INFINITY] {
        assert!(matches!(bench(&game, &NOOP, seconds), Err(EnvError::BadDuration(_))));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_misspelt_name_is_an_error_that_quotes_it(text in "(ALE/)?[a-zA-Zé _*-]{0,12}#(NoFrameskip)?(-v4)?") {
        prop_assert!(error_of(&text).contains(&text));
    }
}
