//! Periodic evaluation beside training, which keeps the best weights seen.

use std::{
    path::PathBuf,
    sync::Arc,
    thread::{self, JoinHandle},
};

use anyhow::Result;
use bytes::Bytes;
use dqn_recipe::EvalConfig;
use dqn_store::write_atomic;
use dqn_telemetry::{CsvLog, Evaluation, Row, read_rows};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::RunDir;

/// Plays games with the given weights until stopped, and returns the scores that can be trusted.
/// The flag says that training is over, so that all cores are free.
pub type Evaluator = Arc<dyn Fn(Bytes, bool, CancellationToken) -> Result<Vec<f64>> + Send + Sync>;

struct Running {
    scores: JoinHandle<Result<Vec<f64>>>,
    weights: Bytes,
    frames: u64,
    seconds: f64,
    stop: DropGuard,
}

pub struct Evaluations {
    config: EvalConfig,
    evaluator: Evaluator,
    log: CsvLog<Evaluation>,
    best_path: PathBuf,
    best: f64,
    /// Frames at the last evaluation that was started, and at the last that was recorded.
    started_at: u64,
    recorded_at: u64,
    running: Option<Running>,
}

impl Evaluations {
    /// Rows are never rolled back: the best weights stay what their row says.
    pub fn open(run_dir: &RunDir, config: EvalConfig, evaluator: Evaluator) -> Result<Self> {
        let dir = run_dir.path();
        let rows: Vec<Evaluation> = if dir.join(Evaluation::FILE).exists() { read_rows(dir)? } else { Vec::new() };
        let last = rows.last().map_or(0, |row| row.frames);
        Ok(Self {
            config,
            evaluator,
            log: CsvLog::open(dir, rows.len() as u64)?,
            best_path: dir.join(RunDir::BEST_MODEL),
            best: rows.iter().map(|row| row.mean).fold(f64::NEG_INFINITY, f64::max),
            started_at: last,
            recorded_at: last,
            running: None,
        })
    }

    /// Starts an evaluation if one is due, and returns the one that has finished, if any.
    pub fn poll(&mut self, frames: u64, seconds: f64, weights: impl FnOnce() -> Bytes) -> Result<Option<Evaluation>> {
        let period = |frames: u64| frames.checked_div(self.config.every_frames);
        if self.running.is_none() && period(frames) > period(self.started_at) {
            self.start(frames, seconds, weights(), false, CancellationToken::new())?;
        }
        self.running.take_if(|running| running.scores.is_finished()).map_or(Ok(None), |running| self.record(running))
    }

    /// Evaluates the last weights too, if others have been, so that the best can be the last.
    pub fn finish(
        &mut self,
        frames: u64,
        seconds: f64,
        weights: Bytes,
        stop: &CancellationToken,
    ) -> Result<Option<Evaluation>> {
        self.abandon();
        if self.started_at == 0 || self.recorded_at >= frames {
            return Ok(None);
        }
        tracing::info!(games = self.config.episodes, "evaluating the final weights");
        self.start(frames, seconds, weights, true, stop.child_token())?;
        let recorded = self.running.take().map_or(Ok(None), |running| self.record(running));
        if stop.is_cancelled() { Ok(None) } else { recorded }
    }

    fn start(
        &mut self,
        frames: u64,
        seconds: f64,
        weights: Bytes,
        is_last: bool,
        stop: CancellationToken,
    ) -> Result<()> {
        let (evaluator, played, guard) = (self.evaluator.clone(), weights.clone(), stop.clone().drop_guard());
        let scores =
            thread::Builder::new().name("evaluation".into()).spawn(move || evaluator(played, is_last, stop))?;
        (self.started_at, self.running) = (frames, Some(Running { scores, weights, frames, seconds, stop: guard }));
        Ok(())
    }

    fn record(
        &mut self,
        Running { scores, weights, frames, seconds, stop: _playing }: Running,
    ) -> Result<Option<Evaluation>> {
        let scores = scores.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        if scores.is_empty() {
            return Ok(None);
        }
        let (mean, episodes) = (scores.iter().sum::<f64>() / scores.len() as f64, scores.len() as u32);
        let is_best = mean >= self.best;
        if is_best {
            write_atomic(&self.best_path, &weights)?;
            self.best = mean;
        }
        let row = Evaluation { frames, seconds, mean, episodes, epsilon: self.config.epsilon };
        self.log.append(&row)?;
        self.recorded_at = frames;
        tracing::info!(frames, mean = %format_args!("{mean:.1}"), games = episodes, best = is_best, "evaluated");
        Ok(Some(row))
    }

    fn abandon(&mut self) {
        if let Some(Running { scores, stop, .. }) = self.running.take() {
            drop(stop);
            _ = scores.join();
        }
    }
}

impl Drop for Evaluations {
    fn drop(&mut self) {
        self.abandon();
    }
}
