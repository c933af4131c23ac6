//! One number for a run, taken at the same point in every run that it is compared with.

use dqn_telemetry::Evaluation;

use super::runs::Run;
use crate::reference::PUBLISHED_WINDOW;
use crate::stats::mean;

/// As many as `--until-score` averages.
const MIN_GAMES: usize = 16;
/// Evaluations that are due together start a few frames apart. Within this share they count as simultaneous.
const EVALUATION_SLACK: f64 = 0.05;

/// The two kinds of score, which are never mixed.
#[derive(Clone, Copy, PartialEq)]
pub enum Measure {
    Training,
    Evaluation,
}

impl Measure {
    pub const ALL: [Self; 2] = [Self::Training, Self::Evaluation];

    pub fn name(self) -> &'static str {
        match self {
            Self::Training => "Training",
            Self::Evaluation => "Evaluation",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Score {
    /// The games are those that ended after this point, up to `frames`. For an evaluation the two are equal.
    pub since_frames: u64,
    pub frames: u64,
    pub mean: f64,
    pub games: usize,
}

/// The user's choice of where scores are taken.
#[derive(Clone, Copy, Default)]
pub struct Cutoff {
    pub at: Option<u64>,
    pub window: Option<u64>,
}

fn default_window(frames: u64) -> u64 {
    (frames / 10).min(PUBLISHED_WINDOW)
}

/// A run's last game ends a little before the run does, so ending in the second half of the window is enough.
pub fn reaches(run: &Run, frames: u64) -> bool {
    run.last_frames() >= frames - default_window(frames) / 2
}

/// The planned length if the run got there, or else how far it got.
pub fn length(run: &Run) -> u64 {
    let planned = run.stored.recipe.run.total_frames;
    let overshot = run.last_frames() > planned + default_window(planned);
    if reaches(run, planned) && !overshot { planned } else { run.last_frames() }
}

/// The mean of the training games that ended in the `window` up to `frames`, less any whose counter rolled over.
pub fn training_score(run: &Run, frames: u64, window: Option<u64>) -> Option<Score> {
    let ended_by = |frames: u64| run.episodes.partition_point(|episode| episode.frames <= frames);
    let end = ended_by(frames);
    let since_frames = match window {
        Some(window) => frames.saturating_sub(window),
        None => {
            let before_last_games = end.checked_sub(MIN_GAMES + 1).map_or(0, |index| run.episodes[index].frames);
            before_last_games.min(frames - default_window(frames))
        }
    };
    // Games that end together share a frame count, so the last 16 need not all be later than the one before them.
    let start = ended_by(since_frames).min(if window.is_none() { end.saturating_sub(MIN_GAMES) } else { end });
    let trusted = run.episodes[start..end].iter().filter(|episode| !episode.score_rolled_over);
    let scores: Vec<f64> = trusted.map(|episode| episode.score).collect();
    (!scores.is_empty()).then(|| Score { since_frames, frames, mean: mean(&scores), games: scores.len() })
}

/// The evaluation made at `frames`. It is not the best one, which would flatter runs that evaluate often.
pub fn evaluation_score(run: &Run, frames: u64) -> Option<Score> {
    let nearest = run.evaluations.iter().min_by_key(|evaluation| evaluation.frames.abs_diff(frames))?;
    let &Evaluation { frames: made_at, mean, episodes, .. } = nearest;
    simultaneous(made_at, frames).then_some(Score {
        since_frames: made_at,
        frames: made_at,
        mean,
        games: episodes as usize,
    })
}

/// The latest point, up to `limit`, at which every run that evaluates at all was evaluated.
pub fn common_evaluation(runs: &[&Run], limit: Option<u64>) -> Option<u64> {
    let evaluated = || runs.iter().filter(|run| !run.evaluations.is_empty());
    let limit = evaluated().filter_map(|run| Some(run.evaluations.last()?.frames)).chain(limit).min()?;
    let points = evaluated().flat_map(|run| &run.evaluations).map(|evaluation| evaluation.frames);
    let mut points: Vec<u64> = points.filter(|&frames| frames <= limit || simultaneous(frames, limit)).collect();
    points.sort_by_key(|frames| frames.abs_diff(limit));
    points.into_iter().find(|&frames| evaluated().all(|run| evaluation_score(run, frames).is_some()))
}

fn simultaneous(one: u64, other: u64) -> bool {
    one.abs_diff(other) as f64 <= EVALUATION_SLACK * other as f64
}
