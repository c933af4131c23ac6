//! The progress bar on a terminal.

use std::fmt::Write;
use std::sync::LazyLock;

use indicatif::{
    HumanCount, MultiProgress, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressState, ProgressStyle,
};

const TEMPLATE: &str = "{wide_bar:.cyan/dim} {percent:>3}%  {msg}{speed}";

/// Shared with the logger. Nothing is drawn until it chooses text.
static SCREEN: LazyLock<MultiProgress> =
    LazyLock::new(|| MultiProgress::with_draw_target(ProgressDrawTarget::hidden()));

pub(crate) fn allow_bar() {
    // This target hides itself when standard error is not a terminal.
    SCREEN.set_draw_target(ProgressDrawTarget::stderr());
}

pub(crate) fn without_bar<T>(print: impl FnOnce() -> T) -> T {
    SCREEN.suspend(print)
}

/// A bar with the score, frames per second and time left. Dropping it clears it.
#[derive(Debug)]
pub struct Progress {
    bar: ProgressBar,
}

impl Progress {
    /// A bar for a run of `total_frames` that starts, or resumes, at `start_frames`.
    pub fn new(total_frames: u64, start_frames: u64) -> Self {
        let style = ProgressStyle::with_template(TEMPLATE).expect("the template is valid").with_key("speed", speed);
        let bar = ProgressBar::with_draw_target(Some(total_frames), ProgressDrawTarget::hidden())
            .with_style(style)
            .with_finish(ProgressFinish::AndClear);
        bar.set_position(start_frames);
        // Frames from before a resume must not count as speed.
        bar.reset_eta();
        Self { bar: SCREEN.add(bar) }
    }

    /// Whether standard error is a terminal and logs are text. If not, report progress in log lines.
    pub fn is_visible(&self) -> bool {
        !self.bar.is_hidden()
    }

    /// Moves the bar to `frames`. There is no `score` before the first game ends.
    pub fn update(&self, frames: u64, score: Option<f64>) {
        let score = score.map_or_else(|| "-".to_owned(), |score| format!("{score:.1}"));
        self.bar.set_position(frames);
        self.bar.set_message(format!("{} frames  score {score}", HumanCount(frames)));
    }
}

fn speed(state: &ProgressState, out: &mut dyn Write) {
    if state.per_sec() >= 1.0 {
        let left = state.eta().as_secs();
        let (hours, minutes, seconds) = (left / 3600, left / 60 % 60, left % 60);
        let _ =
            write!(out, "  {} frames/s  {hours}:{minutes:02}:{seconds:02} left", HumanCount(state.per_sec() as u64));
    }
}
