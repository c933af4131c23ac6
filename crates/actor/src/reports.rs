//! What the threads have done, gathered into reports for the learner.

use std::{
    mem,
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant},
};

use dqn_proto::{ActorReport, GameResult};
use tokio::sync::Notify;

/// Rates are taken over at least this long.
const RATE_WINDOW: Duration = Duration::from_secs(2);

#[derive(Clone, Default)]
pub struct WorkerNews {
    pub games: Vec<GameResult>,
    pub steps: u64,
    pub busy: Duration,
    pub weights_updates: u64,
    pub finished_round: u64,
    pub snapshot: Vec<u8>,
}

pub struct Newsroom {
    workers: Mutex<Vec<WorkerNews>>,
    /// Notified when a game or a round ends, so that a fast run neither dates a game late nor ends without it.
    pub urgent: Notify,
}

impl Newsroom {
    pub fn new(workers: usize) -> Self {
        Self { workers: Mutex::new(vec![WorkerNews::default(); workers]), urgent: Notify::new() }
    }

    pub fn workers(&self) -> MutexGuard<'_, Vec<WorkerNews>> {
        self.workers.lock().expect("nothing panics while it holds the news")
    }
}

pub struct Reporter {
    rounds: bool,
    window_start: Instant,
    steps_per_second: f64,
    waiting_share: f64,
}

impl Reporter {
    pub fn new(rounds: bool) -> Self {
        Self { rounds, window_start: Instant::now(), steps_per_second: 0.0, waiting_share: 0.0 }
    }

    pub fn report(&mut self, newsroom: &Newsroom) -> ActorReport {
        let mut workers = newsroom.workers();
        let window = self.window_start.elapsed();
        if window >= RATE_WINDOW {
            let steps: u64 = workers.iter_mut().map(|news| mem::take(&mut news.steps)).sum();
            let busy: Duration = workers.iter_mut().map(|news| mem::take(&mut news.busy)).sum();
            self.steps_per_second = steps as f64 / window.as_secs_f64();
            self.waiting_share = (1.0 - busy.div_duration_f64(window) / workers.len() as f64).max(0.0);
            self.window_start = Instant::now();
            metrics::gauge!("dqn_actor_waiting_share").set(self.waiting_share);
        }
        let mut report = ActorReport {
            weights_updates: workers.iter().map(|news| news.weights_updates).min().unwrap_or(0),
            steps_per_second: self.steps_per_second,
            waiting_share: self.waiting_share,
            ..ActorReport::default()
        };
        // A round's games go together and in the threads' order, so that timing cannot change it.
        if !self.rounds || workers.iter().all(|news| news.finished_round > 0) {
            report.games = workers.iter_mut().flat_map(|news| mem::take(&mut news.games)).collect();
            report.finished_round =
                workers.iter_mut().map(|news| mem::take(&mut news.finished_round)).max().unwrap_or(0);
            let snapshots: Vec<Vec<u8>> = workers.iter_mut().map(|news| mem::take(&mut news.snapshot)).collect();
            if !snapshots[0].is_empty() {
                report.snapshot = postcard::to_stdvec(&snapshots).expect("bytes can be encoded").into();
            }
        }
        report
    }
}
