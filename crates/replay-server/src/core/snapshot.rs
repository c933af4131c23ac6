//! The table as a checkpoint holds it. Frames are kept apart, so that each is written once.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result, ensure};
use dqn_proto::TableSpec;
use prost::Message;
use serde::{Deserialize, Serialize};

use super::{
    Replay, Stream,
    limiter::Limiter,
    segments::{Frames, Saved},
    table::{Contents, Table},
};

#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    spec: Vec<u8>,
    contents: Contents,
    weights: Vec<f32>,
    owed: f64,
    inserted_steps: u64,
    streams: BTreeMap<u64, Stream>,
}

impl Snapshot {
    /// The frame files that this refers to, in order.
    pub fn files(&mut self) -> Vec<u64> {
        let mut files: Vec<u64> =
            self.contents.segments.iter_mut().filter_map(|segment| Some(segment.saved?.file)).collect();
        files.sort_unstable();
        files.dedup();
        files
    }

    /// Gives each segment its frames from `files`.
    pub fn attach(&mut self, files: &BTreeMap<u64, Vec<Arc<Frames>>>) -> Result<()> {
        for segment in self.contents.segments.iter_mut() {
            let frames = segment.saved.and_then(|Saved { file, index }| files.get(&file)?.get(index as usize));
            segment.frames = frames.context("a segment's frames are missing")?.clone();
        }
        Ok(())
    }
}

impl Replay {
    /// A snapshot, and the frames that are in no earlier file, which must be saved as `file`. Copies no frame.
    pub fn snapshot(&mut self, file: u64) -> (Snapshot, Vec<Arc<Frames>>) {
        let mut unsaved = Vec::new();
        // A number is used again after a failed write.
        let is_unsaved = |saved: Option<Saved>| saved.is_none_or(|saved| saved.file >= file);
        for segment in self.table.contents.segments.iter_mut().filter(|segment| is_unsaved(segment.saved)) {
            segment.saved = Some(Saved { file, index: unsaved.len() as u32 });
            unsaved.push(segment.frames.clone());
        }
        let Table { spec, contents, weights } = &self.table;
        let snapshot = Snapshot {
            spec: spec.encode_to_vec(),
            contents: contents.clone(),
            weights: weights.as_ref().map_or_default(|tree| tree.leaves()[..contents.ring.len()].to_vec()),
            owed: self.limiter.owed,
            inserted_steps: self.inserted_steps,
            streams: self.streams.clone(),
        };
        (snapshot, unsaved)
    }

    /// The write of `file` failed: its frames go into the next one.
    pub fn forget_file(&mut self, file: u64) {
        self.table
            .contents
            .segments
            .iter_mut()
            .for_each(|segment| _ = segment.saved.take_if(|saved| saved.file == file));
    }

    /// Takes the place of an empty table. The snapshot must have come from disk and have its frames attached.
    pub fn restore(mut self, snapshot: Snapshot) -> Result<Self> {
        const UNSOUND: &str = "its parts do not fit together";
        let Snapshot { spec, mut contents, weights, owed, inserted_steps, streams } = snapshot;
        let spec = TableSpec::decode(&spec[..])?;
        ensure!(spec == self.table.spec, "it holds a table with other settings");
        let (size, stack) = (contents.ring.len(), spec.stack as usize);
        ensure!(
            contents.segments.rebuild()
                && size as u64 == contents.next_key.min(spec.capacity)
                && weights.len() == if spec.priority_exponent > 0.0 { size } else { 0 }
                && weights.iter().chain([&contents.highest_priority]).all(|weight| weight.is_finite() && *weight > 0.0)
                && (owed == 0.0 || (owed.is_finite() && owed > 0.0 && size > 0))
                && streams.values().all(|stream| stream.lanes.len() == stream.rules.len()),
            UNSOUND
        );
        let mut table = Table::new(spec, contents, &weights);
        let lanes = streams.values().flat_map(|stream| stream.lanes.iter().flatten());
        let pending = lanes.map(|lane| lane.sound_pending(&table)).collect::<Option<Vec<_>>>().context(UNSOUND)?;
        let Contents { segments, ring, .. } = &mut table.contents;
        ensure!(ring.iter().all(|transition| transition.steps > 0), UNSOUND);
        for transition in ring.iter().chain(&pending) {
            let whole = transition.frames(segments).nth(stack + usize::from(transition.steps) - 1).is_some();
            ensure!(whole && usize::from(transition.padding) < stack, UNSOUND);
            segments.hold(transition.oldest().segment);
        }
        (self.table, self.limiter) = (table, Limiter::new(&spec, owed));
        (self.inserted_steps, self.streams) = (inserted_steps, streams);
        Ok(self)
    }
}
