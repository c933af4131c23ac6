//! Tells how the run is going: the bar or log lines, TensorBoard, Prometheus, `episodes.csv` and `dqn status`.

use std::{
    collections::VecDeque,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use dqn_proto::{ActorStatus, GameResult};
use dqn_qnet::Outcome;
use dqn_recipe::Recipe;
use dqn_telemetry::{CsvLog, Episode, Evaluation, Events, Progress, read_rows};
use serde::Serialize;

use crate::{
    Plan,
    checkpoint::Checkpoint,
    feed::ReplayView,
    hub::{Hub, lock},
};

/// The score that is shown, and that `--until-score` waits for, is the mean of this many games.
const SCORE_GAMES: usize = 16;
const LINE_EVERY: Duration = Duration::from_secs(5);
const STATUS_EVERY: Duration = Duration::from_millis(250);

/// How a run stands when the process ends.
#[derive(Serialize)]
pub struct Summary {
    /// False if it was stopped early.
    pub finished: bool,
    pub run_dir: PathBuf,
    pub game: String,
    pub protocol: String,
    pub frames: u64,
    pub updates: u64,
    /// Over all the processes that have worked on the run.
    pub seconds: f64,
    /// Mean of the last 16 training games.
    pub score: Option<f64>,
    /// In this process, from its first update on.
    pub steps_per_second: Option<f64>,
    pub samples_per_insert: Option<f64>,
}

/// A moment in the run.
#[derive(Clone, Copy)]
struct Mark {
    at: Instant,
    steps: u64,
    updates: u64,
}

/// Sums since the last log line.
#[derive(Default)]
struct Window {
    outcomes: f64,
    loss: f64,
    mean_q: f64,
    grad_norm: Option<f64>,
    waited: Duration,
}

pub struct Journal {
    recipe: Recipe,
    frames_per_step: u64,
    hub: Arc<Hub>,
    episodes: CsvLog<Episode>,
    events: Events,
    progress: Progress,
    recent_scores: VecDeque<f64>,
    opened: Instant,
    earlier_seconds: f64,
    window: Window,
    window_start: Mark,
    first_update: Option<Mark>,
    now: Mark,
    status_set: Instant,
}

impl Journal {
    pub fn open(plan: &Plan, dir: &Path, hub: Arc<Hub>, checkpoint: &Checkpoint, updates: u64) -> Result<Self> {
        let (frames, opened) = (checkpoint.steps * plan.spec.frames_per_step, Instant::now());
        let now = Mark { at: opened, steps: checkpoint.steps, updates };
        let mut journal = Self {
            recipe: plan.run.recipe.clone(),
            frames_per_step: plan.spec.frames_per_step,
            hub,
            episodes: CsvLog::open(dir, checkpoint.episodes)?,
            events: Events::open(dir, frames)?,
            progress: Progress::new(plan.run.recipe.run.total_frames, frames),
            recent_scores: VecDeque::new(),
            opened,
            earlier_seconds: checkpoint.seconds,
            window: Window::default(),
            window_start: now,
            first_update: None,
            now,
            status_set: opened,
        };
        read_rows(dir)?.iter().for_each(|episode| journal.remember(episode));
        lock(&journal.hub.status).frames = frames;
        Ok(journal)
    }

    pub fn frames(&self) -> u64 {
        self.now.steps * self.frames_per_step
    }

    pub fn seconds(&self) -> f64 {
        (1e3 * (self.earlier_seconds + self.opened.elapsed().as_secs_f64())).round() / 1e3
    }

    pub fn score(&self) -> Option<f64> {
        (!self.recent_scores.is_empty())
            .then(|| self.recent_scores.iter().sum::<f64>() / self.recent_scores.len() as f64)
    }

    /// Since this process's first update.
    pub fn learning_time(&self) -> Option<Duration> {
        self.first_update.map(|first| self.now.at - first.at)
    }

    pub fn has_reached(&self, goal: f64) -> bool {
        self.recent_scores.len() == SCORE_GAMES && self.score() >= Some(goal)
    }

    fn remember(&mut self, episode: &Episode) {
        if !episode.score_rolled_over {
            self.recent_scores.push_front(episode.score);
            self.recent_scores.truncate(SCORE_GAMES);
        }
    }

    pub fn record_game(
        &mut self,
        &GameResult { score, epsilon, steps, truncated, score_rolled_over }: &GameResult,
    ) -> Result<()> {
        let episode = Episode {
            frames: self.frames(),
            seconds: self.seconds(),
            score,
            epsilon,
            steps,
            truncated,
            score_rolled_over,
        };
        if score_rolled_over {
            tracing::warn!(score, "a game's score counter rolled over, so it is left out of means");
        }
        self.remember(&episode);
        self.episodes.append(&episode)
    }

    pub fn record_outcome(&mut self, outcome: &Outcome) {
        let window = &mut self.window;
        window.outcomes += 1.0;
        window.loss += f64::from(outcome.loss);
        window.mean_q += f64::from(outcome.mean_q);
        window.grad_norm = outcome.grad_norm.map(|norm| window.grad_norm.unwrap_or(0.0) + f64::from(norm));
    }

    pub fn record_wait(&mut self, waited: Duration) {
        self.window.waited += waited;
    }

    pub fn record_evaluation(&mut self, evaluation: &Evaluation) -> Result<()> {
        metrics::gauge!("dqn_eval_score").set(evaluation.mean);
        self.events.scalars(evaluation.frames, &[("eval_score", evaluation.mean)])
    }

    /// Puts the episodes on disk, and returns how many there are.
    pub fn sync(&mut self) -> Result<u64> {
        self.episodes.sync()?;
        Ok(self.episodes.rows())
    }

    /// Moves the journal on to the present, and reports if it is time.
    pub fn advance(&mut self, replay: &ReplayView, updates: u64) -> Result<()> {
        let learning = updates > self.now.updates;
        self.now = Mark { at: Instant::now(), steps: replay.steps, updates };
        // Kept fresh, since a run that fails with no frames is discarded.
        lock(&self.hub.status).frames = self.frames();
        self.first_update = self.first_update.or(learning.then_some(self.now));
        if self.status_set.elapsed() >= STATUS_EVERY {
            self.status_set = self.now.at;
            self.report(replay, self.now.at - self.window_start.at >= LINE_EVERY)?;
        }
        Ok(())
    }

    /// Refreshes the status. With `close_window`, also writes the line and the scalars.
    pub fn report(&mut self, replay: &ReplayView, close_window: bool) -> Result<()> {
        let (frames, updates, score, actors) = (self.frames(), self.now.updates, self.score(), self.hub.actors());
        let elapsed = (self.now.at - self.window_start.at).as_secs_f64().max(1e-3);
        self.progress.update(frames, score);
        let mut status = lock(&self.hub.status);
        (status.updates, status.seconds, status.score) = (updates, self.seconds(), score);
        (status.replay_transitions, status.replay_bytes) = (replay.stats.transitions, replay.stats.memory_bytes);
        // A window that has only begun would give jumpy rates.
        if close_window || elapsed >= 1.0 {
            status.frames_per_second =
                ((self.now.steps - self.window_start.steps) * self.frames_per_step) as f64 / elapsed;
            status.updates_per_second = (updates - self.window_start.updates) as f64 / elapsed;
            status.learner_waiting_share = (self.window.waited.as_secs_f64() / elapsed).min(1.0);
        }
        let actors_waiting = actors.iter().map(|actor| actor.waiting_share).sum::<f64>() / actors.len().max(1) as f64;
        let (bottleneck, waiting) = self.pace(replay, &actors, status.learner_waiting_share > actors_waiting);
        bottleneck.clone_into(&mut status.bottleneck);
        dqn_telemetry::set_ready(replay.connected);
        if !close_window {
            return Ok(());
        }

        let window = std::mem::take(&mut self.window);
        self.window_start = self.now;
        let mean = |sum: f64| (window.outcomes > 0.0).then(|| sum / window.outcomes);
        let (loss, mean_q, slots) =
            (mean(window.loss), mean(window.mean_q), actors.iter().map(|actor| actor.emulators).sum::<u32>().max(1));
        let epsilon = (0..slots).map(|slot| self.recipe.epsilon(updates, slot, slots)).sum::<f64>() / f64::from(slots);
        let lag = actors.iter().map(|actor| actor.lag_updates).max();
        if !self.progress.is_visible() {
            let (score, loss, mean_q) = (
                score.map(|score| rounded(score, 1)),
                loss.map(|loss| rounded(loss, 5)),
                mean_q.map(|q| rounded(q, 3)),
            );
            let (epsilon, fps) = (rounded(epsilon, 3), status.frames_per_second as u64);
            tracing::info!(
                frames,
                updates,
                score,
                loss,
                mean_q,
                epsilon,
                replay = replay.stats.transitions,
                fps,
                lag,
                waiting,
                "training"
            );
        }
        let scalars = [
            ("score", score),
            ("loss", loss),
            ("mean_q", mean_q),
            ("grad_norm", window.grad_norm.and_then(mean)),
            ("epsilon", Some(epsilon)),
            ("learning_rate", Some(self.recipe.learning_rate(updates))),
            ("frames", Some(frames as f64)),
            ("updates", Some(updates as f64)),
            ("frames_per_second", Some(status.frames_per_second)),
            ("updates_per_second", Some(status.updates_per_second)),
            ("replay_transitions", Some(replay.stats.transitions as f64)),
            ("replay_memory_bytes", Some(replay.stats.memory_bytes as f64)),
            ("actors", Some(actors.len() as f64)),
            ("policy_lag_updates", lag.map(|lag| lag as f64)),
            ("learner_waiting_share", Some(status.learner_waiting_share)),
            ("actors_waiting_share", Some(actors_waiting)),
        ];
        drop(status);
        let scalars: Vec<(&str, f64)> = scalars.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
        scalars.iter().for_each(|(name, value)| metrics::gauge!(format!("dqn_{name}")).set(*value));
        self.events.scalars(frames, &scalars)
    }

    /// What sets the pace, and which side waits for it.
    fn pace(
        &self,
        replay: &ReplayView,
        actors: &[ActorStatus],
        learner_waits_more: bool,
    ) -> (&'static str, &'static str) {
        match () {
            () if !replay.connected => ("no replay server", "all"),
            () if actors.is_empty() => ("no actors", "learner"),
            () if replay.stats.transitions < self.recipe.replay.min_size => ("filling the replay", "learner"),
            () if learner_waits_more => ("actors", "learner"),
            () => ("learner", "actors"),
        }
    }

    pub fn summary(&self, run_dir: &Path, finished: bool) -> Summary {
        let learning = self.first_update.filter(|first| self.now.steps > first.steps);
        let steps_since = |first: Mark| (self.now.steps - first.steps) as f64;
        let batch_size = f64::from(self.recipe.learner.batch_size);
        let status = self.hub.status();
        Summary {
            finished,
            run_dir: run_dir.to_owned(),
            game: status.game,
            protocol: status.protocol,
            frames: self.frames(),
            updates: self.now.updates,
            seconds: self.seconds(),
            score: self.score(),
            steps_per_second: learning.map(|first| steps_since(first) / (self.now.at - first.at).as_secs_f64()),
            samples_per_insert: learning
                .map(|first| (self.now.updates - first.updates) as f64 * batch_size / steps_since(first)),
        }
    }
}

fn rounded(value: f64, decimals: i32) -> f64 {
    (value * 10f64.powi(decimals)).round() / 10f64.powi(decimals)
}
