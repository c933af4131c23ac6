//! A `dqn` with the real `sweep` and `report`, and a `train` that only pretends.
//!
//! `train` notes what happens in `journal`. It fails on `boxing`, and on `freeway` it runs while `hold` exists.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, CommandFactory, Parser};
use dqn_experiments::reference::game_set;
use dqn_experiments::{Interrupted, ReportArgs, SweepArgs, report, stop_with_sweep, sweep};
use tokio::signal::unix::{SignalKind, signal};

use crate::fixture::FakeRun;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/experiments/fake-dqn");

#[derive(Parser)]
enum Dqn {
    Sweep(SweepArgs),
    Report(ReportArgs),
    Train(Train),
}

#[derive(Args)]
struct Train {
    game: String,
    #[arg(long)]
    recipe: String,
    #[arg(long)]
    set: Vec<String>,
    #[arg(long)]
    seed: u32,
    #[arg(long, default_value_t = 1_000_000)]
    frames: u64,
    #[arg(long)]
    run_dir: PathBuf,
    #[arg(long)]
    threads: usize,
    #[arg(long)]
    device: String,
}

/// `dqn WORDS`, in `dir`.
pub fn dqn(dir: &Path, words: &str) -> Command {
    let mut command = Command::new(SCRIPT);
    command.args(words.split(' ')).current_dir(dir).env("FAKE_DQN_BINARY", std::env::current_exe().unwrap());
    command.env_remove("RUST_LOG");
    command
}

/// Also the entry point of the fake.
#[test]
fn the_command_lines_are_well_formed() {
    let Ok(words) = std::env::var("FAKE_DQN_ARGS") else { return Dqn::command().debug_assert() };
    dqn_telemetry::init_logging(dqn_telemetry::LogFormat::Text).unwrap();
    let result = match Dqn::parse_from(["dqn"].into_iter().chain(words.split('\x1f'))) {
        Dqn::Sweep(args) => sweep(args, Path::new(SCRIPT), &resolve_game),
        Dqn::Report(args) => report(args),
        Dqn::Train(args) => train(args),
    };
    let Err(error) = result else { process::exit(0) };
    eprintln!("error: {error:#}");
    process::exit(error.downcast_ref::<Interrupted>().map_or(1, |stop| stop.exit_code().into()))
}

fn resolve_game(name: &str) -> Result<String> {
    let id = name.to_lowercase();
    ensure!(Path::new(name).is_file() || game_set("atari57").unwrap().contains(&id.as_str()), "unknown game {name}");
    Ok(id)
}

#[tokio::main(flavor = "current_thread")]
async fn train(args: Train) -> Result<()> {
    stop_with_sweep()?;
    let (mut interrupts, mut terminations) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let note = |event: &str| {
        let line = format!("{event} {} {} {}\n", args.game, args.device, args.threads);
        File::options().create(true).append(true).open("journal").unwrap().write_all(line.as_bytes()).unwrap();
    };
    let finished = args.run_dir.join("finished");
    if finished.exists() {
        return Ok(());
    }
    let is_empty = fs::read_dir(&args.run_dir).map_or(true, |mut entries| entries.next().is_none());
    ensure!(is_empty || args.run_dir.join("run.json").exists(), "not a run directory");
    let settings: Vec<&str> = args.set.iter().map(String::as_str).collect();
    let run = FakeRun { game: &args.game, recipe: &args.recipe, settings: &settings, seed: args.seed, ..FakeRun::PONG };
    FakeRun { frames: args.frames / 10, ..run }.write(&args.run_dir, |_| 0.0);
    note("started");
    ensure!(args.game != "boxing", "the loss is NaN");
    while args.game == "freeway" && Path::new("hold").exists() {
        let code = tokio::select! {
            _ = interrupts.recv() => 130,
            _ = terminations.recv() => 143,
            () = tokio::time::sleep(Duration::from_millis(20)) => continue,
        };
        if Path::new("deaf").exists() {
            continue;
        }
        // A checkpoint takes a while, and the sweep has to wait for it.
        tokio::time::sleep(Duration::from_millis(200)).await;
        note(&format!("stopped-{code}"));
        process::exit(code);
    }
    FakeRun { frames: args.frames, ..run }.write(&args.run_dir, |_| f64::from(args.seed));
    note("finished");
    Ok(fs::write(finished, "")?)
}
