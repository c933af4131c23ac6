use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use dqn_recipe::{FRAME_SIDE, Observation};
use safetensors::{Dtype, tensor::TensorView};

use crate::{args::RecipeArgs, plan::resolve_game};

/// The frames of this many actions take 1.8 GB.
const MAX_ACTIONS: usize = 250_000;
const MAX_FILE_BYTES: u64 = 16 << 20;

/// Write what the agent would see for a list of actions
#[derive(clap::Args)]
#[command(after_help = "\
The output is a safetensors file with one row for each action: frames, rewards, lives, terminated and truncated.
It starts as Gymnasium's reset(seed=N) does. After a game ends it resets and goes on.

Example:
  dqn rollout breakout --actions actions.txt --out seen.safetensors --set env.noop_max=0")]
pub struct RolloutArgs {
    /// A name from `dqn games`, a Gymnasium id, a ROM file, or cartpole
    game: String,
    /// One index into the game's minimal action set on each line; 250,000 at most
    #[arg(long, value_name = "FILE")]
    actions: PathBuf,
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u32,
    #[command(flatten)]
    recipe: RecipeArgs,
}

fn read_actions(path: &Path, choices: usize) -> Result<Vec<usize>> {
    let mut text = String::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_string(&mut text)?;
    let lines =
        text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty());
    let too_long = text.len() as u64 > MAX_FILE_BYTES || lines.clone().nth(MAX_ACTIONS).is_some();
    ensure!(!too_long, "it may hold {MAX_ACTIONS} actions and 16 MiB at most");
    let action = |(line, number): (&str, usize)| {
        let action = line.parse().ok().filter(|action| *action < choices);
        action.with_context(|| {
            format!("line {number} is {:?}, not an action from 0 to {}", format!("{line:.40}"), choices - 1)
        })
    };
    let actions: Vec<usize> = lines.map(action).collect::<Result<_>>()?;
    ensure!(!actions.is_empty(), "it holds no action");
    Ok(actions)
}

pub fn run(args: &RolloutArgs) -> Result<()> {
    let (game, config) = (resolve_game(&args.game)?, args.recipe.load()?.env);
    let spec = game.spec(&config)?;
    let actions =
        read_actions(&args.actions, spec.actions).with_context(|| format!("cannot use {}", args.actions.display()))?;
    let mut env = game.create(&config, args.seed)?;
    let [mut frames, mut rewards, mut lives, mut terminated, mut truncated] = [const { Vec::new() }; 5];
    for &action in &actions {
        let step = env.step(action);
        frames.extend_from_slice(env.frame());
        rewards.extend(step.reward.to_le_bytes());
        lives.extend(env.lives().to_le_bytes());
        terminated.push(step.terminated.into());
        truncated.push(step.truncated.into());
        if step.terminated || step.truncated {
            env.reset();
        }
    }
    let rows = actions.len();
    let frames = match spec.observation {
        Observation::Pixels => TensorView::new(Dtype::U8, vec![rows, FRAME_SIDE, FRAME_SIDE], &frames),
        Observation::Vector(length) => TensorView::new(Dtype::F32, vec![rows, length], &frames),
    };
    let tensors = [
        ("frames", frames?),
        ("rewards", TensorView::new(Dtype::F32, vec![rows], &rewards)?),
        ("lives", TensorView::new(Dtype::I32, vec![rows], &lives)?),
        ("terminated", TensorView::new(Dtype::U8, vec![rows], &terminated)?),
        ("truncated", TensorView::new(Dtype::U8, vec![rows], &truncated)?),
    ];
    let metadata = [("rollout_format".to_owned(), "1".to_owned())].into();
    dqn_store::write_atomic(&args.out, &safetensors::serialize(tensors, Some(metadata))?)
}
