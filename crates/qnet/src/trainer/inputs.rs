//! The buffers on the device that an update reads. They never move there, so a captured graph sees each new batch.

use std::collections::HashSet;

use anyhow::{Context, Result};
use dqn_recipe::{EnvSpec, LearnerConfig, Observation, Recipe};
use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;
use tch::{Kind, Tensor};

use super::{Batch, Frames, shift};
use crate::{loss::Transitions, network::NoiseShape, optimizer, queue::upload, shim};

/// The most frames that go through pinned memory at once.
const UPLOAD_FRAMES: usize = 4096;
/// Forward passes in an update, at most. Each has its own noise.
const PASSES: usize = 3;

/// Where an update's states come from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Source {
    Host,
    Store,
}

pub struct Inputs {
    spec: EnvSpec,
    noise_shape: NoiseShape,
    /// Small inputs travel together; `transitions`, `slots`, `first_pixel`, `schedule` and `noise` are views of these two.
    floats: Tensor,
    integers: Tensor,
    pub transitions: Transitions,
    slots: [Tensor; 2],
    /// How far states are shifted at most, and the pixel with which this batch's frames start.
    shift_pixels: u32,
    pub first_pixel: Tensor,
    pub schedule: Tensor,
    pub noise: [Tensor; PASSES],
    /// The states and the next states, batch x bytes.
    pub states: [Tensor; 2],
    /// Slots x words: whole words copy faster than bytes.
    store: Option<Tensor>,
}

/// Cuts a new flat buffer into views of these lengths.
fn carve<const N: usize>(lengths: [usize; N], options: (Kind, tch::Device)) -> Result<(Tensor, [Tensor; N])> {
    let whole = Tensor::f_zeros([lengths.iter().sum::<usize>() as i64], options)?;
    let views = whole.f_split_with_sizes(lengths.map(|length| length as i64), 0)?;
    Ok((whole, views.try_into().ok().context("there is a view for each length")?))
}

impl Inputs {
    pub fn new(config: &LearnerConfig, spec: &EnvSpec, noise_shape: NoiseShape, device: tch::Device) -> Result<Self> {
        let batch = config.batch_size as usize;
        let (noise, frames) = (noise_shape.len(batch), batch * spec.stack);
        let (floats, [returns, discounts, shares, schedule, noise @ ..]) =
            carve([batch, batch, batch, 2, noise, noise, noise], (Kind::Float, device))?;
        let (integers, [actions, first_pixel, slots @ ..]) = carve([batch, 1, frames, frames], (Kind::Int64, device))?;
        let [actions, returns, discounts, shares] =
            [actions, returns, discounts, shares].map(|view| view.f_unsqueeze(1));
        let transitions = Transitions { actions: actions?, returns: returns?, discounts: discounts?, shares: shares? };
        let states = || Tensor::f_zeros([batch as i64, spec.state_bytes() as i64], (Kind::Uint8, device));
        let states = [states()?, states()?];
        Ok(Self {
            spec: *spec,
            noise_shape,
            floats,
            integers,
            transitions,
            slots,
            shift_pixels: if spec.observation == Observation::Pixels { config.shift_pixels } else { 0 },
            first_pixel,
            schedule,
            noise,
            states,
            store: None,
        })
    }

    pub fn store_slots(&self) -> Option<usize> {
        self.store.as_ref().map(|store| store.size()[0] as usize)
    }

    pub fn reserve_store(&mut self, slots: usize) -> Result<()> {
        let words = self.spec.frame_bytes() / size_of::<i32>();
        self.store = Some(Tensor::f_zeros([slots as i64, words as i64], (Kind::Int, self.floats.device()))?);
        Ok(())
    }

    /// Queues the copies of a valid batch, with the noise, the shift and the schedule of update number `updates`.
    pub fn stage(&mut self, batch: Batch, recipe: &Recipe, seed: u64, updates: u64) -> Result<Source> {
        let Batch { frames, actions: mut integers, returns: mut floats, discounts, weights } = batch;
        let size = weights.len();
        let share = if recipe.learner.sum_loss { 1.0 } else { 1.0 / size as f32 };
        floats.extend(discounts);
        floats.extend(weights.iter().map(|weight| weight * share));
        floats.extend(optimizer::schedule(recipe, updates));
        // Seeding afresh for each update leaves no generator to checkpoint.
        let mut generator = Pcg64Mcg::seed_from_u64(seed ^ (updates + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        (0..PASSES).for_each(|_| self.noise_shape.fill(&mut floats, size, &mut generator));
        upload(&mut self.floats, &floats)?;
        let first_pixel = shift::draw(self.shift_pixels, &mut generator);
        integers.push(first_pixel as i64);

        let source = match frames {
            Frames::Stacked { mut states, next_states } => {
                shift::on_host(&mut states, first_pixel);
                self.stage_states([states, next_states])?;
                Source::Host
            }
            Frames::Stored { upload_slots, upload_frames, state_slots, next_state_slots } => {
                let frames = upload_frames.chunks(UPLOAD_FRAMES * self.spec.frame_bytes());
                upload_slots
                    .chunks(UPLOAD_FRAMES)
                    .zip(frames)
                    .try_for_each(|(slots, frames)| self.store_frames(slots, frames))?;
                integers.extend(state_slots.into_iter().chain(next_state_slots));
                Source::Store
            }
        };
        integers.resize(self.integers.numel(), 0);
        upload(&mut self.integers, &integers)?;
        Ok(source)
    }

    fn stage_states(&mut self, states: [Vec<u8>; 2]) -> Result<()> {
        for (buffer, bytes) in self.states.iter_mut().zip(states) {
            // The CPU can read pixels where they are. Vectors might be misaligned there.
            if !buffer.device().is_cuda() && self.spec.observation == Observation::Pixels {
                *buffer = shim::adopt(bytes)?.f_view_as(buffer)?;
            } else {
                upload(buffer, &bytes)?;
            }
        }
        Ok(())
    }

    fn store_frames(&mut self, slots: &[i64], frames: &[u8]) -> Result<()> {
        let store = self.store.as_mut().context("there is no frame store")?;
        let (count, size) = (slots.len() as i64, self.spec.frame_bytes() as i64);
        let mut arrived = Tensor::f_empty([count, size], (Kind::Uint8, store.device()))?;
        upload(&mut arrived, frames)?;
        // A GPU writes rows in no fixed order, so only each slot's last frame is written.
        let mut seen = HashSet::new();
        let rows: Vec<i64> = (0..count).rev().filter(|&row| seen.insert(slots[row as usize])).collect();
        let mut indices = Tensor::f_empty([2, rows.len() as i64], (Kind::Int64, store.device()))?;
        upload(&mut indices, &[rows.iter().map(|&row| slots[row as usize]).collect(), rows].concat())?;
        let latest = arrived.f_view_dtype(Kind::Int)?.f_index_select(0, &indices.f_get(1)?)?;
        Ok(store.f_index_copy_(0, &indices.f_get(0)?, &latest).map(drop)?)
    }

    /// Fills `states` from the store.
    pub fn gather(&self) -> Result<()> {
        let store = self.store.as_ref().context("there is no frame store")?;
        for (states, slots) in self.states.iter().zip(&self.slots) {
            let frames = states.f_view([slots.numel() as i64, -1])?.f_view_dtype(Kind::Int)?;
            let _ = store.f_index_select_out(&frames, 0, slots)?;
        }
        if self.shift_pixels > 0 {
            shift::on_device(&self.states[0], &self.first_pixel)?;
        }
        Ok(())
    }
}
