//! The few NumPy draws that Gymnasium makes, bit for bit, so that a seed means the same here and there.

use std::array;

use rand::Rng;
use rand_pcg::Pcg64;
use serde::{Deserialize, Serialize};

/// `SeedSequence(seed).generate_state(N)`.
pub fn seed_sequence<const N: usize>(seed: u32) -> [u32; N] {
    let mut hash = rolling_hash(0x43b0_d7e5, 0x931e_8875);
    let mut pool = [seed, 0, 0, 0].map(&mut hash);
    for source in 0..pool.len() {
        for target in (0..pool.len()).filter(|&target| target != source) {
            let stirred = hash(pool[source]).wrapping_mul(0x4973_f715);
            pool[target] = fold(pool[target].wrapping_mul(0xca01_f9dd).wrapping_sub(stirred));
        }
    }
    let mut hash = rolling_hash(0x8b51_f9dd, 0x58f3_8ded);
    array::from_fn(|index| hash(pool[index % pool.len()]))
}

fn rolling_hash(mut key: u32, multiplier: u32) -> impl FnMut(u32) -> u32 {
    move |word| {
        let masked = word ^ key;
        key = key.wrapping_mul(multiplier);
        fold(masked.wrapping_mul(key))
    }
}

fn fold(word: u32) -> u32 {
    word ^ (word >> 16)
}

/// `numpy.random.default_rng(seed)`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Generator {
    bits: Pcg64,
    /// NumPy keeps the upper half of a 64-bit draw for the next 32-bit one.
    spare: Option<u32>,
}

impl Generator {
    pub fn new(seed: u32) -> Self {
        let words = seed_sequence::<8>(seed).map(u128::from);
        let wide = |at: usize| words[at + 1] << 96 | words[at] << 64 | words[at + 3] << 32 | words[at + 2];
        Self { bits: Pcg64::new(wide(0), wide(4)), spare: None }
    }

    /// `integers(count)`, by Lemire's method.
    pub fn below(&mut self, count: u32) -> u32 {
        if count <= 1 {
            return 0;
        }
        loop {
            let scaled = u64::from(self.next_u32()) * u64::from(count);
            if scaled as u32 >= count.wrapping_neg() % count {
                return (scaled >> 32) as u32;
            }
        }
    }

    pub fn uniform(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * ((self.bits.next_u64() >> 11) as f64 / (1u64 << 53) as f64)
    }

    fn next_u32(&mut self) -> u32 {
        self.spare.take().unwrap_or_else(|| {
            let bits = self.bits.next_u64();
            self.spare = Some((bits >> 32) as u32);
            bits as u32
        })
    }
}
