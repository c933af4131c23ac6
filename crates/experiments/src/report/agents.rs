//! Which runs are repeats of one experiment, and what to call it.

use std::collections::BTreeMap;
use std::path::Path;

use dqn_recipe::{BUILTIN, Difference, Exploration, Recipe};

use super::runs::Run;

/// Keys that change neither what is learned nor how it is scored.
const NEUTRAL_KEYS: [&str; 3] = ["run.total_frames", "eval.every_frames", "checkpoint."];
/// Keys that the protocol's name already states.
const PROTOCOL_KEYS: [&str; 4] = ["env.sticky_actions", "env.noop_max", "env.max_episode_frames", "env.skip_frames"];

/// A recipe with its settings. Its runs differ only in game, seed and length.
pub struct Agent {
    /// Short, and unlike that of any other agent under the same protocol.
    pub label: String,
    /// The built-in recipe that it is nearest to.
    pub base: &'static str,
    /// Its differences from `base`, as `KEY=VALUE`.
    pub settings: Vec<String>,
    pub recipe: Recipe,
    origin: Origin,
}

#[derive(PartialEq)]
struct Origin {
    name: String,
    pretrained: bool,
}

impl Origin {
    fn of(run: &Run) -> Self {
        let source = &run.stored.identity.recipe;
        Self {
            name: Path::new(source).file_name().map_or(source.clone(), |name| name.to_string_lossy().into_owned()),
            pretrained: run.record.command.iter().any(|word| word.starts_with("--init-from")),
        }
    }
}

impl Agent {
    /// Ape-X's emulators keep exploring at fixed rates, so their mean score says little about the weights.
    pub fn keeps_exploring(&self) -> bool {
        self.recipe.actor.exploration == Exploration::PerEmulator
    }

    fn new(run: &Run) -> Self {
        let (origin, recipe) = (Origin::of(run), run.stored.recipe.clone());
        let candidates = BUILTIN.iter().map(|&(name, _)| {
            (name, differences(&recipe, &Recipe::load(name, &[""; 0]).expect("the built-in recipes are valid")))
        });
        let (base, changes) = (candidates.min_by_key(|(name, changes)| (*name != origin.name, changes.len())))
            .expect("there are built-in recipes");
        let settings = changes.iter().map(|change| setting(&change.key, &change.ours)).collect();
        Self { label: String::new(), base, settings, recipe, origin }
    }

    fn includes(&self, run: &Run) -> bool {
        self.origin == Origin::of(run) && differences(&self.recipe, &run.stored.recipe).is_empty()
    }

    /// The recipe's name, and the settings that set it apart from its namesakes.
    fn label_among(&self, agents: &[Self]) -> String {
        let namesakes = agents.iter().filter(|other| other.origin == self.origin);
        let varied: BTreeMap<_, _> = namesakes
            .flat_map(|other| differences(&self.recipe, &other.recipe))
            .map(|change| (change.key, change.ours))
            .collect();
        let is_stated = |setting: &String| {
            setting.split_once('=').is_some_and(|(key, _)| varied.contains_key(key) || PROTOCOL_KEYS.contains(&key))
        };
        let mut words = vec![self.origin.name.clone()];
        if self.origin.name == self.base && !self.settings.iter().all(is_stated) {
            words.push("(modified)".to_owned());
        }
        if self.origin.pretrained {
            words.push("(pretrained)".to_owned());
        }
        words.extend(varied.iter().map(|(key, value)| setting(key, value)));
        words.join(" ")
    }
}

/// The agents among `runs`, and each run's place in that list.
pub fn group(runs: &[&Run]) -> (Vec<Agent>, Vec<usize>) {
    let mut agents: Vec<Agent> = Vec::new();
    let mut place = |run: &&Run| {
        agents.iter().position(|agent| agent.includes(run)).unwrap_or_else(|| {
            agents.push(Agent::new(run));
            agents.len() - 1
        })
    };
    let places = runs.iter().map(&mut place).collect();
    for index in 0..agents.len() {
        agents[index].label = agents[index].label_among(&agents);
    }
    (agents, places)
}

fn differences(ours: &Recipe, theirs: &Recipe) -> Vec<Difference> {
    let mut changes = ours.differences(theirs);
    changes.retain(|change| !NEUTRAL_KEYS.iter().any(|key| change.key.starts_with(key)));
    changes
}

fn setting(key: &str, value: &str) -> String {
    format!("{key}={}", value.trim_matches('"'))
}
