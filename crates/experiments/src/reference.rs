//! Published scores and the usual sets of games. `data/README.md` gives the sources.

use std::sync::LazyLock;

use serde::Deserialize;
use serde::de::DeserializeOwned;

#[derive(Deserialize)]
struct Baseline {
    game: String,
    random: f64,
    human: f64,
}

#[derive(Deserialize)]
struct NatureScore {
    game: String,
    dqn: f64,
}

#[derive(Deserialize)]
struct Weight {
    game: String,
    weight: f64,
}

#[derive(Deserialize)]
pub(crate) struct CurvePoint {
    agent: String,
    game: String,
    pub frames: u64,
    pub mean_return: f64,
    pub std: Option<f64>,
    pub seeds: Option<u32>,
}

static BASELINES: LazyLock<Vec<Baseline>> = LazyLock::new(|| table(include_str!("../data/atari_scores.csv")));
static NATURE: LazyLock<Vec<NatureScore>> = LazyLock::new(|| table(include_str!("../data/nature_dqn_2015.csv")));
static ATARI5: LazyLock<Vec<Weight>> = LazyLock::new(|| table(include_str!("../data/atari5_weights.csv")));
static CURVES: LazyLock<Vec<CurvePoint>> = LazyLock::new(|| table(include_str!("../data/learning_curves.csv")));

fn table<T: DeserializeOwned>(text: &str) -> Vec<T> {
    let rows: Result<_, _> = csv::Reader::from_reader(text.as_bytes()).deserialize().collect();
    rows.expect("the built-in tables are well formed")
}

/// The score on a scale where random play is 0 and a human is 1, for the 57 games that have both figures.
pub fn human_normalised(game: &str, score: f64) -> Option<f64> {
    let baseline = BASELINES.iter().find(|row| row.game == game)?;
    Some((score - baseline.random) / (baseline.human - baseline.random))
}

/// The ROM ids of `atari5`, `atari49` or `atari57`.
pub fn game_set(name: &str) -> Option<Vec<&'static str>> {
    match name.to_ascii_lowercase().replace(['-', '_'], "").as_str() {
        "atari5" => Some(ATARI5.iter().map(|row| row.game.as_str()).collect()),
        "atari49" => Some(NATURE.iter().map(|row| row.game.as_str()).collect()),
        "atari57" => Some(BASELINES.iter().map(|row| row.game.as_str()).collect()),
        _ => None,
    }
}

/// Estimates the median human-normalised score over 57 games, if `normalised` knows the five games of Atari-5.
pub fn atari5_estimate(normalised: impl Fn(&str) -> Option<f64>) -> Option<f64> {
    // The weights were fitted to percentages.
    let term = |row: &Weight| Some(row.weight * (1.0 + 100.0 * normalised(&row.game)?.max(0.0)).log10());
    let exponent: f64 = ATARI5.iter().map(term).sum::<Option<_>>()?;
    Some((10f64.powf(exponent) - 1.0) / 100.0)
}

pub(crate) fn human_score(game: &str) -> Option<f64> {
    BASELINES.iter().find(|row| row.game == game).map(|row| row.human)
}

pub(crate) const NATURE_LABEL: &str = "DQN 2015";
pub(crate) const NATURE_FRAMES: u64 = 200_000_000;

/// The 2015 paper's evaluation score, only under the protocol that it was measured with.
pub(crate) fn nature_score(protocol: &str, game: &str) -> Option<f64> {
    NATURE.iter().find(|row| protocol == "noop" && row.game == game).map(|row| row.dqn)
}

/// One published agent's results on one game.
pub(crate) struct PublishedCurve {
    /// Its place among the published agents, the same in every game.
    pub index: usize,
    pub label: &'static str,
    pub is_evaluation: bool,
    pub points: Vec<&'static CurvePoint>,
}

/// A published training score is the mean over this many preceding frames.
pub(crate) const PUBLISHED_WINDOW: u64 = 1_000_000;

impl PublishedCurve {
    /// The frames that each point averages.
    pub fn window(&self) -> u64 {
        if self.is_evaluation { 0 } else { PUBLISHED_WINDOW }
    }
}

/// The published curves that were measured under `protocol`.
pub(crate) fn published_curves(protocol: &str, game: &str) -> Vec<PublishedCurve> {
    const AGENTS: [(&str, &str); 6] = [
        ("dqn_rmsprop", "Dopamine DQN, RMSProp"),
        ("dqn_adam", "Dopamine DQN, Adam"),
        ("rainbow_dopamine", "Dopamine Rainbow"),
        ("dqn_adam_impala", "Dopamine DQN, Impala"),
        ("rainbow_dopamine_impala", "Dopamine Rainbow, Impala"),
        ("btr", "Beyond the Rainbow"),
    ];
    let curves = AGENTS.into_iter().enumerate().map(|(index, (agent, label))| PublishedCurve {
        index,
        label,
        is_evaluation: agent == "btr",
        points: CURVES.iter().filter(|point| point.agent == agent && point.game == game).collect(),
    });
    curves.filter(|curve| protocol == "sticky" && !curve.points.is_empty()).collect()
}
