//! What an environment looks like to the parts that never run one.

use serde::{Deserialize, Serialize};

/// Height and width of a preprocessed Atari frame.
pub const FRAME_SIDE: usize = 84;

/// What one step shows the agent. A frame is always handed around as bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Observation {
    /// `FRAME_SIDE` rows of `FRAME_SIDE` grey levels.
    Pixels,
    /// This many little-endian `f32`.
    Vector(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EnvSpec {
    pub observation: Observation,
    pub actions: usize,
    /// Frames in a state, oldest first; 1 for vectors.
    pub stack: usize,
    /// Emulator frames in a step; 1 for vectors.
    pub frames_per_step: u64,
}

impl EnvSpec {
    pub fn frame_bytes(&self) -> usize {
        match self.observation {
            Observation::Pixels => FRAME_SIDE * FRAME_SIDE,
            Observation::Vector(length) => length * size_of::<f32>(),
        }
    }

    pub fn state_bytes(&self) -> usize {
        self.stack * self.frame_bytes()
    }
}

/// The candidate nearest to a misspelt `name`, if any is near.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let scored =
        candidates.into_iter().map(|candidate| (strsim::normalized_damerau_levenshtein(name, candidate), candidate));
    scored.filter(|(score, _)| *score >= 0.5).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, candidate)| candidate)
}
