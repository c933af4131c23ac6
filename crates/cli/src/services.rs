//! The three services, apart or in one process.

use std::sync::Arc;

use anyhow::{Context, Result};
use dqn_actor::{ActorOptions, EvalOptions};
use dqn_learner::{Evaluator, Summary};
use dqn_proto::{Listener, Peer, Tls};
use dqn_telemetry::set_ready;
use tokio_util::sync::CancellationToken;

use crate::{
    args::{ActorArgs, LearnerArgs, ReplayArgs, ServingArgs, TrainArgs},
    plan::Planned,
    process::{Stop, print, print_json, run_async},
};

/// Reads the TLS files and starts to serve the monitoring routes.
async fn start_serving(args: &ServingArgs) -> Result<Option<Tls>> {
    let tls = args.tls.read()?;
    if !args.metrics.is_empty() {
        let routes = dqn_telemetry::monitor_routes()?;
        for address in &args.metrics {
            let listener = Listener::bind(address, tls.clone()).await.context("--metrics")?.plain_on_loopback();
            tokio::spawn(listener.serve_routes("metrics", routes.clone().into(), CancellationToken::new()));
        }
    }
    Ok(tls)
}

fn evaluator(planned: &Planned) -> Evaluator {
    let (game, recipe, device) = (planned.game.clone(), planned.plan.run.recipe.clone(), planned.actor_device);
    let cores = planned.cores;
    Arc::new(move |weights, is_last, stop| {
        let threads = if is_last { cores } else { 1 };
        let games =
            dqn_actor::evaluate(&game, &recipe, weights, &EvalOptions { seed: 0, threads, device, stop }, None)?;
        Ok(games.iter().filter(|game| !game.score_rolled_over).map(|game| game.score).collect())
    })
}

pub fn train(args: &TrainArgs) -> Result<()> {
    run_async(async |stop| {
        let planned = Planned::new(args, true)?;
        start_serving(&args.serving).await?;
        conclude(&train_until(planned, &stop).await?, args, &stop)
    })
}

pub async fn train_until(planned: Planned, stop: &Stop) -> Result<Summary> {
    let (run_dir, evaluator) = (planned.open_run_dir()?, evaluator(&planned));
    let ((replay_listener, replay), (learner_listener, learner)) = (Listener::in_process(), Listener::in_process());
    let (threads, device) = (planned.actor_threads, planned.actor_device);
    let options = ActorOptions {
        learner,
        replay: replay.clone(),
        name: "local".into(),
        envs: None,
        threads,
        device,
        on_joined: drop,
    };

    // The learner stops first, because its last checkpoint needs the other two. If either fails, it stops the learner.
    let (stop_learner, stop_actor, stop_replay) =
        (stop.token.child_token(), CancellationToken::new(), CancellationToken::new());
    let serving = dqn_replay_server::serve(replay_listener, Some(run_dir.checkpoints()), stop_replay.clone());
    let learning = async {
        let summary =
            dqn_learner::run(planned.plan, run_dir, learner_listener, replay, evaluator, stop_learner.clone()).await;
        stop_actor.cancel();
        summary
    };
    let acting = async {
        let acted = dqn_actor::run(options, stop_actor.clone()).await.inspect_err(|_| stop_learner.cancel());
        stop_actor.cancelled().await;
        stop_replay.cancel();
        acted
    };
    let (served, acted, summary) =
        tokio::join!(async { serving.await.inspect_err(|_| stop_learner.cancel()) }, acting, learning);
    served.and(acted).and(summary)
}

fn conclude(summary: &Summary, args: &TrainArgs, stop: &Stop) -> Result<()> {
    let Summary { game, protocol, frames, updates, seconds, run_dir, .. } = summary;
    if args.json {
        print_json(summary)?;
    } else {
        let score = summary.score.map_or("no game finished".into(), |score| format!("score {score:.1} ({protocol})"));
        let (minutes, dir) = (seconds / 60.0, run_dir.display());
        print(format!("{game}: {score} after {frames} frames, {updates} updates and {minutes:.1} minutes"))?;
        if let (Some(rate), Some(ratio)) = (summary.steps_per_second, summary.samples_per_insert) {
            print(format!("while learning: {rate:.0} steps/s at {ratio:.2} samples per insert"))?;
        }
        print(if summary.finished {
            format!("done; next: dqn eval {dir}")
        } else {
            format!("stopped; the same command resumes {dir}")
        })?;
    }
    if summary.finished { Ok(()) } else { stop.result() }
}

pub fn learner(args: &LearnerArgs) -> Result<()> {
    run_async(async |stop| {
        let planned = Planned::new(&args.train, false)?;
        let tls = start_serving(&args.train.serving).await?;
        let (replay, listener) = (Peer::at(&args.replay, tls.as_ref())?, Listener::bind(&args.listen, tls).await?);
        let (run_dir, evaluator) = (planned.open_run_dir()?, evaluator(&planned));
        let summary = dqn_learner::run(planned.plan, run_dir, listener, replay, evaluator, stop.token.clone()).await?;
        conclude(&summary, &args.train, &stop)
    })
}

pub fn replay(args: ReplayArgs) -> Result<()> {
    run_async(async |stop| {
        let listener = Listener::bind(&args.listen, start_serving(&args.serving).await?).await?;
        set_ready(true);
        dqn_replay_server::serve(listener, args.data_dir, stop.token.clone()).await?;
        stop.result()
    })
}

pub fn actor(args: &ActorArgs) -> Result<()> {
    run_async(async |stop| {
        let (device, tls) = (args.hardware.device()?, start_serving(&args.serving).await?);
        let options = ActorOptions {
            learner: Peer::at(&args.learner, tls.as_ref())?,
            replay: Peer::at(&args.replay, tls.as_ref())?,
            name: format!("{:.50}/{}", rustix::system::uname().nodename().to_string_lossy(), std::process::id()),
            envs: args.envs,
            threads: args.hardware.cores(),
            device,
            on_joined: set_ready,
        };
        dqn_actor::run(options, stop.token.clone()).await?;
        stop.result()
    })
}
