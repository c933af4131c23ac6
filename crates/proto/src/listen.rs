//! The server's side: a socket or an in-process pipe, with health and reflection beside the service.

use std::{io, net::SocketAddr, time::Duration};

use anyhow::{Context, Result, ensure};
use tokio::{io::DuplexStream, net::TcpListener, sync::mpsc};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tokio_util::sync::CancellationToken;
use tonic::{
    service::Routes,
    transport::{Server, server::TcpIncoming},
};
use tonic_health::ServingStatus;

use crate::{
    Peer, Tls,
    peer::{HTTP2_FRAME_BYTES, KEEPALIVE, WINDOW_BYTES},
};

const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");
/// How long last messages get to reach clients. Left alone, tonic would wait for open streams for ever.
const DRAIN: Duration = Duration::from_millis(500);
const MAX_STREAMS_PER_CONNECTION: u32 = 64;

pub enum Listener {
    Tcp(TcpListener, Option<Tls>),
    InProcess(mpsc::Receiver<DuplexStream>),
}

impl Listener {
    /// Binds `HOST:PORT`. Without TLS, only a loopback address is allowed.
    pub async fn bind(address: &str, tls: Option<Tls>) -> Result<Self> {
        let found = tokio::net::lookup_host(address).await;
        let found: Vec<SocketAddr> =
            found.with_context(|| format!("cannot listen on `{address}`; expected HOST:PORT"))?.collect();
        ensure!(
            tls.is_some() || found.iter().all(|address| address.ip().is_loopback()),
            "listening on {address} lets other machines in, so it needs --tls DIR (make one with `dqn keygen DIR`)"
        );
        let socket = TcpListener::bind(&found[..]).await.with_context(|| format!("cannot listen on {address}"))?;
        Ok(Self::Tcp(socket, tls))
    }

    pub fn address(&self) -> Option<SocketAddr> {
        let Self::Tcp(socket, _) = self else { return None };
        socket.local_addr().ok()
    }

    /// Drops TLS on a loopback address, which only this machine can reach.
    pub fn plain_on_loopback(self) -> Self {
        match self {
            Self::Tcp(socket, _) if socket.local_addr().is_ok_and(|address| address.ip().is_loopback()) => {
                Self::Tcp(socket, None)
            }
            other => other,
        }
    }

    /// A listener that only the returned peer can reach.
    pub fn in_process() -> (Self, Peer) {
        let (pipes, incoming) = mpsc::channel(16);
        (Self::InProcess(incoming), Peer::in_process(pipes))
    }

    /// Serves `routes`, whose service is called `name`, until `stop`.
    pub async fn serve(self, name: &str, routes: Routes, stop: CancellationToken) -> Result<()> {
        let (health, health_service) = tonic_health::server::health_reporter();
        health.set_service_status(name, ServingStatus::Serving).await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
                .with_service_name(name)
                .with_service_name(tonic_health::pb::health_server::SERVICE_NAME)
        };
        let routes = routes
            .add_service(health_service)
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?);
        self.serve_routes(name, routes, stop).await
    }

    /// Serves any HTTP routes, under the same rules, until `stop`.
    pub async fn serve_routes(self, name: &str, routes: Routes, stop: CancellationToken) -> Result<()> {
        let mut server = Server::builder()
            .accept_http1(true)
            .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
            .max_frame_size(HTTP2_FRAME_BYTES)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES);
        let serving = async {
            match self {
                Self::Tcp(socket, tls) => {
                    tracing::info!(address = %socket.local_addr()?, tls = tls.is_some(), "serving {name}");
                    if let Some(tls) = tls {
                        server = server.tls_config(tls.server())?;
                    }
                    let mut server =
                        server.http2_keepalive_interval(Some(KEEPALIVE)).http2_keepalive_timeout(Some(KEEPALIVE));
                    let incoming = TcpIncoming::from(socket).with_nodelay(Some(true));
                    server.add_routes(routes).serve_with_incoming_shutdown(incoming, stop.cancelled()).await?;
                }
                Self::InProcess(pipes) => {
                    let incoming = ReceiverStream::new(pipes).map(Ok::<_, io::Error>);
                    server.add_routes(routes).serve_with_incoming_shutdown(incoming, stop.cancelled()).await?;
                }
            }
            Ok(())
        };
        tokio::select! {
            result = serving => result,
            () = async { stop.cancelled().await; tokio::time::sleep(DRAIN).await } => Ok(()),
        }
    }
}
