//! `dqn sweep`: a grid of `dqn train` runs, several at a time, ending in one report.

mod args;
mod jobs;
mod names;
mod plan;

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::num::NonZero;
use std::path::Path;

use anyhow::{Context, Result, bail};

pub use self::args::SweepArgs;
use self::jobs::Launcher;
pub use self::jobs::{Interrupted, stop_with_sweep};
use crate::report::{ReportArgs, report_without};

const LOCK_FILE: &str = ".sweep.lock";
const REPORT_FILE: &str = "report.html";

/// Runs the sweep with the program `dqn`. `resolve_game` gives a game's id, or says why there is no such game.
///
/// After SIGINT or SIGTERM the error is an [`Interrupted`].
pub fn sweep(args: SweepArgs, dqn: &Path, resolve_game: &dyn Fn(&str) -> Result<String>) -> Result<()> {
    let runs = plan::plan(&args, resolve_game)?;
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    let jobs = args.jobs.map_or((cores / 2).max(cores.min(2)).max(args.device.len()), NonZero::get).min(runs.len());
    let launcher = Launcher { dqn, jobs, threads: (cores / jobs).max(1), devices: &args.device };
    if args.dry_run {
        return print_commands(&launcher, &runs);
    }

    let _lock = lock(&args.dir)?;
    tracing::info!(runs = runs.len(), jobs, threads_each = launcher.threads, "sweeping in {}", args.dir.display());
    let failures = launcher.run_all(&runs)?;

    let failed: Vec<&Path> = failures.iter().map(|(run, _)| run.dir.as_path()).collect();
    let page = ReportArgs { runs: vec![args.dir.clone()], out: args.dir.join(REPORT_FILE), at: None, window: None };
    let reported = report_without(&page, &failed);
    if failures.is_empty() {
        return reported;
    }
    if let Err(error) = reported {
        tracing::warn!("{error:#}");
    }
    let causes: String = failures.iter().map(|(run, error)| format!("\n  {}: {error:#}", run.dir.display())).collect();
    bail!("{} of {} runs failed; the same command tries them again{causes}", failures.len(), runs.len())
}

fn print_commands(launcher: &Launcher<'_>, runs: &[plan::PlannedRun]) -> Result<()> {
    let mut text = String::new();
    for (index, run) in runs.iter().enumerate() {
        let command = launcher.command(run, index % launcher.jobs);
        let words = std::iter::once(command.get_program()).chain(command.get_args());
        let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
        text += &shlex::try_join(words.iter().map(AsRef::as_ref))?;
        text.push('\n');
    }
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

fn lock(dir: &Path) -> Result<File> {
    let file = fs::create_dir_all(dir)
        .and_then(|()| File::create(dir.join(LOCK_FILE)))
        .with_context(|| format!("cannot write to {}", dir.display()))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => bail!("another sweep is running in {}", dir.display()),
        Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {}", dir.display())),
    }
}
