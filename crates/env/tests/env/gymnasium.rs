//! The same seeds and actions here and in Gymnasium.

use std::collections::BTreeSet;
use std::process::Command;
use std::{env, fs};

use dqn_env::Environment;
use dqn_recipe::EnvConfig;
use safetensors::SafeTensors;
use serde::Serialize;

use crate::{NOOP, STICKY, Seen, create, play, random_actions};

#[derive(Serialize)]
struct Case {
    game: &'static str,
    config: EnvConfig,
    seed: u32,
    actions: Vec<usize>,
}

fn case(game: &'static str, config: EnvConfig, seed: u32, steps: usize) -> Case {
    Case { game, config, seed, actions: random_actions(game, steps) }
}

fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().map(|value| f32::from_le_bytes(*value)).collect()
}

fn ask_gymnasium(cases: &[Case]) -> Vec<u8> {
    let python = env::var_os("DQN_PYTHON").expect("DQN_PYTHON is not set: run the tests with scripts/test");
    let directory = tempfile::tempdir().unwrap();
    let [question, answer] = ["cases.json", "seen.safetensors"].map(|name| directory.path().join(name));
    fs::write(&question, serde_json::to_vec(cases).unwrap()).unwrap();
    let mut oracle = Command::new(python);
    oracle.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/env/oracle.py")).arg(&answer);
    let output = oracle.stdin(fs::File::open(question).unwrap()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    fs::read(answer).unwrap()
}

/// Checks every case, and returns its environment and what was seen in it.
fn compare(cases: &[Case]) -> Vec<(Box<dyn Environment>, Vec<Seen>)> {
    let answer = ask_gymnasium(cases);
    let tensors = SafeTensors::deserialize(&answer).unwrap();
    let check = |(index, Case { game, config, seed, actions }): (usize, &Case)| {
        let theirs = |name| tensors.tensor(&format!("{index}.{name}")).unwrap().data();
        let mut environment = create(game, config, *seed);
        let (rows, facts) = (play(&mut *environment, actions), floats(theirs("facts")));
        assert_eq!(rows.len() * 4, facts.len(), "{game}, case {index}");
        let frames = theirs("frames").chunks(environment.frame().len());
        for (row, ((seen, facts), frame)) in rows.iter().zip(facts.chunks(4)).zip(frames).enumerate() {
            let place = format!("{game}, case {index}, row {row}");
            let ours = [seen.step.reward, seen.lives as f32, seen.step.terminated.into(), seen.step.truncated.into()];
            assert_eq!(ours, facts, "{place}");
            if *game == "cartpole" {
                assert!(floats(&seen.frame).iter().zip(floats(frame)).all(|(a, b)| (a - b).abs() < 1e-6), "{place}");
            } else if !seen.is_ending() {
                // At an ending Gymnasium shows screens of the step before.
                let errors = || seen.frame.iter().zip(frame).map(|(a, b)| a.abs_diff(*b));
                assert!(errors().all(|error| error <= 1), "{place}");
                assert!(errors().filter(|&error| error > 0).count() < frame.len() / 10, "{place} is biased");
            }
        }
        if *game != "cartpole" {
            assert!(environment.render().rgb == theirs("screen"), "{game}, case {index}");
            assert_eq!(environment.action_names().join(" ").as_bytes(), theirs("actions"));
        }
        (environment, rows)
    };
    cases.iter().enumerate().map(check).collect()
}

#[test]
fn games_of_every_screen_height_equal_gymnasium_under_both_protocols() {
    let games = ["space_invaders", "carnival", "pooyan", "journey_escape", "air_raid"];
    let short = |protocol| EnvConfig { max_episode_frames: 500, ..protocol };
    let cases = games.map(|game| [case(game, short(NOOP), 0, 200), case(game, short(STICKY), u32::MAX, 200)]);
    let played = compare(cases.as_flattened());
    let heights: BTreeSet<_> = played.iter().map(|(environment, _)| environment.render().height).collect();
    assert_eq!(heights, [210, 214, 220, 230, 250].into());
    assert!(played.iter().all(|(_, rows)| rows.iter().any(|seen| seen.step.truncated)));
}

#[test]
fn whole_games_and_other_frame_skips_equal_gymnasium() {
    let played = compare(&[
        case("breakout", NOOP, 3, 500),
        case("qbert", STICKY, 4, 500),
        case("asteroids", EnvConfig { skip_frames: 1, ..STICKY }, 5, 200),
        case("pong", EnvConfig { skip_frames: 3, noop_max: 1, ..STICKY }, 6, 100),
    ]);
    assert!(played[..2].iter().all(|(_, rows)| rows.iter().any(|seen| seen.step.terminated)));
}

#[test]
fn a_game_that_ends_during_its_noops_starts_again_as_in_gymnasium() {
    let config = EnvConfig { noop_max: 100, max_episode_frames: 30, ..STICKY };
    let (_, rows) = &compare(&[case("seaquest", config, 1, 40)])[0];
    assert!(rows.iter().filter(|seen| seen.is_ending()).count() > 3);
}

#[test]
fn cartpole_equals_gymnasium() {
    let (mut balanced, mut actions) = (create("cartpole", &NOOP, 2), Vec::new());
    for _ in 0..500 {
        let lean: f32 = floats(balanced.frame()).iter().zip([0.1, 0.3, 3.0, 1.0]).map(|(x, gain)| x * gain).sum();
        actions.push(usize::from(lean > 0.0));
        balanced.step(usize::from(lean > 0.0));
    }
    let played = compare(&[
        case("cartpole", NOOP, 0, 300),
        case("cartpole", EnvConfig { max_episode_frames: 7, ..NOOP }, 1, 30),
        Case { game: "cartpole", config: NOOP, seed: 2, actions },
    ]);
    assert!(played[0].1.iter().any(|seen| seen.step.terminated));
    assert!(played[1].1[7].step.truncated);
    assert_eq!(played[2].1.iter().position(|seen| seen.step.truncated), Some(500));
}
