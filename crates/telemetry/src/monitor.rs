//! The HTTP endpoints for Prometheus and for an orchestrator's probes.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use metrics_exporter_prometheus::PrometheusBuilder;

/// Histogram samples pile up in memory between upkeeps when nothing scrapes them.
const UPKEEP_PERIOD: Duration = Duration::from_secs(5);
const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

static READY: AtomicBool = AtomicBool::new(false);

/// Chooses the answer of `/ready`: 200, or 503 as at the start.
pub fn set_ready(ready: bool) {
    READY.store(ready, Ordering::Relaxed);
}

/// Serves `/metrics`, `/live` and `/ready` for as long as the runtime lives.
#[derive(Debug)]
pub struct Monitor {
    address: SocketAddr,
}

impl Monitor {
    /// Listens on `addr` and installs the recorder of the `metrics` crate. Call it once, inside a tokio runtime, before
    /// making any counter or gauge.
    pub fn bind(addr: SocketAddr) -> Result<Self> {
        let listener = std::net::TcpListener::bind(addr).with_context(|| format!("cannot serve metrics on {addr}"))?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let recorder = PrometheusBuilder::new().install_recorder().context("cannot record metrics")?;

        let scraped = recorder.clone();
        let routes = Router::new()
            .route(
                "/metrics",
                get(move || async move { ([(header::CONTENT_TYPE, PROMETHEUS_TEXT)], scraped.render()) }),
            )
            .route("/live", get(async || "live\n"))
            .route("/ready", get(readiness));
        tokio::spawn(async move {
            if let Err(error) = axum::serve(listener, routes).await {
                tracing::warn!("metrics are no longer served: {error}");
            }
        });
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(UPKEEP_PERIOD).await;
                recorder.run_upkeep();
            }
        });
        Ok(Self { address })
    }

    /// Where it listens, which tells the port if 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

async fn readiness() -> (StatusCode, &'static str) {
    if READY.load(Ordering::Relaxed) {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
    }
}
