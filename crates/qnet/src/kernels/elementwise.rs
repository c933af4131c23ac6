//! Loops over single elements.

use super::{
    BLOCK,
    simd::{Has, Lanes, Simd, dispatch},
};

pub fn add_to(simd: Simd, sums: &mut [f32], values: &[f32]) {
    #[inline(always)]
    fn run<L>(_: Has<L>, sums: &mut [f32], values: &[f32]) {
        sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
    }
    dispatch!(simd, run(sums, values));
}

/// Keeps a NaN, as libtorch does.
pub fn relu(simd: Simd, values: &mut [f32]) {
    #[inline(always)]
    fn run<L: Lanes>(_: Has<L>, values: &mut [f32]) {
        // Written as a plain loop this becomes a masked store, which is very slow on AMD.
        for vector in values.chunks_exact_mut(L::COUNT).map(<[f32]>::as_mut_ptr) {
            // SAFETY: there is a `Has<L>`, and the chunk is one vector long.
            unsafe { L::splat(0.0).max(L::load(vector)).store(vector) }
        }
    }
    assert!(values.len().is_multiple_of(BLOCK));
    dispatch!(simd, run(values));
}

pub fn relu_backward(simd: Simd, result: &mut [f32], gradient: &[f32], output: &[f32]) {
    #[inline(always)]
    fn run<L>(_: Has<L>, result: &mut [f32], gradient: &[f32], output: &[f32]) {
        for ((result, &gradient), &output) in result.iter_mut().zip(gradient).zip(output) {
            *result = if output <= 0.0 { 0.0 } else { gradient };
        }
    }
    dispatch!(simd, run(result, gradient, output));
}

/// Wherever `first` and `second` agree, `reference` takes their value.
pub fn take_agreed<T: Copy + PartialEq>(simd: Simd, reference: &mut [T], first: &[T], second: &[T]) {
    #[inline(always)]
    fn run<L, T: Copy + PartialEq>(_: Has<L>, reference: &mut [T], first: &[T], second: &[T]) {
        for ((reference, &first), &second) in reference.iter_mut().zip(first).zip(second) {
            *reference = if first == second { first } else { *reference };
        }
    }
    dispatch!(simd, run(reference, first, second));
}
