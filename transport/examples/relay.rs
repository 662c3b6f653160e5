//! Large messages go in pieces from the first rank to the last, through every rank between.
//!
//! A relay holds one piece at a time, and flow control slows the whole route to its slowest hop.

use std::collections::BTreeMap;

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};
use transport::future::Reactor;
use transport::{Buffer, Dispatch, Endpoint, Level, Result, Sink, Source, error};

const PIECES: Dispatch = Dispatch::new(1);
const PIECE_BYTES: usize = 64 << 10;
const FLOW_BYTES: [usize; 3] = [3_000_000, 1, 700_001];
/// The flow id of the notice that follows the last piece.
const JOB_DONE: usize = usize::MAX;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Piece {
    flow: usize,
    offset: usize,
    total: usize,
}

fn checksum(bytes: &[u8]) -> u32 {
    bytes.iter().fold(0, |sum, &byte| sum.wrapping_mul(31).wrapping_add(byte.into()))
}

async fn originate(reactor: &Reactor, next: Endpoint) -> Result<()> {
    let mut flows = Vec::new();
    for (flow, total) in FLOW_BYTES.into_iter().enumerate() {
        let mut message = reactor.job().allocate(total)?;
        message.iter_mut().zip(flow..).for_each(|(byte, index)| *byte = (index % 251) as u8);
        println!("sent flow {flow}: {total} bytes, checksum {:08x}", checksum(&message));
        flows.push(message.freeze());
    }
    // The flows take turns, so that a short one does not wait behind a long one.
    for offset in (0..FLOW_BYTES.into_iter().max().unwrap_or(0)).step_by(PIECE_BYTES) {
        for (flow, message) in flows.iter().enumerate().filter(|(_, m)| offset < m.len()) {
            let piece = Piece { flow, offset, total: message.len() };
            let len = PIECE_BYTES.min(piece.total - offset);
            let bytes = Source::from(message.clone()).range(offset, len);
            reactor.send(next, PIECES, bytes_of(&piece), bytes, Level::Local).await?;
        }
    }
    let notice = Piece { flow: JOB_DONE, offset: 0, total: 0 };
    reactor.send_immediate(next, PIECES, bytes_of(&notice), &[]).await
}

async fn relay(reactor: &Reactor, next: Endpoint) -> Result<()> {
    let mut buffer = reactor.job().allocate(PIECE_BYTES)?;
    loop {
        let message = reactor.next_message(PIECES).await?;
        let (piece, len) = (pod_read_unaligned::<Piece>(message.header()), message.payload_len());
        let bytes =
            Source::from(reactor.accept(message, buffer).await?.into_buffer()).range(0, len);
        buffer =
            reactor.send(next, PIECES, bytes_of(&piece), bytes, Level::Local).await?.into_buffer();
        if piece.flow == JOB_DONE {
            return Ok(());
        }
    }
}

async fn assemble(reactor: &Reactor) -> Result<()> {
    let mut flows = BTreeMap::<usize, Buffer>::new();
    loop {
        let message = reactor.next_message(PIECES).await?;
        let Piece { flow, offset, total } = pod_read_unaligned(message.header());
        if flow == JOB_DONE {
            break;
        }
        let whole = flows.remove(&flow).map_or_else(|| reactor.job().allocate(total), Ok)?;
        let place = Sink::from(whole).range(offset, message.payload_len());
        flows.insert(flow, reactor.accept(message, place).await?.into_buffer());
    }
    for (flow, whole) in flows {
        println!("received flow {flow}: {} bytes, checksum {:08x}", whole.len(), checksum(&whole));
    }
    Ok(())
}

fn main() -> Result<()> {
    transport::log_to_stderr();
    let reactor = Reactor::new(transport::init()?);
    let (rank, last) = (reactor.job().rank(), reactor.job().size() - 1);
    match rank {
        _ if last == 0 => Err(error!(Invalid, "a route needs two ranks: use transport-run -n 4")),
        0 => reactor.block_on(originate(&reactor, 1.into())),
        _ if rank < last => reactor.block_on(relay(&reactor, (rank + 1).into())),
        _ => reactor.block_on(assemble(&reactor)),
    }?;
    println!("rank {rank}: job done");
    reactor.close()
}
