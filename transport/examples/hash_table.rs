//! A hash table of counters that is spread over the ranks, on atomics and `rget`.
//!
//! No rank runs code for another: a key's slot is claimed, updated and read from outside.

use transport::collective::{Team, TeamRegion};
use transport::{Access, Blocking, Context, Ops, Remote, Result, Transport, error};

const SLOTS_PER_RANK: u64 = 256;
/// A slot is a key and then its count.
const SLOT_BYTES: usize = 16;
const VACANT: u64 = 0;

struct Table {
    slots: TeamRegion,
    ranks: u64,
}

impl Table {
    /// Every slot of the table, in the order in which `key` tries them.
    fn places(&self, key: u64) -> impl Iterator<Item = Result<Remote>> {
        let (home, slots) = (key.wrapping_mul(key) >> 1, SLOTS_PER_RANK * self.ranks);
        (home..home + slots).map(move |slot| {
            let (rank, index) = (slot % slots / SLOTS_PER_RANK, slot % SLOTS_PER_RANK);
            self.slots.at(rank as u32, index as usize * SLOT_BYTES)
        })
    }

    fn add(&self, context: &mut Context, key: u64, amount: u64) -> Result<u64> {
        for place in self.places(key) {
            let place = place?;
            if [VACANT, key].contains(&context.compare_swap(place, VACANT, key)?) {
                return context.fetch_add(Remote { offset: place.offset + 8, ..place }, amount);
            }
        }
        Err(error!(Unavailable, "the table is full"))
    }

    fn count(&self, context: &mut Context, key: u64) -> Result<Option<u64>> {
        for place in self.places(key) {
            let (place, slot) = (place?, vec![0; SLOT_BYTES].into());
            let slot = context.block_on(|context, notify| context.rget(place, slot, notify))?;
            match bytemuck::pod_read_unaligned::<[u64; 2]>(&slot.into_buffer()) {
                [VACANT, _] => break,
                [found, count] if found == key => return Ok(Some(count)),
                _ => {}
            }
        }
        Ok(None)
    }
}

fn main() -> Result<()> {
    transport::log_to_stderr();
    let mut context = transport::init()?;
    let world = Team::world(&mut context)?;
    let memory = context.job().allocate(SLOTS_PER_RANK as usize * SLOT_BYTES)?;
    let slots = context.job().expose(memory, Access::READ_WRITE)?;
    let table =
        Table { slots: world.join_regions(&mut context, slots)?, ranks: world.size().into() };

    // Every rank adds to the same keys at once.
    for key in 1..=50 {
        table.add(&mut context, key, key)?;
    }
    world.barrier(&mut context)?;
    let counts = (1..=60).filter_map(|key| table.count(&mut context, key).transpose());
    let counts = counts.collect::<Result<Vec<_>>>()?;
    let (rank, total) = (context.rank(), counts.iter().sum::<u64>());
    println!("rank {rank} found {} keys, whose counts add up to {total}", counts.len());
    world.barrier(&mut context)?;
    context.close()
}
