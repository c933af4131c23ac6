//! The command line.

use std::{num::NonZeroUsize, path::PathBuf, thread};

use anyhow::Result;
use clap::{Args, Parser, Subcommand, value_parser};
use dqn_proto::{MAX_EMULATORS, Tls};
use dqn_qnet::Device;
use dqn_recipe::{Recipe, parse_count};
use dqn_telemetry::LogFormat;

use crate::{bench::BenchArgs, eval::EvalArgs, rollout::RolloutArgs, status::StatusArgs};

pub const DEFAULT_RECIPE: &str = "quick";
const REPLAY_ADDRESS: &str = "127.0.0.1:7001";
pub const LEARNER_ADDRESS: &str = "127.0.0.1:7002";

/// Deep Q-learning from pixels, on one machine or many
#[derive(Parser)]
#[command(
    name = "dqn",
    version,
    after_help = "\
Examples:
  dqn train pong --until-score 18      learn Pong; the same command resumes
  dqn eval runs/pong-quick-0           score what it learned
  dqn train --help                     each command has its own examples

Results go to standard output and logs to standard error. RUST_LOG sets the level."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// text or json
    #[arg(
        long,
        global = true,
        env = "DQN_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text",
        display_order = 100
    )]
    pub log_format: LogFormat,
}

#[derive(Subcommand)]
pub enum Command {
    /// Train on a game, with all three services in this process
    #[command(after_help = "\
Examples:
  dqn train pong --until-score 18
  dqn train breakout --recipe nature --frames 10M --seed 1
  dqn train qbert --set env.sticky_actions=0.25 --set env.noop_max=0 --run-dir runs/sticky
  dqn train cartpole --frames 50k --deterministic

Ctrl-C writes a checkpoint, and the same command resumes from it.")]
    Train(TrainArgs),
    /// Run the replay server
    #[command(after_help = "Example:\n  dqn replay --listen 0.0.0.0:7001 --tls tls --data-dir replay-data")]
    Replay(ReplayArgs),
    /// Run the learner, which owns the run
    #[command(after_help = "Example:\n  dqn learner pong --listen 0.0.0.0:7002 --replay replay-host:7001 --tls tls")]
    Learner(LearnerArgs),
    /// Run an actor, which gets its game and recipe from the learner
    #[command(
        after_help = "Example:\n  dqn actor --learner learner-host:7002 --replay replay-host:7001 --tls tls --envs 64"
    )]
    Actor(ActorArgs),
    Status(StatusArgs),
    Eval(EvalArgs),
    Rollout(RolloutArgs),
    /// Print a recipe, with every key explained, as a file for --recipe
    #[command(after_help = "Example:\n  dqn config --recipe nature --set learner.double_q=true > double.toml")]
    Config(RecipeArgs),
    /// List the Atari games; `cartpole` and ROM files work too
    Games,
    /// List the built-in recipes
    Recipes,
    Sweep(dqn_experiments::SweepArgs),
    Report(dqn_experiments::ReportArgs),
    Bench(BenchArgs),
    /// Make the TLS files with which services on different machines trust each other
    #[command(after_help = "Example:\n  dqn keygen tls && scp -rp tls actor-host:")]
    Keygen {
        dir: PathBuf,
    },
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  dqn completions bash > ~/.local/share/bash-completion/completions/dqn")]
    Completions {
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
pub struct RecipeArgs {
    /// A built-in recipe or a TOML file [default: quick]
    #[arg(long, value_name = "NAME|FILE")]
    pub recipe: Option<String>,
    /// Change one key of the recipe; repeatable
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
}

impl RecipeArgs {
    pub fn name(&self) -> &str {
        self.recipe.as_deref().unwrap_or(DEFAULT_RECIPE)
    }

    pub fn load(&self) -> Result<Recipe> {
        Ok(Recipe::load(self.name(), &self.set)?)
    }
}

#[derive(Args)]
pub struct HardwareArgs {
    /// auto, cpu, cuda or cuda:N
    #[arg(long, default_value = "auto")]
    pub device: String,
    /// Cores to use [default: all]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,
}

impl HardwareArgs {
    pub fn device(&self) -> Result<Device> {
        Device::resolve(&self.device)
    }

    pub fn cores(&self) -> usize {
        self.threads.map_or_else(all_cores, usize::from)
    }
}

pub fn all_cores() -> usize {
    thread::available_parallelism().map_or(1, NonZeroUsize::get)
}

#[derive(Args)]
pub struct TlsArgs {
    /// Use mutual TLS with the files from `dqn keygen`; needed to listen beyond this machine
    #[arg(long = "tls", env = "DQN_TLS", value_name = "DIR")]
    pub dir: Option<PathBuf>,
}

impl TlsArgs {
    pub fn read(&self) -> Result<Option<Tls>> {
        self.dir.as_deref().map(Tls::read).transpose()
    }
}

#[derive(Args)]
pub struct ServingArgs {
    #[command(flatten)]
    pub tls: TlsArgs,
    /// Serve /metrics, /live and /ready here: plain HTTP on loopback, under --tls elsewhere; repeatable
    #[arg(long, env = "DQN_METRICS", value_name = "ADDR", value_delimiter = ',')]
    pub metrics: Vec<String>,
}

#[derive(Args)]
pub struct TrainArgs {
    /// A name from `dqn games`, a Gymnasium id, a ROM file, or cartpole
    pub game: String,
    #[command(flatten)]
    pub recipe: RecipeArgs,
    /// [default: 0]
    #[arg(long, value_name = "N")]
    pub seed: Option<u32>,
    /// Stop after this many frames, such as 500k or 10M [default: the recipe's]
    #[arg(long, value_name = "N", value_parser = parse_count)]
    pub frames: Option<u64>,
    /// Stop once the mean of the last 16 training games reaches this
    #[arg(long, value_name = "SCORE", allow_negative_numbers = true)]
    pub until_score: Option<f64>,
    /// Where the run is kept [default: runs/GAME-RECIPE-SEED]
    #[arg(long, value_name = "DIR")]
    pub run_dir: Option<PathBuf>,
    /// The same weights every time, for a seed and thread count on one machine; `train` only
    #[arg(long)]
    pub deterministic: bool,
    /// Start from this model.safetensors instead of random weights
    #[arg(long, value_name = "WEIGHTS")]
    pub init_from: Option<PathBuf>,
    #[command(flatten)]
    pub hardware: HardwareArgs,
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub serving: ServingArgs,
}

#[derive(Args)]
pub struct ReplayArgs {
    #[arg(long, value_name = "ADDR", default_value = REPLAY_ADDRESS)]
    pub listen: String,
    /// Keep checkpoints here, so that the replay survives a restart
    #[arg(long, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    #[command(flatten)]
    pub serving: ServingArgs,
}

#[derive(Args)]
pub struct LearnerArgs {
    #[arg(long, value_name = "ADDR", default_value = LEARNER_ADDRESS)]
    pub listen: String,
    #[arg(long, value_name = "ADDR", default_value = REPLAY_ADDRESS)]
    pub replay: String,
    #[command(flatten)]
    pub train: TrainArgs,
}

#[derive(Args)]
pub struct ActorArgs {
    #[arg(long, value_name = "ADDR", default_value = LEARNER_ADDRESS)]
    pub learner: String,
    #[arg(long, value_name = "ADDR", default_value = REPLAY_ADDRESS)]
    pub replay: String,
    /// Emulators to run [default: the recipe's actor.envs]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_EMULATORS)))]
    pub envs: Option<u32>,
    #[command(flatten)]
    pub hardware: HardwareArgs,
    #[command(flatten)]
    pub serving: ServingArgs,
}
