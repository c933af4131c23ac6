mod games;
mod gymnasium;
mod pitfalls;
mod saving;

use dqn_env::{Environment, Game, Step};
use dqn_recipe::EnvConfig;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

const NOOP: EnvConfig = EnvConfig {
    sticky_actions: 0.0,
    noop_max: 30,
    max_episode_frames: 108_000,
    skip_frames: 4,
    stack_steps: 4,
    life_loss: dqn_recipe::LifeLoss::Auto,
};
const STICKY: EnvConfig = EnvConfig { sticky_actions: 0.25, noop_max: 0, ..NOOP };
/// Nothing is left to chance.
const FIXED: EnvConfig = EnvConfig { noop_max: 0, ..NOOP };

fn create(game: &str, config: &EnvConfig, seed: u32) -> Box<dyn Environment> {
    Game::resolve(game).unwrap().create(config, seed).unwrap()
}

fn random_actions(game: &str, count: usize) -> Vec<usize> {
    let (actions, mut random) = (Game::resolve(game).unwrap().spec(&NOOP).unwrap().actions, Pcg64::seed_from_u64(1));
    (0..count).map(|_| random.random_range(0..actions)).collect()
}

#[derive(Debug, PartialEq)]
struct Seen {
    step: Step,
    lives: i32,
    frame: Vec<u8>,
}

impl Seen {
    fn is_ending(&self) -> bool {
        self.step.terminated || self.step.truncated
    }
}

/// The start, then a row for each step and for the reset after each ending.
fn play(environment: &mut dyn Environment, actions: &[usize]) -> Vec<Seen> {
    let seen = |environment: &dyn Environment, step| Seen {
        step,
        lives: environment.lives(),
        frame: environment.frame().to_vec(),
    };
    let mut rows = vec![seen(environment, Step::default())];
    for &action in actions {
        let step = environment.step(action);
        rows.push(seen(environment, step));
        if step.terminated || step.truncated {
            environment.reset();
            rows.push(seen(environment, Step::default()));
        }
    }
    rows
}
