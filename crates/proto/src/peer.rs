//! The client's side: where a service is, and how to keep trying to reach it.

use std::{
    error::Error,
    fmt, io,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use hyper_util::rt::TokioIo;
use tokio::{io::DuplexStream, sync::mpsc};
use tonic::{
    Code, Status,
    transport::{Channel, Endpoint},
};

use crate::Tls;

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A silent peer is pinged after this long, and given as long again to answer.
pub(crate) const KEEPALIVE: Duration = Duration::from_secs(10);
pub(crate) const WINDOW_BYTES: u32 = 4 << 20;
pub(crate) const HTTP2_FRAME_BYTES: u32 = 256 << 10;
const PIPE_BYTES: usize = 512 << 10;

#[derive(Clone)]
pub struct Peer {
    name: String,
    endpoint: Endpoint,
    /// Set for a service in this process.
    pipes: Option<mpsc::Sender<DuplexStream>>,
}

impl Peer {
    /// A service at `HOST:PORT`. The name is looked up on every connection.
    pub fn at(address: &str, tls: Option<&Tls>) -> Result<Self> {
        let misshapen = || format!("`{address}` is not an address such as 127.0.0.1:7001");
        let scheme = if tls.is_some() { "https" } else { "http" };
        let endpoint = Endpoint::from_shared(format!("{scheme}://{address}")).ok().with_context(misshapen)?;
        ensure!(endpoint.uri().port().is_some() && !address.contains('/') && !address.starts_with(':'), misshapen());
        let endpoint = match tls {
            Some(tls) => endpoint.tls_config(tls.client())?,
            None => endpoint,
        };
        let endpoint = endpoint
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(KEEPALIVE)
            .keep_alive_timeout(KEEPALIVE)
            .keep_alive_while_idle(true);
        Ok(Self { name: address.to_owned(), endpoint, pipes: None })
    }

    pub(crate) fn in_process(pipes: mpsc::Sender<DuplexStream>) -> Self {
        Self { name: "this process".into(), endpoint: Endpoint::from_static("http://in-process"), pipes: Some(pipes) }
    }

    /// A connection of its own, made on first use and again after a failure.
    pub fn channel(&self) -> Channel {
        let endpoint = self.endpoint.clone().max_frame_size(HTTP2_FRAME_BYTES);
        let endpoint = endpoint.initial_stream_window_size(WINDOW_BYTES).initial_connection_window_size(WINDOW_BYTES);
        let Some(pipes) = self.pipes.clone() else { return endpoint.connect_lazy() };
        endpoint.connect_with_connector_lazy(tower::service_fn(move |_| {
            let pipes = pipes.clone();
            async move {
                let (ours, theirs) = tokio::io::duplex(PIPE_BYTES);
                pipes.send(theirs).await.map_err(|_| io::Error::from(io::ErrorKind::ConnectionRefused))?;
                Ok::<_, io::Error>(TokioIo::new(ours))
            }
        }))
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// The server's own words, or else what went wrong underneath.
pub fn cause(status: &Status) -> String {
    let deepest = std::iter::successors(status.source(), |&error| error.source()).last();
    deepest.map_or_else(|| status.message().to_owned(), ToString::to_string)
}

/// Paces the attempts to reach a service, and keeps them from flooding the log.
pub struct Retry {
    service: String,
    pause: Duration,
    logged: Option<Instant>,
}

impl Retry {
    const FIRST_PAUSE: Duration = Duration::from_millis(20);
    const LONGEST_PAUSE: Duration = Duration::from_secs(1);
    /// Services that start together miss each other for a moment, which is not worth a line.
    const QUIET_BELOW: Duration = Duration::from_millis(600);
    const LOG_EVERY: Duration = Duration::from_secs(30);

    pub fn new(role: &str, peer: &Peer) -> Self {
        Self { service: format!("the {role} at {peer}"), pause: Self::FIRST_PAUSE, logged: None }
    }

    /// Waits before the next attempt. A refusal, which trying again cannot mend, is an error.
    pub async fn after(&mut self, status: &Status) -> Result<()> {
        use Code::{Aborted, DataLoss, FailedPrecondition, InvalidArgument, OutOfRange, Unimplemented};
        let Self { service, .. } = self;
        match status.code() {
            Unimplemented => bail!("{service} is another kind of service: check the addresses"),
            Aborted | DataLoss | FailedPrecondition | InvalidArgument | OutOfRange => {
                bail!("{service} refused: {}", status.message())
            }
            _ => {}
        }
        if self.pause >= Self::QUIET_BELOW && self.logged.is_none_or(|at| at.elapsed() > Self::LOG_EVERY) {
            tracing::warn!("waiting for {service}: {}", cause(status));
            self.logged = Some(Instant::now());
        }
        tokio::time::sleep(self.pause).await;
        self.pause = (self.pause * 2).min(Self::LONGEST_PAUSE);
        Ok(())
    }

    pub fn succeeded(&mut self) {
        if self.logged.take().is_some() {
            tracing::info!("reached {}", self.service);
        }
        self.pause = Self::FIRST_PAUSE;
    }
}
