use dqn_proto::{InsertRequest, InsertResponse, Run, insert_request::Message};
use tokio::sync::watch;
use tokio_stream::wrappers::WatchStream;
use tonic::{Status, Streaming};

use super::{Position, Service, Session, first_message, no_hello};

impl Session {
    /// False once the stream has come back on another connection.
    fn is_current(&self, stream: u64, connection: &watch::Sender<Position>) -> bool {
        self.inserters.get(&stream).is_some_and(|current| current.same_channel(connection))
    }
}

impl Service {
    pub(super) async fn start_inserting(
        &self,
        mut messages: Streaming<InsertRequest>,
    ) -> Result<WatchStream<Position>, Status> {
        let Some(Message::Hello(hello)) = first_message(&mut messages).await?.message else { return Err(no_hello()) };
        let (stream, (connection, positions)) = (hello.stream, watch::channel(Ok(InsertResponse::default())));
        self.with_session(|session| {
            Run::check(hello.run.as_ref(), &session.run_id)?;
            session.replay.connect(&hello)?;
            session.inserters.insert(stream, connection.clone());
            session.send_grants();
            session.send_position(stream);
            Ok(())
        })?;
        let service = self.clone();
        tokio::spawn(async move {
            let ended = service.0.stop.run_until_cancelled(service.receive_chunks(stream, &connection, messages)).await;
            _ = service.with_session(|session| {
                if session.is_current(stream, &connection) {
                    session.inserters.remove(&stream);
                    session.replay.disconnect(stream);
                    session.send_grants();
                }
                Ok(())
            });
            if let Some(Err(status)) = ended {
                _ = connection.send_replace(Err(status));
            }
        });
        Ok(WatchStream::new(positions))
    }

    async fn receive_chunks(
        &self,
        stream: u64,
        connection: &watch::Sender<Position>,
        mut messages: Streaming<InsertRequest>,
    ) -> Result<(), Status> {
        while let Some(request) = messages.message().await? {
            let Some(Message::Chunk(chunk)) = request.message else { return Err(no_hello()) };
            let batches_due = self.with_session(|session| {
                if !session.is_current(stream, connection) {
                    return Err(Status::unavailable("the stream has moved to another connection"));
                }
                session
                    .replay
                    .insert(stream, chunk)
                    .inspect_err(|status| tracing::warn!("refused {}", status.message()))?;
                session.send_grants();
                session.send_position(stream);
                Ok(session.replay.stats().batches_due)
            })?;
            if batches_due > 0 {
                self.0.batch_due.send_replace(());
            }
        }
        Ok(())
    }
}
