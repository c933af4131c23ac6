//! What every command needs of its process: output, a runtime, and stopping on a signal.

use std::{
    fmt::{self, Display},
    io::{self, ErrorKind, Write},
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context, Result};
use dqn_telemetry::LogFormat;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::args::all_cores;

/// Prints a result. A reader that has left, such as `head`, is no error.
pub fn print(text: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(serde_json::to_string(value)?)
}

pub fn print_error(error: &anyhow::Error, format: LogFormat) {
    let message = format!("{error:#}");
    _ = match format {
        LogFormat::Text => writeln!(io::stderr(), "error: {message}"),
        LogFormat::Json => writeln!(io::stderr(), "{}", serde_json::json!({ "level": "ERROR", "message": message })),
    };
}

/// A signal ended the work before it was done, and all went well.
#[derive(Clone, Copy, Debug)]
pub struct Stopped(SignalKind);

impl Stopped {
    pub fn exit_code(self) -> u8 {
        128 + self.0.as_raw_value() as u8
    }
}

impl Display for Stopped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "stopped by signal {}", self.0.as_raw_value())
    }
}

impl std::error::Error for Stopped {}

/// Cancelled by the first SIGINT or SIGTERM.
#[derive(Clone, Default)]
pub struct Stop {
    pub token: CancellationToken,
    signal: Arc<OnceLock<Stopped>>,
}

impl Stop {
    fn on_signals() -> Result<Self> {
        /// A terminal and a parent process often pass on the same Ctrl-C.
        const ECHO: Duration = Duration::from_secs(1);
        let (mut interrupts, mut terminations) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let stop = Self::default();
        let result = stop.clone();
        tokio::spawn(async move {
            let first = tokio::select! {
                _ = interrupts.recv() => SignalKind::interrupt(),
                _ = terminations.recv() => SignalKind::terminate(),
            };
            tracing::info!("stopping; a second Ctrl-C quits without a checkpoint");
            _ = stop.signal.set(Stopped(first));
            stop.token.cancel();
            _ = tokio::time::timeout(ECHO, async { while interrupts.recv().await.is_some() {} }).await;
            interrupts.recv().await;
            rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL)
        });
        Ok(result)
    }

    /// The error that sets the exit code, if a signal has come.
    pub fn result(&self) -> Result<()> {
        self.signal.get().map_or(Ok(()), |stopped| Err((*stopped).into()))
    }
}

/// Runs `work` on a runtime that only moves messages: emulation and torch have threads of their own.
pub fn run_async<T>(work: impl AsyncFnOnce(Stop) -> Result<T>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(all_cores().div_ceil(4).min(8))
        // An actor may have two threads for each core that `--threads` allows.
        .max_blocking_threads(4096)
        .enable_all()
        .build()?;
    runtime.block_on(async { work(Stop::on_signals()?).await })
}
