//! Times the trainer, and compares a device's results with the CPU's.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use dqn_recipe::{EnvSpec, Precision, Recipe};
use serde::Serialize;

use crate::{Batch, Device, Frames, Trainer, TrainerOptions, trainer::update::Report};

const WARM_UP_UPDATES: usize = 3;

/// A trainer with a frame store for every slot that `batches` name.
fn trainer_for(recipe: &Recipe, spec: &EnvSpec, options: TrainerOptions, batches: &[Batch]) -> Result<Trainer> {
    ensure!(!batches.is_empty(), "there are no batches to train on");
    let mut trainer = Trainer::new(recipe, spec, options)?;
    let last_slot = |batch: &Batch| match &batch.frames {
        Frames::Stacked { .. } => None,
        Frames::Stored { upload_slots, state_slots, next_state_slots, .. } => {
            [upload_slots, state_slots, next_state_slots].into_iter().flatten().copied().max()
        }
    };
    if let Some(last) = batches.iter().filter_map(last_slot).max() {
        ensure!(
            trainer.reserve_frame_store(last.max(0) as usize + 1)?,
            "the batches' frames do not fit on {}",
            options.device
        );
    }
    Ok(trainer)
}

/// Updates per second over about `seconds`, going round `batches`. Copying each batch counts, as making it would.
pub fn bench(recipe: &Recipe, spec: &EnvSpec, options: TrainerOptions, batches: &[Batch], seconds: f64) -> Result<f64> {
    let mut trainer = trainer_for(recipe, spec, options, batches)?;
    let mut batches = batches.iter().cycle().cloned();
    batches.by_ref().take(WARM_UP_UPDATES).try_for_each(|batch| trainer.submit(batch).map(drop))?;
    trainer.flush()?;
    let start = Instant::now();
    for batch in batches {
        trainer.submit(batch)?;
        if start.elapsed().as_secs_f64() >= seconds.max(0.0) {
            break;
        }
    }
    trainer.flush()?;
    Ok((trainer.updates() - WARM_UP_UPDATES as u64) as f64 / start.elapsed().as_secs_f64())
}

/// How far a device, at the recipe's precision, is from the CPU in fp32. Differences are the largest over all batches.
#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    pub batches: usize,
    /// Relative to the CPU's loss.
    pub loss_difference: f32,
    /// Of the actions taken, relative to the batch's largest such value on the CPU.
    pub q_difference: f32,
    pub used_graph: bool,
}

/// Trains on `batches` from the same initial weights on both, so later batches also test the earlier updates.
pub fn compare_devices(recipe: &Recipe, spec: &EnvSpec, device: Device, batches: &[Batch]) -> Result<Comparison> {
    let train = |recipe: &Recipe, device| -> Result<(Vec<Report>, bool)> {
        let options = TrainerOptions { device, threads: 1, seed: 0, deterministic: false };
        let mut trainer = trainer_for(recipe, spec, options, batches).with_context(|| format!("on {device}"))?;
        batches.iter().try_for_each(|batch| trainer.start(batch.clone()))?;
        Ok((trainer.collect(0)?, trainer.uses_graph()))
    };
    let mut in_fp32 = recipe.clone();
    in_fp32.network.precision = Precision::Fp32;
    let ((expected, _), (found, used_graph)) = (train(&in_fp32, Device::CPU)?, train(recipe, device)?);
    let pairs = || found.iter().zip(&expected);
    Ok(Comparison {
        batches: batches.len(),
        loss_difference: largest(
            pairs().map(|(found, cpu)| relative_difference(&[found.outcome.loss], &[cpu.outcome.loss])),
        ),
        q_difference: largest(pairs().map(|(found, cpu)| relative_difference(&found.taken_q, &cpu.taken_q))),
        used_graph,
    })
}

/// The largest magnitude, or NaN if there is one.
fn largest(values: impl Iterator<Item = f32>) -> f32 {
    values.map(f32::abs).max_by(f32::total_cmp).unwrap_or(0.0)
}

pub(crate) fn relative_difference(found: &[f32], expected: &[f32]) -> f32 {
    let difference = largest(found.iter().zip(expected).map(|(found, expected)| found - expected));
    difference / largest(expected.iter().copied()).max(f32::MIN_POSITIVE)
}
