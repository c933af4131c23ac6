//! The pole-balancing task of Barto, Sutton and Anderson (1983), with the values of Gymnasium's `CartPole-v1`.

use std::array;

use dqn_recipe::{EnvConfig, EnvSpec, Observation};
use serde::{Deserialize, Serialize};

use crate::numpy_random::Generator;
use crate::{Environment, Image, Result, Step, saved};

pub const SPEC: EnvSpec = EnvSpec { observation: Observation::Vector(4), actions: 2, stack: 1, frames_per_step: 1 };
pub const NAME: &str = "cartpole";

const GRAVITY: f64 = 9.8;
const POLE_MASS: f64 = 0.1;
const TOTAL_MASS: f64 = 1.0 + POLE_MASS;
const HALF_POLE: f64 = 0.5;
const PUSHES: [f64; 2] = [-10.0, 10.0];
const STEP_SECONDS: f64 = 0.02;
const MAX_POSITION: f64 = 2.4;
const MAX_ANGLE: f64 = 12f64.to_radians();
const MAX_STEPS: u32 = 500;

#[derive(Serialize, Deserialize)]
pub struct CartPole {
    /// The cart's position and speed, then the pole's angle and spin.
    state: [f64; 4],
    frame: [[u8; 4]; 4],
    steps_left: u32,
    max_steps: u32,
    starts: Generator,
}

impl CartPole {
    pub fn new(config: &EnvConfig, seed: u32) -> Self {
        let (max_steps, starts) = (config.max_episode_frames.min(MAX_STEPS), Generator::new(seed));
        let mut cartpole = Self { state: [0.0; 4], frame: [[0; 4]; 4], steps_left: 0, max_steps, starts };
        cartpole.reset();
        cartpole
    }

    fn set_state(&mut self, state: [f64; 4]) {
        self.state = state;
        self.frame = state.map(|value| (value as f32).to_le_bytes());
    }

    fn has_fallen(&self) -> bool {
        let [position, _, angle, _] = self.state;
        position.abs() > MAX_POSITION || angle.abs() > MAX_ANGLE
    }

    /// One step of Euler's method.
    fn advance(&mut self, push: f64) {
        let [_, speed, angle, spin] = self.state;
        let (sin, cos) = angle.sin_cos();
        let drive = (push + POLE_MASS * HALF_POLE * spin.powi(2) * sin) / TOTAL_MASS;
        let inertia = HALF_POLE * (4.0 / 3.0 - POLE_MASS * cos.powi(2) / TOTAL_MASS);
        let spin_rate = (GRAVITY * sin - cos * drive) / inertia;
        let rates = [speed, drive - POLE_MASS * HALF_POLE * spin_rate * cos / TOTAL_MASS, spin, spin_rate];
        self.set_state(array::from_fn(|index| self.state[index] + STEP_SECONDS * rates[index]));
    }
}

impl Environment for CartPole {
    fn frame(&self) -> &[u8] {
        self.frame.as_flattened()
    }

    fn step(&mut self, action: usize) -> Step {
        let live = self.steps_left > 0 && !self.has_fallen();
        if live {
            self.advance(PUSHES[action]);
            self.steps_left -= 1;
        }
        Step { reward: live.into(), terminated: self.has_fallen(), truncated: self.steps_left == 0, ..Step::default() }
    }

    fn reset(&mut self) {
        let start = array::from_fn(|_| self.starts.uniform(-0.05, 0.05));
        self.set_state(start);
        self.steps_left = self.max_steps;
    }

    fn lives(&self) -> i32 {
        0
    }

    fn action_names(&self) -> Vec<String> {
        vec!["LEFT".into(), "RIGHT".into()]
    }

    fn render(&self) -> Image {
        const PIXELS_PER_METRE: f64 = 60.0;
        let (width, height) = (320, 160);
        let [position, _, angle, _] = self.state;
        let (sin, cos) = angle.sin_cos();
        let colour_at = |pixel: usize| {
            // In metres from the hinge.
            let right = ((pixel % width) as f64 - width as f64 / 2.0) / PIXELS_PER_METRE - position;
            let up = (height as f64 * 0.7 - (pixel / width) as f64) / PIXELS_PER_METRE;
            let (along, across) = (right * sin + up * cos, right * cos - up * sin);
            if (0.0..2.0 * HALF_POLE).contains(&along) && across.abs() < 0.04 {
                [204, 120, 50]
            } else if (right.abs() < 0.25 && (-0.2..0.0).contains(&up)) || (-0.23..-0.2).contains(&up) {
                [40, 40, 40]
            } else {
                [255, 255, 255]
            }
        };
        Image { width, height, rgb: (0..width * height).flat_map(colour_at).collect() }
    }

    fn save(&mut self) -> Vec<u8> {
        saved::encode(NAME, self)
    }

    fn restore(&mut self, saved: &[u8]) -> Result<()> {
        *self = saved::decode(NAME, saved)?;
        Ok(())
    }
}
