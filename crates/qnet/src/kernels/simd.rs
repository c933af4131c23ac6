//! Vector instructions, chosen at run time. A kernel is written once, for any [`Lanes`].

/// A vector of `f32`.
///
/// # Safety
/// Every method needs the CPU to have the type's instructions, and pointers to be valid for `COUNT` elements.
pub trait Lanes: Copy {
    const COUNT: usize;
    unsafe fn splat(value: f32) -> Self;
    unsafe fn load(from: *const f32) -> Self;
    unsafe fn store(self, to: *mut f32);
    unsafe fn add(self, other: Self) -> Self;
    unsafe fn sub(self, other: Self) -> Self;
    unsafe fn mul_add(self, factor: Self, addend: Self) -> Self;
    unsafe fn sum(self) -> f32;
    /// Writes the lanes that are not zero and, for each, `first` plus its position. Returns how many there are.
    unsafe fn compress(self, first: u32, indices: *mut u32, values: *mut f32) -> usize;
}

/// Work for [`Simd::run`]. Its `run`, and all that it calls, must be `#[inline(always)]` to use the instructions.
pub trait Kernel {
    /// # Safety
    /// The CPU has `L`'s instructions.
    unsafe fn run<L: Lanes>(self);
}

/// Proof that this CPU has a set of instructions.
#[derive(Clone, Copy, Debug)]
pub struct Simd(Level);

#[derive(Clone, Copy, Debug)]
enum Level {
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

    pub(super) fn run(self, kernel: impl Kernel) {
        // SAFETY: a level exists only once its instructions have been detected.
        unsafe {
            match self.0 {
                #[cfg(target_arch = "x86_64")]
                Level::Avx2 => super::x86::with_avx2(kernel),
                #[cfg(target_arch = "x86_64")]
                Level::Avx512 => super::x86::with_avx512(kernel),
                #[cfg(test)]
                Level::Emulated => kernel.run::<[f32; 16]>(),
            }
        }
    }
}

#[cfg(test)]
impl Lanes for [f32; 16] {
    const COUNT: usize = 16;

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
