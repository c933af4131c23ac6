//! Frames as they were sent, in segments of one episode, chained from older to newer.
//!
//! A transition holds the segment of its oldest frame, and each segment holds the next. So a frame lives exactly as
//! long as something that can reach it, in whatever order transitions are evicted.

use std::sync::Arc;

use dqn_proto::{
    FrameId, Record,
    codec::{Codec, SEGMENT_FRAMES},
};
use serde::{Deserialize, Serialize};

/// The step that led to a frame.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct StoredStep {
    /// Where the frame ends in the segment's bytes.
    end: u32,
    pub reward: f32,
    pub action: u8,
    pub cuts_bootstrap: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Frames {
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
    steps: Vec<StoredStep>,
}

impl Frames {
    fn memory_bytes(&self) -> usize {
        self.bytes.capacity() + self.steps.capacity() * size_of::<StoredStep>()
    }

    fn is_sound(&self) -> bool {
        self.steps.len() <= SEGMENT_FRAMES
            && self.steps.is_sorted_by(|a, b| a.end < b.end)
            && self.steps.last().is_some_and(|last| last.end as usize == self.bytes.len())
    }
}

/// Where a checkpoint keeps a segment's frames.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Saved {
    pub file: u64,
    pub index: u32,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Segment {
    /// Shared with a checkpoint while that is being written.
    #[serde(skip)]
    pub frames: Arc<Frames>,
    next: Option<u32>,
    #[serde(skip)]
    holders: u32,
    /// `None` if the frames have changed since the last checkpoint.
    pub saved: Option<Saved>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Segments {
    slots: Vec<Option<Segment>>,
    free: Vec<u32>,
    /// Segments freed since this was last emptied.
    #[serde(skip)]
    pub evicted: Vec<u32>,
    #[serde(skip)]
    frame_bytes: usize,
}

impl Segments {
    fn get(&self, id: u32) -> Option<&Segment> {
        self.slots.get(id as usize)?.as_ref()
    }

    fn held(&mut self, id: u32) -> &mut Segment {
        self.slots[id as usize].as_mut().expect("a held segment is never freed")
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Segment> {
        self.slots.iter_mut().flatten()
    }

    pub fn memory_bytes(&self) -> usize {
        // An `Arc`'s counts, and the allocator's header on each of three allocations.
        const UNSEEN: usize = 64;
        let segments = self.slots.len() - self.free.len();
        self.frame_bytes + self.slots.capacity() * size_of::<Segment>() + segments * (size_of::<Frames>() + UNSEEN)
    }

    /// Stores a frame after `newest`, or as the start of a chain, which the caller must then hold.
    pub fn append(&mut self, newest: Option<FrameId>, record: &Record) -> FrameId {
        let id = match newest {
            Some(FrameId { segment, index })
                if usize::from(index) + 1 < SEGMENT_FRAMES && Codec::of(&record.frame) != Ok(Codec::Key) =>
            {
                FrameId { segment, index: index + 1 }
            }
            _ => FrameId { segment: self.add_segment(newest), index: 0 },
        };
        self.held(id.segment).saved = None;
        self.change_frames(id.segment, |frames| {
            frames.bytes.extend_from_slice(&record.frame);
            frames.steps.push(StoredStep {
                end: frames.bytes.len() as u32,
                reward: record.reward,
                action: record.action as u8,
                cuts_bootstrap: record.kind().cuts_bootstrap(),
            });
        });
        id
    }

    fn add_segment(&mut self, after: Option<FrameId>) -> u32 {
        let id = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() as u32 - 1
        });
        let segment = Segment { frames: Arc::default(), next: None, holders: after.is_some().into(), saved: None };
        self.slots[id as usize] = Some(segment);
        if let Some(previous) = after {
            self.held(previous.segment).next = Some(id);
            self.seal(previous.segment);
        }
        id
    }

    /// Gives back the room that a segment had to grow in.
    pub fn seal(&mut self, id: u32) {
        // Exact copies, because shrinking in place leaves the heap full of small holes.
        self.change_frames(id, |frames| *frames = frames.clone());
    }

    fn change_frames(&mut self, id: u32, change: impl FnOnce(&mut Frames)) {
        let frames = &mut self.held(id).frames;
        let before = frames.memory_bytes();
        change(Arc::make_mut(frames));
        let after = frames.memory_bytes();
        self.frame_bytes = self.frame_bytes + after - before;
    }

    pub fn hold(&mut self, id: u32) {
        self.held(id).holders += 1;
    }

    pub fn release(&mut self, id: u32) {
        let mut next = Some(id);
        while let Some(id) = next {
            self.held(id).holders -= 1;
            let Some(segment) = self.slots[id as usize].take_if(|segment| segment.holders == 0) else { return };
            self.frame_bytes -= segment.frames.memory_bytes();
            self.free.push(id);
            self.evicted.push(id);
            next = segment.next;
        }
    }

    /// `first` and the frames after it in its episode.
    pub fn walk(&self, first: FrameId) -> impl Iterator<Item = FrameId> {
        let exists =
            |id: &FrameId| self.get(id.segment).is_some_and(|at| usize::from(id.index) < at.frames.steps.len());
        std::iter::successors(Some(first).filter(exists), move |&FrameId { segment, index }| {
            let following = || Some(FrameId { segment: self.get(segment)?.next?, index: 0 });
            Some(FrameId { segment, index: index + 1 }).filter(exists).or_else(following)
        })
    }

    fn frames(&self, id: FrameId) -> &Frames {
        &self.get(id.segment).expect("a held segment is never freed").frames
    }

    pub fn step(&self, id: FrameId) -> StoredStep {
        self.frames(id).steps[usize::from(id.index)]
    }

    pub fn encoded(&self, id: FrameId) -> &[u8] {
        let Frames { bytes, steps } = self.frames(id);
        let start = id.index.checked_sub(1).map_or(0, |before| steps[usize::from(before)].end);
        &bytes[start as usize..steps[usize::from(id.index)].end as usize]
    }

    /// After loading: counts the links and memory that are not stored. False if the parts do not fit together.
    pub fn rebuild(&mut self) -> bool {
        let live = || self.slots.iter().flatten();
        let links: Vec<u32> = live().filter_map(|segment| segment.next).collect();
        let mut free = self.free.clone();
        free.sort_unstable();
        let sound = live().all(|segment| segment.frames.is_sound())
            && links.iter().all(|&next| self.get(next).is_some())
            && free.into_iter().eq((0..self.slots.len() as u32).filter(|&id| self.get(id).is_none()));
        if sound {
            self.frame_bytes = live().map(|segment| segment.frames.memory_bytes()).sum();
            links.into_iter().for_each(|next| self.hold(next));
        }
        sound
    }
}
