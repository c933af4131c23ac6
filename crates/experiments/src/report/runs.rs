//! Finding run directories and reading them.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, bail, ensure};
use dqn_recipe::StoredRecipe;
use dqn_telemetry::{Episode, Evaluation, Row, RunRecord, read_rows};

/// Far beyond any game's counter or any run's seconds, and small enough that no sum of squares overflows.
const MAX_MAGNITUDE: f64 = 1e18;

pub struct Run {
    pub dir: PathBuf,
    /// The recorded game, with its ROM's hash if another ROM goes by the same name.
    pub game: String,
    pub record: RunRecord,
    pub stored: StoredRecipe,
    /// In order of frames, like `evaluations`.
    pub episodes: Vec<Episode>,
    pub evaluations: Vec<Evaluation>,
}

impl Run {
    fn read(dir: &Path) -> Result<Self> {
        // First, since it says whether this release can read the rest.
        let record = RunRecord::read(dir)?;
        Ok(Self {
            dir: dir.to_owned(),
            game: record.game.clone(),
            record,
            stored: StoredRecipe::read(dir)?,
            episodes: sorted_rows(dir, |row: &Episode| (row.frames, row.seconds, row.score))?,
            evaluations: sorted_rows(dir, |row: &Evaluation| (row.frames, row.seconds, row.mean))?,
        })
    }

    /// The frame count of the last game or evaluation; 0 before the first.
    pub fn last_frames(&self) -> u64 {
        self.episodes.last().map(|row| row.frames).max(self.evaluations.last().map(|row| row.frames)).unwrap_or(0)
    }

    pub fn last_seconds(&self) -> f64 {
        let seconds = self.episodes.iter().map(|row| row.seconds);
        seconds.chain(self.evaluations.iter().map(|row| row.seconds)).fold(0.0, f64::max)
    }

    pub fn rolled_over_games(&self) -> usize {
        self.episodes.iter().filter(|episode| episode.score_rolled_over).count()
    }

    pub fn machine(&self) -> String {
        format!("{}, {} cores, {}", self.record.hardware.cpu, self.record.hardware.cores, self.record.device)
    }
}

/// A run that has only just started, or never evaluates, may lack the file.
fn sorted_rows<R: Row>(dir: &Path, frames_seconds_score: fn(&R) -> (u64, f64, f64)) -> Result<Vec<R>> {
    let path = dir.join(R::FILE);
    let mut rows = if path.exists() { read_rows(dir)? } else { Vec::new() };
    for (frames, seconds, score) in rows.iter().map(frames_seconds_score) {
        if !(score.abs() < MAX_MAGNITUDE && (0.0..MAX_MAGNITUDE).contains(&seconds)) {
            bail!("{}: the row at {frames} frames has score {score:?} after {seconds:?} seconds", path.display());
        }
    }
    rows.sort_by_key(|row| frames_seconds_score(row).0);
    Ok(rows)
}

/// Every run directory in or under `roots`, once.
pub fn find(roots: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for root in roots {
        let before = found.len();
        search(root, &mut HashSet::new(), &mut found)?;
        ensure!(
            found.len() > before,
            "{} holds no run: there is no {} in or under it",
            root.display(),
            RunRecord::FILE
        );
    }
    let mut seen = HashSet::new();
    Ok(found.into_iter().filter(|(real, _)| seen.insert(real.clone())).map(|(_, dir)| dir).collect())
}

/// Collects each run's real path and the path as the user knows it. `visited` ends loops of links.
fn search(dir: &Path, visited: &mut HashSet<PathBuf>, found: &mut Vec<(PathBuf, PathBuf)>) -> Result<()> {
    let cannot_read = || format!("cannot read the directory {}", dir.display());
    let real = dir.canonicalize().with_context(cannot_read)?;
    if !visited.insert(real.clone()) {
        return Ok(());
    }
    if dir.join(RunRecord::FILE).exists() {
        found.push((real, dir.to_owned()));
        return Ok(());
    }
    let list = || fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>();
    let mut entries = list().with_context(cannot_read)?;
    entries.sort();
    // A mounted volume's lost+found is closed to its user.
    let mut inner = entries.iter().filter(|entry| entry.is_dir() && !entry.ends_with("lost+found"));
    inner.try_for_each(|entry| search(entry, visited, found))
}

/// The runs that can be read, and why the others cannot.
pub fn read_all(dirs: &[PathBuf]) -> (Vec<Run>, Vec<Error>) {
    let (mut runs, mut errors) = (Vec::new(), Vec::new());
    for dir in dirs {
        match Run::read(dir) {
            Ok(run) => runs.push(run),
            Err(error) => errors.push(error),
        }
    }
    tell_roms_apart(&mut runs);
    (runs, errors)
}

fn tell_roms_apart(runs: &mut [Run]) {
    let mut roms: HashMap<String, HashSet<String>> = HashMap::new();
    for run in runs.iter() {
        roms.entry(run.game.clone()).or_default().extend(run.record.rom_sha256.clone());
    }
    for run in runs.iter_mut().filter(|run| roms[&run.game].len() > 1) {
        run.game = format!("{} (ROM {:.8})", run.game, run.record.rom_sha256.as_deref().unwrap_or("unknown"));
    }
}
