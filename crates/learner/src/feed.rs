//! The learner's side of the replay server. A thread of its own prepares batches while the last one trains.

use std::{
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use dqn_proto::{
    Mirror, OpenRequest, Peer, Retry, SampleHello, SampleRequest, SampleResponse, TableStats,
    replay_client::ReplayClient,
};
use dqn_qnet::{Frames, Lookahead, NextValues};
use tokio::{runtime::Handle, sync::mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::Status;

use crate::{device_slots::DeviceSlots, hub::lock};

/// Far more than the batches that are ever asked for at once, with their priorities.
const QUEUE: usize = 256;
/// The largest batch that a table accepts, and what goes with it.
const MAX_BATCH_BYTES: usize = 3 << 29;

pub struct Sampled {
    pub epoch: u64,
    pub frames: Frames,
    pub next_values: Option<NextValues>,
    /// Without its frames.
    pub batch: dqn_proto::Batch,
}

pub enum Fed {
    Batch(Box<Sampled>),
    Committed { batches_due: u64 },
}

/// What the learner knows of the table.
#[derive(Clone, Copy, Default)]
pub struct ReplayView {
    pub connected: bool,
    pub stats: TableStats,
    /// The run's steps. Unlike the table's count, this never goes back when the server returns from a checkpoint.
    pub steps: u64,
}

impl ReplayView {
    fn see(&mut self, stats: TableStats) {
        self.steps += stats.inserted_steps.saturating_sub(self.stats.inserted_steps);
        (self.connected, self.stats) = (true, stats);
    }
}

pub struct Feed {
    requests: mpsc::Sender<SampleRequest>,
    fed: Receiver<Result<Fed>>,
    view: Arc<Mutex<ReplayView>>,
    stop: DropGuard,
}

impl Feed {
    pub fn start(
        replay: Peer,
        open: OpenRequest,
        mirror: bool,
        slots: Option<DeviceSlots>,
        lookahead: Option<Lookahead>,
        view: ReplayView,
    ) -> Result<Self> {
        let ((requests, pending), (feeding, fed)) = (mpsc::channel(QUEUE), crossbeam_channel::bounded(QUEUE));
        let (view, stop, runtime) = (Arc::new(Mutex::new(view)), CancellationToken::new(), Handle::current());
        let mut feeder =
            Feeder { replay, open, mirror, slots, lookahead, view: view.clone(), pending, feeding, wanted: 0 };
        let feed = Self { requests, fed, view, stop: stop.clone().drop_guard() };
        thread::Builder::new().name("feed".into()).spawn(move || {
            if let Some(Err(error)) = runtime.block_on(stop.run_until_cancelled(feeder.run())) {
                _ = feeder.feeding.send(Err(error));
            }
        })?;
        Ok(feed)
    }

    pub fn request(&self, request: SampleRequest) {
        // If the thread has stopped, `next` says why.
        _ = self.requests.blocking_send(request);
    }

    pub fn next(&self, patience: Duration) -> Result<Option<Fed>> {
        match self.fed.recv_timeout(patience) {
            Err(RecvTimeoutError::Timeout) => Ok(None),
            fed => fed.context("the sampling thread has stopped")?.map(Some),
        }
    }

    pub fn stop(&self) {
        self.stop.token().cancel();
    }

    pub fn view(&self) -> ReplayView {
        *lock(&self.view)
    }
}

struct Feeder {
    replay: Peer,
    open: OpenRequest,
    mirror: bool,
    slots: Option<DeviceSlots>,
    lookahead: Option<Lookahead>,
    view: Arc<Mutex<ReplayView>>,
    pending: mpsc::Receiver<SampleRequest>,
    feeding: Sender<Result<Fed>>,
    /// Batches asked for and not yet received. A new stream asks for them again.
    wanted: u32,
}

impl Feeder {
    async fn run(&mut self) -> Result<()> {
        let mut retry = Retry::new("replay server", &self.replay);
        while let Err(status) = self.stream(&mut retry).await {
            if std::mem::take(&mut lock(&self.view).connected) {
                tracing::warn!("lost the replay server: {}", dqn_proto::cause(&status));
            }
            retry.after(&status).await?;
        }
        Ok(())
    }

    /// One sample stream, with its mirror. Ends well only when the training thread has gone.
    async fn stream(&mut self, retry: &mut Retry) -> Result<(), Status> {
        let mut client = ReplayClient::new(self.replay.channel()).max_decoding_message_size(MAX_BATCH_BYTES);
        let inserted_steps_seen = lock(&self.view).stats.inserted_steps;
        let opened = client.open(OpenRequest { inserted_steps_seen, ..self.open.clone() }).await?.into_inner();
        lock(&self.view).see(opened.stats.unwrap_or_default());

        let (requests, outgoing) = mpsc::channel(QUEUE);
        let hello = SampleHello { run: self.open.run.clone(), learner: self.open.learner, mirror: self.mirror };
        _ = requests.try_send(SampleRequest { hello: Some(hello), batches: self.wanted, ..SampleRequest::default() });
        let mut responses = client.sample(ReceiverStream::new(outgoing)).await?.into_inner();
        retry.succeeded();
        let mut mirror = Mirror::new(self.open.spec.unwrap_or_default().frame_bytes as usize, self.mirror);
        loop {
            tokio::select! {
                biased;
                request = self.pending.recv() => {
                    let Some(request) = request else { return Ok(()) };
                    self.wanted += request.batches;
                    _ = requests.send(request).await;
                }
                response = responses.message() => {
                    let response = response?.ok_or_else(|| Status::unavailable("it has stopped"))?;
                    if let Some(fed) = self.prepare(response, &mut mirror).transpose() {
                        _ = self.feeding.send(fed);
                    }
                }
            }
        }
    }

    fn prepare(&mut self, response: SampleResponse, mirror: &mut Mirror) -> Result<Option<Fed>> {
        let stats = response.stats.unwrap_or_default();
        lock(&self.view).see(stats);
        let Some(mut batch) = response.batch else {
            return Ok(response.committed.then_some(Fed::Committed { batches_due: stats.batches_due }));
        };
        self.wanted = self.wanted.saturating_sub(1);
        mirror.absorb(&batch)?;
        batch.new_frames = Default::default();
        let frames = match &mut self.slots {
            Some(slots) => slots.place(&batch, mirror)?,
            None => mirror.stack(&batch).map(|(states, next_states)| Frames::Stacked { states, next_states })?,
        };
        let next_values = match (&mut self.lookahead, &frames) {
            (Some(lookahead), Frames::Stacked { next_states, .. }) => Some(lookahead.value(next_states)?),
            _ => None,
        };
        Ok(Some(Fed::Batch(Box::new(Sampled { epoch: stats.epoch, frames, next_values, batch }))))
    }
}
