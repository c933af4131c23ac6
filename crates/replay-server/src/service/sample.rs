use std::time::Duration;

use dqn_proto::{SampleRequest, SampleResponse};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::{Service, first_message, no_hello};

/// A client that gets no batch still hears how the table is filling.
const STATS_EVERY: Duration = Duration::from_millis(100);

type Responses = mpsc::Sender<Result<SampleResponse, Status>>;

struct Client {
    id: u64,
    learner: u64,
    wanted: u64,
}

impl Service {
    pub(super) async fn start_sampling(
        &self,
        mut messages: Streaming<SampleRequest>,
    ) -> Result<ReceiverStream<Result<SampleResponse, Status>>, Status> {
        let mut first = first_message(&mut messages).await?;
        let hello = first.hello.take().ok_or_else(no_hello)?;
        let mut client = Client { id: rand::random(), learner: hello.learner, wanted: 0 };
        self.with_session(|session| {
            session.admit(hello.run.as_ref(), hello.learner)?;
            session.replay.add_sampler(client.id, hello.mirror);
            Ok(())
        })?;
        let (service, (responses, outgoing)) = (self.clone(), mpsc::channel(2));
        tokio::spawn(async move {
            let sending = service.send_batches(&mut client, first, messages, &responses);
            let ended = service.0.stop.run_until_cancelled(sending).await;
            _ = service.with_session(|session| {
                session.replay.remove_sampler(client.id);
                Ok(())
            });
            if let Some(Err(status)) = ended {
                _ = responses.send(Err(status)).await;
            }
        });
        Ok(ReceiverStream::new(outgoing))
    }

    async fn send_batches(
        &self,
        client: &mut Client,
        first: SampleRequest,
        mut messages: Streaming<SampleRequest>,
        responses: &Responses,
    ) -> Result<(), Status> {
        let mut batch_due = self.0.batch_due.subscribe();
        let mut stats_due = tokio::time::interval(STATS_EVERY);
        stats_due.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let (mut request, mut listening, mut send_stats) = (Some(first), true, false);
        while listening || client.wanted > 0 {
            let Ok(room) = responses.reserve().await else { break };
            let response = self.respond(client, request.take())?;
            let more = response.batch.is_some() || response.committed;
            if more || std::mem::take(&mut send_stats) {
                room.send(Ok(response));
                stats_due.reset();
            }
            if more {
                continue;
            }
            tokio::select! {
                message = messages.message(), if listening => {
                    request = message?;
                    listening = request.is_some();
                }
                _ = batch_due.changed(), if client.wanted > 0 => {}
                _ = stats_due.tick() => send_stats = true,
            }
        }
        Ok(())
    }

    /// Carries out a request, if there is one, and draws a batch if one is wanted and due.
    fn respond(&self, client: &mut Client, request: Option<SampleRequest>) -> Result<SampleResponse, Status> {
        let SampleRequest { hello: None, priorities, commit, batches } = request.unwrap_or_default() else {
            return Err(no_hello());
        };
        self.with_session(|session| {
            session.check_fence(client.learner)?;
            priorities.map(|update| session.replay.update_priorities(update)).transpose()?;
            client.wanted += u64::from(batches);
            if commit {
                session.replay.commit();
            }
            let batch = if client.wanted > 0 && !commit { session.replay.sample(client.id) } else { None };
            client.wanted -= u64::from(batch.is_some());
            session.send_grants();
            Ok(SampleResponse { stats: Some(session.replay.stats()), batch, committed: commit })
        })
    }
}
