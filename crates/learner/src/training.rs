//! The training thread: how it starts, takes an update, checkpoints and ends. `pace` says when.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use dqn_proto::{
    CloseRequest, OpenRequest, Peer, Priorities, Retry, Run, SampleRequest, TableStats, replay_client::ReplayClient,
};
use dqn_qnet::{Batch, Outcome, Trainer, TrainerOptions};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::{
    Evaluator, Plan, RunDir, Summary,
    checkpoint::{Checkpoint, Checkpoints},
    device_slots::DeviceSlots,
    evaluation::Evaluations,
    feed::{Fed, Feed, ReplayView, Sampled},
    hub::Hub,
    journal::Journal,
    publisher::Publisher,
    table_spec,
};

pub const DIVERGED: &str = "training has diverged. The run keeps its last checkpoint and that checkpoint's weights; \
    a lower optimizer.learning_rate or an optimizer.max_grad_norm may help a new run";
/// How long a replay server that is out of reach gets to hear that the run is done.
const CLOSE_PATIENCE: Duration = Duration::from_secs(10);

pub struct Training<'a> {
    pub plan: &'a Plan,
    run_dir: &'a RunDir,
    pub hub: Arc<Hub>,
    pub stop: CancellationToken,
    replay: (Peer, CloseRequest),
    pub trainer: Trainer,
    pub feed: Feed,
    pub publisher: Publisher,
    pub checkpoints: Checkpoints,
    pub journal: Journal,
    evaluations: Evaluations,
    /// The epoch and keys of each batch whose outcome is still to come.
    in_flight: VecDeque<(u64, Vec<u64>)>,
}

impl<'a> Training<'a> {
    pub fn start(
        plan: &'a Plan,
        run_dir: &'a RunDir,
        hub: Arc<Hub>,
        replay: Peer,
        evaluator: Evaluator,
        stop: CancellationToken,
    ) -> Result<Self> {
        let (identity, recipe) = (&plan.run.identity, &plan.run.recipe);
        let spec = table_spec(&plan.run, &plan.spec);
        let mut open = OpenRequest {
            run: Some(Run::new(&identity.id)),
            spec: Some(spec),
            learner: rand::random_range(1..=u64::MAX),
            checkpoint_every_seconds: if plan.single_process { 0.0 } else { recipe.checkpoint.every_seconds },
            checkpoints_kept: recipe.checkpoint.keep,
            ..OpenRequest::default()
        };
        let mut checkpoints = Checkpoints::new(plan, run_dir, &replay, &open);
        let mut loaded = checkpoints.load(u64::MAX)?;
        if plan.single_process {
            let (number, steps) =
                loaded.as_ref().map_or((0, 0), |(number, checkpoint)| (*number, checkpoint.replay_steps));
            (open.newest_checkpoint, open.inserted_steps_seen) = (Some(number), steps);
            let opened = Handle::current().block_on(ReplayClient::new(replay.channel()).open(open.clone()));
            let restored =
                opened.map_err(|status| anyhow!(dqn_proto::cause(&status)))?.into_inner().restored_checkpoint;
            // Rounds go on exactly only from a checkpoint of which both parts are whole.
            if identity.deterministic && restored != number {
                loaded = checkpoints.load(restored)?;
                let whole = loaded.as_ref().is_some_and(|(number, _)| *number == restored);
                ensure!(
                    whole,
                    "no checkpoint has both its learner's and its replay's part whole, so the run cannot resume exactly"
                );
            }
        }

        let options = TrainerOptions {
            device: plan.device,
            threads: plan.threads,
            seed: identity.seed.into(),
            deterministic: identity.deterministic,
        };
        let mut trainer = Trainer::new(recipe, &plan.spec, options)?;
        match (&loaded, &plan.initial_weights) {
            (Some((_, checkpoint)), _) => trainer.restore(&checkpoint.trainer).context("cannot use the checkpoint")?,
            (None, Some(weights)) => {
                trainer.init_from(weights).context("cannot start from the weights of --init-from")?
            }
            (None, None) => {}
        }
        let mut slots = (plan.device.is_cuda() && plan.mirror)
            .then(|| DeviceSlots::new(&spec, recipe.run.total_frames / plan.spec.frames_per_step));
        if let Some(wanted) = &slots
            && !trainer.reserve_frame_store(wanted.slots())?
        {
            tracing::warn!("the replay's frames do not fit on the GPU, so batches are put together on the host");
            slots = None;
        }

        let is_new = loaded.is_none();
        let (number, checkpoint) = loaded.unwrap_or_default();
        if number > 0 {
            tracing::info!(
                checkpoint = number,
                frames = checkpoint.steps * plan.spec.frames_per_step,
                updates = trainer.updates(),
                "resuming"
            );
        }
        {
            let mut roster = hub.roster();
            (roster.seeds_dealt, roster.snapshot) = (checkpoint.seeds_dealt, checkpoint.actor.clone());
        }
        let stats = TableStats { inserted_steps: checkpoint.replay_steps, ..TableStats::default() };
        let mut training = Self {
            plan,
            run_dir,
            stop,
            journal: Journal::open(plan, run_dir.path(), hub.clone(), &checkpoint, trainer.updates())?,
            evaluations: Evaluations::open(run_dir, recipe.eval.clone(), evaluator)?,
            publisher: Publisher::start(hub.clone())?,
            replay: (replay.clone(), CloseRequest { run: open.run.clone(), learner: open.learner }),
            feed: Feed::start(
                replay,
                open,
                plan.mirror,
                slots,
                trainer.lookahead()?,
                ReplayView { connected: false, stats, steps: checkpoint.steps },
            )?,
            hub,
            trainer,
            checkpoints,
            in_flight: VecDeque::new(),
        };
        if is_new {
            training.start_checkpoint(Bytes::new())?;
            training.checkpoints.wait()?;
        }
        Ok(training)
    }

