//! One run's checkpoints on disk. Number N is three files: `frames-N` with the segments that are new since the last,
//! `table-N` with all else, and `needs-N`, written last, with the numbers of the frame files that it refers to.

use std::{collections::BTreeSet, path::Path, sync::Arc};

use anyhow::{Context, Result};
use dqn_proto::TableSpec;
use dqn_store::Series;

use crate::core::{Frames, Replay, Snapshot};

const FORMAT: u32 = 1;

#[derive(Clone)]
pub struct Checkpoints {
    frames: Series,
    tables: Series,
    needs: Series,
}

impl Checkpoints {
    pub fn new(dir: &Path) -> Self {
        let series = |kind| Series::new(dir, kind, FORMAT);
        Self { frames: series("frames"), tables: series("table"), needs: series("needs") }
    }

    /// The whole checkpoints, newest first.
    pub fn numbers(&self) -> Result<Vec<u64>> {
        self.needs.numbers()
    }

    /// Writes checkpoint `number`, and only then deletes those that are not in `keep`.
    pub fn write(&self, number: u64, mut snapshot: Snapshot, new_frames: &[Arc<Frames>], keep: &[u64]) -> Result<()> {
        let needs = snapshot.files();
        self.frames.write(number, &new_frames)?;
        self.tables.write(number, &snapshot)?;
        self.needs.write(number, &needs)?;

        let kept = |other| other == number || keep.contains(&other);
        let others = keep.iter().filter_map(|&other| self.needs.read::<Vec<u64>>(other).ok());
        let needed: BTreeSet<u64> = others.flatten().chain(needs).collect();
        self.needs.retain(kept)?;
        self.tables.retain(kept)?;
        self.frames.retain(|file| needed.contains(&file))
    }

    /// The newest checkpoint up to `newest` that can be read, with its number.
    pub fn restore(&self, spec: TableSpec, epoch: u64, newest: u64) -> Result<Option<(u64, Replay)>> {
        self.needs.newest_readable(newest, |number| {
            let mut snapshot: Snapshot = self.tables.read(number)?;
            let files = snapshot.files().into_iter().map(|file| Ok((file, self.frames.read(file)?)));
            let files = files.collect::<Result<_>>()?;
            let restored = snapshot.attach(&files).and_then(|()| Replay::new(spec, epoch)?.restore(snapshot));
            restored.with_context(|| format!("cannot use {}", self.tables.path(number).display()))
        })
    }
}
