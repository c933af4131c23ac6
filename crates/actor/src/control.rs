//! The actor process: it joins the learner, starts its threads, and keeps them supplied with orders and weights.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use dqn_env::Game;
use dqn_proto::{
    ActorHello, ActorMessage, Assignment, InsertHello, LearnerMessage, MAX_CONTROL_BYTES, Peer, Retry, Run,
    WeightsRequest, actor_message, learner_client::LearnerClient, learner_message,
};
use dqn_qnet::{Device, Mode};
use dqn_recipe::Recipe;
use tokio::{
    runtime::Handle,
    sync::{mpsc, watch},
    task::JoinSet,
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Status, Streaming, transport::Channel};

use crate::{
    brain::{Brain, Network, Networks, Weights},
    link::Link,
    reports::{Newsroom, Reporter},
    team::Team,
    worker::{Crew, Orders, Worker},
};

const REPORT_EVERY: Duration = Duration::from_millis(200);
/// Keeps a chunk under the replay server's size limit, whatever the frames.
const MAX_EMULATORS_PER_THREAD: usize = 256;

pub struct ActorOptions {
    pub learner: Peer,
    pub replay: Peer,
    /// Shown by `dqn status`.
    pub name: String,
    /// `None` for the recipe's number.
    pub envs: Option<u32>,
    pub threads: usize,
    pub device: Device,
    /// Told whenever the actor joins or loses the learner.
    pub on_joined: fn(bool),
}

struct Membership {
    reports: mpsc::Sender<ActorMessage>,
    messages: Streaming<LearnerMessage>,
    assignment: Assignment,
}

/// Acts until `stop` or the end of the run, through any loss of the other services.
pub async fn run(options: ActorOptions, stop: CancellationToken) -> Result<()> {
    let (stop, mut workers) = (stop.child_token(), JoinSet::new());
    let acted = stop.run_until_cancelled(act(&options, &mut workers, &stop)).await;
    stop.cancel();
    while workers.join_next().await.is_some() {}
    acted.unwrap_or(Ok(()))
}

async fn act(options: &ActorOptions, workers: &mut JoinSet<Result<()>>, stop: &CancellationToken) -> Result<()> {
    let mut retry = Retry::new("learner", &options.learner);
    let mut membership = join(options, &Run::new(""), &mut retry).await?;
    let run = membership.assignment.run.clone().unwrap_or_default();
    let orders = watch::Sender::new(Orders::default());
    let crew = start_workers(options, &membership.assignment, orders.subscribe(), workers, stop)?;
    let obeying = async {
        while let Err(status) = obey(&mut membership, &orders, &crew).await {
            (options.on_joined)(false);
            orders.send_modify(|orders| orders.directive = None);
            tracing::warn!("lost the learner, and waiting for it: {}", dqn_proto::cause(&status));
            retry.after(&status).await?;
            membership = join(options, &run, &mut retry).await?;
        }
        Ok(())
    };
    tokio::select! {
        result = obeying => result,
        result = fetch_weights(&options.learner, &run, &orders, crew.recipe.replay.actor_priorities) => result,
        Some(result) = workers.join_next() => result?,
    }
}

async fn join(options: &ActorOptions, run: &Run, retry: &mut Retry) -> Result<Membership> {
    let hello = ActorHello { run: Some(run.clone()), name: options.name.clone(), emulators: options.envs.unwrap_or(0) };
    let attempt = async || {
        let (reports, outgoing) = mpsc::channel(1);
        _ = reports.try_send(ActorMessage { message: Some(actor_message::Message::Hello(hello.clone())) });
        let mut client = LearnerClient::new(options.learner.channel()).max_decoding_message_size(MAX_CONTROL_BYTES);
        let mut messages = client.join(ReceiverStream::new(outgoing)).await?.into_inner();
        match messages.message().await?.and_then(|first| first.message) {
            Some(learner_message::Message::Assignment(assignment)) => Ok(Membership { reports, messages, assignment }),
            _ => Err(Status::unavailable("it sent no assignment")),
        }
    };
    loop {
        match attempt().await {
            Ok(membership) => {
                retry.succeeded();
                (options.on_joined)(true);
                return Ok(membership);
            }
            Err(status) => retry.after(&status).await?,
        }
    }
}

/// Passes directives to the threads and their news to the learner, until the run is done or the learner is lost.
async fn obey(membership: &mut Membership, orders: &watch::Sender<Orders>, crew: &Crew) -> Result<(), Status> {
    let Membership { reports, messages, .. } = membership;
    let listening = async {
        while let Some(learner_message::Message::Directive(directive)) =
            messages.message().await?.and_then(|next| next.message)
        {
            if directive.finished {
                tracing::debug!("the run is done");
                return Ok(());
            }
            orders.send_modify(|orders| orders.directive = Some(directive));
        }
        Err(Status::unavailable("it has stopped"))
    };
    let reporting = async {
        let mut reporter = Reporter::new(crew.round_steps > 0);
        while let Ok(room) = reports.reserve().await {
            _ = tokio::time::timeout(REPORT_EVERY, crew.newsroom.urgent.notified()).await;
            room.send(ActorMessage { message: Some(actor_message::Message::Report(reporter.report(&crew.newsroom))) });
        }
        // The listening side has the reason.
        std::future::pending().await
    };
    tokio::select! {
        result = listening => result,
        never = reporting => never,
    }
}

