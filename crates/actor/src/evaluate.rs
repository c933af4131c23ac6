//! Full games with fixed weights. Every game is decided on beforehand and played out, so short ones are not favoured.

use std::{sync::Arc, thread};

use anyhow::{Result, ensure};
use bytes::Bytes;
use dqn_env::{Environment, Game};
use dqn_proto::GameResult;
use dqn_qnet::{Device, Mode};
use dqn_recipe::Recipe;
use tokio_util::sync::CancellationToken;

use crate::{
    brain::{Brain, Network, Networks, Weights},
    team::Team,
};

const GAMES_AT_ONCE: usize = 16;

/// Sees the first game before each move: the environment, its Q-values, the action, and the score so far.
pub type Spectator<'a> = &'a mut (dyn FnMut(&dyn Environment, &[f32], usize, f64) -> Result<()> + Send);

pub struct EvalOptions {
    /// Game `i` has seed `seed + i`.
    pub seed: u32,
    pub threads: usize,
    pub device: Device,
    pub stop: CancellationToken,
}

/// Plays the recipe's `eval.episodes` games, and returns them in order.
pub fn evaluate(
    game: &Game,
    recipe: &Recipe,
    weights: Bytes,
    options: &EvalOptions,
    mut spectator: Option<Spectator>,
) -> Result<Vec<GameResult>> {
    let weights = Arc::new(Weights { online: Network { version: 0, file: weights }, ..Weights::default() });
    let threads = options.threads.min(recipe.eval.episodes as usize);
    let mut results = Vec::new();
    thread::scope(|scope| {
        let start = |first: usize| {
            let (episodes, weights, spectator) =
                ((first as u32..recipe.eval.episodes).step_by(threads), &weights, spectator.take());
            scope.spawn(move || play(game, recipe, weights, options, episodes, spectator))
        };
        for playing in (0..threads).map(start).collect::<Vec<_>>() {
            results.extend(playing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        anyhow::Ok(())
    })?;
    results.sort_by_key(|(episode, _)| *episode);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}

fn play(
    game: &Game,
    recipe: &Recipe,
    weights: &Arc<Weights>,
    options: &EvalOptions,
    mut episodes: impl Iterator<Item = u32>,
    mut spectator: Option<Spectator>,
) -> Result<Vec<(u32, GameResult)>> {
    let mut team = Team::new(game.spec(&recipe.env)?, options.seed);
    let mut brain = Brain::Own(Networks::new(recipe, &team.spec, options.device, Mode::Evaluate)?);
    let (mut playing, mut results, mut first_score) = (Vec::new(), Vec::new(), 0.0);
    loop {
        ensure!(!options.stop.is_cancelled(), "the evaluation was stopped");
        for episode in episodes.by_ref().take(GAMES_AT_ONCE - team.len()) {
            let seed = options.seed.wrapping_add(episode);
            team.add(game.create(&recipe.env, seed)?, seed);
            playing.push(episode);
        }
        if playing.is_empty() {
            return Ok(results);
        }
        // Always with values, so that being watched changes no random draw.
        let moves = team.choose(&mut brain, weights, |_| recipe.eval.epsilon, 1, true)?;
        if let (Some(watch), 0) = (&mut spectator, playing[0]) {
            watch(team.env(0), &moves[0].q_values, moves[0].action, first_score)?;
        }
        for (player, chosen) in moves.iter().enumerate().rev() {
            let (step, result) = team.step(player, chosen);
            first_score += if playing[player] == 0 { f64::from(step.reward) } else { 0.0 };
            if let Some(result) = result {
                results.push((playing.remove(player), result));
                team.remove(player);
            }
        }
    }
}
