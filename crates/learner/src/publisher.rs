//! Encodes weights for the actors on a thread of its own, so that publishing never stalls training.

use std::{sync::Arc, thread};

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, Sender, bounded};
use dqn_qnet::{Export, Trainer};

use crate::hub::{Hub, Published, lock};

pub struct Publisher {
    exports: Sender<Export>,
    results: Receiver<Result<()>>,
    busy: bool,
    /// The update count of the last export.
    pub updates: Option<u64>,
}

impl Publisher {
    pub fn start(hub: Arc<Hub>) -> Result<Self> {
        let ((exports, pending), (finished, results)) = (bounded::<Export>(1), bounded(1));
        // Random, so that no version of an earlier learner is taken for one of ours.
        let versions = (u64::from(rand::random::<u32>()) << 32) + 1..;
        thread::Builder::new().name("publisher".into()).spawn(move || {
            for (export, version) in pending.iter().zip(versions) {
                _ = finished.send(publish(&hub, export, version));
            }
        })?;
        Ok(Self { exports, results, busy: false, updates: None })
    }

    /// Starts to publish the present weights, unless the last ones are still on their way.
    pub fn offer(&mut self, trainer: &mut Trainer) -> Result<()> {
        if !self.results.is_empty() {
            self.wait()?;
        }
        if !self.busy && self.updates != Some(trainer.updates()) {
            self.exports.send(trainer.start_export()?).ok().context(STOPPED)?;
            (self.busy, self.updates) = (true, Some(trainer.updates()));
        }
        Ok(())
    }

    /// Returns once the present weights are published.
    pub fn publish(&mut self, trainer: &mut Trainer) -> Result<()> {
        self.wait()?;
        self.offer(trainer)?;
        self.wait()
    }

    fn wait(&mut self) -> Result<()> {
        if std::mem::take(&mut self.busy) { self.results.recv().context(STOPPED)? } else { Ok(()) }
    }
}

const STOPPED: &str = "the publishing thread has stopped";

fn publish(hub: &Hub, export: Export, version: u64) -> Result<()> {
    let (weights, before) = (export.finish().context(crate::training::DIVERGED)?, hub.published());
    let (target_version, target) = weights
        .target
        .map_or_else(|| (before.target_version, before.target.clone()), |target| (version, target.into()));
    *lock(&hub.published) = Arc::new(Published {
        version,
        updates: weights.updates,
        online: weights.online.into(),
        target_version,
        target,
    });
    hub.directive.send_modify(|directive| {
        directive.weights_version = version;
        directive.learner_updates = directive.learner_updates.max(weights.updates);
    });
    Ok(())
}
