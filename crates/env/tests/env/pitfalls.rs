//! Mistakes that other systems have made.

use std::thread;

use dqn_recipe::EnvConfig;

use crate::{FIXED, NOOP, STICKY, create, play, random_actions};

#[test]
fn every_seed_gives_its_own_game_and_zero_is_a_seed() {
    let actions = random_actions("pong", 60);
    for protocol in [NOOP, STICKY] {
        let game = |seed| play(&mut *create("pong", &protocol, seed), &actions);
        assert!(game(0) == game(0));
        assert!(game(0) != game(1));
    }
}

#[test]
fn actions_stick_only_when_the_recipe_says_so() {
    let game = |seed| play(&mut *create("pong", &FIXED, seed), &random_actions("pong", 60));
    assert!(game(0) == game(1));
}

#[test]
fn many_threads_give_the_trajectories_of_one() {
    let cases: Vec<_> = ["breakout", "ms_pacman", "seaquest", "pitfall2"].into_iter().cycle().zip(0..8).collect();
    let game = |&(game, seed): &(&str, u32)| play(&mut *create(game, &STICKY, seed), &random_actions(game, 100));
    let together: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = cases.iter().map(|case| scope.spawn(|| game(case))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert!(together == cases.iter().map(game).collect::<Vec<_>>());
}

#[test]
fn right_and_left_move_breakouts_paddle() {
    let paddle_after = |name: &str| {
        let mut breakout = create("breakout", &FIXED, 0);
        let action = breakout.action_names().iter().position(|action| action == name).unwrap();
        play(&mut *breakout, &[action; 2]);
        let paddle_row = &breakout.frame()[76 * 84..][..84];
        paddle_row[6..].iter().position(|&grey| grey > 0).unwrap()
    };
    assert!(paddle_after("LEFT") < paddle_after("NOOP") && paddle_after("NOOP") < paddle_after("RIGHT"));
}

/// Asteroids draws the ship and the rocks on alternate frames, so pooling with a wrong frame shows.
#[test]
fn a_step_cut_short_pools_only_its_own_frames() {
    let singly = play(&mut *create("asteroids", &EnvConfig { skip_frames: 1, ..FIXED }, 0), &[0; 44]);
    for frames in 41..=44 {
        let config = EnvConfig { max_episode_frames: frames as u32, ..FIXED };
        let last = &play(&mut *create("asteroids", &config, 0), &[0; 11])[11];
        assert!(last.step.truncated);
        let [older, newer] = [frames - 1, frames].map(|frame| &singly[frame].frame);
        let brighter = |than: &[u8]| last.frame.iter().zip(than).all(|(ours, other)| ours >= other);
        assert!(older != newer && brighter(newer));
        assert_eq!((last.frame == *newer, brighter(older)), (frames == 41, frames > 41), "{frames} frames");
    }
}

#[test]
fn reset_shows_a_live_game_even_if_the_noops_ended_one() {
    let config = EnvConfig { noop_max: 100, max_episode_frames: 5, skip_frames: 1, ..NOOP };
    let starts = play(&mut *create("freeway", &EnvConfig { skip_frames: 1, ..FIXED }, 0), &[0; 4]);
    let mut freeway = create("freeway", &config, 0);
    for _ in 0..3 {
        let shown = starts.iter().position(|start| start.frame == freeway.frame());
        assert!(shown.is_some());
        let before = freeway.save();
        freeway.step(0);
        assert!(freeway.save() != before, "the game was over");
        freeway.reset();
    }
}

#[test]
fn nothing_presses_fire_and_an_idle_game_is_truncated_at_108000_frames() {
    let mut breakout = create("breakout", &STICKY, 0);
    let steps: Vec<_> = (0..27_000).map(|_| breakout.step(0)).collect();
    assert_eq!(steps.iter().position(|step| *step != Default::default()), Some(26_999));
    assert!(steps[26_999].truncated && !steps[26_999].terminated);
    assert_eq!(breakout.lives(), 5);
}

#[test]
fn a_lost_life_is_reported_and_the_game_goes_on() {
    let rows = play(&mut *create("breakout", &NOOP, 0), &random_actions("breakout", 600));
    let game = &rows[..=rows.iter().position(|seen| seen.is_ending()).unwrap()];
    let losses: Vec<_> = game.iter().filter(|seen| seen.step.life_lost).collect();
    let after: Vec<_> = losses.iter().map(|seen| (seen.lives, seen.step.terminated)).collect();
    assert_eq!(after, [(4, false), (3, false), (2, false), (1, false), (0, true)]);
    assert_eq!(rows[game.len()].lives, 5);
}

#[test]
fn an_ended_game_keeps_its_last_frame_until_reset() {
    for game in ["pong", "cartpole"] {
        let mut environment = create(game, &EnvConfig { max_episode_frames: 3, ..FIXED }, 0);
        while !environment.step(1).truncated {}
        let (last, again) = (environment.frame().to_vec(), environment.step(1));
        assert!(again.truncated && again.reward == 0.0 && environment.frame() == last);
    }
}
