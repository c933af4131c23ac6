//! One emulator thread: wait for leave, choose, step, send.

use std::{sync::Arc, time::Instant};

use anyhow::Result;
use dqn_env::Step;
use dqn_proto::{
    Directive, FrameKind, Record,
    codec::{Encoder, encode_raw},
};
use dqn_recipe::{Observation, Recipe};
use tokio::{runtime::Handle, sync::watch};
use tokio_util::sync::CancellationToken;

use crate::{
    brain::{Brain, Role, Weights},
    link::{Link, Position},
    reports::Newsroom,
    team::{Team, TeamSnapshot, best_action},
};

/// The learner's last word. There is no directive while it is out of reach.
#[derive(Clone, Default)]
pub struct Orders {
    pub directive: Option<Directive>,
    pub weights: Option<Arc<Weights>>,
}

/// What a process's threads have in common.
pub struct Crew {
    pub recipe: Recipe,
    /// 0 where threads run freely.
    pub round_steps: u32,
    pub orders: watch::Receiver<Orders>,
    pub newsroom: Newsroom,
    pub runtime: Handle,
    pub stop: CancellationToken,
}

type Snapshot = (TeamSnapshot, Vec<Encoder>, Position);

pub struct Worker {
    pub crew: Arc<Crew>,
    pub index: usize,
    /// This thread's first emulator among the process's.
    pub first_player: usize,
    pub team: Team,
    pub encoders: Vec<Encoder>,
    pub brain: Brain,
    pub link: Link,
}

impl Worker {
    pub fn restore(&mut self, snapshot: &[u8]) -> Result<()> {
        let (team, encoders, position): Snapshot = postcard::from_bytes(snapshot)?;
        (self.encoders, self.link.position) = (encoders, position);
        self.team.restore(team)
    }

    /// Plays until the crew is stopped.
    pub fn run(mut self) -> Result<()> {
        let (crew, mut round) = (self.crew.clone(), 0);
        let mut orders = crew.orders.clone();
        loop {
            let leave = async {
                self.link.credit().await?;
                let orders = orders.wait_for(|orders| crew.permits(orders, round).is_some()).await?;
                Ok(crew.permits(&orders, round))
            };
            let Some((directive, weights)) = crew.wait(leave)?.flatten() else { return Ok(()) };
            if crew.round_steps == 0 {
                self.step(&directive, &weights)?;
            } else {
                self.play_round(&directive, &weights)?;
                round = directive.round;
            }
        }
    }

    fn play_round(&mut self, directive: &Directive, weights: &Arc<Weights>) -> Result<()> {
        for _ in 0..if directive.snapshot_wanted { 0 } else { self.crew.round_steps } {
            let Some(()) = self.crew.wait(self.link.credit())? else { return Ok(()) };
            self.step(directive, weights)?;
        }
        let Some(()) = self.crew.wait(self.link.flush())? else { return Ok(()) };
        let snapshot =
            directive.snapshot_wanted.then(|| (self.team.snapshot(), self.encoders.clone(), self.link.position));
        let snapshot = snapshot.as_ref().map(postcard::to_stdvec::<Snapshot>).transpose()?.unwrap_or_default();
        let news = &mut self.crew.newsroom.workers()[self.index];
        (news.finished_round, news.snapshot) = (directive.round, snapshot);
        self.crew.newsroom.urgent.notify_one();
        Ok(())
    }

