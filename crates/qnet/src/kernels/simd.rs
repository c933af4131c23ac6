//! Vector instructions, chosen at run time. A kernel is written once, for any [`Lanes`].

/// A vector of `f32`.
///
/// # Safety
/// Every method needs the CPU to have the type's instructions, and pointers to be valid for `COUNT` elements.
pub trait Lanes: Copy {
    const COUNT: usize;
    /// Vectors that a kernel can keep in registers, with a few left to work in.
    const REGISTERS: usize;
    unsafe fn splat(value: f32) -> Self;
    unsafe fn load(from: *const f32) -> Self;
    unsafe fn store(self, to: *mut f32);
    unsafe fn add(self, other: Self) -> Self;
    unsafe fn sub(self, other: Self) -> Self;
    /// `other` where either is NaN.
    unsafe fn max(self, other: Self) -> Self;
    unsafe fn mul_add(self, factor: Self, addend: Self) -> Self;
    unsafe fn sum(self) -> f32;
    /// A bit for each lane that is not zero.
    unsafe fn nonzero(self) -> u16;
    /// Zero in the lanes that have no bit.
    unsafe fn keep(self, bits: u16) -> Self;
    /// Each of the first `COUNT` of `bytes` minus that of `others`.
    unsafe fn byte_differences(bytes: *const u8, others: *const u8) -> Self;
    /// Starts to fetch a cache line. Any address will do.
    unsafe fn prefetch(line: *const u8);
    /// Writes the lanes that are not zero and, for each, `first` plus its position. Returns how many there are.
    unsafe fn compress(self, first: u32, indices: *mut u32, values: *mut f32) -> usize;
}

/// Calls `function::<L>(has, arguments)`, compiled for a [`Simd`]'s instructions.
/// The function, and all that it calls, must be `#[inline(always)]` to use them.
macro_rules! dispatch {
    ($simd:expr, $function:ident($($argument:expr),*)) => {{
        use $crate::kernels::simd::{Has, Level};
        match $simd.level() {
            // SAFETY: a `Simd` exists only once its instructions have been detected.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => unsafe {
                $crate::kernels::x86::with_avx2(#[inline(always)] |has: Has<_>| $function(has, $($argument),*))
            },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => unsafe {
                $crate::kernels::x86::with_avx512(#[inline(always)] |has: Has<_>| $function(has, $($argument),*))
            },
            #[cfg(test)]
            Level::Emulated => $function(Has::EMULATED, $($argument),*),
        }
    }};
}
pub(super) use dispatch;

/// Proof that this CPU has `L`'s instructions.
#[derive(Clone, Copy)]
pub struct Has<L>(std::marker::PhantomData<L>);

impl<L> Has<L> {
    /// # Safety
    /// It has them.
    pub(super) unsafe fn assume() -> Self {
        Self(std::marker::PhantomData)
    }
}

impl<L: Lanes> Has<L> {
    /// The first vector of `values`.
    #[inline(always)]
    pub fn load(self, values: &[f32]) -> L {
        // SAFETY: the CPU has the instructions, and the slice is long enough.
        unsafe { L::load(values[..L::COUNT].as_ptr()) }
    }

    #[inline(always)]
    pub fn store(self, vector: L, values: &mut [f32]) {
        // SAFETY: as above.
        unsafe { vector.store(values[..L::COUNT].as_mut_ptr()) }
    }
}

/// A set of instructions that this CPU has.
#[derive(Clone, Copy, Debug)]
pub struct Simd(Level);

#[derive(Clone, Copy, Debug)]
pub(super) enum Level {
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
    /// AVX-512's width on any CPU.
    #[cfg(test)]
    Emulated,
}

impl Simd {
    /// Every level that this CPU has, best first.
    fn available() -> Vec<Self> {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("popcnt") {
            let wide = is_x86_feature_detected!("avx512f").then_some(Level::Avx512);
            return wide.into_iter().chain([Level::Avx2]).map(Self).collect();
        }
        Vec::new()
    }

    pub fn best() -> Option<Self> {
        Self::available().first().copied()
    }

    #[cfg(test)]
    pub fn all() -> Vec<Self> {
        [Self::available(), vec![Self(Level::Emulated)]].concat()
    }

    pub fn cpu_has_bf16() -> bool {
        cfg_select! {
            target_arch = "x86_64" => is_x86_feature_detected!("avx512bf16"),
            _ => false,
        }
    }

    pub fn lanes(self) -> usize {
        #[cfg(target_arch = "x86_64")]
        if matches!(self.0, Level::Avx2) {
            return 8;
        }
        16
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => "AVX2",
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => "AVX-512",
            #[cfg(test)]
            Level::Emulated => "emulated",
        }
    }

    pub(super) fn level(self) -> Level {
        self.0
    }
}

#[cfg(test)]
impl Has<[f32; 16]> {
    pub(super) const EMULATED: Self = Self(std::marker::PhantomData);
}

#[cfg(test)]
impl Lanes for [f32; 16] {
    const COUNT: usize = 16;
    const REGISTERS: usize = 28;

    unsafe fn splat(value: f32) -> Self {
        [value; 16]
    }

    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: the caller's.
        unsafe { from.cast::<Self>().read() }
    }

    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the caller's.
        unsafe { to.cast::<Self>().write(self) }
    }

    unsafe fn add(self, other: Self) -> Self {
        std::array::from_fn(|lane| self[lane] + other[lane])
    }

    unsafe fn sub(self, other: Self) -> Self {
        std::array::from_fn(|lane| self[lane] - other[lane])
    }

    unsafe fn mul_add(self, factor: Self, addend: Self) -> Self {
        std::array::from_fn(|lane| self[lane] * factor[lane] + addend[lane])
    }

    unsafe fn max(self, other: Self) -> Self {
        std::array::from_fn(|lane| if self[lane] > other[lane] { self[lane] } else { other[lane] })
    }

    unsafe fn nonzero(self) -> u16 {
        (0..16).map(|lane| u16::from(self[lane] != 0.0) << lane).sum()
    }

    unsafe fn keep(self, bits: u16) -> Self {
        std::array::from_fn(|lane| if bits >> lane & 1 == 1 { self[lane] } else { 0.0 })
    }

    unsafe fn byte_differences(bytes: *const u8, others: *const u8) -> Self {
        // SAFETY: the caller's.
        std::array::from_fn(|lane| unsafe { f32::from(*bytes.add(lane)) - f32::from(*others.add(lane)) })
    }

    unsafe fn prefetch(_: *const u8) {}

    unsafe fn sum(self) -> f32 {
        self.iter().sum()
    }

    unsafe fn compress(self, first: u32, indices: *mut u32, values: *mut f32) -> usize {
        let mut count = 0;
        for (index, value) in (first..).zip(self).filter(|(_, value)| *value != 0.0) {
            // SAFETY: the caller's.
            unsafe { (*indices.add(count), *values.add(count)) = (index, value) };
            count += 1;
        }
        count
    }
}
