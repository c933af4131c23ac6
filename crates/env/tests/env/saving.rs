use dqn_env::{EnvError, games};
use dqn_recipe::EnvConfig;

use crate::{NOOP, STICKY, create, play, random_actions};

fn assert_continues(game: &str, config: &EnvConfig, before: usize, after: usize) {
    let actions = random_actions(game, before + after);
    let (mut original, mut restored) = (create(game, config, 1), create(game, config, 2));
    play(&mut *original, &actions[..before]);
    restored.restore(&original.save()).unwrap();
    assert!(restored.render() == original.render(), "{game}");
    assert!(play(&mut *restored, &actions[before..]) == play(&mut *original, &actions[before..]), "{game}");
    assert!(restored.save() == original.save(), "{game}");
}

#[test]
fn every_game_continues_from_a_saved_state_across_resets() {
    // Actions stick so often that forgetting the previous one is sure to show.
    let config = EnvConfig { sticky_actions: 0.8, max_episode_frames: 200, ..NOOP };
    for game in games().into_iter().chain(["cartpole"]) {
        assert_continues(game, &config, 25, 35);
    }
}

#[test]
fn a_state_saved_at_any_step_continues() {
    for before in [0, 1, 2, 3, 150, 401] {
        assert_continues("breakout", &STICKY, before, 50);
        assert_continues("video_checkers", &STICKY, before, 20);
    }
}

#[test]
fn a_state_saved_at_an_ending_is_still_ended() {
    let config = EnvConfig { max_episode_frames: 50, ..NOOP };
    let (mut original, mut restored) = (create("asteroids", &config, 1), create("asteroids", &config, 2));
    while !original.step(0).truncated {}
    restored.restore(&original.save()).unwrap();
    assert!(play(&mut *restored, &[1; 5]) == play(&mut *original, &[1; 5]));
}

#[test]
fn a_damaged_or_foreign_state_is_refused_and_changes_nothing() {
    let mut pong = create("pong", &NOOP, 0);
    let good = pong.save();
    let flipped = |at: usize| [&good[..at], &[good[at] ^ 2], &good[at + 1..]].concat();
    let [boxing, cartpole] = ["boxing", "cartpole"].map(|game| create(game, &NOOP, 0).save());
    for bad in [vec![], good[..good.len() / 2].to_vec(), flipped(0), flipped(100), flipped(20_000), boxing, cartpole] {
        assert!(matches!(pong.restore(&bad), Err(EnvError::BadState(_))));
    }
    assert!(pong.save() == good);
}
