//! What goes into an update and what comes out.

use anyhow::{Context, Result, ensure};
use dqn_recipe::EnvSpec;

#[derive(Clone, Debug, PartialEq)]
pub struct Batch {
    pub frames: Frames,
    pub actions: Vec<i64>,
    /// Discounted sums of rewards.
    pub returns: Vec<f32>,
    /// The discount to the power of the steps summed, or 0 at a terminal.
    pub discounts: Vec<f32>,
    /// Importance weights. They multiply the loss.
    pub weights: Vec<f32>,
}

/// A state's frames come oldest first.
#[derive(Clone, Debug, PartialEq)]
pub enum Frames {
    Stacked {
        states: Vec<u8>,
        next_states: Vec<u8>,
    },
    /// The uploads go to the frame store in order, after every earlier batch has read it. Then each state is gathered
    /// from its slots, of which there are batch x stack.
    Stored {
        upload_slots: Vec<i64>,
        upload_frames: Vec<u8>,
        state_slots: Vec<i64>,
        next_state_slots: Vec<i64>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    /// What was minimised: weighted, and summed or averaged as the recipe says.
    pub loss: f32,
    /// The mean value of the actions taken.
    pub mean_q: f32,
    /// Before clipping; known only where the recipe clips.
    pub grad_norm: Option<f32>,
    /// Each transition's error, with no exponent.
    pub priorities: Vec<f32>,
}

impl Batch {
    /// A wrong index would end the process on a GPU, so every one is checked here.
    pub(super) fn validate(&self, size: usize, spec: &EnvSpec, store_slots: Option<usize>) -> Result<()> {
        let expect = |what: &str, found: usize, wanted: usize| {
            ensure!(found == wanted, "a batch has {found} {what}, not {wanted}");
            Ok(())
        };
        let within = |what: &str, indices: &[i64], count: usize| {
            let wrong = indices.iter().find(|index| !(0..count as i64).contains(index));
            ensure!(wrong.is_none(), "a batch names {what} {}, and there are {count}", wrong.unwrap_or(&0));
            Ok(())
        };
        expect("actions", self.actions.len(), size)?;
        expect("returns", self.returns.len(), size)?;
        expect("discounts", self.discounts.len(), size)?;
        expect("weights", self.weights.len(), size)?;
        within("action", &self.actions, spec.actions)?;
        match &self.frames {
            Frames::Stacked { states, next_states } => {
                expect("bytes of states", states.len(), size * spec.state_bytes())?;
                expect("bytes of next states", next_states.len(), size * spec.state_bytes())
            }
            Frames::Stored { upload_slots, upload_frames, state_slots, next_state_slots } => {
                let count = store_slots.context("a batch names stored frames, but no frame store was reserved")?;
                expect("bytes of uploads", upload_frames.len(), upload_slots.len() * spec.frame_bytes())?;
                expect("state slots", state_slots.len(), size * spec.stack)?;
                expect("next state slots", next_state_slots.len(), size * spec.stack)?;
                [upload_slots, state_slots, next_state_slots].iter().try_for_each(|slots| within("slot", slots, count))
            }
        }
    }
}
