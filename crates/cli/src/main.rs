//! The `dqn` command: it parses, wires the crates together, and prints.

mod args;
mod bench;
mod eval;
mod plan;
mod process;
mod rollout;
mod services;
mod status;
mod video;

use std::{io, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, Parser};
use dqn_env::Game;

use crate::{
    args::{Cli, Command},
    process::{Stopped, print},
};

/// It also replaces `malloc`, for libtorch. glibc's cannot reuse aligned blocks that lie between small ones, so it grows.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let Cli { command, log_format } = Cli::parse();
    let Err(error) = dqn_telemetry::init_logging(log_format).and_then(|()| run(command)) else {
        return ExitCode::SUCCESS;
    };
    if let Some(stopped) = error.downcast_ref::<Stopped>() {
        return stopped.exit_code().into();
    }
    process::print_error(&error, log_format);
    error.downcast_ref::<dqn_experiments::Interrupted>().map_or(ExitCode::FAILURE, |sweep| sweep.exit_code().into())
}

fn run(command: Command) -> Result<()> {
    dqn_experiments::stop_with_sweep()?;
    match command {
        Command::Train(args) => services::train(&args),
        Command::Replay(args) => services::replay(args),
        Command::Learner(args) => services::learner(&args),
        Command::Actor(args) => services::actor(&args),
        Command::Status(args) => status::run(&args),
        Command::Eval(args) => eval::run(&args),
        Command::Rollout(args) => rollout::run(&args),
        Command::Bench(args) => bench::run(&args),
        Command::Config(recipe) => print(recipe.load()?.to_toml().trim_end()),
        Command::Games => print(dqn_env::games().join("\n")),
        Command::Recipes => {
            let lines =
                dqn_recipe::BUILTIN.map(|(name, text)| format!("{name:9}{}", dqn_recipe::builtin_summary(text)));
            print(lines.join("\n"))
        }
        Command::Sweep(args) => {
            let resolve = |text: &str| Ok(Game::resolve(text)?.name().to_owned());
            dqn_experiments::sweep(args, &std::env::current_exe()?, &resolve)
        }
        Command::Report(args) => dqn_experiments::report(args),
        Command::Keygen { dir } => {
            let done = if dqn_proto::generate_keys(&dir)? { "wrote" } else { "kept" };
            print(format!("{done} the TLS files in {}; give every service a copy, with --tls", dir.display()))
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "dqn", &mut script);
            print(io::read_to_string(&script[..])?)
        }
    }
}
