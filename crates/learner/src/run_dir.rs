//! The run directory: whose it is, and where each file goes.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};
use dqn_recipe::StoredRecipe;
use dqn_store::{lock_dir, write_atomic};
use dqn_telemetry::{Episode, Evaluation, Row, RunRecord};

/// Locked for as long as this lives.
pub struct RunDir {
    path: PathBuf,
    /// What was there before, if this process began the run.
    before: Option<Vec<PathBuf>>,
    created: bool,
    _lock: File,
}

impl RunDir {
    pub const MODEL: &str = "model.safetensors";
    pub const BEST_MODEL: &str = "best.safetensors";
    pub const ROM: &str = "rom.bin";
    const CHECKPOINTS: &str = "checkpoints";

    /// The run at `path`, or `None` if one can begin there. Changes nothing.
    pub fn inspect(path: &Path) -> Result<Option<StoredRecipe>> {
        if path.join(StoredRecipe::FILE).exists() {
            return Ok(Some(StoredRecipe::read(path)?));
        }
        let ours = [
            Self::MODEL,
            Self::BEST_MODEL,
            Self::ROM,
            Self::CHECKPOINTS,
            RunRecord::FILE,
            Episode::FILE,
            Evaluation::FILE,
        ];
        if let Some(name) = ours.iter().find(|name| path.join(name).exists()) {
            bail!(
                "{} holds {name} but no {}, so it is not a run to resume; choose another --run-dir",
                path.display(),
                StoredRecipe::FILE
            );
        }
        Ok(None)
    }

    /// Takes the directory, and writes what describes the run.
    pub fn open(path: &Path, run: &StoredRecipe, record: &RunRecord, rom: Option<&[u8]>) -> Result<Self> {
        let (created, lock) = (!path.exists(), lock_dir(path)?);
        let stored = Self::inspect(path)?;
        if stored.as_ref().is_some_and(|stored| stored.identity != run.identity) {
            bail!("another process has just begun a run in {}", path.display());
        }
        let dir = Self { path: path.to_owned(), before: stored.is_none().then(|| entries(path)), created, _lock: lock };
        let write = || {
            if stored.as_ref().is_none_or(|stored| stored.recipe.run.total_frames < run.recipe.run.total_frames) {
                write_atomic(&path.join(StoredRecipe::FILE), run.to_toml().as_bytes())?;
            }
            for (name, bytes) in [(RunRecord::FILE, Some(record.to_json().as_bytes())), (Self::ROM, rom)] {
                bytes
                    .filter(|_| !path.join(name).exists())
                    .map(|bytes| write_atomic(&path.join(name), bytes))
                    .transpose()?;
            }
            Ok(())
        };
        write().inspect_err(|_| dir.discard_if_new()).map(|()| dir)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn checkpoints(&self) -> PathBuf {
        self.path.join(Self::CHECKPOINTS)
    }

    /// Takes back a run that this process began and that never got going.
    pub(crate) fn discard_if_new(&self) {
        let Some(before) = &self.before else { return };
        for path in entries(&self.path).iter().filter(|path| !before.contains(path)) {
            _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
        }
        if self.created {
            _ = fs::remove_dir(&self.path);
        }
    }
}

fn entries(dir: &Path) -> Vec<PathBuf> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}
