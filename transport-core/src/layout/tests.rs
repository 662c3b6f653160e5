//! Properties of layouts against a naive interpreter, on every set of instructions this CPU has.

use proptest::collection::vec;
use proptest::prelude::*;

use super::kernels::Isa;
use super::{Copier, Layout, Place, for_each_run, wire};

#[derive(Clone, Debug)]
enum Element {
    Block(usize),
    Nested(Vec<Entry>),
}

#[derive(Clone, Debug)]
struct Entry {
    element: Element,
    offset: isize,
    count: usize,
    /// The stride, less the element's own extent, so that touching copies are common.
    gap: isize,
}

/// A layout beside the displacement of each of its bytes.
struct Model {
    layout: Layout,
    bytes: Vec<isize>,
    extent: isize,
}

impl Model {
    fn of(entries: &[Entry]) -> Model {
        let (mut builder, mut bytes, mut cursor) = (Layout::builder(), Vec::new(), 0);
        for &Entry { ref element, offset, count, gap } in entries {
            let (inner, stride);
            match element {
                &Element::Block(len) => {
                    (inner, stride) = ((0..len as isize).collect(), len as isize + gap);
                    builder = builder.blocks(len, offset, count, stride);
                }
                Element::Nested(entries) => {
                    let model = Model::of(entries);
                    (inner, stride) = (model.bytes, model.extent + gap);
                    builder = builder.nested(&model.layout, offset, count, stride);
                }
            }
            cursor += offset;
            for _ in 0..count {
                bytes.extend(inner.iter().map(|at| cursor + at));
                cursor += stride;
            }
        }
        Model { layout: builder.build().unwrap(), bytes, extent: cursor }
    }

    fn stream(&self, start: usize, len: usize) -> Vec<isize> {
        let size = self.bytes.len();
        (start..start + len)
            .map(|p| (p / size) as isize * self.extent + self.bytes[p % size])
            .collect()
    }
}

fn entries() -> impl Strategy<Value = Vec<Entry>> {
    fn list(
        element: impl Strategy<Value = Element>,
        most: usize,
    ) -> impl Strategy<Value = Vec<Entry>> {
        let gap = || prop_oneof![3 => Just(0isize), 4 => 0..20isize, 1 => -90..90isize];
        let count = prop_oneof![4 => Just(1), 3 => 0..4usize, 1 => 0..most];
        let entry = (element, gap(), count, gap())
            .prop_map(|(element, offset, count, gap)| Entry { element, offset, count, gap });
        prop_oneof![1 => Just(1), 1 => 1..5usize].prop_flat_map({
            let entry = std::sync::Arc::new(entry);
            move |len| vec(entry.clone(), len)
        })
    }
    let len = prop_oneof![
        8 => 0..10usize,
        8 => (0..7u32).prop_map(|log| 1 << log),
        4 => 0..140usize,
        1 => 0..1200usize,
    ];
    let block = len.prop_map(Element::Block);
    let element =
        block.prop_recursive(3, 8, 2, |inner| list(inner, 12).prop_map(Element::Nested).boxed());
    list(element, 100)
}

fn model() -> impl Strategy<Value = Vec<Entry>> {
    fn size(entries: &[Entry]) -> usize {
        let of = |element: &Element| match element {
            Element::Block(len) => *len,
            Element::Nested(entries) => size(entries),
        };
        entries.iter().map(|entry| entry.count * of(&entry.element)).sum()
    }
    entries().prop_filter("a size worth interpreting", |e| (1..100_000).contains(&size(e)))
}

fn position() -> impl Strategy<Value = usize> {
    prop_oneof![Just(0), 0..100usize, 0..1_000_000usize]
}

/// One side of a copy: its displacements, and memory that just holds them.
struct Side {
    model: Option<Model>,
    start: usize,
    stream: Vec<isize>,
    low: isize,
    memory: Vec<u8>,
}

impl Side {
    fn new(entries: Option<Vec<Entry>>, start: usize, len: usize, seed: u32) -> Side {
        let model = entries.as_deref().map(Model::of);
        let stream = match &model {
            Some(model) => model.stream(start, len),
            None => (start as isize..).take(len).collect(),
        };
        // The margins catch stray writes, and vary the alignment.
        let low = stream.iter().min().unwrap() - 64 - (len % 64) as isize;
        let room = (stream.iter().max().unwrap() - low) as u32 + 64;
        let memory = (0..room).map(|i| (i.wrapping_mul(seed) >> 13) as u8).collect();
        Side { model, start, stream, low, memory }
    }

    fn place(&mut self, skip: usize) -> Place<'_> {
        let base = self.memory.as_mut_ptr().wrapping_offset(-self.low);
        Place { base, layout: self.model.as_ref().map(|m| &m.layout), start: self.start + skip }
    }
}

