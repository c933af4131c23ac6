//! The two ways to drive training: freely, or in rounds whose results do not depend on timing.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bytes::Bytes;
use dqn_proto::{ActorReport, SampleRequest};

use crate::{feed::Fed, training::Training};

/// After this long without a batch, the learner counts as waiting.
const PATIENCE: Duration = Duration::from_millis(20);

impl Training<'_> {
    /// Batches that are sampled ahead: enough to hide the round trip, and few enough to keep priorities fresh.
    fn prefetch(&self) -> u32 {
        if self.plan.device.is_cuda() { 16 } else { 4 }
    }

    /// Trains on whatever the rate limit allows, and ends with a checkpoint under way.
    pub fn run_freely(&mut self) -> Result<()> {
        let publish_every = self.plan.run.recipe.learner.publish_every_updates;
        self.ask_for(self.prefetch());
        while !self.stop.is_cancelled() && !self.is_done() {
            if let Some(Fed::Batch(sampled)) = self.next_fed(PATIENCE)? {
                self.train(*sampled, 1)?;
                let updates = self.trainer.updates();
                if updates.is_multiple_of(publish_every) {
                    self.publisher.offer(&mut self.trainer)?;
                    self.hub.directive.send_modify(|directive| directive.learner_updates = updates);
                }
            } else {
                // The actors may be waiting for these very weights.
                self.flush()?;
                self.publisher.offer(&mut self.trainer)?;
            }
            self.keep_books()?;
            while let Ok(report) = self.hub.reports.1.try_recv() {
                self.record_games(&report)?;
            }
            if self.checkpoints.is_due() {
                self.start_checkpoint(Bytes::new())?;
            }
        }
        self.start_checkpoint(Bytes::new())
    }

    /// Stops at the game that reaches `--until-score`, so that a later one cannot undo it.
    fn record_games(&mut self, report: &ActorReport) -> Result<()> {
        for game in &report.games {
            if !self.has_reached_goal() {
                self.journal.record_game(game)?;
            }
        }
        Ok(())
    }

    /// In each round the actor plays with the last round's weights, while the learner trains on the table as the last
    /// round left it. Then both sides' results are committed. Checkpoints fall between rounds, when all is still.
    pub fn run_in_rounds(&mut self) -> Result<()> {
        let mut due = self.commit()?;
        loop {
            self.publisher.publish(&mut self.trainer)?;
            let ending = self.stop.is_cancelled() || self.is_done();
            if ending || self.checkpoints.is_due() {
                self.start_round(true);
                let Some(report) = self.end_of_round()? else { return Ok(()) };
                self.start_checkpoint(report.snapshot)?;
                if ending {
                    return Ok(());
                }
                self.checkpoints.wait_and_log();
            }
            self.start_round(false);
            self.train_exactly(due)?;
            let Some(report) = self.end_of_round()? else { return Ok(()) };
            due = self.commit()?;
            self.keep_books()?;
            self.record_games(&report)?;
        }
    }

    fn start_round(&self, snapshot_wanted: bool) {
        self.hub.directive.send_modify(|directive| {
            directive.round += 1;
            directive.snapshot_wanted = snapshot_wanted;
        });
    }

    fn train_exactly(&mut self, batches: u64) -> Result<()> {
        let ahead = batches.min(self.prefetch().into());
        self.ask_for(ahead as u32);
        for taken in 0..batches {
            let Fed::Batch(sampled) = self.wait_for_feed()? else { bail!("the replay server committed unasked") };
            self.train(*sampled, (taken + ahead < batches).into())?;
        }
        self.flush()
    }

    /// The actor's report on the round, or `None` if the run is being stopped because the actor has failed.
    fn end_of_round(&mut self) -> Result<Option<ActorReport>> {
        let asked = Instant::now();
        while !(self.stop.is_cancelled() && self.hub.actors().is_empty()) {
            if let Ok(report) = self.hub.reports.1.recv_timeout(PATIENCE) {
                self.journal.record_wait(asked.elapsed());
                return Ok(Some(report));
            }
        }
        Ok(None)
    }

    /// Returns the batches that are due in the next round.
    fn commit(&mut self) -> Result<u64> {
        self.feed.request(SampleRequest { commit: true, ..SampleRequest::default() });
        let Fed::Committed { batches_due } = self.wait_for_feed()? else {
            bail!("the replay server sent a batch unasked")
        };
        Ok(batches_due)
    }

    fn wait_for_feed(&mut self) -> Result<Fed> {
        loop {
            match self.next_fed(Duration::from_secs(1))? {
                Some(fed) => return Ok(fed),
                None if self.stop.is_cancelled() && !self.feed.view().connected => {
                    bail!("the replay server has stopped")
                }
                None => {}
            }
        }
    }
}
