//! Moves the frames that an update learns from by a few pixels, so that a lesson carries over to nearby places
//! (Kostrikov et al. 2021).
//!
//! A whole batch moves as one, which keeps its background still for the CPU's kernels. A frame is rotated as one run of
//! pixels, so what leaves at an edge comes back at the opposite one.

use anyhow::Result;
use dqn_recipe::FRAME_SIDE;
use rand::{Rng, RngExt};
use tch::{Kind, Tensor};

const PIXELS: usize = FRAME_SIDE * FRAME_SIDE;

/// The pixel with which a moved frame starts, for a move of up to `limit` along each axis.
pub fn draw(limit: u32, generator: &mut impl Rng) -> usize {
    let [up, left] = [(); 2].map(|()| generator.random_range(-i64::from(limit)..=i64::from(limit)));
    (up * FRAME_SIDE as i64 + left).rem_euclid(PIXELS as i64) as usize
}

pub fn on_host(states: &mut [u8], first_pixel: usize) {
    states.as_chunks_mut::<PIXELS>().0.iter_mut().for_each(|frame| frame.rotate_left(first_pixel));
}

/// `first_pixel` is a tensor, so that a captured graph follows it.
pub fn on_device(states: &Tensor, first_pixel: &Tensor) -> Result<()> {
    let pixels = Tensor::f_arange(PIXELS as i64, (Kind::Int64, states.device()))?;
    let sources = pixels.f_add(first_pixel)?.f_remainder(PIXELS as i64)?;
    let mut frames = states.f_view([-1, PIXELS as i64])?;
    Ok(frames.f_copy_(&frames.f_index_select(1, &sources)?)?)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use rand::SeedableRng;
    use rand_pcg::Pcg64Mcg;

    use super::*;

    #[test]
    fn a_dot_lands_everywhere_within_the_limit_and_nowhere_else() {
        let mut generator = Pcg64Mcg::seed_from_u64(0);
        let landing = |_| {
            let mut frame = [0; PIXELS];
            frame[40 * FRAME_SIDE + 20] = 1;
            on_host(&mut frame, draw(2, &mut generator));
            frame.iter().position(|&level| level == 1).map(|at| (at / FRAME_SIDE, at % FRAME_SIDE)).unwrap()
        };
        let square: HashSet<_> = (38..=42).flat_map(|row| (18..=22).map(move |column| (row, column))).collect();
        assert_eq!((0..400).map(landing).collect::<HashSet<_>>(), square);
    }
}
