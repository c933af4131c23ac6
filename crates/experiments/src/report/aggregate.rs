//! Human-normalised scores summed up over games.

use std::collections::BTreeSet;

use super::scores::Measure;
use super::study::{Game, Study};
use crate::reference::{atari5_estimate, human_normalised, nature_score};
use crate::stats::{bootstrap_interval, interquartile_mean, median};

/// Agents side by side on games that all of them played.
pub struct Comparison<'a> {
    pub measure: Measure,
    pub games: Vec<&'a Game<'a>>,
    /// An index into [`Study::agents`] and that agent's summary.
    pub agents: Vec<(usize, Summary)>,
    /// The 2015 paper on the same games, where it applies.
    pub nature: Option<Summary>,
}

pub struct Summary {
    pub runs: usize,
    pub median: Estimate,
    pub interquartile_mean: Estimate,
    pub atari5: Option<Estimate>,
}

#[derive(Clone, Copy)]
pub struct Estimate {
    pub value: f64,
    pub interval: Option<(f64, f64)>,
}

/// One comparison for each set of games that some agent played, the largest first.
pub fn comparisons<'a>(study: &'a Study<'a>, measure: Measure) -> Vec<Comparison<'a>> {
    let played = |agent: usize| -> BTreeSet<usize> {
        if measure == Measure::Training && study.agents[agent].keeps_exploring() {
            return BTreeSet::new();
        }
        (0..study.games.len()).filter(|&game| !normalised(&study.games[game], agent, measure).is_empty()).collect()
    };
    let played: Vec<_> = (0..study.agents.len()).map(played).collect();
    let mut sets = Vec::from_iter(BTreeSet::from_iter(played.iter().filter(|set| !set.is_empty())));
    sets.sort_by_key(|set| std::cmp::Reverse(set.len()));

    let compare = |set: &BTreeSet<usize>| {
        let games: Vec<_> = set.iter().map(|&game| &study.games[game]).collect();
        let table = |agent: usize| Vec::from_iter(games.iter().map(|game| normalised(game, agent, measure)));
        let agents = (0..played.len()).filter(|&agent| played[agent].is_superset(set));
        let agents = agents.map(|agent| (agent, Summary::new(&games, &table(agent)))).collect();
        let nature =
            |game: &&Game<'_>| Some(vec![human_normalised(game.name, nature_score(&study.protocol, game.name)?)?]);
        let nature = games.iter().map(nature).collect::<Option<Vec<_>>>().map(|table| Summary::new(&games, &table));
        Comparison { measure, games, agents, nature }
    };
    sets.into_iter().map(compare).collect()
}

fn normalised(game: &Game<'_>, agent: usize, measure: Measure) -> Vec<f64> {
    game.scores(agent, measure).into_iter().filter_map(|score| human_normalised(game.name, score)).collect()
}

impl Summary {
    fn new(games: &[&Game<'_>], table: &[Vec<f64>]) -> Self {
        let atari5 = |table: &[Vec<f64>]| {
            atari5_estimate(|name| Some(crate::stats::mean(&table[games.iter().position(|game| game.name == name)?])))
        };
        Self {
            runs: table.iter().map(Vec::len).sum(),
            median: Estimate::new(table, median),
            interquartile_mean: Estimate::new(table, interquartile_mean),
            atari5: atari5(table).map(|_| Estimate::new(table, |table| atari5(table).unwrap_or(f64::NAN))),
        }
    }
}

impl Estimate {
    fn new(table: &[Vec<f64>], statistic: impl Fn(&[Vec<f64>]) -> f64) -> Self {
        Self { value: statistic(table), interval: bootstrap_interval(table, statistic) }
    }
}
