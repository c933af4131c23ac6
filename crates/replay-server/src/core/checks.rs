//! What the server refuses. Nothing here changes the table.

use dqn_proto::{
    Chunk, FrameKind, InsertHello, MAX_EMULATORS, Priorities, Record, TableSpec,
    codec::{self, Codec, SEGMENT_FRAMES},
};
use serde::{Deserialize, Serialize};
use tonic::Status;

/// Rewards and values stay far enough below `f32::MAX` that no sum of them overflows.
const MAX_MAGNITUDE: f32 = 1e30;
const MAX_BATCH_BYTES: u64 = 1 << 30;

fn require(holds: bool, cause: &str) -> Result<(), Status> {
    if holds { Ok(()) } else { Err(Status::invalid_argument(cause)) }
}

pub fn spec(spec: &TableSpec) -> Result<(), Status> {
    let share = 0.0..=1.0;
    require((1..=1 << 20).contains(&spec.frame_bytes), "frame_bytes must be 1 to 1,048,576")?;
    require(!spec.float_frames || spec.frame_bytes.is_multiple_of(4), "frame_bytes must be a whole number of floats")?;
    require((1..=16).contains(&spec.stack), "stack must be 1 to 16")?;
    require((1..=256).contains(&spec.actions), "actions must be 1 to 256")?;
    require((1..=4096).contains(&spec.batch_size), "batch_size must be 1 to 4096")?;
    require((1..=64).contains(&spec.return_steps), "return_steps must be 1 to 64")?;
    require((1..=spec.capacity).contains(&spec.min_size), "min_size must be from 1 to the capacity")?;
    require((0.01..=1024.0).contains(&spec.samples_per_insert), "samples_per_insert must be 0.01 to 1024")?;
    require(share.contains(&spec.discount), "discount must be 0 to 1")?;
    require(share.contains(&spec.priority_exponent), "priority_exponent must be 0 to 1")?;
    let batch_bytes = 2 * u64::from(spec.batch_size * spec.stack) * u64::from(spec.frame_bytes);
    require(batch_bytes <= MAX_BATCH_BYTES, "a batch's frames may take 1 GiB at most")
}

pub fn hello(hello: &InsertHello) -> Result<(), Status> {
    let allowed = 1..=MAX_EMULATORS;
    require(
        allowed.contains(&hello.lanes) && allowed.contains(&hello.chunk_steps),
        "lanes and chunk_steps must be 1 to 4096",
    )
}

pub fn priorities(update: &Priorities) -> Result<(), Status> {
    require(update.keys.len() == update.priorities.len(), "there must be one priority for each key")?;
    require(
        update.priorities.iter().all(|priority| (0.0..=f32::MAX).contains(priority)),
        "a priority is NaN, infinite or negative",
    )
}

/// What may come next in a lane.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct LaneRules {
    in_episode: bool,
    context_left: u8,
    deltas_left: u8,
}

/// The lanes' rules after `chunk`, if all of it is good.
pub fn chunk(chunk: &Chunk, spec: &TableSpec, chunk_steps: u32, lanes: &[LaneRules]) -> Result<Vec<LaneRules>, Status> {
    let steps = chunk.records.iter().filter(|record| record.kind().is_step()).count();
    require(steps <= chunk_steps as usize, "the chunk has more steps than the stream's chunk_steps")?;
    let other_frames = chunk.records.len() - steps;
    require(
        other_frames <= (lanes.len() + steps) * spec.stack as usize,
        "the chunk has too many frames that are not steps",
    )?;
    let (mut lanes, mut scratch) = (lanes.to_vec(), vec![0; spec.frame_bytes as usize]);
    for (number, record) in chunk.records.iter().enumerate() {
        let lane = lanes.get_mut(record.lane as usize).ok_or_else(|| Status::invalid_argument("no such lane"));
        lane.and_then(|lane| {
            check_frame(record, spec, lane, &mut scratch)?;
            check_step(record, spec, lane)
        })
        .map_err(|cause| {
            Status::invalid_argument(format!("chunk {}, record {number}: {}", chunk.sequence, cause.message()))
        })?;
    }
    Ok(lanes)
}

fn check_frame(record: &Record, spec: &TableSpec, lane: &mut LaneRules, scratch: &mut [u8]) -> Result<(), Status> {
    require(record.frame.len() <= 2 * scratch.len() + 32, "the frame is far larger than frame_bytes")?;
    let codec = codec::decode(&record.frame, scratch).and(Codec::of(&record.frame));
    let codec = codec.map_err(|error| Status::invalid_argument(error.to_string()))?;
    if spec.float_frames {
        require(codec == Codec::Raw, "frames of floats must be raw")?;
        let mut values = scratch.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes));
        require(values.all(f32::is_finite), "the frame holds a NaN or an infinity")?;
    }
    lane.deltas_left = match codec {
        Codec::Raw => 0,
        Codec::Key => SEGMENT_FRAMES as u8 - 1,
        Codec::Delta => {
            require(lane.deltas_left > 0 && record.kind() != FrameKind::Start, "the delta has no key frame")?;
            lane.deltas_left - 1
        }
    };
    Ok(())
}

fn check_step(record: &Record, spec: &TableSpec, lane: &mut LaneRules) -> Result<(), Status> {
    require(record.action < spec.actions, "no such action")?;
    let numbers = [record.reward, record.action_value, record.next_value];
    require(numbers.iter().all(|number| number.abs() <= MAX_MAGNITUDE), "a reward or value is NaN or beyond 1e30")?;
    (lane.in_episode, lane.context_left) = match record.kind() {
        FrameKind::Unspecified => return require(false, "the kind is not set"),
        FrameKind::Start => (true, spec.stack as u8 - 1),
        FrameKind::Context => {
            require(lane.context_left > 0, "a context frame must help to fill the stack of a start")?;
            (true, lane.context_left - 1)
        }
        step => {
            require(lane.in_episode, "a step must follow a start")?;
            (!step.ends_episode(), 0)
        }
    };
    Ok(())
}
