//! Clears the jam that a killed sender can leave in a worker's shared-memory queue.
//!
//! All senders share that queue: each claims a slot, fills it and marks it ready. One that dies in
//! between stops the queue for good, and UCX has no call to skip the slot. So this module attaches
//! the queue, whose layout UCX's processes share across versions, and puts an empty message there.
//! A segment that does not look as expected is left alone.

use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

/// The queue's slots and their size, which the settings must agree with. A slot holds the packet
/// of any immediate message, which saves both ends from going to a buffer elsewhere.
pub(crate) const SLOTS: u64 = 128;
pub(crate) const SLOT_BYTES: usize = 1152;

// Offsets in the segment.
const HEAD: usize = 0;
const TAIL: usize = 128;
const OWNER_PID: usize = 136;
const FIRST_SLOT: usize = 192;

/// The bit of the head that asks for a wake-up.
const ARMED: u64 = 1 << 63;

// Flags in a slot's first word, which also holds the message's id and length.
const ODD_LAP: u32 = u32::from_ne_bytes([1, 0, 0, 0]);
const INLINE: u32 = u32::from_ne_bytes([2, 0, 0, 0]);

/// A slot does not say whose it is, so a living sender gets this long to finish.
const GRACE: Duration = Duration::from_millis(400);

/// Our own attachment of a worker's System V queue.
struct Queue(NonNull<u8>);

impl Queue {
    /// Attaches the segment if it is a queue of this process that nobody has sent to yet.
    fn attach(id: i32) -> Option<Self> {
        let pid = std::process::id();
        let sizes = FIRST_SLOT + SLOTS as usize * SLOT_BYTES;
        let sizes = sizes..2 * sizes;
        // SAFETY: zeros are a valid `shmid_ds`, and the kernel checks the id.
        let start = unsafe {
            let mut status: libc::shmid_ds = std::mem::zeroed();
            let fits = libc::shmctl(id, libc::IPC_STAT, &mut status) == 0
                && status.shm_cpid as u32 == pid
                && sizes.contains(&status.shm_segsz);
            fits.then(|| libc::shmat(id, ptr::null(), 0)).filter(|start| *start as isize != -1)?
        };
        let queue = Queue(NonNull::new(start.cast())?);
        let is_fresh = queue.head() == 0
            && queue.word(OWNER_PID).load(Acquire) == pid
            && (0..SLOTS)
                .all(|index| queue.slot(index).load(Acquire) & (ODD_LAP | INLINE) == ODD_LAP);
        is_fresh.then_some(queue)
    }

    fn word(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: the callers' offsets are aligned, and within the size that `attach` checked.
        unsafe { self.0.add(offset).cast().as_ref() }
    }

    fn counter(&self, offset: usize) -> u64 {
        // SAFETY: as in `word`.
        unsafe { self.0.add(offset).cast::<AtomicU64>().as_ref() }.load(Acquire)
    }

    fn slot(&self, index: u64) -> &AtomicU32 {
        self.word(FIRST_SLOT + (index % SLOTS) as usize * SLOT_BYTES)
    }

    fn head(&self) -> u64 {
        self.counter(HEAD) & !ARMED
    }

    fn lap_flag(index: u64) -> u32 {
        if index & SLOTS == 0 { 0 } else { ODD_LAP }
    }

    /// The first slot that is claimed and not ready.
    fn hole(&self) -> Option<u64> {
        let mut claimed = self.counter(TAIL)..self.head();
        claimed.find(|&index| self.slot(index).load(Acquire) & ODD_LAP != Self::lap_flag(index))
    }

    /// Makes the slot a message of length 0 and id 0, which UCX has no handler for and drops.
    fn fill(&self, index: u64) {
        self.slot(index).store(Self::lap_flag(index) | INLINE, Release);
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: this attachment is ours alone.
        unsafe { libc::shmdt(self.0.as_ptr().cast()) };
    }
}

/// Watches a worker's queue after a peer has gone.
pub(crate) struct Unjammer {
    queue: Queue,
    /// The processes of departed peers, each with the number of slots claimed by then.
    suspects: Vec<(u32, u64)>,
    stuck: Option<(u64, Instant)>,
}

impl Unjammer {
    /// Finds the queue of a new worker, whose address has the segment's id somewhere in it.
    pub fn find(address: &[u8]) -> Option<Self> {
        let numbers = address.array_windows().map(|bytes| u64::from_ne_bytes(*bytes));
        let mut ids: Vec<i32> = numbers.filter_map(|number| number.try_into().ok()).collect();
        // Other fields read as small numbers too, which may be the ids of older workers' queues.
        ids.sort_unstable();
        let queue = ids.into_iter().rev().find_map(Queue::attach)?;
        Some(Unjammer { queue, suspects: Vec::new(), stuck: None })
    }

    pub fn suspect(&mut self, pid: u32) {
        self.suspects.push((pid, self.queue.head()));
    }

    #[inline]
    pub fn is_watching(&self) -> bool {
        !self.suspects.is_empty()
    }

    /// Fills a slot that a dead peer must have left. `peers` are the processes still connected.
    #[cold]
    pub fn watch(&mut self, mut peers: impl Iterator<Item = u32>) {
        let Some(hole) = self.queue.hole() else { return self.suspects.clear() };
        self.suspects.retain(|&(_, claimed)| hole < claimed);
        match self.stuck {
            Some((index, since)) if index == hole && since.elapsed() < GRACE => return,
            // A process that is only stopped would write to the slot when it goes on.
            Some((index, _)) if index == hole => {
                let is_dead = |pid| matches!(state(pid), None | Some('Z' | 'X'));
                let is_held = |pid| matches!(state(pid), Some('T' | 't' | 'D'));
                let mut suspects = self.suspects.iter().map(|&(pid, _)| pid);
                if suspects.clone().any(is_dead) && !suspects.any(is_held) && !peers.any(is_held) {
                    tracing::warn!("a peer died as it wrote to UCX's queue; skipping its message");
                    self.queue.fill(hole);
                }
            }
            _ => {}
        }
        self.stuck = Some((hole, Instant::now()));
    }
}

/// The kernel's letter for what a process is doing.
fn state(pid: u32) -> Option<char> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next()
}
