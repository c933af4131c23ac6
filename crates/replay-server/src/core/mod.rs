//! The replay server's logic, free of I/O, clocks and threads.

mod checks;
mod lane;
mod limiter;
mod sampler;
mod segments;
mod snapshot;
mod sum_tree;
mod table;

use std::collections::{BTreeMap, HashMap};

use dqn_proto::{Batch, Chunk, InsertHello, InsertResponse, Priorities, TableSpec, TableStats};
use rand::SeedableRng;
use rand_pcg::Pcg64;
use serde::{Deserialize, Serialize};
use tonic::Status;

use self::{
    checks::LaneRules,
    lane::Lane,
    limiter::Limiter,
    sampler::Sampler,
    table::{Contents, Table},
};
pub use self::{segments::Frames, snapshot::Snapshot};

/// Seconds for which a stream waits for its actor to come back.
const STREAM_GRACE_SECONDS: u32 = 60;
const MAX_STREAMS: usize = 65_536;
/// With rounds, the most that may wait for a commit.
const MAX_QUEUED_BYTES: usize = 256 << 20;

#[derive(Clone, Serialize, Deserialize)]
struct Stream {
    chunk_steps: u32,
    order: u32,
    stored: u64,
    rules: Vec<LaneRules>,
    lanes: Vec<Option<Lane>>,
    #[serde(skip)]
    connected: bool,
    #[serde(skip)]
    seconds_alone: u32,
}

/// With rounds: what takes effect at the next commit.
#[derive(Default)]
struct Queue {
    chunks: Vec<(u64, Chunk)>,
    priorities: Vec<Priorities>,
    bytes: usize,
}

impl Queue {
    fn make_room(&mut self, message: &impl prost::Message) -> Result<(), Status> {
        let bytes = self.bytes + message.encoded_len();
        self.bytes = Some(bytes)
            .filter(|bytes| *bytes <= MAX_QUEUED_BYTES)
            .ok_or_else(|| Status::invalid_argument("a round may hold 256 MiB at most"))?;
        Ok(())
    }
}

pub struct Replay {
    epoch: u64,
    table: Table,
    limiter: Limiter,
    inserted_steps: u64,
    streams: BTreeMap<u64, Stream>,
    samplers: HashMap<u64, Sampler>,
    queue: Queue,
}

impl Replay {
    pub fn new(spec: TableSpec, epoch: u64) -> Result<Self, Status> {
        checks::spec(&spec)?;
        let rng = Pcg64::seed_from_u64(spec.seed);
        let contents =
            Contents { segments: Default::default(), ring: Vec::new(), next_key: 0, highest_priority: 1.0, rng };
        Ok(Self {
            epoch,
            table: Table::new(spec, contents, &[]),
            limiter: Limiter::new(&spec, 0.0),
            inserted_steps: 0,
            streams: BTreeMap::new(),
            samplers: HashMap::new(),
            queue: Queue::default(),
        })
    }

    pub fn spec(&self) -> &TableSpec {
        &self.table.spec
    }

    pub fn stats(&self) -> TableStats {
        TableStats {
            epoch: self.epoch,
            inserted_steps: self.inserted_steps,
            transitions: self.table.len(),
            memory_bytes: self.table.memory_bytes() as u64,
            batches_due: self.limiter.batches_due(),
        }
    }

    /// Starts a stream, or gives one that is known a new connection.
    pub fn connect(&mut self, hello: &InsertHello) -> Result<(), Status> {
        checks::hello(hello)?;
        let (known, lanes) = (self.streams.contains_key(&hello.stream), hello.lanes as usize);
        if !known && hello.resume {
            return Err(Status::not_found("the stream has expired, or began after the last checkpoint"));
        }
        if !known && self.streams.len() >= MAX_STREAMS {
            return Err(Status::resource_exhausted("the table has 65,536 streams already"));
        }
        let stream = self.streams.entry(hello.stream).or_insert_with(|| Stream {
            chunk_steps: hello.chunk_steps,
            order: hello.order,
            stored: 0,
            rules: vec![LaneRules::default(); lanes],
            lanes: vec![None; lanes],
            connected: false,
            seconds_alone: 0,
        });
        if (stream.lanes.len(), stream.chunk_steps) != (lanes, hello.chunk_steps) {
            return Err(Status::invalid_argument("the stream began with other lanes or chunk_steps"));
        }
        (stream.connected, stream.seconds_alone) = (true, 0);
        self.limiter.connect(hello.stream, hello.chunk_steps);
        Ok(())
    }

    pub fn disconnect(&mut self, stream: u64) {
        self.limiter.disconnect(stream);
        self.streams.entry(stream).and_modify(|stream| stream.connected = false);
    }