/// Fetches whichever weights the learner has announced last, while the threads go on with those that they have.
async fn fetch_weights(learner: &Peer, run: &Run, orders: &watch::Sender<Orders>, target_wanted: bool) -> Result<()> {
    let (mut client, mut retry) = (LearnerClient::new(learner.channel()), Retry::new("learner", learner));
    let (mut announced, mut held) = (orders.subscribe(), Arc::new(Weights::default()));
    loop {
        let is_new = |orders: &Orders| {
            orders.directive.is_some_and(|directive| directive.weights_version != held.online.version)
        };
        announced.wait_for(is_new).await?;
        let request = WeightsRequest { run: Some(run.clone()), target_wanted, target_version: held.target.version };
        match download(&mut client, request, &held).await {
            Ok(weights) => {
                retry.succeeded();
                held = Arc::new(weights);
                orders.send_modify(|orders| orders.weights = Some(held.clone()));
            }
            Err(status) => retry.after(&status).await?,
        }
    }
}

async fn download(
    client: &mut LearnerClient<Channel>,
    request: WeightsRequest,
    held: &Weights,
) -> Result<Weights, Status> {
    let mut pieces = client.fetch_weights(request).await?.into_inner();
    let (mut online, mut target, mut last) = (Vec::with_capacity(held.online.file.len()), Vec::new(), None);
    while let Some(piece) = pieces.message().await? {
        online.extend_from_slice(&piece.online);
        target.extend_from_slice(&piece.target);
        last = Some((piece.updates, piece.version, piece.target_version));
    }
    let (updates, version, target_version) = last.ok_or_else(|| Status::unavailable("it sent no weights"))?;
    let target =
        if target.is_empty() { held.target.clone() } else { Network { version: target_version, file: target.into() } };
    Ok(Weights { updates, online: Network { version, file: online.into() }, target })
}

fn start_workers(
    options: &ActorOptions,
    assignment: &Assignment,
    orders: watch::Receiver<Orders>,
    workers: &mut JoinSet<Result<()>>,
    stop: &CancellationToken,
) -> Result<Arc<Crew>> {
    let Assignment { run, recipe, game, rom, seeds, round_steps, snapshot } = assignment;
    let recipe = Recipe::from_toml(recipe).context("cannot use the learner's recipe")?;
    let game = if rom.is_empty() { Game::resolve(game)? } else { Game::from_rom(rom.to_vec())? };
    let spec = game.spec(&recipe.env)?;
    ensure!(!seeds.is_empty(), "the learner assigned no emulator");

    let snapshots: Vec<Vec<u8>> = if snapshot.is_empty() { Vec::new() } else { postcard::from_bytes(snapshot)? };
    // Batching across threads depends on timing, which rounds must not.
    let shares_brain = options.device.is_cuda() && *round_steps == 0;
    // Twice the threads on a GPU: half emulate while the others' states are on the device.
    let threads = (options.threads * if shares_brain { 2 } else { 1 })
        .clamp(seeds.len().div_ceil(MAX_EMULATORS_PER_THREAD), seeds.len());
    let threads = if snapshots.is_empty() { threads } else { snapshots.len() };
    let networks = || Networks::new(&recipe, &spec, options.device, Mode::Explore);
    let brains = match shares_brain {
        true => Brain::shared(networks()?, threads)?,
        false => (0..threads).map(|_| networks().map(Brain::Own)).collect::<Result<_>>()?,
    };
    tracing::info!(game = %game.name(), emulators = seeds.len(), threads, device = %options.device, "acting");

    let (newsroom, runtime) = (Newsroom::new(threads), Handle::current());
    let crew = Arc::new(Crew { recipe, round_steps: *round_steps, orders, newsroom, runtime, stop: stop.clone() });
    for (index, brain) in brains.into_iter().enumerate() {
        let players = seeds.len() * index / threads..seeds.len() * (index + 1) / threads;
        let (first_player, lanes, seeds) = (players.start, players.len() as u32, seeds[players].to_vec());
        let hello =
            InsertHello { run: run.clone(), lanes, chunk_steps: lanes, order: index as u32, ..InsertHello::default() };
        let (link, snapshot) = (Link::new(options.replay.clone(), hello), snapshots.get(index).cloned());
        let (crew, game) = (crew.clone(), game.clone());
        workers.spawn_blocking(move || {
            let (mut team, encoders) = (Team::new(spec, seeds[0]), vec![Default::default(); seeds.len()]);
            for seed in seeds.into_iter().take_while(|_| !crew.stop.is_cancelled()) {
                team.add(game.create(&crew.recipe.env, seed)?, seed);
            }
            let mut worker = Worker { crew, index, first_player, team, encoders, brain, link };
            snapshot.map(|snapshot| worker.restore(&snapshot)).transpose()?;
            worker.run()
        });
    }
    Ok(crew)
}
