//! Values that change as learning goes on. All are functions of the update count, so they survive a resume.

use crate::{EnvConfig, Exploration, LifeLoss, Recipe};

impl Recipe {
    /// Agent steps since learning began that go with `updates` at the recipe's replay ratio.
    pub fn learning_steps(&self, updates: u64) -> f64 {
        updates as f64 * f64::from(self.learner.batch_size) / self.replay.samples_per_insert
    }

    pub fn learning_rate(&self, updates: u64) -> f64 {
        let optimizer = &self.optimizer;
        if optimizer.half_life_steps == 0 {
            return optimizer.learning_rate;
        }
        let halvings = self.learning_steps(updates) / optimizer.half_life_steps as f64;
        optimizer.learning_rate * (-halvings).exp2().max(optimizer.final_rate_share)
    }

    pub fn importance_exponent(&self, updates: u64) -> f64 {
        let start = self.replay.importance_exponent;
        match self.replay.importance_anneal_steps {
            0 => start,
            steps => start + (1.0 - start) * (self.learning_steps(updates) / steps as f64).min(1.0),
        }
    }

    /// Exploration rate of emulator `slot` among `slots`.
    pub fn epsilon(&self, updates: u64, slot: u32, slots: u32) -> f64 {
        let actor = &self.actor;
        let (start, end, steps) = (actor.epsilon_start, actor.epsilon_end, self.learning_steps(updates));
        if actor.epsilon_off_after_steps > 0 && steps >= actor.epsilon_off_after_steps as f64 {
            return 0.0;
        }
        let progress = steps / actor.epsilon_decay_steps.max(1) as f64;
        match actor.exploration {
            Exploration::Linear => end + (start - end) * (1.0 - progress).max(0.0),
            Exploration::Exponential => end + (start - end) * (-progress).exp(),
            Exploration::PerEmulator => {
                let position = f64::from(slot) / f64::from(slots.max(2) - 1);
                start.powf(1.0 - position) * end.powf(position)
            }
        }
    }
}

impl EnvConfig {
    pub fn life_loss_is_terminal(&self) -> bool {
        self.life_loss == LifeLoss::Terminal || (self.life_loss == LifeLoss::Auto && self.sticky_actions == 0.0)
    }

    /// The name shown beside every score: `noop`, `sticky`, or the settings where they are neither.
    /// Scores are comparable only under the same name.
    pub fn protocol(&self) -> String {
        let name = match (self.sticky_actions, self.noop_max) {
            (0.0, 30) => "noop".to_owned(),
            (0.25, 0) if self.life_loss_is_terminal() => "sticky life_loss=terminal".to_owned(),
            (0.25, 0) => "sticky".to_owned(),
            (sticky, noops) => format!("sticky_actions={sticky} noop_max={noops}"),
        };
        match (self.skip_frames, self.max_episode_frames) {
            (4, 108_000) => name,
            (skip, limit) => format!("{name} skip_frames={skip} max_episode_frames={limit}"),
        }
    }
}
