//! Turns one environment's records into transitions: exactly one for each step, none across a reset.

use std::collections::VecDeque;

use dqn_proto::{FrameId, FrameKind, Record};
use serde::{Deserialize, Serialize};

use super::{
    segments::Segments,
    table::{Table, Transition},
};

/// An episode under way.
#[derive(Clone, Serialize, Deserialize)]
pub struct Lane {
    /// The next transition to store, with the steps that it has so far. The lane holds its oldest frame.
    pending: Transition,
    newest: FrameId,
    /// The actor's Q-value for each of those steps.
    action_values: VecDeque<f32>,
    newest_value: f32,
}

impl Lane {
    /// Takes a record that has been checked. `lane` is `None` between episodes.
    pub fn push(lane: &mut Option<Self>, record: &Record, table: &mut Table) {
        let kind = record.kind();
        if kind == FrameKind::Start {
            Self::close(lane, table);
            let first = table.contents.segments.append(None, record);
            table.contents.segments.hold(first.segment);
            let pending = Transition::new(first, table.spec.stack as u8 - 1, 0);
            *lane = Some(Self { pending, newest: first, action_values: VecDeque::new(), newest_value: 0.0 });
            return;
        }
        let Some(open) = lane else { return };
        open.newest = table.contents.segments.append(Some(open.newest), record);
        if kind == FrameKind::Context {
            return open.advance(&mut table.contents.segments, 0);
        }
        open.pending.steps += 1;
        open.action_values.push_back(record.action_value);
        open.newest_value = record.next_value;
        let keep = if kind == FrameKind::Step { table.spec.return_steps as u8 - 1 } else { 0 };
        open.store_all_but(keep, table);
        if kind.ends_episode() {
            Self::close(lane, table);
        }
    }

    /// Ends the episode. Steps still short of their n rewards bootstrap from the newest frame.
    pub fn close(lane: &mut Option<Self>, table: &mut Table) {
        if let Some(mut open) = lane.take() {
            open.store_all_but(0, table);
            table.contents.segments.seal(open.newest.segment);
            table.contents.segments.release(open.pending.oldest().segment);
        }
    }

    fn store_all_but(&mut self, keep: u8, table: &mut Table) {
        while self.pending.steps > keep {
            let action_value = self.action_values.pop_front().filter(|_| table.spec.actor_priorities);
            let priority = action_value.map(|action_value| {
                let steps = self.pending.frames(&table.contents.segments).skip(table.spec.stack as usize);
                let (sum, discount) = table.discounted_return(steps);
                (sum + discount * self.newest_value - action_value).abs()
            });
            table.push(self.pending, priority);
            self.advance(&mut table.contents.segments, self.pending.steps - 1);
        }
    }

    /// Slides the pending transition's stack on by one frame.
    fn advance(&mut self, segments: &mut Segments, steps: u8) {
        let oldest = self.pending.frames(segments).nth(1).expect("a frame has been added since the stack was full");
        segments.hold(oldest.segment);
        segments.release(self.pending.oldest().segment);
        self.pending = Transition::new(oldest, self.pending.padding.saturating_sub(1), steps);
    }

    /// After loading: the pending transition, if it ends at the newest frame as it must.
    pub fn sound_pending(&self, table: &Table) -> Option<Transition> {
        let last = table.spec.stack as usize + usize::from(self.pending.steps) - 1;
        let ends_at_newest = self.pending.frames(&table.contents.segments).skip(last).take(2).eq([self.newest]);
        (ends_at_newest && u32::from(self.pending.steps) < table.spec.return_steps).then_some(self.pending)
    }
}
