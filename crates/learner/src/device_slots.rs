//! Decides where each frame goes in the trainer's store on the device.
//!
//! Slots are handed out in a circle. Frames are first needed in roughly the order in which the replay evicts them, so
//! with a little slack a slot's frame is gone before its turn comes again. If not, the frame is simply uploaded anew.

use anyhow::Result;
use dqn_proto::{Batch, Mirror, TableSpec};
use dqn_qnet::Frames;

pub struct DeviceSlots {
    slots: u64,
    /// Uploads so far. Upload `n`, counting from 1, goes to slot `n % slots`.
    uploads: u64,
}

impl DeviceSlots {
    /// For a run that will take no more than `total_steps`.
    pub fn new(spec: &TableSpec, total_steps: u64) -> Self {
        let transitions = spec.capacity.min(total_steps);
        Self { slots: transitions + transitions / 8 + 4 * u64::from(spec.batch_size * spec.stack), uploads: 0 }
    }

    pub fn slots(&self) -> usize {
        self.slots as usize
    }

    /// The batch's slots, with the frames that must be uploaded first.
    pub fn place(&mut self, batch: &Batch, mirror: &mut Mirror) -> Result<Frames> {
        // Uploads up to this one may be overwritten before the batch is gathered.
        let last_doubtful = (self.uploads + 2 * batch.states.len() as u64).saturating_sub(self.slots);
        let (mut upload_slots, mut upload_frames) = (Vec::new(), Vec::new());
        let mut slot_of = |&id: &u64| {
            if mirror.frame_mut(id)?.note <= last_doubtful {
                self.uploads += 1;
                mirror.frame_mut(id)?.note = self.uploads;
                mirror.append_frame(id, &mut upload_frames)?;
                upload_slots.push((self.uploads % self.slots) as i64);
            }
            Ok((mirror.frame_mut(id)?.note % self.slots) as i64)
        };
        let state_slots = batch.states.iter().map(&mut slot_of).collect::<Result<_>>()?;
        let next_state_slots = batch.next_states.iter().map(&mut slot_of).collect::<Result<_>>()?;
        Ok(Frames::Stored { upload_slots, upload_frames, state_slots, next_state_slots })
    }
}

#[cfg(test)]
mod tests {
    use dqn_proto::codec::encode_raw;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    /// Gathers random batches of `frames` different frames through a store, and counts the uploads.
    fn uploads_for(frames: u8, capacity: u64) -> usize {
        let mut slots =
            DeviceSlots::new(&TableSpec { capacity, batch_size: 2, stack: 2, ..TableSpec::default() }, u64::MAX);
        let (mut mirror, mut store, mut rng) = (Mirror::new(1, true), vec![0; slots.slots()], StdRng::seed_from_u64(1));
        let new_frames = (0..frames).flat_map(|frame| encode_raw(&[frame])).collect();
        let (new_frame_ids, new_frame_sizes) = ((0..frames.into()).collect(), vec![2; frames.into()]);
        mirror.absorb(&Batch { new_frame_ids, new_frame_sizes, new_frames, ..Batch::default() }).unwrap();
        let mut uploads = 0;
        for _ in 0..2000 {
            let [states, next_states] = [(); 2].map(|()| (0..4).map(|_| rng.random_range(0..frames.into())).collect());
            let batch = Batch { states, next_states, ..Batch::default() };
            let Frames::Stored { upload_slots, upload_frames, state_slots, next_state_slots } =
                slots.place(&batch, &mut mirror).unwrap()
            else {
                unreachable!()
            };
            uploads += upload_slots.len();
            upload_slots.iter().zip(upload_frames).for_each(|(&slot, frame)| store[slot as usize] = frame);
            let gathered = state_slots.iter().chain(&next_state_slots).map(|&slot| u64::from(store[slot as usize]));
            assert!(gathered.eq(batch.states.into_iter().chain(batch.next_states)));
        }
        uploads
    }

    #[test]
    fn a_frame_is_uploaded_once_where_the_store_fits_and_again_where_it_was_overwritten() {
        assert_eq!(uploads_for(200, 200), 200);
        assert!(uploads_for(200, 3) > 200);
    }
}
