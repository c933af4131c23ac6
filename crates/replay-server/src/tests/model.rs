//! A naive replay that keeps every transition whole, and actors to feed both it and the real one.

use std::collections::VecDeque;

use dqn_proto::{Batch, FrameKind, Mirror, Record, TableSpec, codec::Encoder};
use proptest::prelude::*;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use super::*;

const FRAME_BYTES: usize = 96;
const LANES: usize = 3;

pub fn any_spec() -> impl Strategy<Value = TableSpec> {
    (1u32..5, 1u32..7, 1u64..200, any::<bool>(), any::<bool>()).prop_map(
        |(stack, return_steps, capacity, clip_rewards, prioritized)| {
            let priority_exponent = if prioritized { 0.5 } else { 0.0 };
            TableSpec {
                frame_bytes: FRAME_BYTES as u32,
                stack,
                return_steps,
                capacity,
                clip_rewards,
                priority_exponent,
                ..spec()
            }
        },
    )
}

#[derive(Clone, Debug, PartialEq)]
struct Whole {
    state: Vec<u8>,
    action: u32,
    sum: f32,
    discount: f32,
    next_state: Vec<u8>,
}

#[derive(Clone, Default)]
struct Game {
    encoder: Encoder,
    stack: VecDeque<Vec<u8>>,
    /// Transitions that are short of their n rewards, each with its count so far.
    open: VecDeque<(Whole, u32)>,
}

#[derive(Clone)]
pub struct Model {
    spec: TableSpec,
    rng: Pcg64,
    games: [Game; LANES],
    /// By key.
    transitions: Vec<Whole>,
    pub steps: u64,
}

impl Model {
    pub fn new(spec: TableSpec, seed: u64) -> Self {
        Self { spec, rng: Pcg64::seed_from_u64(seed), games: Default::default(), transitions: Vec::new(), steps: 0 }
    }

    pub fn connect(replay: &mut Replay) {
        replay.connect(&hello(STREAM, LANES as u32)).unwrap();
    }

    /// Plays a few steps in random lanes.
    pub fn chunk(&mut self) -> Vec<Record> {
        let mut records = Vec::new();
        for _ in 0..self.rng.random_range(1..=16) {
            let lane = self.rng.random_range(0..LANES);
            if self.games[lane].stack.is_empty() {
                self.start(lane, &mut records);
            }
            self.step(lane, &mut records);
        }
        records
    }

    fn start(&mut self, lane: usize, records: &mut Vec<Record>) {
        let first: Vec<u8> = (0..FRAME_BYTES).map(|_| self.rng.random()).collect();
        let game = &mut self.games[lane];
        game.encoder.restart();
        let frame = game.encoder.encode(&first).into();
        records.push(Record { lane: lane as u32, kind: FrameKind::Start.into(), frame, ..Default::default() });
        game.stack = vec![first; self.spec.stack as usize].into();
        for _ in 0..self.rng.random_range(0..self.spec.stack) {
            records.push(self.next_frame(lane, FrameKind::Context));
        }
    }

    fn next_frame(&mut self, lane: usize, kind: FrameKind) -> Record {
        let game = &mut self.games[lane];
        let mut frame = game.stack.back().unwrap().clone();
        // Lane 0 drifts slowly, so that its segments fill; the others need new key frames often.
        for _ in 0..1 + 10 * lane {
            frame[self.rng.random_range(0..4 + 46 * lane)] = self.rng.random();
        }
        let encoded = game.encoder.encode(&frame).into();
        game.stack.push_back(frame);
        game.stack.pop_front();
        Record { lane: lane as u32, kind: kind.into(), frame: encoded, ..Default::default() }
    }

    fn step(&mut self, lane: usize, records: &mut Vec<Record>) {
        let kind = match self.rng.random_range(0..200 - 90 * lane) {
            0 => FrameKind::Terminal,
            1 => FrameKind::Truncated,
            2 | 3 => FrameKind::LifeLost,
            _ => FrameKind::Step,
        };
        let (action, reward) = (self.rng.random_range(0..6), self.rng.random_range(-3..=3) as f32);
        let state = self.games[lane].stack.make_contiguous().concat();
        records.push(Record { action, reward, ..self.next_frame(lane, kind) });
        self.steps += 1;

        let game = &mut self.games[lane];
        game.open.push_back((Whole { state, action, sum: 0.0, discount: 1.0, next_state: Vec::new() }, 0));
        for (whole, rewards) in &mut game.open {
            whole.sum += whole.discount * if self.spec.clip_rewards { reward.clamp(-1.0, 1.0) } else { reward };
            whole.discount *= if matches!(kind, FrameKind::Terminal | FrameKind::LifeLost) { 0.0 } else { 0.5 };
            whole.next_state = game.stack.make_contiguous().concat();
            *rewards += 1;
        }
        let is_done = |(_, rewards): &mut (Whole, u32)| kind != FrameKind::Step || *rewards == self.spec.return_steps;
        while let Some((whole, _)) = game.open.pop_front_if(is_done) {
            self.transitions.push(whole);
        }
        if matches!(kind, FrameKind::Terminal | FrameKind::Truncated) {
            game.stack.clear();
        }
    }

    /// Asserts that the batch holds live transitions, each as its actor saw it.
    pub fn check(&self, batch: &Batch, mirror: &mut Mirror) {
        mirror.absorb(batch).unwrap();
        let (states, next_states) = mirror.stack(batch).unwrap();
        let size = FRAME_BYTES * self.spec.stack as usize;
        for (row, &key) in batch.keys.iter().enumerate() {
            assert!(key + self.spec.capacity >= self.transitions.len() as u64, "key {key} was evicted");
            let sampled = Whole {
                state: states[row * size..][..size].to_vec(),
                action: batch.actions[row],
                sum: batch.returns[row],
                discount: batch.discounts[row],
                next_state: next_states[row * size..][..size].to_vec(),
            };
            assert_eq!(sampled, self.transitions[key as usize]);
        }
    }

    /// Inserts `chunks` chunks, and checks and returns every batch that comes due, on a new sample stream.
    pub fn run(&mut self, replay: &mut Replay, chunks: usize, mirrors: bool) -> Vec<Batch> {
        let (mut batches, mut mirror) = (Vec::new(), Mirror::new(FRAME_BYTES, mirrors));
        replay.add_sampler(SAMPLER, mirrors);
        for _ in 0..chunks {
            send(replay, STREAM, self.chunk()).unwrap();
            assert_eq!(replay.stats().transitions, self.spec.capacity.min(self.transitions.len() as u64));
            while let Some(batch) = replay.sample(SAMPLER) {
                self.check(&batch, &mut mirror);
                let priorities = batch.returns.iter().map(|sum| sum.abs()).collect();
                let update =
                    dqn_proto::Priorities { epoch: replay.stats().epoch, keys: batch.keys.clone(), priorities };
                replay.update_priorities(update).unwrap();
                batches.push(batch);
            }
        }
        // A mirror that missed evictions would have grown with the run.
        assert!(mirror.bytes() <= 3 * replay.stats().memory_bytes as usize);
        batches
    }
}