    pub fn run(mut self) -> Result<Summary> {
        let was_done = self.is_done();
        self.hub.directive.send_modify(|directive| directive.finished = was_done);
        self.publisher.publish(&mut self.trainer)?;
        if was_done {
            tracing::info!("this run is already done; a larger --frames extends it");
            self.checkpoints.write_model(&self.hub.published().online)?;
        } else {
            if self.plan.run.identity.deterministic { self.run_in_rounds() } else { self.run_freely() }?;
            self.checkpoints.wait()?;
            self.journal.report(&self.feed.view(), true)?;
        }
        let summary = self.journal.summary(self.run_dir.path(), self.is_done());
        if summary.finished {
            self.hub.directive.send_modify(|directive| directive.finished = true);
            // It would take the closing for a lost server.
            self.feed.stop();
            self.close_replay();
            let weights = self.hub.published().online.clone();
            let evaluation = self.evaluations.finish(summary.frames, summary.seconds, weights, &self.stop)?;
            evaluation.map(|evaluation| self.journal.record_evaluation(&evaluation)).transpose()?;
        }
        Ok(summary)
    }

    fn close_replay(&self) {
        let (replay, request) = &self.replay;
        let closing = async {
            let mut retry = Retry::new("replay server", replay);
            while let Err(status) = ReplayClient::new(replay.channel()).close(request.clone()).await {
                retry.after(&status).await?;
            }
            anyhow::Ok(())
        };
        if !self.plan.single_process
            && !matches!(Handle::current().block_on(tokio::time::timeout(CLOSE_PATIENCE, closing)), Ok(Ok(())))
        {
            tracing::warn!("could not tell the replay server that the run is done");
        }
    }

    pub fn is_done(&self) -> bool {
        self.journal.frames() >= self.plan.run.recipe.run.total_frames || self.has_reached_goal()
    }

    pub fn has_reached_goal(&self) -> bool {
        self.plan.until_score.is_some_and(|goal| self.journal.has_reached(goal))
    }

