//! Weights on their way from the device to the actors.

use std::sync::Arc;

use anyhow::{Context, Result};

use crate::{error::explained, layout::Layout, queue::Download, shim, weight_file};

/// Each file is the bytes of a `model.safetensors`.
#[derive(Clone, Debug, PartialEq)]
pub struct Weights {
    pub updates: u64,
    pub online: Vec<u8>,
    /// The value of `updates` when the target network was last copied.
    pub target_updates: u64,
    /// Only if it has changed since the previous export.
    pub target: Option<Vec<u8>>,
}

/// A copy of the weights that later updates do not change. Finish it on any thread.
pub struct Export {
    pub(super) layout: Arc<Layout>,
    pub(super) updates: u64,
    pub(super) online: Download,
    pub(super) target_updates: u64,
    pub(super) target: Option<Download>,
}

impl Export {
    /// Waits for the device and encodes the files. It fails if a weight is not finite.
    pub fn finish(self) -> Result<Weights> {
        shim::prepare_thread();
        // Freeing pinned memory records an event in the trainer's stream.
        let _no_capture = shim::cuda::hold_off_capture();
        let Self { layout, updates, online, target_updates, target } = self;
        let encode = |download: Download| {
            explained(|| weight_file::encode(&layout, &download.wait()?))
                .with_context(|| format!("cannot export the weights of update {updates}"))
        };
        Ok(Weights { updates, online: encode(online)?, target_updates, target: target.map(encode).transpose()? })
    }
}