proptest! {
    #[test]
    fn bounds_and_runs_match(entries in model(), start in position(), len in 1..3000usize) {
        let model = Model::of(&entries);
        let stream = model.stream(start, len);
        let bounds = *stream.iter().min().unwrap()..stream.iter().max().unwrap() + 1;
        let runs = |bytes: &[isize]| -> Vec<_> {
            bytes.chunk_by(|a, b| a + 1 == *b).map(|run| (run[0], run.len())).collect()
        };
        let size = model.bytes.len();
        let rebuilt = Layout::from_bytes(model.layout.to_bytes()).unwrap();
        for layout in [&model.layout, &rebuilt] {
            prop_assert_eq!((layout.size(), layout.extent()), (size, model.extent));
            prop_assert_eq!(layout.bounds(start, len).unwrap(), bounds.clone());
            prop_assert_eq!(layout.runs(start, len).collect::<Vec<_>>(), runs(&stream));
            prop_assert_eq!(layout.mean_block(), size / runs(&model.bytes).len());
            prop_assert_eq!(layout.is_contiguous(), runs(&model.stream(0, 2 * size)) == [(0, 2 * size)]);
        }
    }

    #[test]
    fn copies_match(
        (to, to_start) in (proptest::option::weighted(0.7, model()), position()),
        (from, from_start) in (proptest::option::weighted(0.7, model()), position()),
        len in prop_oneof![1..300usize, 1..20_000usize, 66_000..90_000usize],
        packet in 1..9000usize,
    ) {
        let mut to = Side::new(to, to_start, len, 0x9e37_79b1);
        let mut from = Side::new(from, from_start, len, 0x85eb_ca6b);
        let before = to.memory.clone();
        let mut expected = before.clone();
        for (to_at, from_at) in to.stream.iter().zip(&from.stream) {
            expected[(to_at - to.low) as usize] = from.memory[(from_at - from.low) as usize];
        }
        // SAFETY: each side's memory holds its stream.
        unsafe { for_each_run(to.place(0), from.place(0), len, &mut |t, f, n| t.copy_from(f, n)) };
        prop_assert!(to.memory == expected, "run by run");
        for isa in Isa::available() {
            let mut copier = Copier::default();
            copier.isa = isa;
            // The later rounds find their plans compiled.
            for packet in [len, packet, len, len, packet, len] {
                to.memory.copy_from_slice(&before);
                for done in (0..len).step_by(packet) {
                    // SAFETY: as above.
                    unsafe { copier.copy(to.place(done), from.place(done), packet.min(len - done)) };
                }
                prop_assert!(to.memory == expected, "{isa:?} in packets of {packet}");
            }
        }
    }

    #[test]
    fn accidental_changes_are_refused(entries in entries(), at: prop::sample::Index, flip in 1..=255u8) {
        let mut bytes = Model::of(&entries).layout.to_bytes().to_vec();
        let at = at.index(bytes.len());
        prop_assert!(Layout::from_bytes(&bytes[..at]).is_err());
        bytes[at] ^= flip;
        prop_assert!(Layout::from_bytes(&bytes).is_err());
    }

    /// Whatever a peer makes of the words, an accepted layout stays inside the bounds it reports.
    #[test]
    fn forged_layouts_keep_their_bounds(
        entries in model(),
        changes in vec((any::<prop::sample::Index>(), extreme()), 1..4),
        start in prop_oneof![position(), extreme().prop_map(|word| word as usize)],
        len in 1..9000usize,
    ) {
        let mut words = Model::of(&entries).layout.to_bytes().as_chunks().0.to_vec();
        words.pop();
        for (at, word) in changes {
            *at.get_mut(&mut words[1..]) = word.to_le_bytes();
        }
        words.push(wire::checksum(&words));
        let Ok(layout) = Layout::from_bytes(words.as_flattened()) else { return Ok(()) };
        let Ok(bounds) = layout.bounds(start, len) else { return Ok(()) };
        let runs: Vec<_> = layout.runs(start, len).map(|(at, len)| at..at + len as isize).collect();
        prop_assert_eq!(runs.iter().map(|run| run.len()).sum::<usize>(), len);
        prop_assert_eq!(runs.iter().map(|run| run.start).min(), Some(bounds.start));
        prop_assert_eq!(runs.iter().map(|run| run.end).max(), Some(bounds.end));
        if bounds.len() < 1 << 20 {
            let mut memory: Vec<u8> = (0..bounds.len()).map(|i| (i % 251) as u8).collect();
            let expected: Vec<u8> =
                runs.into_iter().flatten().map(|at| memory[(at - bounds.start) as usize]).collect();
            let base = memory.as_mut_ptr().wrapping_offset(bounds.start.wrapping_neg());
            let (from, mut packed) = (Place { base, layout: Some(&layout), start }, vec![0; len]);
            // SAFETY: `memory` holds the bounds, and `packed` the stream.
            unsafe { Copier::default().copy(Place::contiguous(packed.as_mut_ptr()), from, len) };
            prop_assert!(packed == expected);
        }
    }
}

fn extreme() -> impl Strategy<Value = i64> {
    (prop_oneof![Just(0), Just(i64::MIN), Just(1 << 62), Just(-1 << 62), Just(1 << 32)], -70..70i64)
        .prop_map(|(near, by)| i64::wrapping_add(near, by))
}
