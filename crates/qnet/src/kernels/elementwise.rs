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

/// Keeps a NaN, as libtorch does. `active` gets a bit for each value that is left.
pub fn relu_marking(simd: Simd, values: &mut [f32], active: &mut Vec<u16>) {
    #[inline(always)]
    fn run<L: Lanes>(has: Has<L>, values: &mut [f32], active: &mut [u16]) {
        for (values, active) in values.chunks_exact_mut(L::COUNT).zip(active) {
            // SAFETY: there is a `Has<L>`.
            unsafe {
                let vector = L::splat(0.0).max(has.load(values));
                has.store(vector, values);
                *active = vector.nonzero();
            }
        }
    }
    assert!(values.len().is_multiple_of(BLOCK));
    active.resize(values.len() / simd.lanes(), 0);
    dispatch!(simd, run(values, active));
}

/// Takes `gradient` back through the ReLU that left `active`, and adds the result to `sums`.
pub fn pass_active(simd: Simd, gradient: &mut [f32], active: &[u16], sums: &mut [f32]) {
    #[inline(always)]
    fn run<L: Lanes>(has: Has<L>, gradient: &mut [f32], active: &[u16], sums: &mut [f32]) {
        let vectors = gradient.chunks_exact_mut(L::COUNT).zip(sums.chunks_exact_mut(L::COUNT));
        for ((gradient, sums), &active) in vectors.zip(active) {
            // SAFETY: there is a `Has<L>`.
            unsafe {
                let vector = has.load(gradient).keep(active);
                has.store(vector, gradient);
                has.store(vector.add(has.load(sums)), sums);
            }
        }
    }
    dispatch!(simd, run(gradient, active, sums));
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
