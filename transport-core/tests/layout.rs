//! Layouts at their edges: limits, bad input, huge counts and holes that must not be touched.

use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect, munmap};
use transport_core::layout::{Copier, Place};
use transport_core::{ErrorKind, Layout};

#[test]
fn later_bytes_win_and_holes_keep_theirs() {
    let layout = Layout::builder().blocks(3, 0, 2, 2).blocks(1, -6, 1, 9).build().unwrap();
    let mut memory = *b"........";
    layout.unpack(&mut memory, 2, 0, b"abcdefg").unwrap();
    assert_eq!(&memory, b"g.abdef.");
}

#[test]
fn a_range_outside_the_slice_moves_nothing() {
    let mut memory = [0; 10];
    for (stride, origin) in [(4, 1), (-4, 7), (4, usize::MAX)] {
        let error = Layout::vector(2, stride).unwrap().unpack(&mut memory, origin, 0, &[1; 6]);
        assert_eq!(error.unwrap_err().kind(), ErrorKind::OutOfBounds);
    }
    assert_eq!(memory, [0; 10]);
}

#[test]
fn an_empty_layout_carries_only_empty_transfers() {
    let empty = Layout::from_bytes(Layout::vector(0, 8).unwrap().to_bytes()).unwrap();
    assert_eq!(empty.bounds(5, 0).unwrap(), 0..0);
    empty.pack(&[], 0, 5, &mut []).unwrap();
    assert_eq!(empty.bounds(0, 1).unwrap_err().kind(), ErrorKind::Invalid);
}

#[test]
fn overflow_is_an_error() {
    assert!(Layout::contiguous(usize::MAX).is_err());
    assert!(Layout::builder().blocks(8, 0, usize::MAX, 0).build().is_err());
    assert!(Layout::builder().blocks(8, isize::MAX, 1, 8).build().is_err());
    assert!(Layout::vector(1, isize::MAX).unwrap().bounds(0, 3).is_err());
    assert!(Layout::contiguous(1).unwrap().bounds(usize::MAX, 2).is_err());
}

#[test]
fn counts_and_sharing_cost_nothing() {
    let mut layout = Layout::builder().blocks(1, 0, 1 << 20, 2).build().unwrap();
    for _ in 0..36 {
        layout =
            Layout::builder().nested(&layout, 0, 1, 1).nested(&layout, 0, 1, 1).build().unwrap();
    }
    assert!(layout.to_bytes().len() < 4096);
    let layout = Layout::from_bytes(layout.to_bytes()).unwrap();
    assert_eq!(layout.bounds(1, (1 << 56) - 2).unwrap(), 1..(1 << 21) + 34);
}

#[test]
fn nesting_stops_at_the_limit() {
    let wrap =
        |inner: &Layout| Layout::builder().nested(inner, 0, 1, 0).blocks(2, -9, 1, 0).build();
    let mut layout = Layout::vector(1, 2).unwrap();
    for _ in 0..Layout::MAX_DEPTH {
        layout = wrap(&layout).unwrap();
    }
    assert!(wrap(&layout).unwrap_err().to_string().contains("nest at most"));
}

#[test]
fn holes_may_be_unreadable() {
    // A multiple of every page size.
    const PAGE: usize = 64 << 10;
    let access = ProtFlags::READ | ProtFlags::WRITE;
    let layout = Layout::builder().blocks(3, -38, 8, 5).blocks(3, PAGE as isize - 2, 8, 5);
    let layout = layout.blocks(0, -40 - PAGE as isize, 1, 0).build().unwrap();
    let mut packed: Vec<u8> = (0..48).cycle().take(48 * 1000).collect();
    let expected = packed.clone();
    // SAFETY: the blocks end where the middle page starts and resume where it ends.
    unsafe {
        let pages =
            mmap_anonymous(std::ptr::null_mut(), 3 * PAGE, access, MapFlags::PRIVATE).unwrap();
        mprotect(pages.byte_add(PAGE), PAGE, MprotectFlags::empty()).unwrap();
        let holed = Place { base: pages.byte_add(PAGE).cast(), layout: Some(&layout), start: 0 };
        let mut copier = Copier::default();
        copier.copy(holed, Place::contiguous(packed.as_mut_ptr()), packed.len());
        packed.fill(0);
        copier.copy(Place::contiguous(packed.as_mut_ptr()), holed, packed.len());
        munmap(pages, 3 * PAGE).unwrap();
    }
    assert_eq!(packed, expected);
}

#[test]
fn a_copy_larger_than_the_caches_round_trips() {
    let layout = Layout::vector(3, 7).unwrap();
    let packed: Vec<u8> = (1..=251).cycle().take(3 << 20).collect();
    let (mut memory, mut again) = (vec![0; 7 << 20], vec![0; packed.len()]);
    layout.unpack(&mut memory, 0, 0, &packed).unwrap();
    let mut rows = memory.chunks(7).zip(packed.chunks(3));
    assert!(rows.all(|(row, block)| row[..3] == *block && row[3..] == [0; 4]));
    layout.pack(&memory, 0, 0, &mut again).unwrap();
    assert!(again == packed);
}
