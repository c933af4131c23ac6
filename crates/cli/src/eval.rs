use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use dqn_actor::{EvalOptions, Spectator};
use dqn_experiments::{reference::human_normalised, stats::mean_interval};
use dqn_learner::RunDir;
use dqn_recipe::StoredRecipe;
use serde::Serialize;

use crate::{
    args::HardwareArgs,
    plan::{game_of, read},
    process::{print, print_json},
    video::Video,
};

/// Play full games with a run's weights
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  dqn eval runs/pong-quick-0 --episodes 30
  dqn eval runs/pong-quick-0 --best --episodes 1 --video pong.gif
  dqn eval runs/pong-quick-0 --set env.sticky_actions=0.25 --set env.noop_max=0 --json")]
pub struct EvalArgs {
    run_dir: PathBuf,
    /// Games to play [default: the recipe's eval.episodes]
    #[arg(long, value_name = "N")]
    episodes: Option<u32>,
    /// Game i is played with this seed plus i. Evaluation beside training uses 0
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    seed: u32,
    /// Use the best weights of the periodic evaluations instead of the last
    #[arg(long)]
    best: bool,
    /// Change a key under env or eval; repeatable
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Record the first game with its Q-values, as .gif, or as .mp4 through ffmpeg
    #[arg(long, value_name = "FILE")]
    video: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    hardware: HardwareArgs,
}

#[derive(Serialize)]
struct Scores {
    game: String,
    protocol: String,
    epsilon: f64,
    scores: Vec<f64>,
    mean: f64,
    /// The mean's 95% confidence interval.
    interval: Option<(f64, f64)>,
    /// 0 for random play and 1 for a human's.
    human_normalised: Option<f64>,
    /// Games cut at the frame limit. They count.
    truncated: usize,
    /// Games whose score counter rolled over. They are not among `scores`.
    rolled_over: usize,
}

pub fn run(args: &EvalArgs) -> Result<()> {
    let StoredRecipe { identity, recipe: trained } = StoredRecipe::read(&args.run_dir)?;
    let episodes = args.episodes.map(|episodes| format!("eval.episodes={episodes}"));
    let recipe = trained.clone().with_overrides(&args.set)?.with_overrides(episodes.as_slice())?;
    for key in trained.differences(&recipe).into_iter().map(|difference| difference.key) {
        let changeable = ["env.", "eval.", "network.precision"].iter().any(|prefix| key.starts_with(prefix));
        ensure!(changeable && key != "env.stack_steps", "{key} cannot be changed for an evaluation");
    }
    let game = game_of(&args.run_dir, &identity)?;
    let file = args.run_dir.join(if args.best { RunDir::BEST_MODEL } else { RunDir::MODEL });
    ensure!(
        !args.best || file.exists(),
        "this run has no best weights: it has not reached eval.every_frames, or that is 0"
    );
    let (weights, device) = (read(&file)?.into(), args.hardware.device()?);
    let options = EvalOptions { seed: args.seed, threads: args.hardware.cores(), device, stop: Default::default() };

    let frames_per_step = game.spec(&recipe.env)?.frames_per_step;
    let mut video = args.video.as_deref().map(|path| Video::new(path, frames_per_step)).transpose()?;
    let mut record = video
        .as_mut()
        .map(|video| |env: &dyn dqn_env::Environment, q: &[f32], action, score| video.add(env, q, action, score));
    let games =
        dqn_actor::evaluate(&game, &recipe, weights, &options, record.as_mut().map(|record| record as Spectator));
    let games = games.with_context(|| format!("cannot evaluate {}", file.display()))?;
    video.map(Video::finish).transpose()?;

    let scores: Vec<f64> = games.iter().filter(|game| !game.score_rolled_over).map(|game| game.score).collect();
    ensure!(!scores.is_empty(), "the score counter rolled over in every game, so there is no score to give");
    let mean = scores.iter().sum::<f64>() / scores.len() as f64;
    let result = Scores {
        protocol: recipe.env.protocol(),
        epsilon: recipe.eval.epsilon,
        mean,
        interval: mean_interval(&scores),
        human_normalised: human_normalised(&identity.game, mean),
        truncated: games.iter().filter(|game| game.truncated).count(),
        rolled_over: games.len() - scores.len(),
        game: identity.game,
        scores,
    };
    if args.json { print_json(&result) } else { print(result.describe()) }
}

impl Scores {
    fn describe(&self) -> String {
        let Self { game, protocol, epsilon, mean, .. } = self;
        let scores: Vec<String> = self.scores.iter().map(f64::to_string).collect();
        let interval = self.interval.map_or_default(|(low, high)| format!(", 95% interval {low:.1} to {high:.1}"));
        let games = if scores.len() == 1 { "game" } else { "games" };
        let lines = [
            Some(format!("{game}: mean {mean:.1} over {} {games}{interval}", scores.len())),
            Some(format!("protocol {protocol}, epsilon {epsilon}")),
            self.human_normalised.map(|share| format!("human-normalised {:.0}%", 100.0 * share)),
            Some(format!("scores {}", scores.join(" "))),
            (self.truncated > 0).then(|| format!("{} were cut at the frame limit", self.truncated)),
            (self.rolled_over > 0)
                .then(|| format!("{} more are left out: their score counter rolled over", self.rolled_over)),
        ];
        lines.into_iter().flatten().collect::<Vec<_>>().join("\n")
    }
}
