//! `dqn report`: run directories to one HTML page and a CSV.
//!
//! `runs` reads them; `study` sorts them by protocol, agent and game; `scores` and `aggregate` compare them; `curves`
//! and `chart` draw them; `page` and `table` write the two files.

mod agents;
mod aggregate;
mod chart;
mod curves;
mod game_section;
mod numbers;
mod page;
mod runs;
mod scores;
mod study;
mod table;

use std::fs;
use std::io::{self, Write};
use std::num::NonZero;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use dqn_recipe::parse_count;
use dqn_telemetry::replace_file;

use self::scores::Cutoff;

const EXAMPLES: &str = "\
Examples:
  dqn report runs
  dqn report runs/pong-quick-0 runs/sweep --out reports/pong.html
  dqn report runs/sweep --at 2M --window 1M";

/// Compare runs with each other and with published results, in one HTML page and a CSV
#[derive(Debug, Clone, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct ReportArgs {
    /// Run directories, or directories with runs anywhere inside them
    #[arg(value_name = "RUN_DIR", required = true)]
    pub runs: Vec<PathBuf>,

    /// The page to write; the CSV goes beside it, under the same name
    #[arg(long, short, value_name = "FILE.html", default_value = "report.html")]
    pub out: PathBuf,

    /// Compare scores at this many frames, leaving out shorter runs [default: each game's shortest run]
    #[arg(long, value_name = "FRAMES", value_parser = frames)]
    pub at: Option<NonZero<u64>>,

    /// Average training scores over this many frames [default: the last tenth, 1M at most, 16 games at least]
    #[arg(long, value_name = "FRAMES", value_parser = frames)]
    pub window: Option<NonZero<u64>>,
}

fn frames(text: &str) -> Result<NonZero<u64>> {
    NonZero::new(parse_count(text)?).context("it must be more than 0")
}

/// Writes the page and the CSV, and prints their paths. A run that cannot be read is an error, but the others are
/// still reported.
pub fn report(args: ReportArgs) -> Result<()> {
    report_without(&args, &[])
}

/// A report that only names the `failed` runs, whose early end would set the length at which all are compared.
pub(crate) fn report_without(args: &ReportArgs, failed: &[&Path]) -> Result<()> {
    let is_page = args.out.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("html"));
    ensure!(is_page, "--out names the page, so it must end in .html, unlike {}", args.out.display());
    let table_path = args.out.with_extension("csv");
    table::check_replaceable(&table_path)?;

    let mut dirs = runs::find(&args.runs)?;
    dirs.retain(|dir| !failed.contains(&dir.as_path()));
    let (runs, errors) = runs::read_all(&dirs);
    let unreadable: Vec<String> = errors.iter().map(|error| format!("{error:#}")).collect();
    if !runs.is_empty() {
        let cutoff = Cutoff { at: args.at.map(NonZero::get), window: args.window.map(NonZero::get) };
        let studies = study::studies(&runs, cutoff);
        let mut left_out: Vec<String> = failed.iter().map(|dir| format!("{} failed", dir.display())).collect();
        left_out.extend_from_slice(&unreadable);
        for note in studies.iter().flat_map(|study| &study.notes) {
            tracing::warn!("{note}");
        }
        if let Some(dir) = args.out.parent() {
            fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
        }
        replace_file(&args.out, page::render(&studies, &left_out).as_bytes())?;
        replace_file(&table_path, &table::render(&studies)?)?;
        // The files are the result; nobody need be listening for their names.
        let _ = writeln!(io::stdout(), "{}\n{}", args.out.display(), table_path.display());
    }
    ensure!(errors.is_empty(), "left out {} of {} runs:\n  {}", errors.len(), dirs.len(), unreadable.join("\n  "));
    ensure!(!runs.is_empty(), "there is no run to report on");
    Ok(())
}
