//! Refuses values that are impossible, and combinations that make no sense or could not make progress.

use std::ops::Bound::{self, Excluded, Included};
use std::ops::RangeBounds;

use crate::{
    Head, Loss, Recipe, RecipeError, Torso,
    load::{Result, flatten},
};

type Range = (Bound<f64>, Bound<f64>);

const fn between(low: f64, high: f64) -> Range {
    (Included(low), Included(high))
}

const fn positive_to(high: f64) -> Range {
    (Excluded(0.0), Included(high))
}

const SHARE: Range = between(0.0, 1.0);
const BELOW_ONE: Range = (Included(0.0), Excluded(1.0));
const COUNT: Range = between(0.0, 9e15);
const AT_LEAST_ONE: Range = between(1.0, 9e15);

fn allowed(key: &str) -> Range {
    match key {
        "env.sticky_actions" | "learner.advantage_learning" => BELOW_ONE,
        "optimizer.momentum_decay" | "optimizer.square_decay" => BELOW_ONE,
        "learner.discount" | "learner.munchausen_alpha" | "optimizer.final_rate_share" => SHARE,
        "replay.priority_exponent" | "replay.importance_exponent" => SHARE,
        "actor.epsilon_start" | "actor.epsilon_end" | "eval.epsilon" => SHARE,
        "run.total_frames" | "replay.min_size" | "actor.max_lag_updates" => AT_LEAST_ONE,
        "learner.target_every_updates" | "learner.average_every_updates" => AT_LEAST_ONE,
        "learner.publish_every_updates" => AT_LEAST_ONE,
        "env.noop_max" => between(0.0, 1000.0),
        "env.max_episode_frames" => between(1.0, 2e9),
        "env.skip_frames" | "learner.return_steps" => between(1.0, 64.0),
        "learner.shift_pixels" => between(0.0, 16.0),
        "env.stack_steps" => between(1.0, 16.0),
        "network.impala_width" => between(1.0, 8.0),
        "network.hidden_units" | "learner.batch_size" | "actor.envs" => between(1.0, 4096.0),
        "actor.random_hold_steps" => between(1.0, 10_000.0),
        "network.atoms" => between(2.0, 256.0),
        "network.quantiles" => between(1.0, 256.0),
        "network.noisy_sigma" | "network.frame_difference_gain" => between(0.0, 100.0),
        "optimizer.muon_scale" => between(0.0, 100.0),
        "network.value_limit" | "network.output_init_scale" | "learner.munchausen_tau" => positive_to(1e6),
        "learner.munchausen_clip" => between(-1e6, 0.0),
        "learner.average_rate" | "optimizer.epsilon" => positive_to(1.0),
        "optimizer.learning_rate" | "checkpoint.every_seconds" => positive_to(1e9),
        "replay.capacity" => between(1.0, 4e9),
        "replay.samples_per_insert" => between(0.01, 1024.0),
        "eval.episodes" => between(1.0, 100_000.0),
        "checkpoint.keep" => between(2.0, 1000.0),
        _ => COUNT,
    }
}

fn describe((low, high): Range) -> String {
    let side = |bound, closed, open| match bound {
        Included(limit) => format!("{closed} {limit}"),
        Excluded(limit) => format!("{open} {limit}"),
        Bound::Unbounded => unreachable!("every range has two ends"),
    };
    format!("{} and {}", side(low, "at least", "above"), side(high, "at most", "below"))
}

impl Recipe {
    pub(crate) fn validate(&self) -> Result<()> {
        for (key, value) in flatten(self.to_table()) {
            let number = value.as_float().or(value.as_integer().map(|integer| integer as f64));
            if number.is_some_and(|number| !allowed(&key).contains(&number)) {
                return Err(RecipeError(format!("{key} is {value}; it must be {}", describe(allowed(&key)))));
            }
        }
        match self.contradiction() {
            Some(reason) => Err(RecipeError(reason)),
            None => Ok(()),
        }
    }

    fn contradiction(&self) -> Option<String> {
        let Self { env, network, learner, replay, actor, .. } = self;
        let munchausen = learner.munchausen_alpha > 0.0;
        Some(if replay.min_size > replay.capacity {
            format!(
                "replay.min_size ({}) is above replay.capacity ({}), so learning would never start",
                replay.min_size, replay.capacity
            )
        } else if env.max_episode_frames <= env.noop_max {
            "env.max_episode_frames must be above env.noop_max, or a game could end before its first action".into()
        } else if actor.max_lag_updates < learner.publish_every_updates {
            "actor.max_lag_updates is below learner.publish_every_updates, so actors would wait for weights that never come".into()
        } else if replay.actor_priorities && replay.priority_exponent == 0.0 {
            "replay.actor_priorities has no effect on uniform sampling: set replay.priority_exponent above 0, or turn it off".into()
        } else if network.spectral_norm && network.torso != Torso::Impala {
            "network.spectral_norm applies to the impala torso only: set network.spectral_norm=false".into()
        } else if munchausen && learner.double_q {
            "Munchausen targets average over next actions, so learner.double_q has nothing to pick: turn one of them off".into()
        } else if munchausen && learner.advantage_learning > 0.0 {
            "learner.munchausen_alpha and learner.advantage_learning both widen the action gap: set one of them to 0"
                .into()
        } else if network.head == Head::C51 && learner.loss == Loss::Squared {
            "the c51 head trains by cross-entropy, so learner.loss=squared cannot apply: set learner.loss=huber".into()
        } else {
            return None;
        })
    }
}
