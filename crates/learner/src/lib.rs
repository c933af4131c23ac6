//! The owner of a run: it samples, trains, publishes weights, and writes the run directory.

mod checkpoint;
mod device_slots;
mod evaluation;
mod feed;
mod hub;
mod journal;
mod pace;
mod publisher;
mod run_dir;
mod service;
mod training;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use dqn_proto::{Listener, Peer, TableSpec};
use dqn_qnet::Device;
use dqn_recipe::{EnvSpec, Observation, StoredRecipe};
pub use evaluation::Evaluator;
pub use journal::Summary;
pub use run_dir::RunDir;
use tokio_util::sync::CancellationToken;

use crate::{hub::Hub, training::Training};

/// Long enough for an actor that is between two attempts to hear that the run is done.
const FAREWELL: Duration = Duration::from_secs(2);

/// All that is settled before a run starts.
pub struct Plan {
    pub run: StoredRecipe,
    pub spec: EnvSpec,
    /// Set if the game is a ROM file.
    pub rom: Option<Vec<u8>>,
    pub until_score: Option<f64>,
    /// Stop this long after the first update, as a benchmark does.
    pub learning_time: Option<Duration>,
    /// A `model.safetensors` to start from. A run that has begun ignores it.
    pub initial_weights: Option<Vec<u8>>,
    pub device: Device,
    pub threads: usize,
    /// The other services are in this process, so the learner checkpoints the replay along with itself.
    pub single_process: bool,
    /// Whether there is memory to keep a copy of the replay's frames.
    pub mirror: bool,
}

pub fn table_spec(StoredRecipe { identity, recipe }: &StoredRecipe, spec: &EnvSpec) -> TableSpec {
    TableSpec {
        frame_bytes: spec.frame_bytes() as u32,
        float_frames: spec.observation != Observation::Pixels,
        stack: spec.stack as u32,
        actions: spec.actions as u32,
        capacity: recipe.replay.capacity,
        min_size: recipe.replay.min_size,
        samples_per_insert: recipe.replay.samples_per_insert,
        batch_size: recipe.learner.batch_size,
        return_steps: recipe.learner.return_steps,
        discount: recipe.learner.discount,
        clip_rewards: recipe.learner.clip_rewards,
        priority_exponent: recipe.replay.priority_exponent,
        actor_priorities: recipe.replay.actor_priorities,
        rounds: identity.deterministic,
        seed: identity.seed.into(),
    }
}

/// Trains until the run is done or `stop`, and checkpoints in either case.
pub async fn run(
    plan: Plan,
    run_dir: RunDir,
    listener: Listener,
    replay: Peer,
    evaluator: Evaluator,
    stop: CancellationToken,
) -> Result<Summary> {
    let (hub, served, single_process) = (Arc::new(Hub::new(&plan)), CancellationToken::new(), plan.single_process);
    let serving = service::serve(hub.clone(), listener, served.clone());
    // Batches would otherwise queue behind the weights of every actor.
    let serving = if single_process { tokio::spawn(serving) } else { spawn_apart(serving) };
    let _stop_serving = (!single_process).then(|| served.clone().drop_guard());
    let trained = tokio::task::spawn_blocking(move || {
        let started = Training::start(&plan, &run_dir, hub.clone(), replay, evaluator, stop);
        let trained = started.and_then(Training::run);
        if trained.is_err() && hub.status().frames == 0 {
            run_dir.discard_if_new();
        }
        trained
    });
    let summary = trained.await?;
    // An actor in this process is stopped by the caller, and until then must not find the learner gone.
    if !single_process {
        if summary.as_ref().is_ok_and(|summary| summary.finished) {
            tokio::time::sleep(FAREWELL).await;
        }
        served.cancel();
        serving.await??;
    }
    summary
}

/// Runs `work` on a runtime of its own, as large as the present one. The present one waits for it when it shuts down.
pub fn spawn_apart(work: impl Future<Output = Result<()>> + Send + 'static) -> tokio::task::JoinHandle<Result<()>> {
    let threads = tokio::runtime::Handle::current().metrics().num_workers();
    tokio::task::spawn_blocking(move || {
        tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?.block_on(work)
    })
}
