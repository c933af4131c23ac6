//! Where Q-values come from: a thread's own networks, or one set on a GPU that serves all threads in batches.

use std::{sync::Arc, thread};

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender, bounded};
use dqn_qnet::{Device, Mode, Policy};
use dqn_recipe::{EnvSpec, Recipe};

/// A safetensors file. Versions are only ever compared for equality.
#[derive(Clone, Default)]
pub struct Network {
    pub version: u64,
    pub file: Bytes,
}

#[derive(Clone, Default)]
pub struct Weights {
    pub updates: u64,
    pub online: Network,
    pub target: Network,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Online,
    Target,
}

pub struct Networks {
    /// For each role that is needed: a policy, and the version that it holds.
    policies: Vec<(Policy, Option<u64>)>,
}

impl Networks {
    pub fn new(recipe: &Recipe, spec: &EnvSpec, device: Device, mode: Mode) -> Result<Self> {
        let roles = if recipe.replay.actor_priorities && matches!(mode, Mode::Explore) { 2 } else { 1 };
        let policies = (0..roles).map(|_| Ok((Policy::new(recipe, spec, device, mode)?, None)));
        Ok(Self { policies: policies.collect::<Result<_>>()? })
    }

    fn q_values(&mut self, weights: &Weights, role: Role, states: &[u8], seed: u64) -> Result<Vec<f32>> {
        let network = if role == Role::Online { &weights.online } else { &weights.target };
        let (policy, loaded) = &mut self.policies[role as usize];
        if *loaded != Some(network.version) {
            policy.load(&network.file)?;
            *loaded = Some(network.version);
        }
        policy.q_values(states, seed)
    }
}

pub struct Question {
    weights: Arc<Weights>,
    role: Role,
    states: Vec<u8>,
    seed: u64,
    answer: Sender<Result<Vec<f32>>>,
}

pub enum Brain {
    Own(Networks),
    Shared(Sender<Question>),
}

impl Brain {
    /// `count` brains that share `networks`. Threads go on emulating while others' states are on the device.
    pub fn shared(mut networks: Networks, count: usize) -> Result<Vec<Self>> {
        let (ask, questions) = bounded(count);
        thread::Builder::new().name("inference".into()).spawn(move || answer_in_batches(&mut networks, &questions))?;
        Ok((0..count).map(|_| Self::Shared(ask.clone())).collect())
    }

    pub fn q_values(&mut self, weights: &Arc<Weights>, role: Role, states: &[u8], seed: u64) -> Result<Vec<f32>> {
        match self {
            Self::Own(networks) => networks.q_values(weights, role, states, seed),
            Self::Shared(ask) => {
                let (answer, answered) = bounded(1);
                let sent = ask.send(Question { weights: weights.clone(), role, states: states.to_vec(), seed, answer });
                sent.ok().and_then(|()| answered.recv().ok()).context("the inference thread has stopped")?
            }
        }
    }
}

fn answer_in_batches(networks: &mut Networks, questions: &Receiver<Question>) {
    let mut states = Vec::new();
    while let Ok(first) = questions.recv() {
        let (online, target) =
            [first].into_iter().chain(questions.try_iter()).partition(|asked| asked.role == Role::Online);
        for batch in [online, target] {
            answer(networks, batch, &mut states);
        }
    }
}

fn answer(networks: &mut Networks, batch: Vec<Question>, states: &mut Vec<u8>) {
    let Some(newest) = batch.iter().max_by_key(|asked| asked.weights.updates) else { return };
    states.clear();
    batch.iter().for_each(|asked| states.extend_from_slice(&asked.states));
    let values = networks.q_values(&newest.weights, newest.role, states, newest.seed);
    let mut rest = values.as_deref().map_err(|error| format!("{error:#}"));
    for asked in batch {
        let own = rest.as_mut().map_err(|error| anyhow!(error.clone())).map(|rest| {
            let count = values.as_ref().map_or(0, Vec::len) * asked.states.len() / states.len();
            rest.split_off(..count).unwrap_or_default().to_vec()
        });
        _ = asked.answer.send(own);
    }
}

#[cfg(test)]
mod tests {
    use dqn_qnet::{Trainer, TrainerOptions};
    use dqn_recipe::Observation;

    use super::*;

    #[test]
    fn threads_that_share_a_brain_each_get_their_own_values() {
        let recipe = Recipe::load("quick", &["network.precision=fp32"]).unwrap();
        let spec = EnvSpec { observation: Observation::Vector(1), actions: 3, stack: 1, frames_per_step: 1 };
        let options = TrainerOptions { device: Device::CPU, threads: 1, seed: 1, deterministic: true };
        let file =
            Trainer::new(&recipe, &spec, options).unwrap().start_export().unwrap().finish().unwrap().online.into();
        let weights = Arc::new(Weights { online: Network { version: 1, file }, ..Weights::default() });
        let networks = || Networks::new(&recipe, &spec, Device::CPU, Mode::Evaluate).unwrap();
        thread::scope(|scope| {
            for (rows, mut shared) in (1..).zip(Brain::shared(networks(), 4).unwrap()) {
                let (weights, mut own) = (&weights, Brain::Own(networks()));
                scope.spawn(move || {
                    for round in 0..50 {
                        let states: Vec<u8> =
                            (0..rows).flat_map(|row| ((row * rows - round) as f32).to_le_bytes()).collect();
                        let [expected, got] = [&mut own, &mut shared]
                            .map(|brain| brain.q_values(weights, Role::Online, &states, 0).unwrap());
                        assert_eq!(got.len(), 3 * rows as usize);
                        assert!(expected.iter().zip(got).all(|(a, b)| (a - b).abs() < 1e-4));
                    }
                });
            }
        });
    }
}
