//! Log lines on standard error.

use std::env::{self, VarError};
use std::fmt;
use std::io::{self, IsTerminal, Write};
use std::str::FromStr;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, bail};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::Writer;

use crate::progress;

/// A target matches by prefix, so `dqn` covers the binary and every `dqn_*` crate.
const DEFAULT_FILTER: &str = "warn,dqn=info";

/// How log lines look.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum LogFormat {
    /// Short lines for people.
    #[default]
    Text,
    /// One JSON object a line.
    Json,
}

impl FromStr for LogFormat {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "text" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            _ => bail!("unknown log format {name:?}; use `text` or `json`"),
        }
    }
}

/// Sends `tracing` events to standard error, filtered by `RUST_LOG`. Call it once, before making a
/// [`Progress`](crate::Progress).
pub fn init_logging(format: LogFormat) -> Result<()> {
    // Reporting a failed write would print to the same closed pipe, and panic.
    let builder =
        tracing_subscriber::fmt().log_internal_errors(false).with_writer(|| AboveBar).with_env_filter(filter()?);
    match format {
        LogFormat::Text => {
            progress::allow_bar();
            let colour = io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
            let clock: fn(&mut Writer<'_>) -> fmt::Result = time_of_day;
            builder.with_ansi(colour).with_target(false).with_timer(clock).try_init()
        }
        LogFormat::Json => builder.with_ansi(false).json().flatten_event(true).try_init(),
    }
    .map_err(|error| anyhow!("cannot set up logging: {error}"))
}

fn filter() -> Result<EnvFilter> {
    let directives = match env::var("RUST_LOG") {
        Ok(directives) if !directives.trim().is_empty() => directives,
        Ok(_) | Err(VarError::NotPresent) => DEFAULT_FILTER.to_owned(),
        Err(error) => return Err(error).context("RUST_LOG is not valid"),
    };
    EnvFilter::builder()
        .parse(&directives)
        .map_err(|error| anyhow!("RUST_LOG={directives:?} is not valid: {error}; try `debug` or `{DEFAULT_FILTER}`"))
}

/// UTC, so that the logs of services on several machines line up.
fn time_of_day(out: &mut Writer<'_>) -> fmt::Result {
    let seconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    write!(out, "{:02}:{:02}:{:02}Z", seconds / 3600 % 24, seconds / 60 % 60, seconds % 60)
}

/// Standard error, with the progress bar out of the way. The subscriber writes each event in one call.
struct AboveBar;

impl Write for AboveBar {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        progress::without_bar(|| io::stderr().write_all(line))?;
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}