    /// Steps every emulator once, and sends that as one chunk.
    fn step(&mut self, directive: &Directive, weights: &Arc<Weights>) -> Result<()> {
        let (started, crew, players) = (Instant::now(), self.crew.clone(), self.team.len());
        let (recipe, first_slot) = (&crew.recipe, directive.first_slot + self.first_player as u32);
        let mut records = Vec::with_capacity(players);
        if self.link.is_fresh() {
            (0..players).for_each(|player| self.record_stack(player, self.team.spec.stack, &mut records));
        }
        let epsilon = |player| recipe.epsilon(weights.updates, first_slot + player as u32, directive.slots);
        let (hold_steps, values_wanted) = (recipe.actor.random_hold_steps, recipe.replay.actor_priorities);
        let moves = self.team.choose(&mut self.brain, weights, epsilon, hold_steps, values_wanted)?;

        let (first_step, mut ended) = (records.len(), Vec::new());
        for (player, chosen) in moves.iter().enumerate() {
            let (step, result) = self.team.step(player, chosen);
            let record =
                self.record_frame(player, kind_of(&step, recipe.env.life_loss_is_terminal()), self.team.spec.stack - 1);
            records.push(Record { action: chosen.action as u32, reward: step.reward, ..record });
            ended.extend(result.map(|result| (player, result)));
        }
        if recipe.replay.actor_priorities {
            let next_values = self.team.q_values(&mut self.brain, weights, Role::Target)?;
            for ((record, chosen), next) in
                records[first_step..].iter_mut().zip(&moves).zip(next_values.chunks(self.team.spec.actions))
            {
                (record.action_value, record.next_value) = (chosen.q_values[chosen.action], next[best_action(next)]);
            }
        }
        for &(player, _) in &ended {
            self.team.reset(player);
            self.record_stack(player, 1, &mut records);
        }
        self.link.send(records);
        metrics::counter!("dqn_actor_steps_total").increment(players as u64);

        let news = &mut crew.newsroom.workers()[self.index];
        if !ended.is_empty() && crew.round_steps == 0 {
            crew.newsroom.urgent.notify_one();
        }
        news.games.extend(ended.into_iter().map(|(_, result)| result));
        news.steps += players as u64;
        news.busy += started.elapsed();
        news.weights_updates = weights.updates;
        Ok(())
    }

    /// Starts an episode in the stream with the first `frames` of the player's stack.
    fn record_stack(&mut self, player: usize, frames: usize, records: &mut Vec<Record>) {
        self.encoders[player].restart();
        let kind = |depth| if depth == 0 { FrameKind::Start } else { FrameKind::Context };
        records.extend((0..frames).map(|depth| self.record_frame(player, kind(depth), depth)));
    }

    fn record_frame(&mut self, player: usize, kind: FrameKind, depth: usize) -> Record {
        let size = self.team.spec.frame_bytes();
        let frame = &self.team.state(player)[depth * size..][..size];
        let frame = match self.team.spec.observation {
            Observation::Pixels => self.encoders[player].encode(frame),
            Observation::Vector(_) => encode_raw(frame),
        };
        Record { lane: player as u32, kind: kind.into(), frame: frame.into(), ..Record::default() }
    }
}

fn kind_of(step: &Step, life_loss_terminal: bool) -> FrameKind {
    let cut = step.life_lost && life_loss_terminal;
    match (step.terminated, step.truncated) {
        (false, false) if cut => FrameKind::LifeLost,
        (false, false) => FrameKind::Step,
        (false, true) if !cut => FrameKind::Truncated,
        _ => FrameKind::Terminal,
    }
}

impl Crew {
    /// Blocks on `work`; `None` if the crew is stopped first.
    fn wait<T>(&self, work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
        self.runtime.block_on(self.stop.run_until_cancelled(work)).transpose()
    }

    /// What to act on, if a thread that has played `finished_round` may step.
    fn permits(&self, orders: &Orders, finished_round: u64) -> Option<(Directive, Arc<Weights>)> {
        let (directive, weights) = (orders.directive?, orders.weights.as_ref()?);
        let permitted = if self.round_steps > 0 {
            directive.round > finished_round && weights.online.version == directive.weights_version
        } else {
            directive.learner_updates.abs_diff(weights.updates) <= self.recipe.actor.max_lag_updates
        };
        permitted.then(|| (directive, weights.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_life_cuts_the_bootstrap_only_where_the_recipe_says_so_and_never_ends_the_episode() {
        let step = |terminated, truncated, life_lost| Step {
            reward: 0.0,
            terminated,
            truncated,
            life_lost,
            score_rolled_over: false,
        };
        assert_eq!(kind_of(&step(false, false, true), true), FrameKind::LifeLost);
        assert_eq!(kind_of(&step(false, false, true), false), FrameKind::Step);
        assert_eq!(kind_of(&step(false, true, false), true), FrameKind::Truncated);
        assert_eq!(kind_of(&step(false, true, true), true), FrameKind::Terminal);
        assert_eq!(kind_of(&step(true, true, false), false), FrameKind::Terminal);
    }
}
