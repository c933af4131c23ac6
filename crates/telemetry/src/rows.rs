//! The rows of a run's CSV files. Changing a column changes [`crate::RunRecord::FORMAT`].

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize};

/// A row of one of the CSV files in a run directory. The fields are the columns.
pub trait Row: Serialize + DeserializeOwned + Default {
    /// The file's name.
    const FILE: &str;
}

/// One full training game, over all its lives.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Episode {
    /// The run's frame count when the game ended.
    pub frames: u64,
    /// The run's training time when the game ended.
    pub seconds: f64,
    /// Unclipped.
    pub score: f64,
    /// The exploration rate of the emulator that played it.
    pub epsilon: f64,
    /// The game's length in agent actions.
    pub steps: u64,
    /// The time limit ended the game.
    #[serde(deserialize_with = "flag")]
    pub truncated: bool,
    /// The game's score counter wrapped around, so `score` cannot be trusted.
    #[serde(deserialize_with = "flag")]
    pub score_rolled_over: bool,
}

impl Row for Episode {
    const FILE: &str = "episodes.csv";
}

/// One evaluation of the weights, beside training.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Evaluation {
    /// The run's frame count when the weights were taken.
    pub frames: u64,
    /// The run's training time.
    pub seconds: f64,
    /// The mean score of the games.
    pub mean: f64,
    /// How many games were played.
    pub episodes: u32,
    /// The exploration rate that they were played with.
    pub epsilon: f64,
}

impl Row for Evaluation {
    const FILE: &str = "evaluations.csv";
}

/// Spreadsheets write `TRUE` and pandas writes `True` when they save a file again.
fn flag<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    let text = String::deserialize(deserializer)?;
    text.to_ascii_lowercase().parse().map_err(|_| D::Error::custom(format!("{text:?} is neither true nor false")))
}
