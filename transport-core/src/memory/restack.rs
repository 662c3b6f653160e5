//! Moves a value that has just been written, without stalling the processor.
//!
//! The compiler writes a struct field by field and moves it 16 bytes at a time. A load that spans
//! two pending stores waits until both have reached the cache, which takes as long as the rest of a
//! short operation.

/// The value itself, read as words and written as pairs of them, which suits loads of either size.
#[inline(always)]
pub(crate) fn restack<T>(value: T) -> T {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    {
        use std::arch::x86_64::__m128i;
        use std::mem::MaybeUninit;

        let mut value = MaybeUninit::new(value);
        for pair in 0..size_of::<T>() / 16 {
            // SAFETY: the pair lies within the value, and gets back the bytes that it had.
            unsafe {
                let at = value.as_mut_ptr().cast::<MaybeUninit<__m128i>>().add(pair);
                let word = |index| at.cast::<MaybeUninit<*mut u8>>().add(index).read_unaligned();
                let both: MaybeUninit<__m128i>;
                std::arch::asm!(
                    "movq {both}, {low}",
                    "movq {spare}, {high}",
                    "punpcklqdq {both}, {spare}",
                    low = in(reg) word(0),
                    high = in(reg) word(1),
                    both = out(xmm_reg) both,
                    spare = out(xmm_reg) _,
                    options(pure, nomem, nostack, preserves_flags),
                );
                at.write_unaligned(both);
            }
        }
        // SAFETY: no byte has changed.
        unsafe { value.assume_init() }
    }
    #[cfg(not(all(target_arch = "x86_64", not(miri))))]
    value
}
