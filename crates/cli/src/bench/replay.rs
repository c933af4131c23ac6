use std::{
    hint::black_box,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use dqn_proto::{
    Listener, Mirror, OpenRequest, Peer, Priorities, Run, SampleHello, SampleRequest, SampleResponse, TableSpec,
    TableStats, replay_client::ReplayClient,
};
use dqn_recipe::{Recipe, RunIdentity, StoredRecipe};
use tokio::{sync::mpsc, task::JoinSet};
use tokio_stream::wrappers::ReceiverStream;

use super::{Figures, ReplayBench, cpu_seconds, figures, tape::Tape};
use crate::{plan::resolve_game, process::Stop};

const BATCH: u32 = 32;
/// Batches asked for at a time.
const GROUP: u32 = 4;
const RUN_ID: &str = "bench";

/// A listener on a free loopback port, and the way to it.
pub async fn loopback() -> Result<(Listener, Peer)> {
    let listener = Listener::bind("127.0.0.1:0", None).await?;
    let peer = Peer::at(&listener.address().context("the socket has no address")?.to_string(), None)?;
    Ok((listener, peer))
}

fn resident_bytes() -> Result<f64> {
    let (mut system, us) = (sysinfo::System::new()?, sysinfo::Pid::from_u32(std::process::id()));
    system.refresh_processes(sysinfo::ProcessesToUpdate::Some(&[us]), false);
    Ok(system.process(us).context("cannot read this process's memory")?.memory() as f64)
}

struct Sampler {
    requests: mpsc::Sender<SampleRequest>,
    responses: tonic::Streaming<SampleResponse>,
    mirror: Mirror,
    stats: TableStats,
    frames_received: usize,
}

impl Sampler {
    async fn open(replay: &Peer, spec: TableSpec, mirror: bool) -> Result<Self> {
        let (mut client, run) = (ReplayClient::new(replay.channel()), Some(Run::new(RUN_ID)));
        client.open(OpenRequest { run: run.clone(), spec: Some(spec), learner: 1, ..OpenRequest::default() }).await?;
        let (requests, outgoing) = mpsc::channel(2 * GROUP as usize);
        requests
            .send(SampleRequest { hello: Some(SampleHello { run, learner: 1, mirror }), ..SampleRequest::default() })
            .await?;
        let responses = client.sample(ReceiverStream::new(outgoing)).await?.into_inner();
        Ok(Self {
            requests,
            responses,
            mirror: Mirror::new(spec.frame_bytes as usize, mirror),
            stats: TableStats::default(),
            frames_received: 0,
        })
    }

    async fn receive(&mut self) -> Result<Option<dqn_proto::Batch>> {
        let response = self.responses.message().await?.context("the replay server has stopped")?;
        self.stats = response.stats.unwrap_or_default();
        Ok(response.batch)
    }

    /// Takes a group of batches as stacked frames, and gives each sample a new priority.
    async fn sample(&mut self) -> Result<f64> {
        self.requests.send(SampleRequest { batches: GROUP, ..SampleRequest::default() }).await?;
        let mut taken = 0;
        while taken < GROUP {
            let Some(batch) = self.receive().await? else { continue };
            self.mirror.absorb(&batch)?;
            black_box(self.mirror.stack(&batch)?);
            self.frames_received += batch.new_frame_ids.len();
            let priorities = batch.keys.iter().map(|_| rand::random()).collect();
            let priorities = Some(Priorities { epoch: self.stats.epoch, keys: batch.keys, priorities });
            self.requests.send(SampleRequest { priorities, ..SampleRequest::default() }).await?;
            taken += 1;
        }
        Ok((GROUP * BATCH).into())
    }
}

pub async fn run(bench: &ReplayBench, seconds: Duration, stop: &Stop) -> Result<Figures> {
    // Flat out, the ratio is so high that the actors all but stand still once the table is full.
    let ratio = if bench.steady_rate.is_some() { 1 } else { 1024 };
    let sizes = ["capacity", "min_size"].map(|key| format!("replay.{key}={}", bench.capacity));
    let recipe = Recipe::load("quick", &sizes)?
        .with_overrides(&[format!("replay.samples_per_insert={ratio}"), format!("learner.batch_size={BATCH}")])?;
    let tape = Arc::new(Tape::record(&resolve_game(&bench.game)?, &recipe.env)?);
    let identity = RunIdentity {
        id: RUN_ID.into(),
        game: bench.game.clone(),
        recipe: "quick".into(),
        seed: 0,
        deterministic: false,
    };
    let spec = dqn_learner::table_spec(&StoredRecipe { identity, recipe }, &tape.spec);

    let ((listener, replay), mut tasks) = (loopback().await?, JoinSet::new());
    tasks.spawn(dqn_replay_server::serve(listener, None, stop.token.clone()));
    let sampler = Sampler::open(&replay, spec, bench.steady_rate.is_none()).await?;
    let empty = (cpu_seconds(), resident_bytes()?);
    for _ in 0..bench.actors {
        tasks.spawn(tape.clone().play(replay.clone(), Run::new(RUN_ID)));
    }
    // On the runtime's own thread, as the actors and the server are.
    let measuring = tokio::spawn(measure(sampler, spec.capacity, bench.steady_rate, seconds, empty));
    tokio::select! {
        figures = measuring => stop.result().and(figures?),
        Some(ended) = tasks.join_next() => stop.result().and(ended?).map(|()| Figures::new()),
    }
}

async fn measure(
    mut sampler: Sampler,
    capacity: u64,
    steady_rate: Option<u32>,
    seconds: Duration,
    empty: (f64, f64),
) -> Result<Figures> {
    while sampler.stats.transitions < capacity {
        sampler.receive().await?;
    }
    let (full, transitions) = (sampler.stats, capacity as f64);
    let mut result = figures([
        ("inserts_per_cpu_second", full.inserted_steps as f64 / (cpu_seconds() - empty.0)),
        ("table_bytes_per_transition", full.memory_bytes as f64 / transitions),
        ("resident_bytes_per_transition", (resident_bytes()? - empty.1) / transitions),
    ]);
    let Some(rate) = steady_rate else {
        let (started, cpu, mut samples) = (Instant::now(), cpu_seconds(), 0.0);
        while samples == 0.0 || started.elapsed() < seconds {
            samples += sampler.sample().await?;
        }
        result.extend(figures([
            ("samples_per_cpu_second", samples / (cpu_seconds() - cpu)),
            ("mirror_bytes_per_frame", sampler.mirror.bytes() as f64 / sampler.frames_received as f64),
        ]));
        return Ok(result);
    };
    let mut pace = tokio::time::interval(Duration::from_secs(1) * GROUP * BATCH / rate);
    for tenth in 1..=10 {
        let (started, cpu, mut samples) = (Instant::now(), cpu_seconds(), 0.0);
        while samples == 0.0 || started.elapsed() < seconds / 10 {
            pace.tick().await;
            samples += sampler.sample().await?;
        }
        let measured = figures([
            (&format!("tenth_{tenth:02}_samples_per_second"), samples / started.elapsed().as_secs_f64()),
            (&format!("tenth_{tenth:02}_cpu_microseconds_per_sample"), 1e6 * (cpu_seconds() - cpu) / samples),
            (&format!("tenth_{tenth:02}_resident_bytes_per_transition"), (resident_bytes()? - empty.1) / transitions),
        ]);
        tracing::info!("{measured:.1?}");
        result.extend(measured);
    }
    Ok(result)
}
