//! Which ranks share a host, and whether they have a core each.

use std::os::unix::fs::MetadataExt;
use std::{fs, thread};

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use transport_core::Result;

use crate::cannot;

/// What one rank tells the others about where it runs.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct Seat {
    host: [u8; 16],
    cgroup: [u8; 8],
    /// How many cores the cgroup's quota and set allow, little-endian.
    cgroup_cores: [u8; 4],
    affinity: [u8; CpuSet::MAX_CPU / 8],
}

/// Equal for processes that can reach each other's abstract sockets and process ids.
pub fn host_id() -> Result<[u8; 16]> {
    let identify = || -> std::io::Result<Vec<u8>> {
        let mut identity = fs::read("/proc/sys/kernel/random/boot_id")?;
        for namespace in ["/proc/thread-self/ns/net", "/proc/thread-self/ns/pid"] {
            identity.extend(fs::metadata(namespace)?.ino().to_le_bytes());
        }
        Ok(identity)
    };
    Ok(digest(&identify().map_err(cannot("identify this host through /proc"))?))
}

impl Seat {
    pub(crate) fn here() -> Result<Self> {
        let mut seat = Seat {
            host: host_id()?,
            cgroup: digest(&fs::read("/proc/self/cgroup").unwrap_or_default()),
            cgroup_cores: u32::MAX.to_le_bytes(),
            affinity: [u8::MAX; _],
        };
        // This fails on a host with more cores than a `CpuSet` holds, which is not crowded.
        if let Ok(allowed) = sched_getaffinity(None) {
            seat.affinity.fill(0);
            cores(&allowed).for_each(|core| seat.affinity[core / 8] |= 1 << (core % 8));
            seat.cgroup_cores = cgroup_cores(&allowed).to_le_bytes();
        }
        Ok(seat)
    }
}

pub(crate) fn cores(set: &CpuSet) -> impl Iterator<Item = usize> {
    (0..CpuSet::MAX_CPU).filter(|&core| set.is_set(core))
}

/// The standard library knows the cgroup's limits, but shows them only to an unpinned thread.
fn cgroup_cores(allowed: &CpuSet) -> u32 {
    let mut all = CpuSet::new();
    (0..CpuSet::MAX_CPU).for_each(|core| all.set(core));
    let _ = sched_setaffinity(None, &all);
    let limit = thread::available_parallelism().map_or(u32::MAX, |cores| cores.get() as u32);
    let _ = sched_setaffinity(None, allowed);
    limit
}

/// The first `N` bytes of a SHA-256.
pub(crate) fn digest<const N: usize>(bytes: &[u8]) -> [u8; N] {
    *hmac_sha256::Hash::hash(bytes).first_chunk().expect("N is at most 32")
}

/// Each rank's host, numbered in the order of first appearance.
pub(crate) fn number_hosts(seats: &[Seat]) -> Vec<u32> {
    let mut numbers = FxHashMap::default();
    let number = |seat: &Seat| {
        let next = numbers.len() as u32;
        *numbers.entry(seat.host).or_insert(next)
    };
    seats.iter().map(number).collect()
}

/// Whether the ranks on `mine`'s host outnumber their cores, or those in one cgroup its quota.
pub(crate) fn is_crowded(seats: &[Seat], mine: &Seat) -> bool {
    let local: Vec<_> = seats.iter().filter(|seat| seat.host == mine.host).collect();
    let union = |byte: usize| local.iter().fold(0, |bits, seat| bits | seat.affinity[byte]);
    let usable: u32 = (0..mine.affinity.len()).map(|byte| union(byte).count_ones()).sum();
    let over_quota = |seat: &&Seat| {
        let sharing = local.iter().filter(|other| other.cgroup == seat.cgroup).count();
        sharing > u32::from_le_bytes(seat.cgroup_cores) as usize
    };
    local.len() > usable as usize || local.iter().any(over_quota)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seat(host: u8, cores: u8, cgroup: u8, quota: u32) -> Seat {
        let mut affinity = [0; _];
        affinity[0] = cores;
        Seat { host: [host; _], cgroup: [cgroup; _], cgroup_cores: quota.to_le_bytes(), affinity }
    }

    #[test]
    fn hosts_count_from_their_first_rank() {
        assert_eq!(number_hosts(&[9, 4, 9, 7].map(|host| seat(host, 1, 0, 1))), [0, 1, 0, 2]);
    }

    #[test]
    fn crowding_follows_masks_and_quotas() {
        for (seats, crowded) in [
            ([seat(0, 0b01, 0, 8), seat(0, 0b10, 0, 8)], false),
            ([seat(0, 0b01, 0, 8), seat(0, 0b01, 0, 8)], true),
            ([seat(0, 0b01, 0, 1), seat(1, 0b01, 0, 1)], false),
            ([seat(0, 0b11, 0, 1), seat(0, 0b11, 0, 1)], true),
            ([seat(0, 0b11, 0, 1), seat(0, 0b11, 1, 1)], false),
        ] {
            assert_eq!(is_crowded(&seats, &seats[0]), crowded);
        }
    }
}
