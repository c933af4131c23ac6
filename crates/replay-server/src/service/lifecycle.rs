//! Opening the table, and keeping it on disk.

use std::{
    collections::HashMap,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::Result;
use dqn_proto::{CheckpointRequest, OpenRequest, OpenResponse, Run, TableSpec};
use tokio::task::spawn_blocking;
use tonic::Status;

use super::{Service, Session};
use crate::{Replay, check_memory, checkpoint::Checkpoints};

const LOG_EVERY_SECONDS: u64 = 30;

pub(super) struct Disk {
    data_dir: Option<PathBuf>,
    checkpoints: Option<Checkpoints>,
    restored: u64,
    /// `None` where the learner says when to checkpoint.
    every: Option<Duration>,
    kept: usize,
    written: Instant,
    /// The table's step count at the last checkpoint.
    saved_steps: u64,
}

impl Disk {
    pub fn new(data_dir: Option<PathBuf>) -> Self {
        Self { data_dir, checkpoints: None, restored: 0, every: None, kept: 0, written: Instant::now(), saved_steps: 0 }
    }
}

fn refusal(error: anyhow::Error) -> Status {
    Status::failed_precondition(format!("{error:#}"))
}

impl Service {
    pub(super) async fn open_table(&self, request: OpenRequest) -> Result<OpenResponse, Status> {
        let run_id = Run::id_of(request.run.as_ref())?;
        // The id becomes a directory name.
        if !(1..=64).contains(&run_id.len()) || !run_id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        {
            return Err(Status::invalid_argument("a run id is 1 to 64 ASCII letters, digits and hyphens"));
        }
        let spec = request.spec.filter(|_| request.learner != 0);
        let spec = spec.ok_or_else(|| Status::invalid_argument("Open needs a spec and a learner other than 0"))?;
        let every = Duration::try_from_secs_f64(request.checkpoint_every_seconds)
            .map_err(|_| Status::invalid_argument("checkpoint_every_seconds is not a length of time"))?;

        let mut disk = self.0.disk.lock().await;
        if self.with_session(|_| Ok(())).is_err() {
            let replay = disk.load(run_id, spec, &request).await?;
            let session =
                Session { run_id: run_id.to_owned(), replay, learners: Vec::new(), inserters: HashMap::new() };
            *self.0.session.lock().expect("the core does not panic") = Some(session);
        }
        let stats = self.with_session(|session| {
            session.admit(request.run.as_ref(), request.learner)?;
            if *session.replay.spec() != spec {
                return Err(Status::failed_precondition("the run's table is open with other settings"));
            }
            if session.learners.last() != Some(&request.learner) {
                session.learners.push(request.learner);
            }
            Ok(session.replay.stats())
        })?;
        (disk.every, disk.kept) =
            (Some(every).filter(|every| !every.is_zero()), request.checkpoints_kept.max(2) as usize);
        Ok(OpenResponse { stats: Some(stats), restored_checkpoint: disk.restored })
    }

    pub(super) async fn checkpoint_as_asked(&self, request: CheckpointRequest) -> Result<(), Status> {
        self.with_session(|session| session.admit(request.run.as_ref(), request.learner))?;
        let mut disk = self.0.disk.lock().await;
        if request.number == 0 || disk.checkpoints.is_none() {
            return Err(Status::invalid_argument("a checkpoint needs a number above 0 and a server with --data-dir"));
        }
        let written = self.write_checkpoint(&mut disk, request.number, request.keep).await;
        written.map_err(|error| Status::internal(format!("{error:#}")))
    }

    async fn write_checkpoint(&self, disk: &mut Disk, number: u64, keep: Vec<u64>) -> Result<()> {
        let Some(checkpoints) = disk.checkpoints.clone() else { return Ok(()) };
        let (stats, (snapshot, frames)) =
            self.with_session(|session| Ok((session.replay.stats(), session.replay.snapshot(number))))?;
        let started = Instant::now();
        let written = spawn_blocking(move || checkpoints.write(number, snapshot, &frames, &keep)).await?;
        disk.written = Instant::now();
        if written.is_ok() {
            disk.saved_steps = stats.inserted_steps;
            tracing::debug!(number, transitions = stats.transitions, took = ?started.elapsed(), "wrote a checkpoint");
        } else {
            self.with_session(|session| {
                session.replay.forget_file(number);
                Ok(())
            })?;
        }
        written
    }

    /// Checkpoints if that is the server's own job, anything has changed, and it is time or `now`.
    async fn checkpoint_by_itself(&self, now: bool) -> Result<()> {
        let mut disk = self.0.disk.lock().await;
        let (Some(every), Some(checkpoints)) = (disk.every, &disk.checkpoints) else { return Ok(()) };
        let changed = self.with_session(|session| Ok(session.replay.stats().inserted_steps))? != disk.saved_steps;
        if !changed || !(now || disk.written.elapsed() >= every) {
            return Ok(());
        }
        let mut keep = checkpoints.numbers()?;
        keep.truncate(disk.kept - 1);
        self.write_checkpoint(&mut disk, keep.first().map_or(1, |newest| newest + 1), keep).await
    }

    /// Runs until the server stops, and then writes the last checkpoint.
    pub(super) async fn upkeep(&self) -> Result<()> {
        let mut second = tokio::time::interval(Duration::from_secs(1));
        second.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        for seconds in 1u64.. {
            if self.0.stop.run_until_cancelled(second.tick()).await.is_none() {
                break;
            }
            let Ok((stats, streams)) = self.with_session(|session| {
                session.replay.tick();
                Ok((session.replay.stats(), session.inserters.len()))
            }) else {
                continue;
            };
            metrics::counter!("dqn_replay_inserted_steps_total").absolute(stats.inserted_steps);
            metrics::gauge!("dqn_replay_transitions").set(stats.transitions as f64);
            metrics::gauge!("dqn_replay_memory_bytes").set(stats.memory_bytes as f64);
            metrics::gauge!("dqn_replay_streams").set(streams as f64);
            // Beside a learner in the same process, this would only repeat its line.
            if seconds.is_multiple_of(LOG_EVERY_SECONDS) && self.0.disk.lock().await.every.is_some() {
                tracing::info!(
                    transitions = stats.transitions,
                    megabytes = stats.memory_bytes / 1_000_000,
                    streams,
                    "replay"
                );
            }
            if let Err(error) = self.checkpoint_by_itself(false).await {
                tracing::error!("no replay checkpoint; the last one stands: {error:#}");
            }
        }
        self.checkpoint_by_itself(true).await
    }
}

impl Disk {
    /// The run's table from its newest good checkpoint, or else an empty one.
    async fn load(&mut self, run_id: &str, spec: TableSpec, request: &OpenRequest) -> Result<Replay, Status> {
        check_memory(&spec).map_err(refusal)?;
        let (epoch, newest) = (rand::random(), request.newest_checkpoint.unwrap_or(u64::MAX));
        let empty = Replay::new(spec, epoch)?;
        let checkpoints = self.data_dir.as_ref().map(|dir| Checkpoints::new(&dir.join(run_id)));
        let source = checkpoints.clone();
        let restored = spawn_blocking(move || source.map_or(Ok(None), |source| source.restore(spec, epoch, newest)));
        let restored = restored.await.map_err(|error| refusal(error.into()))?.map_err(refusal)?;
        let (number, replay) = restored.unwrap_or((0, empty));
        let stats = replay.stats();
        let lost_steps = request.inserted_steps_seen.saturating_sub(stats.inserted_steps);
        match (number, lost_steps) {
            (0, 0) => tracing::debug!(run_id, "opened an empty table"),
            (0, _) => tracing::warn!(lost_steps, "the replay has no checkpoint to return from, and is refilling"),
            _ => {
                tracing::info!(checkpoint = number, transitions = stats.transitions, lost_steps, epoch = %format_args!("{epoch:x}"), "restored the replay")
            }
        }
        (self.checkpoints, self.restored, self.saved_steps, self.written) =
            (checkpoints, number, stats.inserted_steps, Instant::now());
        Ok(replay)
    }
}
