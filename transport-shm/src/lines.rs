//! Moves cache lines between cores.

pub(crate) const LINE: usize = 64;
/// Whether [`copy_past_caches`] does more than copy.
pub(crate) const CAN_BYPASS: bool = cfg!(target_arch = "x86_64");

/// Asks for the lines of `len` bytes from `first`, which starts one.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub(crate) fn prefetch<const WRITE: bool>(first: *const u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    for line in (0..len.div_ceil(LINE)).map(|index| first.wrapping_add(index * LINE)) {
        use std::arch::asm;
        // SAFETY: a prefetch has no effect but on timing, whatever the address.
        unsafe {
            if WRITE {
                asm!("prefetchw [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
            } else {
                asm!("prefetcht0 [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
            }
        }
    }
}

/// Writes a byte of each line of `len` bytes, and waits until this core owns them all.
///
/// # Safety
/// The bytes must be writable.
pub(crate) unsafe fn claim(first: *mut u8, len: usize) {
    for at in (0..len).step_by(LINE) {
        // SAFETY: it is one of the caller's bytes.
        unsafe { first.add(at).write_volatile(0) };
    }
    std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
}

/// Writes whole lines to main memory, ahead of any later store.
///
/// # Safety
/// Both must start a line and have `len` bytes, a multiple of a line, and must not overlap.
pub(crate) unsafe fn copy_past_caches(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller vouches for the bytes and their alignment. Every x86-64 has SSE2.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};
        for line in 0..len / LINE {
            let parts = from.cast::<[__m128i; 4]>().add(line).read();
            for (index, part) in parts.into_iter().enumerate() {
                _mm_stream_si128(to.cast::<__m128i>().add(4 * line + index), part);
            }
        }
        _mm_sfence();
    }
    // SAFETY: the caller vouches for the bytes.
    #[cfg(not(target_arch = "x86_64"))]
    unsafe {
        to.copy_from_nonoverlapping(from, len);
    }
}
