//! Lazy drawing. Spans are painted only if their screen is looked at, and tested for collisions only if those can
//! still be read.

use std::{mem, slice};

use super::beam::Beam;
use super::paint::{Line, Span};
use super::shapes::{OBJECTS, Shapes};
use crate::ffi::TIA;

/// The size of each of ALE's two screen buffers.
const BUFFER_LINES: usize = 300;

pub struct Video {
    beam: Beam,
    shapes: &'static Shapes,
    /// The clock of the last write that did not need the beam moved, as ALE would have moved it.
    owed_clock: Option<i32>,
    /// The collisions of this many of the beam's spans are in the chip.
    collided: usize,
    /// One for each of ALE's buffers, that with the lower address first.
    canvases: [Canvas; 2],
}

#[derive(Default)]
struct Canvas {
    /// The spans that belong in the buffer but have not been painted.
    waiting: Vec<Span>,
    /// The last ones that were, so that those which stay the same need not be again.
    showing: Vec<Span>,
}

impl Canvas {
    fn paint(&mut self, shapes: &Shapes, lines: &mut [Line]) {
        if self.waiting.is_empty() {
            return;
        }
        let mut showing = self.showing.iter().peekable();
        for span in &self.waiting {
            while showing.next_if(|old| old.start() < span.start()).is_some() {}
            if showing.next_if(|old| old.looks_like(span)).is_none() {
                span.paint(shapes, &mut lines[usize::from(span.line)]);
            }
        }
        mem::swap(&mut self.waiting, &mut self.showing);
        self.waiting.clear();
    }

    /// Whether these spans would paint over all the waiting ones. Neither run has gaps.
    fn is_covered_by(&self, spans: &[Span]) -> bool {
        let extent = |spans: &[Span]| Some((spans.first()?.start(), spans.last()?.end()));
        extent(&self.waiting).is_none_or(|old| extent(spans).is_some_and(|new| new.0 <= old.0 && new.1 >= old.1))
    }
}

impl Video {
    pub fn new() -> Self {
        Self {
            beam: Beam::default(),
            shapes: Shapes::shared(),
            owed_clock: None,
            collided: 0,
            canvases: Default::default(),
        }
    }

    /// Prepares for a write at `clock`. The beam need not move for one that changes nothing in the picture.
    #[inline(always)]
    pub fn reach(&mut self, tia: &mut TIA, clock: i32, changes_picture: bool) {
        // How far ahead ALE blanks depends on where each move of the beam ends.
        if changes_picture || tia.myHMOVEBlankEnabled {
            self.beam.advance(tia, clock);
        } else {
            self.owed_clock = Some(clock);
        }
    }

    /// Puts the beam where ALE would have it.
    pub fn catch_up(&mut self, tia: &mut TIA) {
        if let Some(clock) = self.owed_clock.take() {
            self.beam.advance(tia, clock);
        }
    }

    pub fn update_collisions(&mut self, tia: &mut TIA) {
        for span in &self.beam.spans[self.collided..] {
            if self.shapes.collisions[usize::from(span.objects & OBJECTS)] & !tia.myCollision != 0 {
                tia.myCollision |= span.collisions(self.shapes);
            }
        }
        self.forget_collisions();
    }

    pub fn forget_collisions(&mut self) {
        self.collided = self.beam.spans.len();
    }

    /// Called when the processor stops, usually at the end of a frame.
    pub fn end_run(&mut self, tia: &mut TIA) {
        self.catch_up(tia);
        self.update_collisions(tia);
        self.beam.note_overshoot(tia, self.shapes);
        let buffer = usize::from(tia.myCurrentFrameBuffer > tia.myPreviousFrameBuffer);
        // A frame that is shorter than the one before it in this buffer leaves the rest of that one showing.
        if !self.canvases[buffer].is_covered_by(&self.beam.spans) {
            self.paint(tia, buffer);
        }
        mem::swap(&mut self.beam.spans, &mut self.canvases[buffer].waiting);
        self.beam.spans.clear();
        self.collided = 0;
        // ALE is about to grey out the rest of an unfinished frame, and later goes on with it.
        if tia.myPartialFrameFlag {
            self.paint_waiting(tia);
            self.discard();
        }
    }

    pub fn paint_waiting(&mut self, tia: &mut TIA) {
        self.paint(tia, 0);
        self.paint(tia, 1);
    }

    /// Forgets both pictures, for when ALE changes the buffers itself.
    pub fn discard(&mut self) {
        for canvas in &mut self.canvases {
            canvas.waiting.clear();
            canvas.showing.clear();
        }
    }

    fn paint(&mut self, tia: &mut TIA, buffer: usize) {
        let (current, previous) = (tia.myCurrentFrameBuffer, tia.myPreviousFrameBuffer);
        let pixels = [current.min(previous), current.max(previous)][buffer];
        // SAFETY: the chip owns the buffer, which has this size, and we have the chip to ourselves.
        let lines = unsafe { slice::from_raw_parts_mut(pixels.cast::<Line>(), BUFFER_LINES) };
        self.canvases[buffer].paint(self.shapes, lines);
    }
}
