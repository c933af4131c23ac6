//! The learner's checkpoints. Number 0 is the untrained run.

use std::{
    path::PathBuf,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use dqn_proto::{CheckpointRequest, OpenRequest, Peer, replay_client::ReplayClient};
use dqn_store::{Series, write_atomic};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

use crate::{Plan, RunDir};

const FORMAT: u32 = 1;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Checkpoint {
    pub steps: u64,
    /// The table's own count at that moment.
    pub replay_steps: u64,
    pub seconds: f64,
    /// Rows of `episodes.csv`.
    pub episodes: u64,
    pub seeds_dealt: u32,
    /// Weights, target, average, optimizer, generators and the update count.
    pub trainer: Bytes,
    /// With rounds: the actor's emulators.
    pub actor: Bytes,
}

pub struct Checkpoints {
    series: Series,
    model: PathBuf,
    /// Set where the replay's checkpoints go with ours.
    replay: Option<(Peer, CheckpointRequest)>,
    every: Duration,
    keep: usize,
    /// Checkpoints that are not known to be bad, newest first.
    good: Vec<u64>,
    started: Instant,
    writing: Option<JoinHandle<Result<Vec<u64>>>>,
}

impl Checkpoints {
    pub fn new(plan: &Plan, run_dir: &RunDir, replay: &Peer, open: &OpenRequest) -> Self {
        let request =
            CheckpointRequest { run: open.run.clone(), learner: open.learner, ..CheckpointRequest::default() };
        Self {
            series: Series::new(&run_dir.checkpoints(), "learner", FORMAT),
            model: run_dir.path().join(RunDir::MODEL),
            replay: plan.single_process.then(|| (replay.clone(), request)),
            every: Duration::from_secs_f64(plan.run.recipe.checkpoint.every_seconds),
            keep: plan.run.recipe.checkpoint.keep as usize,
            good: Vec::new(),
            started: Instant::now(),
            writing: None,
        }
    }

    /// The newest readable checkpoint up to `newest`, or `None` for a run that has not begun.
    pub fn load(&mut self, newest: u64) -> Result<Option<(u64, Checkpoint)>> {
        let loaded = self.series.newest_readable(newest, |number| self.series.read(number))?;
        ensure!(
            loaded.is_some() || !self.model.exists(),
            "this run has no usable checkpoint, so it cannot resume. To go on from its weights, give a new --run-dir and --init-from {}",
            self.model.display()
        );
        self.good = self.series.numbers()?;
        self.good.retain(|other| loaded.as_ref().is_some_and(|(number, _)| other <= number));
        Ok(loaded)
    }

    pub fn is_due(&self) -> bool {
        self.started.elapsed() >= self.every && self.writing.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Writes `checkpoint` and `model` in the background. The result of the write before is logged.
    pub fn start(&mut self, checkpoint: Checkpoint, model: Bytes) -> Result<()> {
        self.wait_and_log();
        self.started = Instant::now();
        let number = if self.good.is_empty() { 0 } else { self.series.numbers()?.first().map_or(0, |last| last + 1) };
        let keep: Vec<u64> = self.good.iter().copied().take(self.keep - 1).collect();
        let (series, model_path, runtime) = (self.series.clone(), self.model.clone(), Handle::current());
        let replay = self.replay.clone().filter(|_| number > 0);
        self.writing = Some(thread::Builder::new().name("checkpoint".into()).spawn(move || {
            // The replay's part comes first: ours is what makes the checkpoint count.
            if let Some((replay, request)) = replay {
                let request = CheckpointRequest { number, keep: keep.clone(), ..request };
                let written = runtime.block_on(async { ReplayClient::new(replay.channel()).checkpoint(request).await });
                written.map_err(|status| anyhow!(dqn_proto::cause(&status)))?;
            }
            series.write(number, &checkpoint)?;
            write_atomic(&model_path, &model)?;
            let good = [vec![number], keep].concat();
            series.retain(|number| good.contains(&number))?;
            tracing::debug!(number, "wrote a checkpoint");
            Ok(good)
        })?);
        Ok(())
    }

    /// A crash can fall between a checkpoint and its weights file, which the last checkpoint has no later one to mend.
    pub fn write_model(&self, model: &[u8]) -> Result<()> {
        write_atomic(&self.model, model)
    }

    /// Waits for the write that is under way.
    pub fn wait(&mut self) -> Result<()> {
        if let Some(writing) = self.writing.take() {
            let written = writing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            self.good = written.context("no checkpoint could be written; the last one stands")?;
        }
        Ok(())
    }

    /// A full disk does not stop training: there may be room by the next checkpoint.
    pub fn wait_and_log(&mut self) {
        if let Err(error) = self.wait() {
            tracing::error!("{error:#}");
        }
    }
}

impl Drop for Checkpoints {
    fn drop(&mut self) {
        self.wait_and_log();
    }
}
