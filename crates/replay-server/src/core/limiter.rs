//! Holds `steps x ratio - samples` in a band, so that the slower side sets the pace.
//!
//! Actors get credit before they step. The band grows by a window for each stream, so whenever the learner cannot
//! sample there is room for every stream's window: no frozen actor, and no number of actors, can stop the others.

use std::collections::{HashMap, VecDeque};

use dqn_proto::TableSpec;

/// Chunks that one stream may have on credit.
pub const WINDOW_CHUNKS: u64 = 4;
/// Batches that may be owed beyond the windows, so that the learner does not run dry.
const SLACK_BATCHES: f64 = 8.0;

struct Credit {
    samples_per_chunk: f64,
    chunks: u64,
}

pub struct Limiter {
    ratio: f64,
    batch: f64,
    /// Samples that the steps so far have earned and that have not been drawn.
    pub owed: f64,
    streams: HashMap<u64, Credit>,
    /// Samples' worth of window that is not out on credit.
    unlent: f64,
    /// One entry for each chunk of that, in turn.
    waiting: VecDeque<u64>,
}

impl Limiter {
    pub fn new(spec: &TableSpec, owed: f64) -> Self {
        let (ratio, batch) = (spec.samples_per_insert, spec.batch_size.into());
        Self { ratio, batch, owed, streams: HashMap::new(), unlent: 0.0, waiting: VecDeque::new() }
    }

    pub fn connect(&mut self, stream: u64, chunk_steps: u32) {
        self.disconnect(stream);
        let samples_per_chunk = f64::from(chunk_steps) * self.ratio;
        self.streams.insert(stream, Credit { samples_per_chunk, chunks: 0 });
        self.unlent += WINDOW_CHUNKS as f64 * samples_per_chunk;
        self.waiting.extend([stream; WINDOW_CHUNKS as usize]);
    }

    /// Takes back the stream's credit.
    pub fn disconnect(&mut self, stream: u64) {
        if let Some(credit) = self.streams.remove(&stream) {
            self.unlent -= (WINDOW_CHUNKS - credit.chunks) as f64 * credit.samples_per_chunk;
            self.waiting.retain(|&waiting| waiting != stream);
        }
    }

    pub fn credit(&self, stream: u64) -> u64 {
        self.streams.get(&stream).map_or(0, |credit| credit.chunks)
    }

    /// Uses up one chunk of a stream that has credit.
    pub fn spend(&mut self, stream: u64) {
        if let Some(credit) = self.streams.get_mut(&stream) {
            credit.chunks -= 1;
            self.unlent += credit.samples_per_chunk;
            self.waiting.push_back(stream);
        }
    }

    /// Gives a chunk of credit to the stream whose turn it is, if the band has room.
    pub fn grant(&mut self) -> Option<u64> {
        let credit = self.streams.get_mut(self.waiting.front()?)?;
        if self.owed + credit.samples_per_chunk > self.unlent + SLACK_BATCHES * self.batch {
            return None;
        }
        credit.chunks += 1;
        self.unlent -= credit.samples_per_chunk;
        self.waiting.pop_front()
    }

    pub fn earn_step(&mut self) {
        self.owed += self.ratio;
    }

    pub fn batches_due(&self) -> u64 {
        (self.owed / self.batch) as u64
    }

    pub fn take_batch(&mut self) {
        self.owed -= self.batch;
    }
}
