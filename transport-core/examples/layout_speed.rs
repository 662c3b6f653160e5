//! Times layout-to-layout copies on one core, beside a plain copy of as many bytes.
//!
//! `cargo run -p transport-core --example layout_speed [FILTER]` runs the pairs whose name holds
//! `FILTER`. Each figure is the best time of a copy, with both bounds checks, in nanoseconds.

use std::hint::black_box;
use std::time::Instant;

use transport_core::layout::{Copier, Place};
use transport_core::{Layout, Result};

/// The bytes of a copy, the bytes of each of its packets, and the memory's offset from a page.
const COLUMNS: [(usize, usize, usize); 6] = [
    (2560, 2560, 0),
    (2560, 2560, 16),
    (256 << 10, 256 << 10, 0),
    (256 << 10, 256 << 10, 16),
    (256 << 10, 8150, 0),
    (16 << 20, 16 << 20, 0),
];

fn main() -> Result<()> {
    let filter = std::env::args().nth(1).unwrap_or_default();
    let dense = Layout::contiguous(1)?;
    let runs = [(1, 2), (2, 3), (3, 4), (5, 6), (6, 7), (7, 8), (8, 10)];
    let record =
        runs.iter().fold(Layout::builder(), |b, &(len, by)| b.blocks(8 * len, 0, 1, 8 * by));
    let record = record.build()?;
    let irregular = (0..20_000usize).fold(Layout::builder(), |builder, i| {
        let len = 4 + 4 * (i.wrapping_mul(i).wrapping_mul(0x9e37_79b1) >> 20 & 7);
        builder.blocks(len, 0, 1, len.cast_signed() + 8)
    });
    let irregular = irregular.build()?;
    let rows = Layout::builder().blocks(8, 0, 500, 16).build()?;
    let deep = (0..14).try_fold(Layout::vector(12, 16)?, |inner, _| {
        Layout::builder().nested(&inner, 0, 2, inner.extent() + 4).build()
    })?;
    let mut layouts = vec![
        ("record".to_string(), record.clone()),
        ("irregular".into(), irregular.clone()),
        ("grid".into(), Layout::builder().nested(&rows, 0, 1000, 8200).build()?),
        ("deep".into(), deep),
    ];
    let vectors = [(1, 2), (3, 7), (4, 8), (8, 16), (8, -16), (8, 64), (24, 32), (64, 128)];
    for (block, stride) in vectors.into_iter().chain([(100, 101), (200, 256), (5000, 5120)]) {
        layouts.push((format!("{block}:{stride}"), Layout::vector(block, stride)?));
    }
    let mut pairs = vec![
        ("plain".to_string(), dense.clone(), dense.clone()),
        ("64:72 to record".into(), record.clone(), Layout::vector(64, 72)?),
        ("24:32 to 200:256".into(), Layout::vector(200, 256)?, Layout::vector(24, 32)?),
        ("8:16 to 4999:5120".into(), Layout::vector(4999, 5120)?, Layout::vector(8, 16)?),
        ("record to irregular".into(), irregular, record),
    ];
    for (name, layout) in layouts {
        pairs.push((format!("pack {name}"), dense.clone(), layout.clone()));
        pairs.push((format!("unpack {name}"), layout, dense.clone()));
    }
    print!("{:20}", "bytes/packet+offset");
    for (len, packet, offset) in COLUMNS {
        print!("{:>20}", format!("{len}/{packet}+{offset}"));
    }
    let mut memory = [vec![1; 130 << 20], vec![2; 130 << 20]];
    for (name, to, from) in pairs.iter().filter(|pair| pair.0.contains(&filter)) {
        print!("\n{name:20}");
        for column in COLUMNS {
            print!("{:20.0}", time([to, from], &mut memory, column)?);
        }
    }
    println!();
    Ok(())
}

fn time(
    layouts: [&Layout; 2],
    memory: &mut [Vec<u8>; 2],
    (len, packet, offset): (usize, usize, usize),
) -> Result<f64> {
    let mut bases = [std::ptr::null_mut(); 2];
    for ((layout, memory), base) in layouts.iter().zip(memory).zip(&mut bases) {
        let (bounds, skip) = (layout.bounds(0, len)?, memory.as_ptr().align_offset(4096) + offset);
        *base = memory[skip..][..bounds.len()].as_mut_ptr().wrapping_offset(-bounds.start);
    }
    let (mut copier, mut best) = (Copier::default(), f64::INFINITY);
    let repeats = (2 << 20) / len + 1;
    for _ in 0..5 {
        let began = Instant::now();
        for _ in 0..repeats {
            for start in (0..len).step_by(packet) {
                let len = black_box(packet.min(len - start));
                black_box((layouts[0].bounds(start, len)?, layouts[1].bounds(start, len)?));
                let place =
                    |side: usize| Place { base: bases[side], layout: Some(layouts[side]), start };
                // SAFETY: each side's memory holds the bounds of the whole stream.
                unsafe { copier.copy(place(0), place(1), len) };
            }
        }
        best = best.min(began.elapsed().as_secs_f64() * 1e9 / repeats as f64);
    }
    Ok(best)
}
