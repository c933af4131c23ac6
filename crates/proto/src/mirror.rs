//! A sampling client's copy of the frames that it has been sent. It lives as long as one sample stream.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};

use crate::{
    Batch, FrameId,
    codec::{self, Codec},
};

#[derive(Clone, Default)]
pub struct MirroredFrame {
    encoded: Box<[u8]>,
    /// The client's to use; 0 when the frame arrives.
    pub note: u64,
}

pub struct Mirror {
    frame_bytes: usize,
    segments: HashMap<u32, Vec<MirroredFrame>>,
    /// The last key frame decoded: a transition's frames mostly share one.
    key: (Option<FrameId>, Vec<u8>),
    keeps_frames: bool,
}

impl Mirror {
    /// `keeps_frames` is the stream's `SampleHello::mirror`.
    pub fn new(frame_bytes: usize, keeps_frames: bool) -> Self {
        Self { frame_bytes, segments: HashMap::new(), key: (None, vec![0; frame_bytes]), keeps_frames }
    }

    /// Takes in a batch's evictions and frames. Call it for every batch, in order.
    pub fn absorb(&mut self, batch: &Batch) -> Result<()> {
        self.key.0 = None;
        if !self.keeps_frames {
            self.segments.clear();
        }
        for segment in &batch.evicted {
            self.segments.remove(segment);
        }
        ensure!(
            batch.new_frame_ids.len() == batch.new_frame_sizes.len(),
            "a batch's frame ids and sizes do not pair up"
        );
        let mut bytes = &batch.new_frames[..];
        for (&id, &size) in batch.new_frame_ids.iter().zip(&batch.new_frame_sizes) {
            let FrameId { segment, index } = id.into();
            let frames = self.segments.entry(segment).or_default();
            frames.resize(frames.len().max(usize::from(index) + 1), MirroredFrame::default());
            // Copied, because a slice would keep the whole receive buffer alive.
            let encoded = bytes.split_off(..size as usize).context("a batch's frames are cut short")?.into();
            frames[usize::from(index)] = MirroredFrame { encoded, note: 0 };
        }
        Ok(())
    }

    pub fn frame_mut(&mut self, id: u64) -> Result<&mut MirroredFrame> {
        let FrameId { segment, index } = id.into();
        self.segments.get_mut(&segment).and_then(|frames| frames.get_mut(usize::from(index))).context(NEVER_SENT)
    }

    /// Decodes a frame onto the end of `pixels`.
    pub fn append_frame(&mut self, id: u64, pixels: &mut Vec<u8>) -> Result<()> {
        let id = FrameId::from(id);
        let frames = self.segments.get(&id.segment).context(NEVER_SENT)?;
        let encoded = &frames.get(usize::from(id.index)).context(NEVER_SENT)?.encoded;
        let (codec, start) = (Codec::of(encoded).context(NEVER_SENT)?, pixels.len());
        if codec == Codec::Raw {
            pixels.resize(start + self.frame_bytes, 0);
        } else {
            if self.key.0 != Some(id.key()) {
                codec::decode(&frames[0].encoded, &mut self.key.1)?;
                self.key.0 = Some(id.key());
            }
            pixels.extend_from_slice(&self.key.1);
        }
        if codec != Codec::Key {
            codec::decode(encoded, &mut pixels[start..])?;
        }
        Ok(())
    }

    /// The batch's states and next states, as stacked frames.
    pub fn stack(&mut self, batch: &Batch) -> Result<(Vec<u8>, Vec<u8>)> {
        let (size, stack) = (self.frame_bytes, (batch.states.len() / batch.keys.len().max(1)).max(1));
        let mut states = Vec::with_capacity(batch.states.len() * size);
        let mut next_states = Vec::with_capacity(batch.next_states.len() * size);
        for (ids, next_ids) in batch.states.chunks(stack).zip(batch.next_states.chunks(stack)) {
            let start = states.len();
            for &id in ids {
                self.append_frame(id, &mut states)?;
            }
            for &id in next_ids {
                match ids.iter().position(|&decoded| decoded == id) {
                    Some(at) => next_states.extend_from_slice(&states[start + at * size..][..size]),
                    None => self.append_frame(id, &mut next_states)?,
                }
            }
        }
        Ok((states, next_states))
    }

    /// Memory held, near enough.
    pub fn bytes(&self) -> usize {
        let frames = self.segments.values().flatten();
        frames.map(|frame| size_of::<MirroredFrame>() + frame.encoded.len().next_multiple_of(16)).sum()
    }
}

const NEVER_SENT: &str = "a batch names a frame that the replay server never sent";
