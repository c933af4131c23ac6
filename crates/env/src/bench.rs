//! How fast one thread makes frames.

use std::hint::black_box;
use std::time::{Duration, Instant};

use dqn_recipe::EnvConfig;

use crate::numpy_random::Generator;
use crate::{EnvError, Game, Result};

/// Emulator frames per second of wall time under random actions, preprocessing and resets included.
pub fn bench(game: &Game, config: &EnvConfig, seconds: f64) -> Result<f64> {
    let duration = Duration::try_from_secs_f64(seconds).map_err(|_| EnvError::BadDuration(seconds))?;
    let (spec, mut environment, mut policy) = (game.spec(config)?, game.create(config, 0)?, Generator::new(0));
    let (start, mut frames) = (Instant::now(), 0);
    loop {
        let step = environment.step(policy.below(spec.actions as u32) as usize);
        black_box(environment.frame());
        if step.terminated || step.truncated {
            environment.reset();
        }
        frames += spec.frames_per_step;
        let elapsed = start.elapsed();
        if elapsed > duration {
            return Ok(frames as f64 / elapsed.as_secs_f64());
        }
    }
}
