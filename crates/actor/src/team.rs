//! A thread's emulators, stepped together so that one forward pass serves them all.

use std::sync::Arc;

use anyhow::Result;
use dqn_env::{Environment, Step};
use dqn_proto::GameResult;
use dqn_recipe::EnvSpec;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use serde::{Deserialize, Serialize};

use crate::brain::{Brain, Role, Weights};

/// What goes with an emulator, beside its frame stack.
#[derive(Clone, Serialize, Deserialize)]
struct Tally {
    rng: Pcg64,
    score: f64,
    steps: u64,
    score_rolled_over: bool,
    /// The last random action, and for how many more steps it is held.
    held: (usize, u32),
}

impl Tally {
    fn new(rng: Pcg64) -> Self {
        Self { rng, score: 0.0, steps: 0, score_rolled_over: false, held: (0, 0) }
    }

    fn explore(&mut self, actions: usize, epsilon: f64, hold_steps: u32) -> Option<usize> {
        if self.held.1 == 0 && self.rng.random_bool(epsilon.clamp(0.0, 1.0)) {
            let steps = (1.0 / self.rng.random::<f64>()) as u32;
            self.held = (self.rng.random_range(0..actions), steps.min((epsilon * f64::from(hold_steps)).ceil() as u32));
        }
        self.held.1 = self.held.1.checked_sub(1)?;
        Some(self.held.0)
    }
}

pub struct Move {
    pub action: usize,
    pub epsilon: f64,
    /// Empty where nobody needed them.
    pub q_values: Vec<f32>,
}

#[derive(Serialize, Deserialize)]
pub struct TeamSnapshot {
    envs: Vec<Vec<u8>>,
    tallies: Vec<Tally>,
    noise: Pcg64,
    #[serde(with = "serde_bytes")]
    states: Vec<u8>,
}

pub struct Team {
    pub spec: EnvSpec,
    envs: Vec<Box<dyn Environment>>,
    tallies: Vec<Tally>,
    /// Seeds the network's noise. It is no player's, so that a game does not depend on who else is in the team.
    noise: Pcg64,
    /// Each player's frame stack, oldest first.
    states: Vec<u8>,
}