    /// What the feed has ready within `patience`. The wait is booked as the learner's.
    pub fn next_fed(&mut self, patience: Duration) -> Result<Option<Fed>> {
        let asked = Instant::now();
        let fed = self.feed.next(patience);
        self.journal.record_wait(asked.elapsed());
        fed
    }

    /// One update. `more` batches are asked for along with the priorities that have come back.
    pub fn train(&mut self, Sampled { epoch, frames, next_values, batch }: Sampled, more: u32) -> Result<()> {
        let exponent = self.plan.run.recipe.importance_exponent(self.trainer.updates()) as f32;
        // Scaled so that the batch's largest weight is 1.
        let rarest = batch.probabilities.iter().copied().fold(f32::INFINITY, f32::min);
        let weights = batch.probabilities.iter().map(|probability| (rarest / probability).powf(exponent)).collect();
        let actions = batch.actions.into_iter().map(i64::from).collect();
        self.in_flight.push_back((epoch, batch.keys));
        let batch = Batch { frames, actions, returns: batch.returns, discounts: batch.discounts, weights };
        let outcomes = self.trainer.submit_valued(batch, next_values)?;
        self.absorb(outcomes, more)
    }

    /// Waits for every update that is under way.
    pub fn flush(&mut self) -> Result<()> {
        let outcomes = self.trainer.flush()?;
        self.absorb(outcomes, 0)
    }

    fn absorb(&mut self, outcomes: Vec<Outcome>, mut batches: u32) -> Result<()> {
        for outcome in outcomes {
            let (epoch, keys) =
                self.in_flight.pop_front().context("the trainer reported a batch that it was not given")?;
            if !outcome.priorities.iter().chain([&outcome.loss]).all(|number| number.is_finite()) {
                let update = self.trainer.updates() - self.in_flight.len() as u64;
                return Err(anyhow!("the loss is NaN or infinite at update {update}").context(DIVERGED));
            }
            self.journal.record_outcome(&outcome);
            if self.plan.run.recipe.replay.priority_exponent > 0.0 {
                let priorities = Some(Priorities { epoch, keys, priorities: outcome.priorities });
                self.feed.request(SampleRequest {
                    priorities,
                    batches: std::mem::take(&mut batches),
                    ..SampleRequest::default()
                });
            }
        }
        self.ask_for(batches);
        Ok(())
    }

    pub fn ask_for(&self, batches: u32) {
        if batches > 0 {
            self.feed.request(SampleRequest { batches, ..SampleRequest::default() });
        }
    }

    /// Brings the journal up to date, and looks after evaluation.
    pub fn keep_books(&mut self) -> Result<()> {
        self.journal.advance(&self.feed.view(), self.trainer.updates())?;
        if self.plan.learning_time.is_some_and(|limit| self.journal.learning_time() >= Some(limit)) {
            self.stop.cancel();
        }
        if !self.is_done()
            && let Some(evaluation) = self
                .evaluations
                .poll(self.journal.frames(), self.journal.seconds(), || self.hub.published().online.clone())?
        {
            self.journal.record_evaluation(&evaluation)?;
        }
        Ok(())
    }

    /// Takes the state now and writes it in the background. `actor` is the actor's snapshot, with rounds.
    pub fn start_checkpoint(&mut self, actor: Bytes) -> Result<()> {
        self.flush()?;
        self.publisher.publish(&mut self.trainer)?;
        let view = self.feed.view();
        self.journal.advance(&view, self.trainer.updates())?;
        let (episodes, trainer) = (self.journal.sync()?, self.trainer.save()?.into());
        // With rounds the one actor rejoins under the seeds that it had.
        let seeds_dealt = if self.plan.run.identity.deterministic { 0 } else { self.hub.roster().seeds_dealt };
        let (steps, replay_steps, seconds) = (view.steps, view.stats.inserted_steps, self.journal.seconds());
        let checkpoint = Checkpoint { steps, replay_steps, seconds, episodes, seeds_dealt, trainer, actor };
        self.checkpoints.start(checkpoint, self.hub.published().online.clone())
    }
}
