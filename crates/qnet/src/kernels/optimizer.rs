//! An optimizer's whole step in one pass over memory. The formulas are in `crate::optimizer`.

use dqn_recipe::{OptimizerConfig, OptimizerKind};

use super::simd::{Has, Simd, dispatch};
use crate::parallel;

const PIECE: usize = 1 << 15;

/// `buffers` are the weights and the running means of the gradient and of its square.
pub fn optimizer_step(
    simd: Simd,
    config: &OptimizerConfig,
    schedule: [f32; 2],
    gradient: &[f32],
    buffers: [&mut [f32]; 3],
) {
    let [weights, mean, square] = buffers.map(|buffer| buffer.chunks_mut(PIECE));
    parallel::each(
        gradient.chunks(PIECE).zip(weights).zip(mean).zip(square),
        |(((gradient, weights), mean), square)| {
            dispatch!(simd, step(config, schedule, gradient, weights, mean, square));
        },
    );
}

/// Moves a running mean. That of a dead unit would decay into the subnormal numbers, which are slow, so it stops at 0.
#[inline(always)]
fn follow(mean: &mut f32, value: f32, share: f32) -> f32 {
    let moved = (value - *mean).mul_add(share, *mean);
    *mean = if moved.abs() < 1e-30 { 0.0 } else { moved };
    *mean
}

#[inline(always)]
fn step<L>(
    _: Has<L>,
    config: &OptimizerConfig,
    [rate, epsilon]: [f32; 2],
    gradient: &[f32],
    weights: &mut [f32],
    mean: &mut [f32],
    square: &mut [f32],
) {
    let [mean_share, square_share] = [config.momentum_decay, config.square_decay].map(|decay| (1.0 - decay) as f32);
    let all = gradient.iter().zip(weights).zip(mean).zip(square);
    match config.kind {
        OptimizerKind::Adam => {
            for (((&gradient, weight), mean), square) in all {
                let root = follow(square, gradient * gradient, square_share).sqrt();
                *weight += rate * follow(mean, gradient, mean_share) / (root + epsilon);
            }
        }
        OptimizerKind::Rmsprop => {
            for (((&gradient, weight), _), square) in all {
                *weight += rate * gradient / (follow(square, gradient * gradient, square_share) + epsilon).sqrt();
            }
        }
        OptimizerKind::CentredRmsprop => {
            for (((&gradient, weight), mean), square) in all {
                let mean = follow(mean, gradient, square_share);
                let variance = mean.mul_add(-mean, follow(square, gradient * gradient, square_share));
                *weight += rate * gradient / (if variance < 0.0 { 0.0 } else { variance } + epsilon).sqrt();
            }
        }
    }
}
