//! The wire: generated gRPC code, the frame codec, connecting and listening.

pub mod codec;
mod listen;
mod mirror;
mod peer;
mod tls;

pub use listen::Listener;
pub use mirror::{Mirror, MirroredFrame};
pub use peer::{Peer, Retry, cause};
pub use tls::{Tls, generate_keys};
use tonic::Status;
pub use v1::*;

#[allow(clippy::all, reason = "generated")]
mod v1 {
    tonic::include_proto!("arcade_dqn.v1");
}

pub const PROTOCOL: u32 = 1;
/// The largest message on an actor's control stream.
pub const MAX_CONTROL_BYTES: usize = 64 << 20;
/// The most emulators in one actor, and lanes in one stream.
pub const MAX_EMULATORS: u32 = 4096;

impl Run {
    pub fn new(id: &str) -> Self {
        Self { protocol: PROTOCOL, id: id.to_owned() }
    }

    /// The run id of a peer that speaks our protocol.
    pub fn id_of(run: Option<&Self>) -> Result<&str, Status> {
        match run {
            Some(run) if run.protocol == PROTOCOL => Ok(&run.id),
            other => Err(Status::failed_precondition(format!(
                "protocol version {} is not this server's {PROTOCOL}: use the same release everywhere",
                other.map_or(0, |run| run.protocol)
            ))),
        }
    }

    /// Refuses another protocol version or another run.
    pub fn check(run: Option<&Self>, ours: &str) -> Result<(), Status> {
        match Self::id_of(run)? {
            id if id == ours => Ok(()),
            id => Err(Status::failed_precondition(format!("this server belongs to run {ours}, not to run {id:.64}"))),
        }
    }
}

impl FrameKind {
    pub fn is_step(self) -> bool {
        matches!(self, Self::Step | Self::LifeLost | Self::Terminal | Self::Truncated)
    }

    pub fn ends_episode(self) -> bool {
        matches!(self, Self::Terminal | Self::Truncated)
    }

    pub fn cuts_bootstrap(self) -> bool {
        matches!(self, Self::LifeLost | Self::Terminal)
    }
}

/// Names a stored frame within one sample stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct FrameId {
    pub segment: u32,
    pub index: u8,
}

impl FrameId {
    /// The frame that a delta at this place refers to.
    pub fn key(self) -> Self {
        Self { index: 0, ..self }
    }
}

impl From<FrameId> for u64 {
    fn from(id: FrameId) -> Self {
        u64::from(id.segment) * codec::SEGMENT_FRAMES as u64 + u64::from(id.index)
    }
}

impl From<u64> for FrameId {
    fn from(id: u64) -> Self {
        let frames = codec::SEGMENT_FRAMES as u64;
        Self { segment: (id / frames) as u32, index: (id % frames) as u8 }
    }
}
