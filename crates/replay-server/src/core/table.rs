//! The ring of transitions: oldest-first eviction, priorities, and n-step returns put together when sampled.

use std::iter;

use dqn_proto::{Batch, FrameId, TableSpec};
use rand::RngExt;
use rand_pcg::Pcg64;
use serde::{Deserialize, Serialize};

use super::{segments::Segments, sum_tree::SumTree};

/// Keeps a transition with no error within reach.
const MIN_PRIORITY: f32 = 1e-6;

/// A transition is a stretch of its episode: a stack of frames, and then `steps` more.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Transition {
    segment: u32,
    index: u8,
    /// Extra copies of the oldest frame, where the stack reaches back before the episode.
    pub padding: u8,
    pub steps: u8,
}

impl Transition {
    pub fn new(FrameId { segment, index }: FrameId, padding: u8, steps: u8) -> Self {
        Self { segment, index, padding, steps }
    }

    pub fn oldest(self) -> FrameId {
        FrameId { segment: self.segment, index: self.index }
    }

    /// Its frames, and any after them.
    pub fn frames(self, segments: &Segments) -> impl Iterator<Item = FrameId> {
        iter::repeat_n(self.oldest(), self.padding.into()).chain(segments.walk(self.oldest()))
    }
}

/// The part of a table that a checkpoint stores as it is.
#[derive(Clone, Serialize, Deserialize)]
pub struct Contents {
    pub segments: Segments,
    /// Key `k` is at `k % capacity`.
    pub ring: Vec<Transition>,
    pub next_key: u64,
    pub highest_priority: f32,
    pub rng: Pcg64,
}

pub struct Table {
    pub spec: TableSpec,
    pub contents: Contents,
    /// Priorities to the power of the exponent; `None` for uniform sampling.
    pub weights: Option<SumTree>,
}

impl Table {
    pub fn new(spec: TableSpec, contents: Contents, weights: &[f32]) -> Self {
        let weights = (spec.priority_exponent > 0.0).then(|| SumTree::new(spec.capacity as usize, weights));
        Self { spec, contents, weights }
    }

    pub fn len(&self) -> u64 {
        self.contents.ring.len() as u64
    }

    pub fn memory_bytes(&self) -> usize {
        let per_transition = size_of::<Transition>() + self.weights.as_ref().map_or(0, |_| size_of::<f32>() + 1);
        self.contents.segments.memory_bytes() + self.contents.ring.len() * per_transition
    }

    /// Without a priority of its own, a transition gets the highest seen, so that it is soon sampled.
    pub fn push(&mut self, transition: Transition, priority: Option<f32>) {
        let Contents { segments, ring, next_key, highest_priority, .. } = &mut self.contents;
        let (key, priority) = (*next_key, priority.unwrap_or(*highest_priority));
        *next_key += 1;
        segments.hold(transition.segment);
        match ring.get_mut((key % self.spec.capacity) as usize) {
            Some(slot) => segments.release(std::mem::replace(slot, transition).segment),
            None => ring.push(transition),
        }
        self.set_priority(key, priority);
    }

    /// Does nothing for a key that is not in the table.
    pub fn set_priority(&mut self, key: u64, priority: f32) {
        let live = self.contents.next_key - self.len()..self.contents.next_key;
        if let Some(weights) = &mut self.weights
            && live.contains(&key)
        {
            let priority = priority.clamp(MIN_PRIORITY, f32::MAX);
            self.contents.highest_priority = self.contents.highest_priority.max(priority);
            weights.set((key % self.spec.capacity) as usize, priority.powf(self.spec.priority_exponent as f32));
        }
    }

    /// The discounted sum of the rewards that led to `frames`, and the discount on what follows them.
    pub fn discounted_return(&self, frames: impl IntoIterator<Item = FrameId>) -> (f32, f32) {
        let (mut sum, mut discount) = (0.0, 1.0);
        for step in frames.into_iter().map(|id| self.contents.segments.step(id)) {
            sum +=
                discount * f64::from(if self.spec.clip_rewards { step.reward.clamp(-1.0, 1.0) } else { step.reward });
            discount *= if step.cuts_bootstrap { 0.0 } else { self.spec.discount };
        }
        (sum as f32, discount as f32)
    }

    /// A batch without its frames' bytes. The table must not be empty.
    pub fn sample(&mut self) -> Batch {
        let (size, stack) = (self.spec.batch_size as usize, self.spec.stack as usize);
        let (slots, probabilities): (Vec<usize>, _) = (0..size).map(|stratum| self.draw(stratum, size)).unzip();
        let Contents { segments, ring, next_key, .. } = &self.contents;
        let mut batch = Batch { probabilities, ..Batch::default() };
        let mut frames = Vec::new();
        for slot in slots {
            let steps = usize::from(ring[slot].steps);
            frames.clear();
            frames.extend(ring[slot].frames(segments).take(stack + steps));
            let (sum, discount) = self.discounted_return(frames[stack..].iter().copied());
            batch.states.extend(frames[..stack].iter().map(|&id| u64::from(id)));
            batch.next_states.extend(frames[steps..].iter().map(|&id| u64::from(id)));
            batch.keys.push(next_key - 1 - (next_key - 1 - slot as u64) % self.spec.capacity);
            batch.actions.push(segments.step(frames[stack]).action.into());
            batch.returns.push(sum);
            batch.discounts.push(discount);
        }
        batch
    }

    /// A slot and its probability. Prioritized draws are stratified, as in Schaul et al. 2016.
    fn draw(&mut self, stratum: usize, strata: usize) -> (usize, f32) {
        let Contents { ring, rng, .. } = &mut self.contents;
        let Some(weights) = &self.weights else { return (rng.random_range(0..ring.len()), 1.0 / ring.len() as f32) };
        let slot = weights.find((stratum as f64 + rng.random::<f64>()) / strata as f64 * weights.total());
        (slot, (f64::from(weights.leaves()[slot]) / weights.total()) as f32)
    }
}
