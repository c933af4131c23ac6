//! Tests, and the recipes and batches that they share.

mod against_pytorch;
mod capture;
mod files;
mod kernels;
mod training;

use std::{path::Path, process::Command};

use dqn_recipe::{EnvSpec, FRAME_SIDE, Observation, Recipe};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;
use safetensors::SafeTensors;

use crate::{Batch, Device, Frames, Mode, Policy, Trainer, TrainerOptions, device::Backend, kernels::Simd};

const PIXELS: EnvSpec = EnvSpec { observation: Observation::Pixels, actions: 5, stack: 4, frames_per_step: 4 };
const VECTORS: EnvSpec = EnvSpec { observation: Observation::Vector(4), actions: 3, stack: 1, frames_per_step: 1 };
const OPTIONS: TrainerOptions = TrainerOptions { device: Device::CPU, threads: 1, seed: 7, deterministic: true };

/// A built-in recipe, made small, with `overrides` separated by spaces.
fn recipe(name: &str, overrides: &str) -> Recipe {
    let small = "learner.batch_size=6 network.hidden_units=32 network.impala_width=1 network.precision=fp32";
    Recipe::load(name, &small.split(' ').chain(overrides.split_whitespace()).collect::<Vec<_>>()).unwrap()
}

fn trainer(recipe: &Recipe, spec: &EnvSpec) -> Trainer {
    Trainer::new(recipe, spec, OPTIONS).unwrap()
}

/// With no `simd`, a trainer issues the operations that it would on a GPU.
fn trainer_with(recipe: &Recipe, spec: &EnvSpec, simd: Option<Simd>, threads: usize) -> Trainer {
    let backend = Backend { simd, ..Backend::choose(recipe, spec, Device::CPU) };
    Trainer::with_backend(recipe, spec, TrainerOptions { threads, ..OPTIONS }, backend).unwrap()
}

fn policy(recipe: &Recipe, spec: &EnvSpec, mode: Mode, weights: &[u8]) -> Policy {
    let mut policy = Policy::new(recipe, spec, Device::CPU, mode).unwrap();
    policy.load(weights).unwrap();
    policy
}

/// Random vectors, or screens that share a background and differ in a few patches, as a game's do.
fn frames(spec: &EnvSpec, count: usize, generator: &mut Pcg64Mcg) -> Vec<u8> {
    if let Observation::Vector(length) = spec.observation {
        return (0..count * length).flat_map(|_| generator.random_range(-1f32..1.0).to_le_bytes()).collect();
    }
    let mut pixels: Vec<u8> =
        (0..spec.frame_bytes()).map(|index| (index * index / 7) as u8).collect::<Vec<_>>().repeat(count);
    for frame in pixels.chunks_mut(spec.frame_bytes()) {
        for _ in 0..3 {
            let [top, left] = [(); 2].map(|()| generator.random_range(0..=FRAME_SIDE - 6));
            (top..top + 6).for_each(|row| generator.fill(&mut frame[row * FRAME_SIDE + left..][..6]));
        }
    }
    pixels
}

fn states(spec: &EnvSpec, count: usize, seed: u64) -> Vec<u8> {
    frames(spec, count * spec.stack, &mut Pcg64Mcg::seed_from_u64(seed))
}

/// Has terminals, uneven weights, and errors on both sides of the Huber loss's bend.
fn batch(recipe: &Recipe, spec: &EnvSpec, seed: u64) -> Batch {
    let (size, mut generator) = (recipe.learner.batch_size as usize, Pcg64Mcg::seed_from_u64(seed));
    Batch {
        frames: Frames::Stacked { states: states(spec, size, 2 * seed), next_states: states(spec, size, 2 * seed + 1) },
        actions: (0..size).map(|_| generator.random_range(0..spec.actions as i64)).collect(),
        returns: (0..size).map(|_| generator.random_range(-2.5..2.5)).collect(),
        discounts: (0..size).map(|row| [0.97, 0.99, 0.0][row % 3]).collect(),
        weights: (0..size).map(|_| generator.random_range(0.2..1.0)).collect(),
    }
}

fn train(trainer: &mut Trainer, recipe: &Recipe, spec: &EnvSpec, updates: u64) -> Vec<crate::Outcome> {
    (0..updates).flat_map(|_| trainer.submit(batch(recipe, spec, trainer.updates())).unwrap()).collect()
}

fn export(trainer: &mut Trainer) -> crate::Weights {
    trainer.start_export().unwrap().finish().unwrap()
}

fn floats(file: &[u8], name: &str) -> Vec<f32> {
    let file = SafeTensors::deserialize(file).unwrap();
    file.tensor(name).unwrap().data().as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
}

fn error<T>(result: anyhow::Result<T>) -> String {
    format!("{:#}", result.err().expect("it should have failed"))
}

/// Runs a script, named from the crate's directory, and returns what it printed.
fn python(script: &str, arguments: &[&Path]) -> String {
    let interpreter = std::env::var_os("DQN_PYTHON").expect("DQN_PYTHON is not set: run the tests with scripts/test");
    let output = Command::new(interpreter)
        .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join(script))
        .args(arguments)
        .env("OMP_NUM_THREADS", "1")
        .output()
        .unwrap();
    assert!(output.status.success(), "{script} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
