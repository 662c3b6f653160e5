//! A `memmove` that spares short copies the call.

/// Copies `len` bytes. The ranges may overlap.
///
/// # Safety
/// `from` must be readable and `to` writable for `len` bytes.
#[inline(always)]
pub(crate) unsafe fn copy_bytes(to: *mut u8, from: *const u8, len: usize) {
    /// Covers `size_of::<T>()..=2 * size_of::<T>()` bytes with two moves.
    #[inline(always)]
    unsafe fn both_ends<T>(to: *mut u8, from: *const u8, len: usize) {
        let last = len - size_of::<T>();
        // SAFETY: both moves lie within the caller's `len` bytes, and assume no alignment.
        unsafe {
            let head = from.cast::<T>().read_unaligned();
            let tail = from.add(last).cast::<T>().read_unaligned();
            to.cast::<T>().write_unaligned(head);
            to.add(last).cast::<T>().write_unaligned(tail);
        }
    }
    // SAFETY: the caller vouches for the ranges, and each arm's lengths suit its type.
    unsafe {
        match len {
            8..=16 => both_ends::<u64>(to, from, len),
            0 => {}
            17..=32 => both_ends::<u128>(to, from, len),
            _ => std::ptr::copy(from, to, len),
        }
    }
}
