//! Test data, and the memory that holds it.

use transport::{Buffer, Layout, MAX_IMMEDIATE, Ops, Result};

/// Where a buffer comes from, which decides the protocol that moves it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    /// The library's heap: registered, and mapped by peers on the host.
    Library,
    /// A `Vec`.
    Vec,
}

impl Memory {
    /// Both kinds.
    pub const ALL: [Self; 2] = [Self::Library, Self::Vec];
    /// Each kind at one end with each at the other.
    pub const PAIRS: [(Self, Self); 4] = [
        (Self::Library, Self::Library),
        (Self::Library, Self::Vec),
        (Self::Vec, Self::Library),
        (Self::Vec, Self::Vec),
    ];

    /// A buffer of `len` zeroes.
    pub fn zeroed(self, t: &impl Ops, len: usize) -> Result<Buffer> {
        match self {
            Self::Library => t.job().allocate(len),
            Self::Vec => Ok(vec![0; len].into()),
        }
    }

    /// A buffer with a copy of `bytes`.
    pub fn holding(self, t: &impl Ops, bytes: &[u8]) -> Result<Buffer> {
        let mut buffer = self.zeroed(t, bytes.len())?;
        buffer.copy_from_slice(bytes);
        Ok(buffer)
    }
}

/// `len` bytes that differ for each seed, and in which no shift goes unseen.
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut words = vec![0u64; len.div_ceil(8)];
    let mut state = seed.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    for word in &mut words {
        state = state.wrapping_add(0xd1b5_4a32_d192_ed03);
        *word = state ^ state >> 29;
    }
    bytemuck::cast_slice(&words)[..len].to_vec()
}

/// Asserts that two runs of bytes are equal, and names the first difference.
#[track_caller]
pub fn assert_bytes(got: &[u8], expected: &[u8], what: impl std::fmt::Debug) {
    assert_eq!(got.len(), expected.len(), "the length of {what:?}");
    if got != expected {
        let at = got.iter().zip(expected).take_while(|(a, b)| a == b).count();
        panic!("{what:?}: byte {at} of {} is {}, not {}", got.len(), got[at], expected[at]);
    }
}

/// Lengths from zero to [`LARGE`](super::LARGE), on both sides of each limit of the back end.
pub fn sizes(t: &impl Ops) -> Vec<usize> {
    let limits = t.job().info().limits;
    let edges = [8, 64, MAX_IMMEDIATE, 4096, 1 << 16, limits.stream_packet, limits.max_packet];
    let mut sizes = vec![0, 1, 300, 20_000, (1 << 18) + 1, super::LARGE];
    sizes.extend(edges.into_iter().flat_map(|edge| [edge - 1, edge, edge + 1]));
    sizes.sort_unstable();
    sizes.dedup();
    sizes
}

/// Layouts of each shape that is copied in its own way. The first 100,000 packed bytes of each
/// lie within 1 MiB of memory, around an origin in the middle.
pub fn layouts() -> Result<Vec<Layout>> {
    let record = Layout::builder().blocks(4, 0, 1, 16).blocks(24, 0, 2, 28).build()?;
    let irregular = (1..400).fold(Layout::builder(), |so_far, n| {
        so_far.blocks(1 + n * n % 23, (n % 5) as isize, 1, 23)
    });
    Ok(vec![
        Layout::contiguous(10)?,
        Layout::vector(1, 3)?,
        Layout::vector(8, 16)?,
        Layout::vector(200, -256)?,
        Layout::vector(40_000, 40_008)?,
        // Its blocks overlap.
        Layout::vector(24, 16)?,
        Layout::builder().nested(&record, -8, 5, 96).blocks(7, 3, 1, 13).build()?,
        // Its description is longer than a small packet.
        irregular.build()?,
    ])
}

/// What writing `packed` through a layout must leave in `memory`, worked out run by run.
pub fn scatter(memory: &mut [u8], origin: usize, layout: &Layout, start: usize, packed: &[u8]) {
    let mut rest = packed;
    for (displacement, len) in layout.runs(start, packed.len()) {
        let (run, after) = rest.split_at(len);
        memory[origin.wrapping_add_signed(displacement)..][..len].copy_from_slice(run);
        rest = after;
    }
}
