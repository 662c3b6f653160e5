//! Copies of one block and of evenly spaced blocks, specialised by block size.
//!
//! Every copy tolerates overlapping sides and stays strictly inside its blocks.

use std::mem::MaybeUninit;

/// Vector instructions that this CPU is known to have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Isa(Level);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Level {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    /// With byte masks and byte permutes.
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

impl Default for Isa {
    fn default() -> Isa {
        Isa::available().last().unwrap_or(Isa(Level::Portable))
    }
}

impl Isa {
    /// The choices on this CPU, slowest first.
    pub fn available() -> impl Iterator<Item = Isa> {
        let levels = [
            (Level::Portable, true),
            #[cfg(target_arch = "x86_64")]
            (Level::Avx2, is_x86_feature_detected!("avx2")),
            #[cfg(target_arch = "x86_64")]
            (
                Level::Avx512,
                is_x86_feature_detected!("avx512bw")
                    && is_x86_feature_detected!("avx512vbmi")
                    && is_x86_feature_detected!("bmi2"),
            ),
        ];
        levels.into_iter().filter_map(|(level, present)| present.then_some(Isa(level)))
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub fn has_shuffles(self) -> bool {
        self.0 == Level::Avx512
    }

    /// Runs `work`, compiled for these instructions. It must be `#[inline(always)]`, and gets
    /// `self` back as a constant.
    #[inline(always)]
    pub fn specialise<R>(self, work: impl FnOnce(Isa) -> R) -> R {
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2")]
        fn avx2<R>(work: impl FnOnce(Isa) -> R) -> R {
            work(Isa(Level::Avx2))
        }
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx512bw,avx512vbmi,bmi2")]
        fn avx512<R>(work: impl FnOnce(Isa) -> R) -> R {
            work(Isa(Level::Avx512))
        }
        match self.0 {
            Level::Portable => work(Isa(Level::Portable)),
            // SAFETY: an `Isa` is made only for instructions that were detected.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => unsafe { avx2(work) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => unsafe { avx512(work) },
        }
    }

    /// Copies one block of any length but 0, for loops in which lengths vary.
    ///
    /// # Safety
    ///
    /// `len` bytes must be valid to read at `from` and to write at `to`.
    #[inline(always)]
    pub unsafe fn copy_block(self, to: *mut u8, from: *const u8, len: usize) {
        // SAFETY: each arm stays within `len` bytes, and `self` vouches for the instructions.
        unsafe {
            match len {
                // A mask costs less than a mispredicted branch on the length.
                #[cfg(target_arch = "x86_64")]
                ..=64 if self.has_shuffles() => super::shuffle::copy_masked(to, from, len),
                ..=1 => exactly::<1>(to, from),
                2..4 => both_ends::<2>(to, from, len),
                4..8 => both_ends::<4>(to, from, len),
                8..=16 => both_ends::<8>(to, from, len),
                17..=32 => both_ends::<16>(to, from, len),
                33..=64 => both_ends::<32>(to, from, len),
                65..LONG => in_lines(to, from, len),
                LONG.. => to.copy_from(from, len),
            }
        }
    }
}

/// From this length on, the C library's copy earns its call.
const LONG: usize = 1024;

/// `count` blocks of `len` bytes, evenly spaced on each side.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    pub to: *mut u8,
    pub from: *const u8,
    pub len: usize,
    pub count: usize,
    pub to_stride: isize,
    pub from_stride: isize,
}

impl Rows {
    /// Copies the blocks in order.
    ///
    /// # Safety
    ///
    /// `len` must not be 0, and each block must be valid to read and to write on its side.
    #[inline(always)]
    pub unsafe fn copy(self, isa: Isa) {
        let len = self.len;
        // SAFETY: each arm stays within `len` bytes of each block.
        unsafe {
            match len {
                1 => self.each(|to, from| exactly::<1>(to, from)),
                2 => self.each(|to, from| exactly::<2>(to, from)),
                4 => self.each(|to, from| exactly::<4>(to, from)),
                8 => self.each(|to, from| exactly::<8>(to, from)),
                16 => self.each(|to, from| exactly::<16>(to, from)),
                32 => self.each(|to, from| exactly::<32>(to, from)),
                64 => self.each(|to, from| exactly::<64>(to, from)),
                3 => self.each(|to, from| both_ends::<2>(to, from, len)),
                5..8 => self.each(|to, from| both_ends::<4>(to, from, len)),
                9..16 => self.each(|to, from| both_ends::<8>(to, from, len)),
                17..32 => self.each(|to, from| both_ends::<16>(to, from, len)),
                33..64 => self.each(|to, from| both_ends::<32>(to, from, len)),
                _ => {
                    for index in 0..self.count {
                        let (to, from) = self.block(index);
                        isa.copy_block(to, from, len);
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn block(&self, index: usize) -> (*mut u8, *const u8) {
        let offset = |stride| super::shape::step(0, index, stride);
        (
            self.to.wrapping_offset(offset(self.to_stride)),
            self.from.wrapping_offset(offset(self.from_stride)),
        )
    }

    #[inline(always)]
    fn each(&self, copy: impl Fn(*mut u8, *const u8)) {
        for index in 0..self.count {
            let (to, from) = self.block(index);
            copy(to, from);
        }
    }
}

#[inline(always)]
unsafe fn exactly<const N: usize>(to: *mut u8, from: *const u8) {
    // SAFETY: the caller vouches for `N` bytes on each side, and the type needs no alignment.
    unsafe { to.cast::<MaybeUninit<[u8; N]>>().write(from.cast::<MaybeUninit<[u8; N]>>().read()) }
}

/// Copies between `N` and `2 * N` bytes as two pieces that may overlap.
#[inline(always)]
unsafe fn both_ends<const N: usize>(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller vouches for `len` bytes, and `len >= N`.
    unsafe {
        exactly::<N>(to, from);
        exactly::<N>(to.add(len - N), from.add(len - N));
    }
}

/// Copies more than 64 bytes, with aligned stores for all but the two ends.
#[inline(always)]
unsafe fn in_lines(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller vouches for `len` bytes, and every piece starts at or before `len - 64`.
    unsafe {
        exactly::<64>(to, from);
        let mut done = 64 - to.addr() % 64;
        while done < len - 64 {
            exactly::<64>(to.add(done), from.add(done));
            done += 64;
        }
        exactly::<64>(to.add(len - 64), from.add(len - 64));
    }
}
