//! The target network's pass, made on another thread while earlier batches train.
//!
//! It gives the very bits that an update would compute, so using it changes nothing but the time taken.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use tch::Tensor;

use crate::{Policy, network::Prediction};

/// A copy of the target network's weights, and how often they have changed.
#[derive(Clone, Default)]
pub(super) struct SharedTarget(Arc<Mutex<(Tensor, u64)>>);

impl SharedTarget {
    fn lock(&self) -> MutexGuard<'_, (Tensor, u64)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set(&self, weights: &Tensor) -> Result<()> {
        let mut copy = weights.f_empty_like()?;
        copy.f_copy_(weights)?;
        let mut shared = self.lock();
        *shared = (copy, shared.1 + 1);
        Ok(())
    }

    /// The prediction, unless the weights have changed since it was made.
    pub fn accept(&self, values: NextValues) -> Option<Prediction> {
        (values.version == self.lock().1).then_some(values.prediction)
    }
}

/// What the target network makes of a batch's next states.
pub struct NextValues {
    version: u64,
    prediction: Prediction,
}

pub struct Lookahead {
    policy: Policy,
    version: u64,
    target: SharedTarget,
}

impl Lookahead {
    pub(super) fn new(policy: Policy, target: SharedTarget) -> Self {
        Self { policy, version: 0, target }
    }

    pub fn value(&mut self, next_states: &[u8]) -> Result<NextValues> {
        let shared = self.target.lock();
        if shared.1 != self.version {
            self.policy.set_weights(&shared.0)?;
            self.version = shared.1;
        }
        drop(shared);
        Ok(NextValues { version: self.version, prediction: self.policy.predict(next_states, 0)? })
    }
}
