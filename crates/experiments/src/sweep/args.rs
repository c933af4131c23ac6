//! The command line of `dqn sweep`.

use std::num::NonZero;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use dqn_recipe::parse_count;

const EXAMPLES: &str = "\
Examples:
  dqn sweep pong breakout --seeds 1-2 --vary learner.double_q=false,true
  dqn sweep atari5 --recipe quick,rainbow --frames 10M --dir runs/atari5
  dqn sweep atari57 --jobs 8 --device cuda:0,cuda:1 --dry-run

Ctrl-C stops a sweep, and the same command takes it up again.";

/// Train on every combination of games, seeds, recipes and settings, then write a report
#[derive(Debug, Clone, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct SweepArgs {
    /// Games, ROM files, or the sets atari5, atari49 and atari57
    #[arg(value_name = "GAME", required = true)]
    pub games: Vec<String>,

    /// Seeds, as a list with ranges: 1-5 or 0,7,10-12
    #[arg(long, alias = "seed", value_name = "LIST", default_value = "1-3", value_delimiter = ',')]
    #[arg(value_parser = seed_range)]
    pub seeds: Vec<RangeInclusive<u32>>,

    /// Built-in recipes or recipe files; repeat it or use commas
    #[arg(long, value_name = "NAME|FILE", default_value = "quick")]
    pub recipe: Vec<String>,

    /// Change a recipe key in every run; repeatable
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,

    /// Try each of these values; repeat it for a grid
    #[arg(long, value_name = "KEY=V1,V2")]
    pub vary: Vec<String>,

    /// Frames in each run, such as 10M [default: the recipe's]
    #[arg(long, value_name = "N", value_parser = parse_count)]
    pub frames: Option<u64>,

    /// End a run once the mean of its last 16 training games reaches this
    #[arg(long, value_name = "SCORE", allow_negative_numbers = true, value_parser = score)]
    pub until_score: Option<f64>,

    /// Runs at a time, sharing the cores equally [default: half the cores, at least 2]
    #[arg(long, short, value_name = "N")]
    pub jobs: Option<NonZero<usize>>,

    /// auto, cpu or cuda[:N]; a list is dealt out among the jobs
    #[arg(long, value_name = "LIST", default_value = "auto", value_delimiter = ',', value_parser = device)]
    pub device: Vec<String>,

    /// Make each run repeatable bit for bit, given the same number of threads
    #[arg(long)]
    pub deterministic: bool,

    /// Where the runs, their logs and the report go
    #[arg(long, value_name = "DIR", default_value = "runs/sweep")]
    pub dir: PathBuf,

    /// Check everything and print the commands, but start nothing
    #[arg(long)]
    pub dry_run: bool,
}

fn seed_range(text: &str) -> Result<RangeInclusive<u32>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("expected a seed such as 7, or a rising range such as 1-5, which includes both ends"),
    }
}

fn score(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|score: &f64| score.is_finite()).ok_or("expected a score such as 18 or -5.5")
}

/// Only the spelling: whether the device exists is for each run to find out.
fn device(text: &str) -> Result<String, &'static str> {
    let name = text.trim().to_ascii_lowercase();
    let is_numbered = name.strip_prefix("cuda:").is_some_and(|number| number.parse::<u16>().is_ok());
    let is_known = is_numbered || matches!(name.as_str(), "auto" | "cpu" | "cuda");
    is_known.then_some(name).ok_or("expected auto, cpu, cuda or cuda:N")
}
