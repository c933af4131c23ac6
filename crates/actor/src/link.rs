//! One thread's stream of chunks to the replay server. A chunk is kept until it is acknowledged.

use std::collections::VecDeque;

use anyhow::Result;
use dqn_proto::{
    Chunk, InsertHello, InsertRequest, InsertResponse, Peer, Record, Retry, insert_request::Message,
    replay_client::ReplayClient,
};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Status, Streaming};

/// However much credit the server gives, no more chunks than this are out at once.
const MAX_UNACKNOWLEDGED: usize = 16;

struct Connection {
    requests: mpsc::Sender<InsertRequest>,
    responses: Streaming<InsertResponse>,
    /// The next chunk to send, and the first that may not be sent yet.
    sent: u64,
    allowed: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Position {
    stream: u64,
    /// Sequence number of the next new chunk.
    next: u64,
}

impl Position {
    fn fresh() -> Self {
        Self { stream: rand::random(), next: 0 }
    }
}

pub struct Link {
    replay: Peer,
    hello: InsertHello,
    retry: Retry,
    pub position: Position,
    unacknowledged: VecDeque<Chunk>,
    connection: Option<Connection>,
}

impl Link {
    pub fn new(replay: Peer, hello: InsertHello) -> Self {
        let retry = Retry::new("replay server", &replay);
        Self { replay, hello, retry, position: Position::fresh(), unacknowledged: VecDeque::new(), connection: None }
    }

    /// The next chunk begins a stream, so it must begin every lane's episode.
    pub fn is_fresh(&self) -> bool {
        self.position.next == 0
    }

    /// Waits until one more chunk may be sent.
    pub async fn credit(&mut self) -> Result<()> {
        self.until(|link, connection| {
            connection.allowed > link.position.next && link.unacknowledged.len() < MAX_UNACKNOWLEDGED
        })
        .await
    }

    /// Waits until the server has every chunk.
    pub async fn flush(&mut self) -> Result<()> {
        self.until(|link, _| link.unacknowledged.is_empty()).await
    }

    pub fn send(&mut self, records: Vec<Record>) {
        self.unacknowledged.push_back(Chunk { sequence: self.position.next, records });
        self.position.next += 1;
        self.send_allowed();
    }

    fn send_allowed(&mut self) {
        let Some(connection) = &mut self.connection else { return };
        let due = connection.sent..connection.allowed;
        for chunk in self.unacknowledged.iter().filter(|chunk| due.contains(&chunk.sequence)) {
            // There is room for all that is unacknowledged, and a closed stream shows in its responses.
            _ = connection.requests.try_send(InsertRequest { message: Some(Message::Chunk(chunk.clone())) });
            connection.sent = chunk.sequence + 1;
        }
    }

    async fn until(&mut self, done: impl Fn(&Self, &Connection) -> bool) -> Result<()> {
        while !self.connection.as_ref().is_some_and(|connection| done(self, connection)) {
            match self.listen().await {
                Ok(()) => self.retry.succeeded(),
                Err(status) => {
                    self.connection = None;
                    if status.code() == Code::NotFound {
                        // What was not acknowledged may have been stored, so it is never sent on another stream.
                        tracing::debug!("starting a new stream: {}", status.message());
                        self.position = Position::fresh();
                        self.unacknowledged.clear();
                    }
                    self.retry.after(&status).await?;
                }
            }
        }
        Ok(())
    }

    async fn listen(&mut self) -> Result<(), Status> {
        let connection = match &mut self.connection {
            Some(connection) => connection,
            None => self.connection.insert(self.connect().await?),
        };
        let response =
            connection.responses.message().await?.ok_or_else(|| Status::unavailable("it closed the stream"))?;
        let acknowledged = self.position.next - self.unacknowledged.len() as u64;
        if !(acknowledged..=self.position.next).contains(&response.stored) {
            return Err(Status::not_found("the server has returned from a checkpoint"));
        }
        self.unacknowledged.drain(..(response.stored - acknowledged) as usize);
        connection.allowed = response.allowed;
        self.send_allowed();
        Ok(())
    }

    async fn connect(&self) -> Result<Connection, Status> {
        let (requests, outgoing) = mpsc::channel(MAX_UNACKNOWLEDGED + 1);
        let hello = InsertHello { stream: self.position.stream, resume: !self.is_fresh(), ..self.hello.clone() };
        _ = requests.try_send(InsertRequest { message: Some(Message::Hello(hello)) });
        let responses =
            ReplayClient::new(self.replay.channel()).insert(ReceiverStream::new(outgoing)).await?.into_inner();
        Ok(Connection { requests, responses, sent: 0, allowed: 0 })
    }
}