impl Team {
    pub fn new(spec: EnvSpec, seed: u32) -> Self {
        Self {
            spec,
            envs: Vec::new(),
            tallies: Vec::new(),
            noise: Pcg64::seed_from_u64(!u64::from(seed)),
            states: Vec::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.envs.len()
    }

    pub fn add(&mut self, env: Box<dyn Environment>, seed: u32) {
        self.states.extend(env.frame().repeat(self.spec.stack));
        self.envs.push(env);
        self.tallies.push(Tally::new(Pcg64::seed_from_u64(seed.into())));
    }

    pub fn remove(&mut self, player: usize) {
        let size = self.spec.state_bytes();
        self.states.drain(player * size..(player + 1) * size);
        self.envs.remove(player);
        self.tallies.remove(player);
    }

    pub fn env(&self, player: usize) -> &dyn Environment {
        &*self.envs[player]
    }

    pub fn state(&self, player: usize) -> &[u8] {
        &self.states[player * self.spec.state_bytes()..][..self.spec.state_bytes()]
    }

    /// Each player's Q-values in its present state.
    pub fn q_values(&mut self, brain: &mut Brain, weights: &Arc<Weights>, role: Role) -> Result<Vec<f32>> {
        brain.q_values(weights, role, &self.states, self.noise.random())
    }

    /// An epsilon-greedy move for each player. A random one is held for up to epsilon x `hold_steps`.
    pub fn choose(
        &mut self,
        brain: &mut Brain,
        weights: &Arc<Weights>,
        epsilon: impl Fn(usize) -> f64,
        hold_steps: u32,
        values_wanted: bool,
    ) -> Result<Vec<Move>> {
        let actions = self.spec.actions;
        let explore = |(player, tally): (usize, &mut Tally)| tally.explore(actions, epsilon(player), hold_steps);
        let random: Vec<Option<usize>> = self.tallies.iter_mut().enumerate().map(explore).collect();
        let values = if values_wanted || random.contains(&None) {
            self.q_values(brain, weights, Role::Online)?
        } else {
            Vec::new()
        };
        let moves = random.into_iter().enumerate().map(|(player, random)| {
            let q_values = values.chunks(actions).nth(player).unwrap_or_default().to_vec();
            Move { action: random.unwrap_or_else(|| best_action(&q_values)), epsilon: epsilon(player), q_values }
        });
        Ok(moves.collect())
    }

    /// Plays a move. After a game's last, the state is its true last one until [`Self::reset`].
    pub fn step(&mut self, player: usize, chosen: &Move) -> (Step, Option<GameResult>) {
        let (env, tally, size) = (&mut self.envs[player], &mut self.tallies[player], self.spec.state_bytes());
        let step = env.step(chosen.action);
        let (state, frame) = (&mut self.states[player * size..][..size], env.frame());
        state.copy_within(frame.len().., 0);
        state[size - frame.len()..].copy_from_slice(frame);
        tally.score += f64::from(step.reward);
        tally.steps += 1;
        tally.score_rolled_over |= step.score_rolled_over;
        let result = (step.terminated || step.truncated).then_some(GameResult {
            score: tally.score,
            epsilon: chosen.epsilon,
            steps: tally.steps,
            truncated: !step.terminated,
            score_rolled_over: tally.score_rolled_over,
        });
        (step, result)
    }

    pub fn reset(&mut self, player: usize) {
        let (env, tally, size) = (&mut self.envs[player], &mut self.tallies[player], self.spec.state_bytes());
        env.reset();
        self.states[player * size..][..size].copy_from_slice(&env.frame().repeat(self.spec.stack));
        *tally = Tally::new(tally.rng.clone());
    }

    pub fn snapshot(&mut self) -> TeamSnapshot {
        let envs = self.envs.iter_mut().map(|env| env.save()).collect();
        TeamSnapshot { envs, tallies: self.tallies.clone(), noise: self.noise.clone(), states: self.states.clone() }
    }

    pub fn restore(&mut self, snapshot: TeamSnapshot) -> Result<()> {
        let fits = [snapshot.envs.len(), snapshot.tallies.len()] == [self.len(); 2]
            && snapshot.states.len() == self.states.len();
        anyhow::ensure!(fits, "the checkpoint holds another number of emulators");
        self.envs.iter_mut().zip(&snapshot.envs).try_for_each(|(env, saved)| env.restore(saved))?;
        (self.tallies, self.noise, self.states) = (snapshot.tallies, snapshot.noise, snapshot.states);
        Ok(())
    }
}

/// The first of the highest, as PyTorch's `argmax` picks.
pub fn best_action(q_values: &[f32]) -> usize {
    (0..q_values.len()).fold(0, |best, action| if q_values[action] > q_values[best] { action } else { best })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of moves that are random.
    fn random_share(epsilon: f64, hold_steps: u32) -> f64 {
        let mut tally = Tally::new(Pcg64::seed_from_u64(0));
        (0..200_000).filter_map(|_| tally.explore(4, epsilon, hold_steps)).count() as f64 / 2e5
    }

    #[test]
    fn without_holding_epsilon_is_the_share_of_random_moves() {
        assert_eq!([random_share(0.0, 1), random_share(1.0, 1)], [0.0, 1.0]);
        assert!((random_share(0.1, 1) - 0.1).abs() < 0.005);
    }

    #[test]
    fn a_held_action_lasts_n_steps_or_more_one_time_in_n() {
        let mean_steps: f64 = (1..=10).map(|steps| 1.0 / f64::from(steps)).sum();
        let expected = 0.1 * mean_steps / (0.1 * mean_steps + 0.9);
        assert!((random_share(0.1, 100) - expected).abs() < 0.005);
        assert!((random_share(0.01, 100) - 0.01).abs() < 0.001);
    }
}
