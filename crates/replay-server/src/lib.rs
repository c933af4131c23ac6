//! Experience replay. [`Replay`] is the whole of its logic and does no I/O; [`serve`] puts it behind gRPC.

mod checkpoint;
mod core;
mod memory;
mod service;

pub use memory::{check_memory, memory_limit, typical_bytes};
pub use service::serve;

pub use crate::core::Replay;

#[cfg(test)]
mod tests;
