//! The child processes: starting them, passing signals on and waiting for every one.

use std::ffi::OsString;
use std::fmt;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::process::{CommandExt, parent_id};
use std::path::{Path, PathBuf};
use std::process::{self, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, ensure};
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::plan::PlannedRun;

/// Tells a child the process id of its sweep.
const PARENT_VARIABLE: &str = "DQN_SWEEP_PID";
/// `timeout` and some supervisors send one signal twice. Only a later one means "do not wait".
const ECHO_PERIOD: Duration = Duration::from_secs(1);
const NEWS_PERIOD: Duration = Duration::from_secs(60);
const LOG_TAIL_BYTES: u64 = 2048;

/// The error of a sweep that a signal stopped.
#[derive(Debug, Clone, Copy)]
pub struct Interrupted(Signal);

impl Interrupted {
    /// 130 after SIGINT and 143 after SIGTERM, as a shell has it.
    pub fn exit_code(self) -> u8 {
        128 + self.0.as_raw() as u8
    }
}

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the sweep was stopped; the same command takes it up again")
    }
}

impl std::error::Error for Interrupted {}

/// In a process that a sweep started, asks for SIGTERM when the sweep dies, even by SIGKILL. Call it from `main`.
pub fn stop_with_sweep() -> Result<()> {
    if let Ok(sweep) = std::env::var(PARENT_VARIABLE) {
        set_parent_process_death_signal(Some(Signal::TERM))?;
        ensure!(sweep == parent_id().to_string(), "the sweep that started this run has ended");
    }
    Ok(())
}

/// How runs are started, and how they share the machine.
pub struct Launcher<'a> {
    pub dqn: &'a Path,
    pub jobs: usize,
    pub threads: usize,
    pub devices: &'a [String],
}

impl Launcher<'_> {
    /// Values are joined to their options by `=`, so that none can be taken for an option.
    pub fn command(&self, run: &PlannedRun, slot: usize) -> Command {
        let mut run_dir = OsString::from("--run-dir=");
        run_dir.push(&run.dir);
        let mut command = Command::new(self.dqn);
        command.arg("train").args(&run.arguments).arg(run_dir).arg(format!("--threads={}", self.threads));
        command.args(self.devices.iter().cycle().nth(slot).map(|device| format!("--device={device}")));
        command
    }

    /// Takes every run to its end, and returns those that failed.
    pub fn run_all<'r>(&self, runs: &'r [PlannedRun]) -> Result<Vec<(&'r PlannedRun, Error)>> {
        // On a thread of its own, since the caller's may belong to another runtime.
        let supervise =
            || tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(self.supervise(runs));
        std::thread::scope(|scope| scope.spawn(supervise).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    async fn supervise<'r>(&self, runs: &'r [PlannedRun]) -> Result<Vec<(&'r PlannedRun, Error)>> {
        let (mut interrupts, mut terminations) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let orders = watch::Sender::new(Signal::TERM);
        let mut waiting = runs.iter().enumerate();
        let mut free_slots: Vec<usize> = (0..self.jobs).rev().collect();
        let (mut running, mut failures, mut ended) = (JoinSet::new(), Vec::new(), 0);
        let mut stopped: Option<(Signal, Instant)> = None;
        loop {
            while stopped.is_none()
                && let Some(slot) = free_slots.pop()
                && let Some((index, run)) = waiting.next()
            {
                let child = run_child(self.command(run, slot), run.dir.clone(), orders.subscribe());
                running.spawn(async move { (index, slot, child.await) });
            }
            let received = tokio::select! {
                biased;
                _ = interrupts.recv() => Signal::INT,
                _ = terminations.recv() => Signal::TERM,
                joined = running.join_next() => {
                    let Some((index, slot, outcome)) = joined.transpose()? else { break };
                    let run = &runs[index];
                    free_slots.push(slot);
                    ended += 1;
                    match outcome {
                        Ok(()) => tracing::info!("[{ended}/{}] finished {}", runs.len(), run.dir.display()),
                        Err(error) if stopped.is_some() => tracing::info!("stopped {}: {error:#}", run.dir.display()),
                        Err(error) => {
                            tracing::error!("[{ended}/{}] {} failed: {error:#}", runs.len(), run.dir.display());
                            failures.push((run, error));
                        }
                    }
                    continue;
                }
            };
            match stopped {
                None => {
                    tracing::info!("waiting for the runs to write their checkpoints; Ctrl-C again kills them");
                    stopped = Some((received, Instant::now()));
                    orders.send_replace(received);
                }
                Some((_, since)) if since.elapsed() > ECHO_PERIOD => _ = orders.send_replace(Signal::KILL),
                Some(_) => {}
            }
        }
        match stopped {
            Some((signal, _)) => Err(Interrupted(signal).into()),
            None => Ok(failures),
        }
    }
}

async fn run_child(mut command: Command, dir: PathBuf, mut orders: watch::Receiver<Signal>) -> Result<()> {
    let log_path = dir.with_added_extension("log");
    let log = (dir.parent().map_or(Ok(()), fs::create_dir_all))
        .and_then(|()| File::options().create(true).append(true).open(&log_path))
        .with_context(|| format!("cannot write {}", log_path.display()))?;
    // In a group of its own, a child hears a terminal's Ctrl-C once, from us, and not twice.
    command.process_group(0).env(PARENT_VARIABLE, process::id().to_string());
    command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
    let program = PathBuf::from(command.get_program());
    let mut child = (tokio::process::Command::from(command).kill_on_drop(true).spawn())
        .with_context(|| format!("cannot start {}", program.display()))?;
    tracing::info!("started {}", dir.display());
    let status = loop {
        tokio::select! {
            status = child.wait() => break status?,
            Ok(()) = orders.changed() => {
                // The id is the child's for as long as it has not been waited for.
                if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
                    kill_process(pid, *orders.borrow())?;
                }
            }
            () = tokio::time::sleep(NEWS_PERIOD) => tracing::info!("{}: {}", dir.display(), last_line(&log_path)),
        }
    };
    ensure!(status.success(), "{status}; {} ends with: {}", log_path.display(), last_line(&log_path));
    Ok(())
}

fn last_line(log: &Path) -> String {
    let mut tail = Vec::new();
    // This only adds detail to a message, so a log that cannot be read counts as empty.
    let _ = File::open(log).and_then(|mut file| {
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LOG_TAIL_BYTES)))?;
        file.read_to_end(&mut tail)
    });
    String::from_utf8_lossy(&tail).trim_end().lines().next_back().unwrap_or("nothing").trim().to_owned()
}
