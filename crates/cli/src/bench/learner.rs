use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use dqn_proto::{
    ActorHello, ActorMessage, Peer, Run, WeightsRequest, actor_message, learner_client::LearnerClient, learner_message,
};
use dqn_qnet::{Batch, Frames, TrainerOptions};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tokio::task::JoinSet;
use tokio_stream::StreamExt;
use tokio_util::sync::CancellationToken;

use super::{Figures, LearnerBench, figures, replay::loopback, tape::Tape, too_short};
use crate::{
    plan::{Planned, resolve_game},
    process::Stop,
};

pub const BATCHES: usize = 8;
const SIMULATED_ACTORS: usize = 8;

/// Random transitions from the tape. `stored` ones each upload the new frames that 8 samples per insert would bring.
fn batches(tape: &Tape, size: usize, stored: bool) -> Vec<Batch> {
    let (mut rng, stack, uploads) = (StdRng::seed_from_u64(0), tape.spec.stack, size.div_ceil(8));
    let length = if stored { (BATCHES * uploads).max(stack + 1) } else { tape.takes.len() };
    let pixels =
        |places: &[i64]| places.iter().map(|&place| &tape.takes[place as usize].frame[..]).collect::<Vec<_>>().concat();
    let batch = |number: usize| {
        let starts: Vec<usize> = (0..size).map(|_| rng.random_range(0..length - stack)).collect();
        let places = |shift| {
            starts.iter().flat_map(|start| (start + shift..).take(stack).map(|place| place as i64)).collect::<Vec<_>>()
        };
        let frames = if stored {
            let upload_slots: Vec<i64> = (number * uploads..).take(uploads).map(|slot| slot as i64).collect();
            Frames::Stored {
                upload_frames: pixels(&upload_slots),
                upload_slots,
                state_slots: places(0),
                next_state_slots: places(1),
            }
        } else {
            Frames::Stacked { states: pixels(&places(0)), next_states: pixels(&places(1)) }
        };
        let steps = starts.iter().map(|start| &tape.takes[start + stack]);
        let (actions, returns) = steps.map(|take| (i64::from(take.action), take.reward.clamp(-1.0, 1.0))).unzip();
        Batch { frames, actions, returns, discounts: vec![0.99; size], weights: vec![1.0; size] }
    };
    (0..BATCHES).map(batch).collect()
}

pub fn alone(bench: &LearnerBench, seconds: Duration) -> Result<Figures> {
    let (recipe, device) = (bench.training.recipe.load()?, bench.training.hardware.device()?);
    let (tape, size) = (Tape::record(&resolve_game(&bench.training.game)?, &recipe.env)?, recipe.learner.batch_size);
    let batches = batches(&tape, size as usize, device.is_cuda() && bench.compare.is_none());
    if let Some(count) = bench.compare {
        let found = dqn_qnet::compare_devices(&recipe, &tape.spec, device, &batches[..count.into()])?;
        return Ok(figures([
            ("relative_loss_difference", found.loss_difference.into()),
            ("relative_q_difference", found.q_difference.into()),
            ("relative_gradient_difference", found.gradient_difference.into()),
            ("used_graph", found.used_graph.into()),
        ]));
    }
    let options = TrainerOptions { device, threads: bench.training.hardware.cores(), seed: 0, deterministic: false };
    let updates = dqn_qnet::bench(&recipe, &tape.spec, options, &batches, seconds.as_secs_f64())?;
    Ok(figures([("updates_per_second", updates), ("samples_per_second", updates * f64::from(size))]))
}

/// Joins as an actor does, and fetches the newest weights whenever it has others.
async fn subscribe(learner: Peer, run: Run, received_bytes: Arc<AtomicU64>) -> Result<()> {
    let hello = ActorHello { run: Some(run.clone()), name: "subscriber".into(), emulators: 1 };
    let hello = tokio_stream::once(ActorMessage { message: Some(actor_message::Message::Hello(hello)) });
    let mut messages =
        LearnerClient::new(learner.channel()).join(hello.chain(tokio_stream::pending())).await?.into_inner();
    let (mut client, mut seen) = (LearnerClient::new(learner.channel()), 0);
    while let Some(message) = messages.message().await? {
        if let Some(learner_message::Message::Directive(directive)) = message.message
            && directive.weights_version > seen
        {
            let mut pieces = client
                .fetch_weights(WeightsRequest { run: Some(run.clone()), ..WeightsRequest::default() })
                .await?
                .into_inner();
            while let Some(piece) = pieces.message().await? {
                seen = piece.version;
                received_bytes.fetch_add(piece.online.len() as u64, Ordering::Relaxed);
            }
        }
    }
    Ok(())
}

pub async fn fed(bench: &LearnerBench, seconds: Duration, stop: &Stop) -> Result<Figures> {
    let dir = tempfile::tempdir()?;
    let mut planned = Planned::new(&bench.training.train_args(&dir)?, false)?;
    planned.plan.learning_time = Some(seconds);
    let (tape, run) =
        (Arc::new(Tape::record(&planned.game, &planned.plan.run.recipe.env)?), Run::new(&planned.plan.run.identity.id));
    let ((replay_listener, replay), (listener, _)) = (loopback().await?, loopback().await?);
    let (mut tasks, received_bytes, started) = (JoinSet::new(), Arc::new(AtomicU64::new(0)), Instant::now());
    tasks.spawn(dqn_replay_server::serve(replay_listener, None, CancellationToken::new()));
    for _ in 0..SIMULATED_ACTORS {
        tasks.spawn(tape.clone().play(replay.clone(), run.clone()));
    }
    let (ended, address) = (CancellationToken::new(), listener.address().context("the socket has no address")?);
    let _end_subscribers = ended.clone().drop_guard();
    let (count, counter) = (bench.subscribers, received_bytes.clone());
    // As on other machines, receiving holds up none of the learner's messages.
    dqn_learner::spawn_apart(async move {
        let learner = Peer::at(&address.to_string(), None)?;
        (0..count).for_each(|_| drop(tokio::spawn(subscribe(learner.clone(), run.clone(), counter.clone()))));
        ended.cancelled().await;
        Ok(())
    });
    let (run_dir, never_evaluates) = (planned.open_run_dir()?, Arc::new(|_, _, _| Ok(Vec::new())));
    let summary =
        dqn_learner::run(planned.plan, run_dir, listener, replay, never_evaluates, stop.token.clone()).await?;
    stop.result()?;
    let (steps, ratio) = summary.steps_per_second.zip(summary.samples_per_insert).ok_or_else(too_short)?;
    let megabytes = received_bytes.load(Ordering::Relaxed) as f64 / 1e6;
    Ok(figures([
        ("samples_per_second", steps * ratio),
        ("weights_megabytes_per_second", megabytes / started.elapsed().as_secs_f64()),
    ]))
}
