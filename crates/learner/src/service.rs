//! The learner's gRPC service.

use std::{pin::Pin, sync::Arc, time::Duration};

use anyhow::Result;
use bytes::Bytes;
use crossbeam_channel::TrySendError;
use dqn_proto::{
    ActorHello, ActorMessage, LearnerMessage, Listener, MAX_CONTROL_BYTES, MAX_EMULATORS, Run, RunStatus,
    StatusRequest, WeightsPiece, WeightsRequest, actor_message, learner_message, learner_server,
};
use tokio_stream::{Stream, StreamExt, wrappers::WatchStream};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming, service::Routes};

use crate::hub::Hub;

/// Small enough that hundreds of downloads at once hold little memory.
const PIECE_BYTES: usize = 256 << 10;
const HELLO_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_NAME_CHARS: usize = 64;
const MAX_GAMES_PER_REPORT: usize = 1 << 16;

type Responses<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

pub async fn serve(hub: Arc<Hub>, listener: Listener, stop: CancellationToken) -> Result<()> {
    let service = learner_server::LearnerServer::new(Service(hub)).max_decoding_message_size(MAX_CONTROL_BYTES);
    listener.serve(learner_server::SERVICE_NAME, Routes::new(service), stop).await
}

struct Service(Arc<Hub>);

impl Service {
    async fn admit(&self, messages: &mut Streaming<ActorMessage>) -> Result<ActorHello, Status> {
        let first = tokio::time::timeout(HELLO_TIMEOUT, messages.message()).await.unwrap_or(Ok(None))?;
        let Some(actor_message::Message::Hello(hello)) = first.and_then(|first| first.message) else {
            return Err(Status::invalid_argument("a stream must begin with its hello"));
        };
        if !Run::id_of(hello.run.as_ref())?.is_empty() {
            Run::check(hello.run.as_ref(), self.0.run_id())?;
        }
        if hello.emulators > MAX_EMULATORS {
            return Err(Status::invalid_argument(format!("an actor may have {MAX_EMULATORS} emulators at most")));
        }
        if hello.name.chars().count() > MAX_NAME_CHARS || hello.name.contains(char::is_control) {
            return Err(Status::invalid_argument("an actor's name is 64 printable characters at most"));
        }
        // Seeds are dealt only once the checkpoint has said how many have been.
        _ = self.0.directive.subscribe().wait_for(|directive| directive.weights_version != 0).await;
        Ok(hello)
    }
}

async fn receive_reports(hub: &Hub, id: u64, mut messages: Streaming<ActorMessage>) -> Result<(), Status> {
    while let Some(message) = messages.message().await? {
        let Some(actor_message::Message::Report(mut report)) = message.message else {
            return Err(Status::invalid_argument("only reports may follow the hello"));
        };
        let numbers = report.games.iter().flat_map(|game| [game.score, game.epsilon]);
        if !numbers.chain([report.steps_per_second, report.waiting_share]).all(f64::is_finite) {
            return Err(Status::invalid_argument("the report holds a NaN or an infinity"));
        }
        if report.games.len() > MAX_GAMES_PER_REPORT {
            return Err(Status::invalid_argument("a report may hold 65,536 games at most"));
        }
        hub.note(id, &report);
        if report.games.is_empty() && report.finished_round == 0 {
            continue;
        }
        while let Err(TrySendError::Full(unsent)) = hub.reports.0.try_send(report) {
            report = unsent;
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
    Ok(())
}

fn pieces(bytes: Bytes) -> impl Iterator<Item = Bytes> {
    (0..bytes.len()).step_by(PIECE_BYTES).map(move |start| bytes.slice(start..bytes.len().min(start + PIECE_BYTES)))
}

#[tonic::async_trait]
impl learner_server::Learner for Service {
    type JoinStream = Responses<LearnerMessage>;
    type FetchWeightsStream = Responses<WeightsPiece>;

    async fn join(&self, request: Request<Streaming<ActorMessage>>) -> Result<Response<Self::JoinStream>, Status> {
        let mut messages = request.into_inner();
        let ActorHello { name, emulators, .. } = self.admit(&mut messages).await?;
        let (id, assignment) = self.0.join(name.clone(), emulators);
        tracing::info!(name, emulators = assignment.seeds.len(), "an actor joined");

        let (hub, (ending, ended)) = (self.0.clone(), tokio::sync::mpsc::channel(1));
        tokio::spawn(async move {
            let status = receive_reports(&hub, id, messages).await.err();
            hub.leave(id);
            if !hub.directive.borrow().finished {
                tracing::info!(name, "an actor left");
            }
            _ = ending.try_send(Err(status.unwrap_or_else(|| Status::unavailable("the actor closed its side"))));
        });

        let hub = self.0.clone();
        let directives = WatchStream::new(hub.directive.subscribe())
            .map(move |_| learner_message::Message::Directive(hub.directive_for(id)));
        let messages = tokio_stream::once(learner_message::Message::Assignment(assignment)).chain(directives);
        let messages = messages.map(|message| Ok(LearnerMessage { message: Some(message) }));
        Ok(Response::new(Box::pin(messages.merge(tokio_stream::wrappers::ReceiverStream::new(ended)))))
    }

    async fn fetch_weights(
        &self,
        request: Request<WeightsRequest>,
    ) -> Result<Response<Self::FetchWeightsStream>, Status> {
        let request = request.into_inner();
        Run::check(request.run.as_ref(), self.0.run_id())?;
        let weights = self.0.published();
        let send_target = request.target_wanted && request.target_version != weights.target_version;
        let target = if send_target { weights.target.clone() } else { Bytes::new() };
        let online = pieces(weights.online.clone()).map(|online| (online, Bytes::new()));
        let all = online.chain(pieces(target).map(|target| (Bytes::new(), target))).map(move |(online, target)| {
            Ok(WeightsPiece {
                version: weights.version,
                updates: weights.updates,
                target_version: weights.target_version,
                online,
                target,
            })
        });
        Ok(Response::new(Box::pin(tokio_stream::iter(all))))
    }

    async fn status(&self, _: Request<StatusRequest>) -> Result<Response<RunStatus>, Status> {
        Ok(Response::new(self.0.status()))
    }
}
