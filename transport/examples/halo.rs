//! A halo exchange with typed puts and signals: a glider crosses a torus in the game of life.
//!
//! Each rank has a strip of columns, and puts its two edges in its neighbours' halos.

use transport::collective::Team;
use transport::{Access, Blocking, Buffer, Layout, Ops, Signal, Source, Transport};

const ROWS: usize = 16;
const COLUMNS: usize = 6;
const GENERATIONS: u64 = 40;
/// A halo holds each row's cell on the left, then that on the right.
const HALO: usize = 2 * ROWS;
/// A neighbour may be a generation ahead, so two halos take turns. A signal for each side follows.
const SIGNALS: usize = 2 * HALO;

fn main() -> transport::Result<()> {
    transport::log_to_stderr();
    let mut context = transport::init()?;
    let (rank, size, world) = (context.rank(), context.size(), Team::world(&mut context)?);
    let halos = context.job().expose(context.job().allocate(SIGNALS + 16)?, Access::READ_WRITE)?;
    let halos = world.join_regions(&mut context, halos)?;
    let (in_strip, in_halo) = (Layout::vector(1, COLUMNS as isize)?, Layout::vector(1, 2)?);
    // Who gets which column, and on which side of its halo.
    let edges = [((rank + 1) % size, COLUMNS - 1, 0), ((rank + size - 1) % size, 0, 1)];

    let mut strip = Buffer::from(vec![0; ROWS * COLUMNS]);
    for (row, column) in [(0, 1), (1, 2), (2, 0), (2, 1), (2, 2)] {
        strip[row * COLUMNS + column] = u8::from(rank == 0);
    }
    for generation in 1..=GENERATIONS {
        let turn = generation as usize % 2 * HALO;
        for (neighbour, column, side) in edges {
            let to = halos.at(neighbour, turn + side)?;
            let edge = Source::from(strip).typed(column, &in_strip, ROWS);
            strip = context.put_typed(to, &in_halo, edge)?.into_buffer();
            context.signal(to.endpoint, Signal::set(to.region, SIGNALS + 8 * side, generation))?;
        }
        for side in 0..2 {
            context.wait_until(&halos, SIGNALS + 8 * side, |arrived| arrived >= generation)?;
        }
        let mut halo = [0; HALO];
        halos.read(turn, &mut halo)?;
        strip = next_generation(&strip, &halo).into();
    }

    for cell in (0..strip.len()).filter(|&cell| strip[cell] == 1) {
        let (row, column) = (cell / COLUMNS, rank as usize * COLUMNS + cell % COLUMNS);
        println!("alive at row {row}, column {column}");
    }
    world.barrier(&mut context)?;
    context.close()
}

fn next_generation(strip: &[u8], halo: &[u8]) -> Vec<u8> {
    // Columns count from the left halo.
    let at = |row: usize, column: usize| match column {
        0 => halo[2 * row],
        1..=COLUMNS => strip[row * COLUMNS + column - 1],
        _ => halo[2 * row + 1],
    };
    let next = |cell: usize| {
        let (row, column) = (cell / COLUMNS + ROWS - 1, cell % COLUMNS);
        let block: u8 = (0..9).map(|i| at((row + i / 3) % ROWS, column + i % 3)).sum();
        u8::from(block == 3 || (block == 4 && strip[cell] == 1))
    };
    (0..strip.len()).map(next).collect()
}
