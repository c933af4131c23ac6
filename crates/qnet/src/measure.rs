//! Times the trainer, and compares a device's results with the CPU's.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use dqn_recipe::{EnvSpec, Precision, Recipe};
use tch::Tensor;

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

/// How far a device is from the CPU in fp32.
#[derive(Clone, Debug)]
pub struct Comparison {
    /// The largest over all batches, relative to the CPU's loss.
    pub loss_difference: f32,
    /// The same for the values of the actions taken, relative to the batch's largest on the CPU.
    pub q_difference: f32,
    /// The length of the last gradient's difference, relative to that of the CPU's.
    pub gradient_difference: f32,
    pub used_graph: bool,
}

/// Trains on `batches` from the same initial weights on both, so later batches also test the earlier updates.
///
/// Adam turns the rounding errors of bf16 into whole steps, so below fp32 only a first batch is comparable.
pub fn compare_devices(recipe: &Recipe, spec: &EnvSpec, device: Device, batches: &[Batch]) -> Result<Comparison> {
    let train = |recipe: &Recipe, device| -> Result<(Vec<Report>, Tensor, bool)> {
        let options = TrainerOptions { device, threads: 1, seed: 0, deterministic: false };
        let mut trainer = trainer_for(recipe, spec, options, batches).with_context(|| format!("on {device}"))?;
        batches.iter().try_for_each(|batch| trainer.start(batch.clone()))?;
        let reports = trainer.collect(0)?;
        Ok((reports, trainer.update.gradients.flat.f_to_device(tch::Device::Cpu)?, trainer.uses_graph()))
    };
    let mut in_fp32 = recipe.clone();
    in_fp32.network.precision = Precision::Fp32;
    let (expected, expected_gradient, _) = train(&in_fp32, Device::CPU)?;
    let (found, gradient, used_graph) = train(recipe, device)?;
    let pairs = || found.iter().zip(&expected);
    let gradient_difference = gradient.f_sub(&expected_gradient)?.f_norm()?.f_div(&expected_gradient.f_norm()?)?;
    Ok(Comparison {
        loss_difference: largest(
            pairs().map(|(found, cpu)| relative_difference(&[found.outcome.loss], &[cpu.outcome.loss])),
        ),
        q_difference: largest(pairs().map(|(found, cpu)| relative_difference(&found.taken_q, &cpu.taken_q))),
        gradient_difference: gradient_difference.try_into()?,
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
