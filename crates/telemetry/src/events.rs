//! TensorBoard event files: TFRecord framing around TensorFlow's `Event` message.

use std::fs;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result};
use prost::Message;

use crate::files::{AppendFile, replace_file};

/// Each start of a run adds a file: this and a number. TensorBoard reads them in the order of their names.
const FILE_PREFIX: &str = "events.out.tfevents.dqn.";
/// The version from which TensorBoard honours [`SESSION_START`].
const FILE_VERSION: &str = "brain.Event:2";
const SESSION_START: i32 = 1;

/// The writer of a run's TensorBoard curves, whose steps are frames.
#[derive(Debug)]
pub struct Events {
    file: AppendFile,
}

impl Events {
    /// Starts a new event file, and drops earlier files' points after `resume_frames`.
    pub fn open(run_dir: &Path, resume_frames: u64) -> Result<Self> {
        let mut next = 0;
        for entry in fs::read_dir(run_dir).with_context(|| format!("cannot read {}", run_dir.display()))? {
            let entry = entry?;
            let number =
                entry.file_name().to_str().and_then(|name| name.strip_prefix(FILE_PREFIX)?.parse::<u32>().ok());
            if let Some(number) = number {
                next = next.max(u64::from(number) + 1);
                roll_back(&entry.path(), resume_frames)?;
            }
        }
        let version = Event { file_version: Some(FILE_VERSION.to_owned()), ..Event::at(0) };
        // Tells a TensorBoard that has already read the dropped points to forget this step and later ones.
        let start = Event {
            session_log: Some(SessionLog { status: SESSION_START }),
            ..Event::at(resume_frames.saturating_add(1))
        };
        let path = run_dir.join(format!("{FILE_PREFIX}{next:06}"));
        Ok(Self { file: AppendFile::create(path, &[version.to_record(), start.to_record()].concat())? })
    }

    /// Adds one point to each named curve. TensorBoard groups names by what precedes a `/`.
    pub fn scalars(&mut self, frames: u64, scalars: &[(&str, f64)]) -> Result<()> {
        let value = |&(tag, value): &(&str, f64)| Value { tag: tag.to_owned(), simple_value: Some(value as f32) };
        let summary = Summary { values: scalars.iter().map(value).collect() };
        self.file.append(&Event { summary: Some(summary), ..Event::at(frames) }.to_record())
    }
}

/// TensorBoard's default loader ignores session marks, so the points have to leave the file. A torn tail goes too.
fn roll_back(path: &Path, last_frames: u64) -> Result<()> {
    let stored = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (mut rest, mut kept) = (stored.as_slice(), Vec::new());
    while let Some((event, after)) = Event::from_record(rest) {
        if event.summary.is_none() || event.step <= last_frames {
            kept.extend_from_slice(&rest[..rest.len() - after.len()]);
        }
        rest = after;
    }
    if kept.len() == stored.len() { Ok(()) } else { replace_file(path, &kept) }
}

#[derive(Message)]
struct Event {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(uint64, tag = "2")]
    step: u64,
    #[prost(string, optional, tag = "3")]
    file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
    #[prost(message, optional, tag = "7")]
    session_log: Option<SessionLog>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    values: Vec<Value>,
}

#[derive(Message)]
struct Value {
    #[prost(string, tag = "1")]
    tag: String,
    /// Optional, so that a zero is written too.
    #[prost(float, optional, tag = "2")]
    simple_value: Option<f32>,
}

#[derive(Message)]
struct SessionLog {
    #[prost(int32, tag = "1")]
    status: i32,
}

impl Event {
    fn at(step: u64) -> Self {
        Self { wall_time: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64(), step, ..Self::default() }
    }

    fn to_record(&self) -> Vec<u8> {
        let data = self.encode_to_vec();
        let length = (data.len() as u64).to_le_bytes();
        [&length[..], &checksum(&length), &data, &checksum(&data)].concat()
    }

    /// The event at the start of `bytes`, if it is whole, and what follows it.
    fn from_record(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (length, rest) = bytes.split_first_chunk()?;
        let rest = rest.strip_prefix(&checksum(length))?;
        let (data, rest) = rest.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)?;
        let rest = rest.strip_prefix(&checksum(data))?;
        Some((Self::decode(data).ok()?, rest))
    }
}

/// TFRecord's masked CRC-32C.
fn checksum(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}
