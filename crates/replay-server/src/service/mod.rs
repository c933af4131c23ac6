//! The gRPC service: it moves messages in and out of the core, and does the waiting.

mod insert;
mod lifecycle;
mod sample;

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
use dqn_proto::{
    CheckpointRequest, CheckpointResponse, CloseRequest, CloseResponse, InsertRequest, InsertResponse, Listener,
    OpenRequest, OpenResponse, Run, SampleRequest, SampleResponse, replay_server,
};
use tokio::sync::watch;
use tokio_stream::wrappers::{ReceiverStream, WatchStream};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming, service::Routes};

use crate::Replay;

/// A stream that has not said hello by then is dropped.
const HELLO_TIMEOUT: Duration = Duration::from_secs(30);

const MAX_REQUEST_BYTES: usize = 32 << 20;

type Position = Result<InsertResponse, Status>;

/// The open table and who is using it.
struct Session {
    run_id: String,
    replay: Replay,
    /// Each learner that has opened the table. All but the last are fenced out.
    learners: Vec<u64>,
    /// Each stream's current connection.
    inserters: HashMap<u64, watch::Sender<Position>>,
}

impl Session {
    fn admit(&self, run: Option<&Run>, learner: u64) -> Result<(), Status> {
        Run::check(run, &self.run_id)?;
        self.check_fence(learner)
    }

    fn check_fence(&self, learner: u64) -> Result<(), Status> {
        if self.learners.split_last().is_some_and(|(_, fenced)| fenced.contains(&learner)) {
            return Err(Status::aborted("another learner has taken over this run"));
        }
        Ok(())
    }

    fn send_grants(&mut self) {
        self.replay.grants().into_iter().for_each(|stream| self.send_position(stream));
    }

    fn send_position(&self, stream: u64) {
        if let Some(connection) = self.inserters.get(&stream) {
            _ = connection.send_replace(Ok(self.replay.position(stream)));
        }
    }
}

#[derive(Clone)]
struct Service(Arc<Shared>);

struct Shared {
    session: Mutex<Option<Session>>,
    /// Held while the table is opened or checkpointed, one at a time.
    disk: tokio::sync::Mutex<lifecycle::Disk>,
    /// Wakes the samplers when a batch has come due.
    batch_due: watch::Sender<()>,
    stop: CancellationToken,
}

impl Service {
    fn with_session<T>(&self, work: impl FnOnce(&mut Session) -> Result<T, Status>) -> Result<T, Status> {
        let mut session = self.0.session.lock().expect("the core does not panic");
        work(session.as_mut().ok_or_else(|| Status::unavailable("no learner has opened the table yet"))?)
    }
}

/// Serves until `stop` or the end of the run. With `data_dir`, each run's checkpoints go in a directory under it.
pub async fn serve(listener: Listener, data_dir: Option<PathBuf>, stop: CancellationToken) -> Result<()> {
    let _lock = data_dir.as_deref().map(dqn_store::lock_dir).transpose()?;
    let stop = stop.child_token();
    let service = Service(Arc::new(Shared {
        session: Mutex::default(),
        disk: lifecycle::Disk::new(data_dir).into(),
        batch_due: watch::Sender::new(()),
        stop: stop.clone(),
    }));
    let routes =
        Routes::new(replay_server::ReplayServer::new(service.clone()).max_decoding_message_size(MAX_REQUEST_BYTES));
    let serving = async {
        let _stop_upkeep = stop.drop_guard_ref();
        listener.serve(replay_server::SERVICE_NAME, routes, stop.clone()).await
    };
    let (served, kept) = tokio::join!(serving, service.upkeep());
    served.and(kept)
}

async fn first_message<T>(messages: &mut Streaming<T>) -> Result<T, Status> {
    let first = tokio::time::timeout(HELLO_TIMEOUT, messages.message()).await;
    first.unwrap_or(Ok(None))?.ok_or_else(no_hello)
}

fn no_hello() -> Status {
    Status::invalid_argument("a stream must begin with its hello, and have only one")
}

#[tonic::async_trait]
impl replay_server::Replay for Service {
    type InsertStream = WatchStream<Position>;
    type SampleStream = ReceiverStream<Result<SampleResponse, Status>>;

    async fn open(&self, request: Request<OpenRequest>) -> Result<Response<OpenResponse>, Status> {
        self.open_table(request.into_inner()).await.map(Response::new)
    }

    async fn insert(&self, request: Request<Streaming<InsertRequest>>) -> Result<Response<Self::InsertStream>, Status> {
        self.start_inserting(request.into_inner()).await.map(Response::new)
    }

    async fn sample(&self, request: Request<Streaming<SampleRequest>>) -> Result<Response<Self::SampleStream>, Status> {
        self.start_sampling(request.into_inner()).await.map(Response::new)
    }

    async fn checkpoint(&self, request: Request<CheckpointRequest>) -> Result<Response<CheckpointResponse>, Status> {
        self.checkpoint_as_asked(request.into_inner()).await?;
        Ok(Response::new(CheckpointResponse {}))
    }

    async fn close(&self, request: Request<CloseRequest>) -> Result<Response<CloseResponse>, Status> {
        let CloseRequest { run, learner } = request.into_inner();
        Run::id_of(run.as_ref())?;
        // A learner that finds its run already done closes a table that it never opened.
        if let Ok(refusal) = self.with_session(|session| Ok(session.admit(run.as_ref(), learner))) {
            refusal?;
        }
        tracing::info!("the run is done");
        self.0.stop.cancel();
        Ok(Response::new(CloseResponse {}))
    }
}
