//! Bytes are refused as a layout, or give one whose runs and copies stay within its bounds.
#![no_main]

use transport_core::Layout;

libfuzzer_sys::fuzz_target!(|input: (u32, u16, &[u8])| {
    let (start, len) = (input.0 as usize, usize::from(input.1));
    let Ok(layout) = Layout::from_bytes(input.2) else { return };
    assert_eq!(Layout::from_bytes(layout.to_bytes()).unwrap().size(), layout.size());
    let Ok(bounds) = layout.bounds(start, len) else { return };
    let mut covered = 0;
    for (at, run) in layout.runs(start, len) {
        assert!(bounds.start <= at && at + run as isize <= bounds.end);
        covered += run;
    }
    assert_eq!(covered, len);
    let origin = 1 << 12;
    let fits = bounds.start >= -origin && bounds.end <= origin;
    let packed = layout.pack(&vec![7; 2 * origin as usize], origin as usize, start, &mut vec![0; len]);
    assert_eq!(packed.is_ok(), fits);
});
