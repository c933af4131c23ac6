//! `dqn bench`: each part's speed on real frames.

mod learner;
mod replay;
mod tape;

use std::time::Duration;

use anyhow::Result;
use clap::{Args, Parser, Subcommand, value_parser};
use dqn_recipe::parse_count;

use crate::{
    args::{HardwareArgs, RecipeArgs, TrainArgs},
    plan::resolve_game,
    process::{Stop, print, print_json, run_async},
    services::train_until,
};

const VARIED_GAMES: &str = "pong,breakout,space_invaders,seaquest,qbert,ms_pacman,beam_rider,enduro,asterix,battle_zone,name_this_game,riverraid";

/// Time the emulator, the replay server, the learner, or all together
#[derive(Args)]
#[command(after_help = "\
Examples:
  dqn bench env pong breakout
  dqn bench replay --json
  dqn bench learner --recipe nature --set learner.batch_size=256 --threads 2
  dqn bench train --recipe nature --seconds 30")]
pub struct BenchArgs {
    #[command(subcommand)]
    part: Part,
    /// How long to time each figure
    #[arg(long, global = true, default_value = "5", value_parser = parse_seconds)]
    seconds: Duration,
    /// Print the figures as JSON
    #[arg(long, global = true)]
    json: bool,
}

fn parse_seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

#[derive(Subcommand)]
enum Part {
    /// Preprocessed frames per second on one core, with random actions
    Env {
        #[arg(value_name = "GAME", value_delimiter = ',', default_value = VARIED_GAMES)]
        games: Vec<String>,
        #[command(flatten)]
        recipe: RecipeArgs,
    },
    /// Inserts and prioritized samples per CPU-second over gRPC, client and server together, and memory
    Replay(ReplayBench),
    /// Updates per second
    Learner(LearnerBench),
    /// Steps per second of `dqn train`, once learning has started
    Train(TrainingBench),
}

#[derive(Args)]
struct ReplayBench {
    #[arg(default_value = "ms_pacman")]
    game: String,
    /// Transitions in the table, which is filled first
    #[arg(long, value_name = "N", default_value = "1M", value_parser = parse_count)]
    capacity: u64,
    /// Simulated actors, each with 16 emulators and a connection of its own
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=4096))]
    actors: u32,
    /// Instead of sampling flat out, insert and sample this many a second, and give the cost in each tenth of the time
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    steady_rate: Option<u32>,
}

#[derive(Args)]
struct TrainingBench {
    #[arg(default_value = "pong")]
    game: String,
    #[command(flatten)]
    recipe: RecipeArgs,
    #[command(flatten)]
    hardware: HardwareArgs,
}

#[derive(Args)]
struct LearnerBench {
    #[command(flatten)]
    training: TrainingBench,
    /// Time the whole learner service, fed by a real replay server, instead of the update alone
    #[arg(long)]
    fed: bool,
    /// With --fed: this many clients fetch the weights whenever there are new ones
    #[arg(long, value_name = "N", default_value_t = 0, requires = "fed")]
    subscribers: u16,
    /// Instead of timing, give the device's largest differences from the CPU in fp32 over this many updates
    #[arg(long, value_name = "UPDATES", conflicts_with = "fed", value_parser = value_parser!(u8).range(1..=learner::BATCHES as i64))]
    compare: Option<u8>,
}

/// Each figure under a name that ends in its unit.
type Figures = Vec<(String, f64)>;

fn figures<const N: usize>(named: [(&str, f64); N]) -> Figures {
    named.map(|(name, value)| (name.to_owned(), value)).into()
}

pub fn run(args: &BenchArgs) -> Result<()> {
    let figures = match &args.part {
        Part::Env { games, recipe } => env(games, recipe, args.seconds),
        Part::Replay(bench) => run_async(async |stop| replay::run(bench, args.seconds, &stop).await),
        Part::Learner(bench) if bench.fed => run_async(async |stop| learner::fed(bench, args.seconds, &stop).await),
        Part::Learner(bench) => learner::alone(bench, args.seconds),
        Part::Train(bench) => run_async(async |stop| train(bench, args.seconds, &stop).await),
    }?;
    if args.json {
        return print_json(&serde_json::Value::from_iter(figures));
    }
    let decimals = |value: f64| {
        if value >= 100.0 {
            0
        } else if value >= 1.0 {
            2
        } else {
            6
        }
    };
    figures
        .iter()
        .try_for_each(|(name, value)| print(format!("{:48}{value:>12.*}", name.replace('_', " "), decimals(*value))))
}

fn env(games: &[String], recipe: &RecipeArgs, seconds: Duration) -> Result<Figures> {
    let (config, games) =
        (recipe.load()?.env, games.iter().map(|game| resolve_game(game)).collect::<Result<Vec<_>>>()?);
    let time = |game: &dqn_env::Game| {
        Ok((format!("{}_frames_per_second", game.name()), dqn_env::bench(game, &config, seconds.as_secs_f64())?))
    };
    let mut rates: Figures = games.iter().map(time).collect::<Result<_>>()?;
    let mean = (rates.iter().map(|(_, rate)| rate.ln()).sum::<f64>() / rates.len() as f64).exp();
    rates.extend(figures([("geometric_mean_frames_per_second", mean)]));
    Ok(rates)
}

impl TrainingBench {
    /// A run in `dir` that starts to learn soon, and neither evaluates nor ends.
    fn train_args(&self, dir: &tempfile::TempDir) -> Result<TrainArgs> {
        #[derive(Parser)]
        struct Defaults {
            #[command(flatten)]
            train: TrainArgs,
        }
        let min_size = format!("replay.min_size={}", self.recipe.load()?.replay.min_size.min(4000));
        let set =
            [&self.recipe.set[..], &[min_size, "eval.every_frames=0".into(), "run.total_frames=1000B".into()]].concat();
        Ok(TrainArgs {
            recipe: RecipeArgs { recipe: self.recipe.recipe.clone(), set },
            run_dir: Some(dir.path().to_owned()),
            hardware: HardwareArgs { device: self.hardware.device.clone(), threads: self.hardware.threads },
            ..Defaults::try_parse_from(["dqn", "--", &self.game])?.train
        })
    }
}

async fn train(bench: &TrainingBench, seconds: Duration, stop: &Stop) -> Result<Figures> {
    let dir = tempfile::tempdir()?;
    let args = bench.train_args(&dir)?;
    let mut planned = crate::plan::Planned::new(&args, true)?;
    planned.plan.learning_time = Some(seconds);
    let frames_per_step = planned.plan.spec.frames_per_step as f64;
    let summary = train_until(planned, stop).await?;
    stop.result()?;
    let (steps, ratio) = summary.steps_per_second.zip(summary.samples_per_insert).ok_or_else(too_short)?;
    Ok(figures([
        ("steps_per_second", steps),
        ("frames_per_second", steps * frames_per_step),
        ("samples_per_insert", ratio),
    ]))
}

fn too_short() -> anyhow::Error {
    anyhow::anyhow!("too few updates were made to time: give more --seconds")
}

/// CPU time of this process, on all its threads.
fn cpu_seconds() -> f64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}
