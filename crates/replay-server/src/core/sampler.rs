//! What one sampling client has been sent.

use std::collections::HashMap;

use dqn_proto::{Batch, FrameId, codec::Codec};

use super::segments::Segments;

pub struct Sampler {
    mirrors: bool,
    /// For each segment, one bit for each frame that the client has.
    sent: HashMap<u32, u64>,
    evicted: Vec<u32>,
}

impl Sampler {
    pub fn new(mirrors: bool) -> Self {
        Self { mirrors, sent: HashMap::new(), evicted: Vec::new() }
    }

    pub fn evict(&mut self, segments: &[u32]) {
        self.evicted.extend(segments.iter().filter(|segment| self.sent.remove(segment).is_some()));
    }

    /// Adds the evictions since the last batch, and the frames that the client lacks.
    pub fn complete(&mut self, batch: &mut Batch, segments: &Segments) {
        let mut bytes = Vec::new();
        for id in batch.states.iter().chain(&batch.next_states).map(|&id| FrameId::from(id)) {
            let sent = self.sent.entry(id.segment).or_default();
            if *sent & 1 << id.index != 0 {
                continue;
            }
            let key = (Codec::of(segments.encoded(id)) == Ok(Codec::Delta) && *sent & 1 == 0).then(|| id.key());
            for id in key.into_iter().chain([id]) {
                let encoded = segments.encoded(id);
                *sent |= 1 << id.index;
                batch.new_frame_ids.push(id.into());
                batch.new_frame_sizes.push(encoded.len() as u32);
                bytes.extend_from_slice(encoded);
            }
        }
        batch.new_frames = bytes.into();
        batch.evicted = std::mem::take(&mut self.evicted);
        if !self.mirrors {
            self.sent.clear();
        }
    }
}
