//! Runs sorted by protocol, game and agent, with their comparable scores and what a reader must be warned of.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::agents::{self, Agent};
use super::numbers::short_count;
use super::runs::Run;
use super::scores::{self, Cutoff, Measure, Score};

/// All the runs under one protocol. Nothing is computed across studies.
pub struct Study<'a> {
    pub protocol: String,
    pub agents: Vec<Agent>,
    pub games: Vec<Game<'a>>,
    pub notes: Vec<String>,
}

pub struct Game<'a> {
    pub name: &'a str,
    pub entries: Vec<Entry<'a>>,
    training_frames: Option<u64>,
    evaluation_frames: Option<u64>,
}

pub struct Entry<'a> {
    pub run: &'a Run,
    /// An index into [`Study::agents`].
    pub agent: usize,
    pub training: Option<Score>,
    pub evaluation: Option<Score>,
}

pub fn studies(runs: &[Run], cutoff: Cutoff) -> Vec<Study<'_>> {
    let mut by_protocol: BTreeMap<String, Vec<&Run>> = BTreeMap::new();
    for run in runs {
        by_protocol.entry(run.stored.recipe.env.protocol()).or_default().push(run);
    }
    by_protocol.into_iter().map(|(protocol, runs)| Study::new(protocol, runs, cutoff)).collect()
}

impl<'a> Study<'a> {
    fn new(protocol: String, runs: Vec<&'a Run>, cutoff: Cutoff) -> Self {
        let mut notes = Vec::new();
        let runs = without_copies(runs, &mut notes);
        let (agents, places) = agents::group(&runs);
        let mut by_game: BTreeMap<&str, Vec<Entry<'_>>> = BTreeMap::new();
        for (run, agent) in runs.iter().zip(places) {
            by_game.entry(&run.game).or_default().push(Entry { run, agent, training: None, evaluation: None });
        }
        let games: Vec<_> = by_game.into_iter().map(|(name, entries)| Game::new(name, entries, cutoff)).collect();
        notes.extend(games.iter().flat_map(|game| game.notes(cutoff)));
        if runs.iter().map(|run| run.machine()).collect::<BTreeSet<_>>().len() > 1 {
            notes.push("The runs were made on different hardware, so their times are not comparable.".to_owned());
        }
        Self { protocol, agents, games, notes }
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry<'a>> {
        self.games.iter().flat_map(|game| &game.entries)
    }
}

/// A copied directory is not another seed. The copy that got furthest stands for the run.
fn without_copies<'a>(mut runs: Vec<&'a Run>, notes: &mut Vec<String>) -> Vec<&'a Run> {
    let mut furthest: HashMap<&str, &Run> = HashMap::new();
    for &run in &runs {
        let kept = furthest.entry(&run.stored.identity.id).or_insert(run);
        if run.last_frames() > kept.last_frames() {
            *kept = run;
        }
    }
    for copy in runs.extract_if(.., |run| furthest[run.stored.identity.id.as_str()].dir != run.dir) {
        let kept = furthest[copy.stored.identity.id.as_str()];
        notes.push(format!("{} is a copy of {} and is left out.", copy.dir.display(), kept.dir.display()));
    }
    runs
}

impl<'a> Game<'a> {
    fn new(name: &'a str, mut entries: Vec<Entry<'a>>, cutoff: Cutoff) -> Self {
        entries.sort_by_key(|entry| (entry.agent, entry.run.stored.identity.seed));
        let takes_part = |run: &Run| run.last_frames() > 0 && cutoff.at.is_none_or(|at| scores::reaches(run, at));
        let compared: Vec<&Run> = entries.iter().map(|entry| entry.run).filter(|run| takes_part(run)).collect();
        let training_frames = cutoff.at.or_else(|| compared.iter().map(|run| scores::length(run)).min());
        let evaluation_frames = scores::common_evaluation(&compared, cutoff.at);
        for entry in entries.iter_mut().filter(|entry| takes_part(entry.run)) {
            entry.training = training_frames.and_then(|at| scores::training_score(entry.run, at, cutoff.window));
            entry.evaluation = evaluation_frames.and_then(|at| scores::evaluation_score(entry.run, at));
        }
        Self { name, entries, training_frames, evaluation_frames }
    }

    /// Where this game's scores are taken.
    pub fn frames(&self, measure: Measure) -> Option<u64> {
        match measure {
            Measure::Training => self.training_frames,
            Measure::Evaluation => self.evaluation_frames,
        }
    }

    pub fn entries_of(&self, agent: usize) -> impl Iterator<Item = &Entry<'a>> {
        self.entries.iter().filter(move |entry| entry.agent == agent)
    }

    /// One score for each of the agent's runs that has one.
    pub fn scores(&self, agent: usize, measure: Measure) -> Vec<f64> {
        self.entries_of(agent).filter_map(|entry| entry.score(measure)).map(|score| score.mean).collect()
    }

    fn notes(&self, cutoff: Cutoff) -> Vec<String> {
        let mut notes = Vec::new();
        let lengths = self.entries.iter().filter(|entry| entry.run.last_frames() > 0);
        let lengths = lengths.map(|entry| (scores::length(entry.run), &entry.run.dir));
        if cutoff.at.is_none()
            && let (Some((shortest, dir)), Some((longest, _))) = (lengths.clone().min(), lengths.max())
            && !self.entries.iter().all(|entry| entry.run.last_frames() == 0 || scores::reaches(entry.run, longest))
        {
            notes.push(format!(
                "{}: runs are compared at {} frames, where {} ends, though the longest has {}. \
                 --at chooses another point.",
                self.name,
                short_count(shortest as f64),
                dir.display(),
                short_count(longest as f64),
            ));
        }
        let mut compared = self.entries.iter().filter(|entry| entry.training.is_some());
        if self.evaluation_frames.is_none() && compared.any(|entry| !entry.run.evaluations.is_empty()) {
            notes.push(format!("{}: there is no point at which all runs were evaluated.", self.name));
        }
        for [one, other] in self.entries.array_windows() {
            if (one.agent, one.run.stored.identity.seed) == (other.agent, other.run.stored.identity.seed) {
                let (one, other) = (one.run.dir.display(), other.run.dir.display());
                notes.push(format!("{one} and {other} share a seed, so their spread may be too small."));
            }
        }
        notes.extend(self.entries.iter().flat_map(|entry| entry.notes(self.training_frames)));
        notes
    }
}

impl Entry<'_> {
    pub fn score(&self, measure: Measure) -> Option<Score> {
        match measure {
            Measure::Training => self.training,
            Measure::Evaluation => self.evaluation,
        }
    }

    fn notes(&self, frames: Option<u64>) -> Vec<String> {
        let (dir, rolled_over) = (self.run.dir.display(), self.run.rolled_over_games());
        let mut notes = Vec::new();
        if self.training.is_none() {
            notes.push(match frames.filter(|_| !self.run.episodes.is_empty()) {
                Some(frames) => format!("{dir} has no training score at {} frames.", short_count(frames as f64)),
                None => format!("{dir} has not finished a game."),
            });
        }
        if rolled_over > 0 {
            notes.push(format!(
                "{dir}: the score counter rolled over in {rolled_over} of its games. \
                 They are left out, so its true scores may be higher."
            ));
        }
        notes
    }
}
