//! Real frames from random play, and simulated actors that send them round and round.

use std::sync::Arc;

use anyhow::{Result, ensure};
use dqn_actor::Link;
use dqn_env::Game;
use dqn_proto::{FrameKind, InsertHello, Peer, Record, Run, codec::Encoder};
use dqn_recipe::{EnvConfig, EnvSpec, Observation};
use rand::{RngExt, SeedableRng, rngs::StdRng};

const STEPS: usize = 8000;
pub const LANES: usize = 16;

pub struct Take {
    pub frame: Vec<u8>,
    pub kind: FrameKind,
    pub action: u32,
    pub reward: f32,
}

pub struct Tape {
    pub spec: EnvSpec,
    /// Whole episodes, so that the end joins up with the start.
    pub takes: Vec<Take>,
}

impl Tape {
    pub fn record(game: &Game, config: &EnvConfig) -> Result<Self> {
        let (spec, mut env, mut rng) = (game.spec(config)?, game.create(config, 0)?, StdRng::seed_from_u64(0));
        ensure!(spec.observation == Observation::Pixels, "this benchmark needs an Atari game");
        let mut takes = Vec::new();
        while takes.len() < STEPS {
            takes.push(Take { frame: env.frame().to_vec(), kind: FrameKind::Start, action: 0, reward: 0.0 });
            while takes.last().is_some_and(|take| !take.kind.ends_episode()) {
                let action = rng.random_range(0..spec.actions);
                let step = env.step(action);
                let ended = step.terminated || step.truncated || takes.len() >= STEPS;
                let kind = if ended { FrameKind::Terminal } else { FrameKind::Step };
                takes.push(Take { frame: env.frame().to_vec(), kind, action: action as u32, reward: step.reward });
            }
            env.reset();
        }
        Ok(Self { spec, takes })
    }

    /// Compresses and inserts as an actor does, as fast as the replay server allows, until dropped.
    pub async fn play(self: Arc<Self>, replay: Peer, run: Run) -> Result<()> {
        let hello =
            InsertHello { run: Some(run), lanes: LANES as u32, chunk_steps: LANES as u32, ..InsertHello::default() };
        let mut link = Link::new(replay, hello);
        let mut lanes: [_; LANES] =
            std::array::from_fn(|_| (rand::random_range(0..self.takes.len()), false, Encoder::default()));
        loop {
            link.credit().await?;
            let records = lanes.iter_mut().zip(0..).map(|((place, in_episode, encoder), lane)| {
                let Take { frame, kind, action, reward } = &self.takes[*place];
                let kind = if *in_episode { *kind } else { FrameKind::Start };
                if kind == FrameKind::Start {
                    encoder.restart();
                }
                (*place, *in_episode) = ((*place + 1) % self.takes.len(), !kind.ends_episode());
                Record {
                    lane,
                    kind: kind.into(),
                    action: *action,
                    reward: *reward,
                    frame: encoder.encode(frame).into(),
                    ..Record::default()
                }
            });
            link.send(records.collect());
        }
    }
}
