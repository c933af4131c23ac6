//! An Atari game as the agent meets it: no-op starts, held actions and small grey frames.

use ale_sys::{Action, AleError, Emulator, Options, SCREEN_WIDTH};
use dqn_recipe::EnvConfig;
use serde::{Deserialize, Serialize};

use crate::numpy_random::{Generator, seed_sequence};
use crate::pixels::Pipeline;
use crate::rollover::rolled_over;
use crate::roms::Rom;
use crate::{EnvError, Environment, Image, Result, Step, saved};

const RUNNING: &str = "once a game has loaded, ALE throws only when memory runs out";

pub struct Atari {
    name: &'static str,
    emulator: Emulator,
    actions: Vec<Action>,
    skip_frames: u32,
    noop_max: u32,
    noop_draws: Generator,
    score: i64,
    pixels: Pipeline,
}

#[derive(Serialize, Deserialize)]
struct Saved {
    emulator: Vec<u8>,
    noop_draws: Generator,
    score: i64,
    /// The other screen of the pair that the frame was pooled from; the emulator has the newer.
    pooled_with: Vec<u8>,
}

impl Atari {
    pub fn new(rom: &Rom, config: &EnvConfig, seed: u32) -> Result<Self> {
        let [noop_seed, seed] = seed_sequence(seed);
        let sticky_actions = config.sticky_actions as f32;
        let options = Options { seed, sticky_actions, max_episode_frames: config.max_episode_frames };
        let mut emulator = Emulator::new(&rom.bytes, options)?;
        emulator.reset()?;
        let mut atari = Self {
            name: rom.title.id(),
            actions: rom.title.actions(),
            skip_frames: config.skip_frames,
            noop_max: config.noop_max,
            noop_draws: Generator::new(noop_seed),
            score: 0,
            pixels: Pipeline::new(emulator.screens().current.len(), emulator.palette().grey),
            emulator,
        };
        // If the first game ends during its no-ops, Gymnasium seeds and loads again.
        atari.begin_game(|atari| {
            atari.noop_draws = Generator::new(noop_seed);
            atari.emulator = Emulator::new(&rom.bytes, options)?;
            atari.emulator.reset()
        })?;
        Ok(atari)
    }

    /// Plays the no-ops of a game that has just been reset, and calls `restart` whenever they end it.
    fn begin_game(&mut self, restart: impl Fn(&mut Self) -> std::result::Result<(), AleError>) -> Result<()> {
        let noops = self.noop_max.min(1 + self.noop_draws.below(self.noop_max));
        self.score = 0;
        for _ in 0..noops {
            self.score += i64::from(self.emulator.act(Action::NOOP)?);
            if self.emulator.status().is_over() {
                restart(self)?;
                self.score = 0;
            }
        }
        self.observe(1);
        Ok(())
    }

    /// Pools the last two of the `frames` that were just played, and never an older one.
    fn observe(&mut self, frames: u32) {
        let screens = self.emulator.screens();
        self.pixels.update(if frames > 1 { screens.previous } else { screens.current }, screens.current);
    }
}

impl Environment for Atari {
    fn frame(&self) -> &[u8] {
        self.pixels.frame()
    }

    fn step(&mut self, action: usize) -> Step {
        let action = self.actions[action];
        let (mut step, mut status, mut frames) = (Step::default(), self.emulator.status(), 0);
        let score_before = self.score;
        while frames < self.skip_frames && !status.is_over() {
            let (lives_before, reward) = (status.lives, self.emulator.act(action).expect(RUNNING));
            status = self.emulator.status();
            step.life_lost |= status.lives < lives_before;
            step.score_rolled_over |= rolled_over(self.score, reward);
            self.score += i64::from(reward);
            frames += 1;
        }
        if frames > 0 {
            self.observe(frames);
        }
        let reward = (self.score - score_before) as f32;
        Step { reward, terminated: status.terminated, truncated: status.truncated, ..step }
    }

    fn reset(&mut self) {
        self.emulator.reset().expect(RUNNING);
        self.begin_game(|atari| atari.emulator.reset()).expect(RUNNING);
    }

    fn lives(&self) -> i32 {
        self.emulator.status().lives
    }

    fn action_names(&self) -> Vec<String> {
        self.actions.iter().map(|action| action.name().to_owned()).collect()
    }

    fn render(&self) -> Image {
        let (colours, [_, screen]) = (self.emulator.palette().rgb, self.pixels.screens());
        let rgb = screen.as_flattened().iter().flat_map(|&index| colours[usize::from(index)]).collect();
        Image { width: SCREEN_WIDTH, height: screen.len(), rgb }
    }

    fn save(&mut self) -> Vec<u8> {
        let state = Saved {
            emulator: self.emulator.save().expect(RUNNING),
            noop_draws: self.noop_draws.clone(),
            score: self.score,
            pooled_with: self.pixels.screens()[0].as_flattened().to_vec(),
        };
        saved::encode(self.name, &state)
    }

    fn restore(&mut self, saved: &[u8]) -> Result<()> {
        let state: Saved = saved::decode(self.name, saved)?;
        let (pooled_with, _) = state.pooled_with.as_chunks();
        if pooled_with.len() != self.pixels.screens()[0].len() {
            return Err(EnvError::BadState("its screen has the wrong size".into()));
        }
        self.emulator.restore(&state.emulator).map_err(|error| EnvError::BadState(error.to_string()))?;
        self.pixels.update(pooled_with, self.emulator.screens().current);
        (self.noop_draws, self.score) = (state.noop_draws, state.score);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use ale_sys::Title;
    use dqn_recipe::Recipe;

    use super::*;

    #[test]
    fn a_score_counter_that_rolls_over_is_flagged() {
        let rom = Rom::of(Title::all().find(|title| title.id() == "ms_pacman").unwrap()).unwrap();
        let mut atari = Atari::new(&rom, &Recipe::load("nature", &[""; 0]).unwrap().env, 0).unwrap();
        // A score of 999,990, two decimal digits to the byte.
        atari.emulator.ram()[0x78..0x7b].copy_from_slice(&[0x90, 0x99, 0x99]);
        let scoring = (0..200).map(|_| atari.step(0)).filter(|step| step.reward != 0.0);
        let scored: Vec<_> = scoring.take(3).map(|step| (step.reward, step.score_rolled_over)).collect();
        assert_eq!(scored, [(999_990.0, false), (-999_990.0, true), (10.0, false)]);
    }
}
