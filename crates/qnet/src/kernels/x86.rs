//! [`Lanes`] for AVX2 and AVX-512. Each `unsafe` block rests on that trait's contract.

use std::arch::x86_64::*;

use super::simd::{Has, Lanes};

#[target_feature(enable = "avx2,fma,popcnt")]
pub fn with_avx2<T>(kernel: impl FnOnce(Has<__m256>) -> T) -> T {
    // SAFETY: this function has the instructions.
    kernel(unsafe { Has::assume() })
}

#[target_feature(enable = "avx512f,avx2,fma,popcnt")]
pub fn with_avx512<T>(kernel: impl FnOnce(Has<__m512>) -> T) -> T {
    // SAFETY: this function has the instructions.
    kernel(unsafe { Has::assume() })
}

/// The methods that are one instruction each.
macro_rules! instructions {
    ($($method:ident($($argument:ident: $type:ty),*) -> $result:ty = $instruction:ident;)*) => {$(
        #[inline(always)]
        unsafe fn $method($($argument: $type),*) -> $result {
            unsafe { $instruction($($argument),*) }
        }
    )*};
}

#[inline(always)]
unsafe fn prefetch(line: *const u8) {
    unsafe { _mm_prefetch::<_MM_HINT_T1>(line.cast()) }
}

/// For each mask, the positions of its set bits.
static SET_BITS: [[u32; 8]; 256] = {
    let mut table = [[0; 8]; 256];
    let mut mask = 0;
    while mask < 256 {
        let (mut rest, mut count) = (mask, 0);
        while rest != 0 {
            table[mask][count] = usize::trailing_zeros(rest);
            (rest, count) = (rest & (rest - 1), count + 1);
        }
        mask += 1;
    }
    table
};

impl Lanes for __m256 {
    const COUNT: usize = 8;
    const REGISTERS: usize = 12;

    instructions! {
        splat(value: f32) -> Self = _mm256_set1_ps;
        load(from: *const f32) -> Self = _mm256_loadu_ps;
        add(self: Self, other: Self) -> Self = _mm256_add_ps;
        sub(self: Self, other: Self) -> Self = _mm256_sub_ps;
        prefetch(line: *const u8) -> () = prefetch;
        max(self: Self, other: Self) -> Self = _mm256_max_ps;
        mul_add(self: Self, factor: Self, addend: Self) -> Self = _mm256_fmadd_ps;
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        unsafe { _mm256_storeu_ps(to, self) }
    }

    #[inline(always)]
    unsafe fn nonzero(self) -> u16 {
        unsafe { _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_NEQ_UQ>(self, _mm256_setzero_ps())) as u16 }
    }

    #[inline(always)]
    unsafe fn keep(self, bits: u16) -> Self {
        unsafe {
            let lanes = _mm256_setr_epi32(1, 2, 4, 8, 16, 32, 64, 128);
            let kept = _mm256_cmpeq_epi32(_mm256_and_si256(_mm256_set1_epi32(bits.into()), lanes), lanes);
            _mm256_and_ps(self, _mm256_castsi256_ps(kept))
        }
    }

    #[inline(always)]
    unsafe fn byte_differences(bytes: *const u8, others: *const u8) -> Self {
        unsafe {
            let (bytes, others) = (_mm_loadu_si64(bytes), _mm_loadu_si64(others));
            _mm256_cvtepi32_ps(_mm256_sub_epi32(_mm256_cvtepu8_epi32(bytes), _mm256_cvtepu8_epi32(others)))
        }
    }

    #[inline(always)]
    unsafe fn sum(self) -> f32 {
        unsafe {
            let four = _mm_add_ps(_mm256_castps256_ps128(self), _mm256_extractf128_ps::<1>(self));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
    }

    #[inline(always)]
    unsafe fn compress(self, first: u32, indices: *mut u32, values: *mut f32) -> usize {
        unsafe {
            let mask = self.nonzero() as u8;
            let positions = _mm256_loadu_si256(SET_BITS[usize::from(mask)].as_ptr().cast());
            _mm256_storeu_si256(indices.cast(), _mm256_add_epi32(positions, _mm256_set1_epi32(first as i32)));
            _mm256_storeu_ps(values, _mm256_permutevar8x32_ps(self, positions));
            mask.count_ones() as usize
        }
    }
}

impl Lanes for __m512 {
    const COUNT: usize = 16;
    const REGISTERS: usize = 28;

    instructions! {
        splat(value: f32) -> Self = _mm512_set1_ps;
        load(from: *const f32) -> Self = _mm512_loadu_ps;
        add(self: Self, other: Self) -> Self = _mm512_add_ps;
        sub(self: Self, other: Self) -> Self = _mm512_sub_ps;
        prefetch(line: *const u8) -> () = prefetch;
        max(self: Self, other: Self) -> Self = _mm512_max_ps;
        mul_add(self: Self, factor: Self, addend: Self) -> Self = _mm512_fmadd_ps;
        sum(self: Self) -> f32 = _mm512_reduce_add_ps;
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        unsafe { _mm512_storeu_ps(to, self) }
    }

    #[inline(always)]
    unsafe fn nonzero(self) -> u16 {
        unsafe { _mm512_cmp_ps_mask::<_CMP_NEQ_UQ>(self, _mm512_setzero_ps()) }
    }

    #[inline(always)]
    unsafe fn keep(self, bits: u16) -> Self {
        unsafe { _mm512_maskz_mov_ps(bits, self) }
    }

    #[inline(always)]
    unsafe fn byte_differences(bytes: *const u8, others: *const u8) -> Self {
        unsafe {
            let (bytes, others) = (_mm_loadu_si128(bytes.cast()), _mm_loadu_si128(others.cast()));
            _mm512_cvtepi32_ps(_mm512_sub_epi32(_mm512_cvtepu8_epi32(bytes), _mm512_cvtepu8_epi32(others)))
        }
    }

    #[inline(always)]
    unsafe fn compress(self, first: u32, indices: *mut u32, values: *mut f32) -> usize {
        unsafe {
            let mask = self.nonzero();
            let lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
            let positions = _mm512_add_epi32(lanes, _mm512_set1_epi32(first as i32));
            // Compressing in a register and then storing is much faster on AMD than a compressing store.
            _mm512_storeu_si512(indices.cast(), _mm512_maskz_compress_epi32(mask, positions));
            _mm512_storeu_ps(values, _mm512_maskz_compress_ps(mask, self));
            mask.count_ones() as usize
        }
    }
}
