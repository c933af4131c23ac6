//! The CSV: one row for each run.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::scores::{self, Score};
use super::study::{Entry, Study};
use crate::reference::human_normalised;

const FORMAT: u32 = 1;
const HEADER_START: &[u8] = b"format,protocol,agent,";

#[derive(Serialize)]
struct Row {
    format: u32,
    protocol: String,
    agent: String,
    settings: String,
    game: String,
    seed: u32,
    training_since_frames: Option<u64>,
    training_frames: Option<u64>,
    training_games: Option<usize>,
    training_score: Option<f64>,
    training_normalised: Option<f64>,
    evaluation_frames: Option<u64>,
    evaluation_games: Option<usize>,
    evaluation_score: Option<f64>,
    evaluation_normalised: Option<f64>,
    run_frames: u64,
    run_seconds: f64,
    keeps_exploring: bool,
    rolled_over_games: usize,
    run_dir: String,
}

/// The user named only the page, so the file beside it may be one of their own, or a run's.
pub fn check_replaceable(path: &Path) -> Result<()> {
    let is_ours = fs::read(path).map_or(true, |text| text.is_empty() || text.starts_with(HEADER_START));
    ensure!(is_ours, "{} is not from an earlier report and would be overwritten; choose another --out", path.display());
    Ok(())
}

pub fn render(studies: &[Study<'_>]) -> Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for study in studies {
        study.entries().try_for_each(|entry| writer.serialize(row(study, entry)))?;
    }
    Ok(writer.into_inner()?)
}

fn row(study: &Study<'_>, entry: &Entry<'_>) -> Row {
    let Entry { run, agent, training, evaluation } = *entry;
    let agent = &study.agents[agent];
    let normalised = |score: Score| human_normalised(&run.game, score.mean);
    Row {
        format: FORMAT,
        protocol: text(&study.protocol),
        agent: text(&agent.label),
        settings: text(format!("{} {}", agent.base, agent.settings.join(" ")).trim_end()),
        game: text(&run.game),
        seed: run.stored.identity.seed,
        training_since_frames: training.map(|score| score.since_frames),
        training_frames: training.map(|score| score.frames),
        training_games: training.map(|score| score.games),
        training_score: training.map(|score| score.mean),
        training_normalised: training.and_then(normalised),
        evaluation_frames: evaluation.map(|score| score.frames),
        evaluation_games: evaluation.map(|score| score.games),
        evaluation_score: evaluation.map(|score| score.mean),
        evaluation_normalised: evaluation.and_then(normalised),
        run_frames: scores::length(run),
        run_seconds: run.last_seconds(),
        keeps_exploring: agent.keeps_exploring(),
        rolled_over_games: run.rolled_over_games(),
        run_dir: text(&run.dir.to_string_lossy()),
    }
}

/// Keeps a spreadsheet from running a name as a formula.
fn text(value: &str) -> String {
    if value.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{value}") } else { value.to_owned() }
}
