use std::{fmt::Write, time::Duration};

use anyhow::{Result, anyhow};
use dqn_proto::{Peer, RunStatus, StatusRequest, learner_client::LearnerClient};

use crate::{
    args::{LEARNER_ADDRESS, TlsArgs},
    process::{print, print_json, run_async},
};

const PATIENCE: Duration = Duration::from_secs(10);

/// Show a live run: its actors, their lag, and which side sets the pace
#[derive(clap::Args)]
#[command(after_help = "Example:\n  dqn status --learner learner-host:7002 --tls tls")]
pub struct StatusArgs {
    #[arg(long, value_name = "ADDR", default_value = LEARNER_ADDRESS)]
    learner: String,
    #[command(flatten)]
    tls: TlsArgs,
    /// Print it as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &StatusArgs) -> Result<()> {
    let learner = Peer::at(&args.learner, args.tls.read()?.as_ref())?;
    let status = run_async(async |_| {
        let mut client = LearnerClient::new(learner.channel());
        let answer = tokio::time::timeout(PATIENCE, client.status(StatusRequest {})).await;
        let answer = answer
            .map_err(|_| "no answer".to_owned())
            .and_then(|answer| answer.map_err(|status| dqn_proto::cause(&status)));
        Ok(answer.map_err(|cause| anyhow!("no status from a learner at {learner}: {cause}"))?.into_inner())
    })?;
    if args.json { print_json(&status) } else { print(describe(&status)?.trim_end()) }
}

fn describe(status: &RunStatus) -> Result<String> {
    let RunStatus { run_id, game, protocol, frames, total_frames, updates, bottleneck, .. } = status;
    let score = status.score.map_or("none yet".into(), |score| format!("{score:.1}"));
    let mut text = String::new();
    writeln!(text, "run         {run_id}, {game}, {:.1} minutes", status.seconds / 60.0)?;
    writeln!(text, "score       {score} ({protocol})")?;
    writeln!(text, "frames      {frames} of {total_frames}, {:.0}/s", status.frames_per_second)?;
    writeln!(text, "updates     {updates}, {:.0}/s", status.updates_per_second)?;
    writeln!(text, "replay      {} transitions, {} MB", status.replay_transitions, status.replay_bytes / 1_000_000)?;
    writeln!(
        text,
        "bottleneck  {bottleneck}; the learner waits {:.0}% of the time",
        100.0 * status.learner_waiting_share
    )?;
    let width = status.actors.iter().map(|actor| actor.name.chars().count()).fold("actor".len(), usize::max);
    writeln!(text, "\n{:width$}  emulators  first slot  steps/s  waiting  lag (updates)", "actor")?;
    for actor in &status.actors {
        let (waiting, lag) = (100.0 * actor.waiting_share, actor.lag_updates);
        write!(text, "{:width$}  {:9}  {:10}", actor.name, actor.emulators, actor.first_slot)?;
        writeln!(text, "  {:7.0}  {waiting:6.0}%  {lag:13}", actor.steps_per_second)?;
    }
    Ok(text)
}
