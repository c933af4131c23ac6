//! Turns libtorch's errors into messages for users.

use anyhow::{Result, anyhow};
use tch::TchError;

/// Runs `work`, keeping only the cause of a libtorch error: the rest is a C++ backtrace.
pub fn explained<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    work().map_err(|error| {
        let Some(TchError::Torch(message)) = error.downcast_ref() else { return error };
        let cause = message.lines().next().unwrap_or_default();
        if cause.contains("out of memory") || cause.contains("allocate memory") || cause.contains("ALLOC_FAILED") {
            anyhow!("the device ran out of memory; lower learner.batch_size, replay.capacity or the network's size ({cause})")
        } else {
            anyhow!("libtorch failed: {cause}")
        }
    })
}
