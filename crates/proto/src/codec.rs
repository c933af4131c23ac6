//! The frame codec that `replay.proto` specifies.
//!
//! Little of an Atari screen moves, so most frames are stored as the runs of bytes in which they differ from a recent
//! key frame. Any frame then decodes from two pieces, without its neighbours.

use serde::{Deserialize, Serialize};

/// The most frames that share a key frame, itself included.
pub const SEGMENT_FRAMES: usize = 64;

const LENGTH_BITS: u32 = 5;
const MAX_LENGTH: usize = (1 << LENGTH_BITS) - 1;
const MAX_SKIP: usize = (u16::MAX >> LENGTH_BITS) as usize;
const HEADER_BYTES: usize = size_of::<u16>();
/// What the server spends on a segment beside its frames.
const SEGMENT_OVERHEAD_BYTES: usize = 160;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    Raw = 0,
    Key = 1,
    Delta = 2,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CodecError {
    #[error("the frame names no known codec")]
    UnknownCodec,
    #[error("the frame does not decompress to the table's frame size")]
    Damaged,
}

impl Codec {
    pub fn of(encoded: &[u8]) -> Result<Self, CodecError> {
        let tag = encoded.first().ok_or(CodecError::UnknownCodec)?;
        [Self::Raw, Self::Key, Self::Delta].get(usize::from(*tag)).copied().ok_or(CodecError::UnknownCodec)
    }
}

pub fn encode_raw(frame: &[u8]) -> Vec<u8> {
    [&[Codec::Raw as u8], frame].concat()
}

/// Decodes into `frame`, which for a delta must already hold its key frame.
pub fn decode(encoded: &[u8], frame: &mut [u8]) -> Result<(), CodecError> {
    let (codec, body) = (Codec::of(encoded)?, &encoded[1..]);
    let whole = match codec {
        Codec::Raw => (body.len() == frame.len()).then(|| frame.copy_from_slice(body)),
        Codec::Key => {
            let size = lz4::block::decompress_to_buffer(body, Some(frame.len() as i32), frame);
            size.is_ok_and(|size| size == frame.len()).then_some(())
        }
        Codec::Delta => apply_changes(body, frame),
    };
    whole.ok_or(CodecError::Damaged)
}

fn apply_changes(mut changes: &[u8], mut frame: &mut [u8]) -> Option<()> {
    while let Some((header, rest)) = changes.split_first_chunk() {
        let header = usize::from(u16::from_le_bytes(*header));
        let (bytes, rest) = rest.split_at_checked(header & MAX_LENGTH)?;
        let (run, after) = frame.get_mut(header >> LENGTH_BITS..)?.split_at_mut_checked(bytes.len())?;
        run.copy_from_slice(bytes);
        (changes, frame) = (rest, after);
    }
    changes.is_empty().then_some(())
}

/// Compresses one environment's frames, in order.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Encoder {
    key: Vec<u8>,
    segment_frames: usize,
    segment_bytes: usize,
}

impl Encoder {
    /// Makes the next frame a key frame, as an episode's first must be.
    pub fn restart(&mut self) {
        self.segment_frames = 0;
    }

    pub fn encode(&mut self, frame: &[u8]) -> Vec<u8> {
        // Deltas grow as the screen drifts. Once one is above the segment's mean, a new key frame is cheaper.
        if (1..SEGMENT_FRAMES).contains(&self.segment_frames)
            && let Some(delta) = encode_changes(&self.key, frame, self.segment_bytes / self.segment_frames)
        {
            self.segment_frames += 1;
            self.segment_bytes += delta.len();
            return delta;
        }
        let block = lz4::block::compress(frame, None, false).expect("a frame is far below LZ4's size limit");
        let encoded = [&[Codec::Key as u8], &block[..]].concat();
        frame.clone_into(&mut self.key);
        (self.segment_frames, self.segment_bytes) = (1, encoded.len() + SEGMENT_OVERHEAD_BYTES);
        encoded
    }
}

/// `None` if the changes take more than `budget` bytes, or than the frame itself.
fn encode_changes(key: &[u8], frame: &[u8], budget: usize) -> Option<Vec<u8>> {
    let budget = budget.min(frame.len());
    let mut encoded = Vec::with_capacity(budget + HEADER_BYTES + MAX_LENGTH);
    encoded.push(Codec::Delta as u8);
    let mut done = 0;
    while let Some(start) = next_difference(key, frame, done) {
        let start = start.min(done + MAX_SKIP);
        let limit = frame.len().min(start + MAX_LENGTH);
        // A gap no longer than a header is cheaper to copy than to skip.
        let (mut end, mut at) = (start, start);
        while at < limit && at <= end + HEADER_BYTES {
            end = if key[at] == frame[at] { end } else { at + 1 };
            at += 1;
        }
        encoded.extend_from_slice(&(((start - done) << LENGTH_BITS | (end - start)) as u16).to_le_bytes());
        encoded.extend_from_slice(&frame[start..end]);
        if encoded.len() > budget {
            return None;
        }
        done = end;
    }
    Some(encoded)
}

fn next_difference(a: &[u8], b: &[u8], from: usize) -> Option<usize> {
    let ((a_words, _), (b_words, _)) = (a[from..].as_chunks::<16>(), b[from..].as_chunks::<16>());
    for (word, (a, b)) in a_words.iter().zip(b_words).enumerate() {
        let different = u128::from_le_bytes(*a) ^ u128::from_le_bytes(*b);
        if different != 0 {
            return Some(from + 16 * word + different.trailing_zeros() as usize / 8);
        }
    }
    (from + 16 * a_words.len()..a.len()).find(|&at| a[at] != b[at])
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn frames_decode_to_what_was_encoded(
            size in 1usize..8000,
            edits in vec(vec((any::<usize>(), 0usize..80, any::<u8>()), 0..4), 1..150),
        ) {
            let (mut encoder, mut frame, mut key) = (Encoder::default(), vec![0; size], vec![0; size]);
            let mut since_key = 0;
            for edits in edits {
                for (at, length, value) in edits {
                    frame.iter_mut().skip(at % size).take(length).for_each(|byte| *byte = value);
                }
                let (encoded, mut decoded) = (encoder.encode(&frame), key.clone());
                decode(&encoded, &mut decoded).unwrap();
                prop_assert!(decoded == frame);
                since_key += 1;
                if Codec::of(&encoded) == Ok(Codec::Key) {
                    (key, since_key) = (decoded, 0);
                }
                prop_assert!(since_key < SEGMENT_FRAMES);
            }
        }

        #[test]
        fn a_frame_is_refused_at_a_size_it_does_not_fit(frame in vec(any::<u8>(), 2..300)) {
            let mut encoder = Encoder::default();
            let mut changed = frame.clone();
            *changed.last_mut().unwrap() ^= 1;
            for encoded in [encode_raw(&frame), encoder.encode(&frame), encoder.encode(&changed)] {
                prop_assert_eq!(decode(&encoded, &mut frame.clone()[1..]), Err(CodecError::Damaged));
                prop_assert_eq!(decode(&encoded[..encoded.len() - 1], &mut frame.clone()), Err(CodecError::Damaged));
            }
        }
    }

    #[test]
    fn a_still_screen_costs_a_byte() {
        let (mut encoder, frame) = (Encoder::default(), [7; 7056]);
        encoder.encode(&frame);
        assert_eq!(encoder.encode(&frame), [Codec::Delta as u8]);
    }
}
