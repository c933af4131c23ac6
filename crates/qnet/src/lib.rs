//! Q-networks, losses, optimizers, devices and weight files. See `docs/networks.md`.
//!
//! A [`Trainer`] learns from batches and exports weights, and a [`Policy`] turns those weights and states into
//! Q-values. No libtorch type crosses this crate's boundary, and torch's global generator is never used.

mod device;
mod error;
mod kernels;
mod layout;
mod loss;
mod measure;
mod muon;
mod network;
mod optimizer;
mod parallel;
mod policy;
mod queue;
mod shim;
mod trainer;
mod weight_file;

pub use device::Device;
pub use measure::{Comparison, bench, compare_devices};
pub use policy::{Mode, Policy};
pub use shim::torch_version;
pub use trainer::{Batch, Export, Frames, Lookahead, NextValues, Outcome, Trainer, TrainerOptions, Weights};

#[cfg(test)]
mod tests;
