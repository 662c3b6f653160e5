//! Bytes are refused as a region handle, or are exactly one.
#![no_main]

use transport_core::RegionHandle;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(handle) = RegionHandle::from_bytes(bytes) {
        assert_eq!(handle.to_bytes(), bytes);
    }
});