    /// A second has passed: closes the streams whose actors have been gone too long.
    pub fn tick(&mut self) {
        // With rounds, nothing may depend on the clock.
        let expires = !self.table.spec.rounds;
        let expired = self.streams.extract_if(.., |_, stream| {
            stream.seconds_alone += u32::from(expires && !stream.connected);
            stream.seconds_alone > STREAM_GRACE_SECONDS
        });
        for (_, mut stream) in expired {
            stream.lanes.iter_mut().for_each(|lane| Lane::close(lane, &mut self.table));
        }
        self.announce_evictions();
    }

    /// Hands out what credit there is room for, and says which streams got some.
    pub fn grants(&mut self) -> Vec<u64> {
        std::iter::from_fn(|| self.limiter.grant()).collect()
    }

    pub fn position(&self, stream: u64) -> InsertResponse {
        let stored = self.streams.get(&stream).map_or(0, |stream| stream.stored);
        InsertResponse { epoch: self.epoch, stored, allowed: stored + self.limiter.credit(stream) }
    }

    pub fn insert(&mut self, id: u64, chunk: Chunk) -> Result<(), Status> {
        let stream = self.streams.get_mut(&id).ok_or_else(|| Status::not_found("no such stream"))?;
        if chunk.sequence < stream.stored {
            return Ok(());
        }
        if chunk.sequence > stream.stored {
            return Err(Status::invalid_argument(format!(
                "chunk {} came in place of {}",
                chunk.sequence, stream.stored
            )));
        }
        if self.limiter.credit(id) == 0 {
            return Err(Status::invalid_argument(format!("chunk {} came before it was allowed", chunk.sequence)));
        }
        let rules = checks::chunk(&chunk, &self.table.spec, stream.chunk_steps, &stream.rules)?;
        if self.table.spec.rounds {
            self.queue.make_room(&chunk)?;
        }
        (stream.rules, stream.stored) = (rules, stream.stored + 1);
        self.limiter.spend(id);
        if self.table.spec.rounds {
            self.queue.chunks.push((id, chunk));
        } else {
            self.store(id, &chunk);
        }
        Ok(())
    }

    fn store(&mut self, id: u64, chunk: &Chunk) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        for record in &chunk.records {
            Lane::push(&mut stream.lanes[record.lane as usize], record, &mut self.table);
            if record.kind().is_step() {
                self.inserted_steps += 1;
                // Filling earns nothing, so learning never begins with a burst of updates.
                if self.table.len() >= self.table.spec.min_size {
                    self.limiter.earn_step();
                }
            }
        }
        self.announce_evictions();
    }

    fn announce_evictions(&mut self) {
        let evicted = &mut self.table.contents.segments.evicted;
        self.samplers.values_mut().for_each(|sampler| sampler.evict(evicted));
        evicted.clear();
    }

    pub fn update_priorities(&mut self, update: Priorities) -> Result<(), Status> {
        checks::priorities(&update)?;
        if self.table.spec.rounds {
            self.queue.make_room(&update)?;
            self.queue.priorities.push(update);
        } else {
            self.apply_priorities(&update);
        }
        Ok(())
    }

    fn apply_priorities(&mut self, update: &Priorities) {
        if update.epoch == self.epoch {
            update
                .keys
                .iter()
                .zip(&update.priorities)
                .for_each(|(&key, &priority)| self.table.set_priority(key, priority));
        }
    }

    /// Ends a round: priorities take effect, and then chunks, step by step in the order of their emulators.
    pub fn commit(&mut self) {
        let Queue { mut chunks, priorities, .. } = std::mem::take(&mut self.queue);
        priorities.iter().for_each(|update| self.apply_priorities(update));
        chunks.sort_by_key(|(id, chunk)| (chunk.sequence, self.streams[id].order));
        chunks.iter().for_each(|(id, chunk)| self.store(*id, chunk));
    }

    pub fn add_sampler(&mut self, id: u64, mirrors: bool) {
        self.samplers.insert(id, Sampler::new(mirrors));
    }

    pub fn remove_sampler(&mut self, id: u64) {
        self.samplers.remove(&id);
    }

    /// The next batch, if the rate limit allows one.
    pub fn sample(&mut self, sampler: u64) -> Option<Batch> {
        let sampler = self.samplers.get_mut(&sampler).filter(|_| self.limiter.batches_due() > 0)?;
        self.limiter.take_batch();
        let mut batch = self.table.sample();
        sampler.complete(&mut batch, &self.table.contents.segments);
        Some(batch)
    }
}
