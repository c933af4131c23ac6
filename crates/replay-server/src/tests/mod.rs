mod checkpoints;
mod guards;
mod model;
mod pacing;
mod transitions;

use dqn_proto::{Chunk, FrameKind, InsertHello, Record, TableSpec, codec};
use proptest::prelude::ProptestConfig;

use crate::Replay;

const STREAM: u64 = 7;
const SAMPLER: u64 = 1;
const EPOCH: u64 = 99;

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        cases,
        failure_persistence: None,
        ..Default::default()
    }
}

fn spec() -> TableSpec {
    TableSpec {
        frame_bytes: 4,
        stack: 1,
        actions: 6,
        capacity: 100,
        min_size: 1,
        samples_per_insert: 8.0,
        batch_size: 8,
        return_steps: 1,
        discount: 0.5,
        ..Default::default()
    }
}

fn hello(stream: u64, lanes: u32) -> InsertHello {
    InsertHello { stream, lanes, chunk_steps: 16, ..Default::default() }
}

fn connected(spec: TableSpec) -> Replay {
    let mut replay = Replay::new(spec, EPOCH).unwrap();
    replay.connect(&hello(STREAM, 1)).unwrap();
    replay.add_sampler(SAMPLER, false);
    replay.grants();
    replay
}

fn record(kind: FrameKind, reward: f32) -> Record {
    Record { kind: kind.into(), reward, frame: codec::encode_raw(&[0; 4]).into(), ..Default::default() }
}

/// An episode's start and a step for each reward.
fn episode(rewards: &[f32]) -> Vec<Record> {
    [record(FrameKind::Start, 0.0)]
        .into_iter()
        .chain(rewards.iter().map(|&reward| record(FrameKind::Step, reward)))
        .collect()
}

fn send(replay: &mut Replay, stream: u64, records: Vec<Record>) -> Result<(), tonic::Status> {
    replay.grants();
    replay.insert(stream, Chunk { sequence: replay.position(stream).stored, records })
}
