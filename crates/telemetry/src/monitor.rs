//! The HTTP routes for Prometheus and for an orchestrator's probes.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use metrics_exporter_prometheus::PrometheusBuilder;

const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

static READY: AtomicBool = AtomicBool::new(false);

/// Chooses the answer of `/ready`: 200, or 503 as at the start.
pub fn set_ready(ready: bool) {
    READY.store(ready, Ordering::Relaxed);
}

/// `/metrics`, `/live` and `/ready`. Call it once, before making any counter or gauge: it installs their recorder.
pub fn monitor_routes() -> Result<Router> {
    let recorder = PrometheusBuilder::new().install_recorder().context("cannot record metrics")?;
    Ok(Router::new()
        .route("/metrics", get(move || async move { ([(header::CONTENT_TYPE, PROMETHEUS_TEXT)], recorder.render()) }))
        .route("/live", get(async || "live\n"))
        .route("/ready", get(readiness)))
}

async fn readiness() -> (StatusCode, &'static str) {
    if READY.load(Ordering::Relaxed) {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
    }
}
