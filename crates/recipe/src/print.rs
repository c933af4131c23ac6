//! A recipe as commented TOML, and what sets two recipes apart.

use std::fmt::{self, Write};

use documented::DocumentedFields;

use crate::{
    load::{FORMAT, flatten},
    schema::*,
};

/// A key on which two recipes disagree, with the values as TOML.
#[derive(Debug, PartialEq)]
pub struct Difference {
    pub key: String,
    pub ours: String,
    pub theirs: String,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is {}, not {}", self.key, self.ours, self.theirs)
    }
}

impl Recipe {
    /// Every key with its meaning. Loading the text gives this recipe again.
    pub fn to_toml(&self) -> String {
        let comments = [
            RunConfig::FIELD_DOCS,
            EnvConfig::FIELD_DOCS,
            NetworkConfig::FIELD_DOCS,
            LearnerConfig::FIELD_DOCS,
            OptimizerConfig::FIELD_DOCS,
            ReplayConfig::FIELD_DOCS,
            ActorConfig::FIELD_DOCS,
            EvalConfig::FIELD_DOCS,
            CheckpointConfig::FIELD_DOCS,
        ];
        let mut text = format!("format = {FORMAT}\n");
        for ((section, keys), comments) in self.to_table().iter().zip(comments) {
            let _ = writeln!(text, "\n[{section}]");
            for ((key, value), comment) in keys.as_table().into_iter().flatten().zip(comments) {
                let _ = writeln!(text, "# {comment}\n{key} = {value}");
            }
        }
        text
    }

    pub fn differences(&self, other: &Self) -> Vec<Difference> {
        let pairs = flatten(self.to_table()).into_iter().zip(flatten(other.to_table()));
        pairs
            .filter(|(ours, theirs)| ours != theirs)
            .map(|((key, ours), (_, theirs))| Difference { key, ours: ours.to_string(), theirs: theirs.to_string() })
            .collect()
    }
}
