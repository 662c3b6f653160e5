//! The file in which a context receives: a page of control words, then a ring for each sender.
//!
//! Rings lie at the receiver, so a packet outlives its sender. A ring's place is never reused, so
//! a sender that was given up on can harm no other.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use transport_core::driver::Segment;

use crate::mapping::{File, FileName, Mapping, PAGE};
use crate::ring::{Consumer, Producer, Ring};
use crate::sleep::SleepFlag;

const PLACE_BYTES: usize = size_of::<Place>().next_multiple_of(PAGE);

#[repr(C)]
struct Control {
    asleep: SleepFlag,
    /// How many places senders have claimed.
    places: AtomicU64,
}

#[repr(C)]
struct Place {
    sender: AtomicU32,
    abandoned: AtomicBool,
    ring: Ring,
}

/// A mapping of a `T` for which zeroes are valid, and all of whose fields are atomics or cells.
struct Mapped<T>(Mapping, std::marker::PhantomData<fn() -> T>);

impl<T> Mapped<T> {
    fn new(file: &File, offset: u64) -> Result<Self, Errno> {
        Ok(Mapped(file.map(offset, size_of::<T>())?, std::marker::PhantomData))
    }
}

impl<T> std::ops::Deref for Mapped<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the mapping is aligned and as long as a `T`, which is `Control` or `Place`.
        unsafe { self.0.memory().cast().as_ref() }
    }
}

fn place_offset(index: u64) -> u64 {
    index.saturating_mul(PLACE_BYTES as u64).saturating_add(PAGE as u64)
}

/// Our ring in a peer's mailbox.
pub(crate) struct Outlet {
    pub(crate) producer: Producer,
    control: Mapped<Control>,
    place: Mapped<Place>,
}

impl Outlet {
    pub(crate) fn open(mailbox: FileName) -> Result<Self, Errno> {
        let file = File::open(mailbox)?;
        let control = Mapped::<Control>::new(&file, 0)?;
        let place =
            Mapped::<Place>::new(&file, place_offset(control.places.fetch_add(1, Relaxed)))?;
        place.sender.store(std::process::id(), Relaxed);
        // SAFETY: the place is new and ours alone, and is mapped for as long as the producer lives.
        let producer = unsafe { Producer::new(NonNull::from(&place.ring)) };
        Ok(Outlet { producer, control, place })
    }

    #[inline(always)]
    pub(crate) fn asleep(&self) -> &SleepFlag {
        &self.control.asleep
    }
}

impl Drop for Outlet {
    fn drop(&mut self) {
        self.place.abandoned.store(true, Release);
    }
}

/// A peer's ring in our mailbox.
struct Inlet {
    consumer: Consumer,
    index: u64,
    place: Mapped<Place>,
}

impl Inlet {
    fn is_finished(&self) -> bool {
        let sender = Pid::from_raw(self.place.sender.load(Relaxed) as i32);
        let dead = || sender.is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH));
        (self.place.abandoned.load(Acquire) || dead()) && self.consumer.is_empty()
    }
}

pub(crate) struct Mailbox {
    inlets: Vec<Inlet>,
    /// The inlet whose turn it is, and how many more packets it may yield in this poll.
    turn: usize,
    quota: usize,
    /// Whether that inlet has a packet out.
    lent: bool,
    /// Places that have been mapped.
    known: u64,
    /// Finished inlets are looked for when there are this many.
    sweep_at: usize,
    control: Mapped<Control>,
    file: File,
}

impl Mailbox {
    pub(crate) fn create() -> Result<(Self, FileName), Errno> {
        let (file, name) = File::create("transport-mailbox")?;
        let control = Mapped::new(&file, 0)?;
        Ok((
            Mailbox {
                inlets: Vec::new(),
                turn: 0,
                quota: 0,
                lent: false,
                known: 0,
                sweep_at: 4,
                control,
                file,
            },
            name,
        ))
    }

    pub(crate) fn asleep(&self) -> &SleepFlag {
        &self.control.asleep
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.control.places.load(Relaxed) == self.known
            && self.inlets.iter().all(|inlet| inlet.consumer.is_empty())
    }

    /// Has the next poll look for senders that have gone.
    pub(crate) fn sweep_soon(&mut self) {
        self.sweep_at = 0;
    }

    #[inline(always)]
    pub(crate) fn poll(&mut self) {
        self.take_back();
        if self.control.places.load(Relaxed) != self.known || self.sweep_at == 0 {
            self.update_inlets();
        }
        (self.turn, self.quota) = (0, crate::shared::SLOTS);
    }

    #[inline(always)]
    fn take_back(&mut self) {
        if std::mem::take(&mut self.lent) {
            self.inlets[self.turn].consumer.release();
        }
    }

    /// The next packet, which is valid until this or `poll` is called again.
    #[inline(always)]
    pub(crate) fn next_packet(&mut self) -> Option<NonNull<[u8]>> {
        self.take_back();
        loop {
            let inlet = self.inlets.get_mut(self.turn)?;
            if let Some(packet) = (self.quota > 0).then(|| inlet.consumer.take()).flatten() {
                (self.quota, self.lent) = (self.quota - 1, true);
                return Some(packet);
            }
            (self.turn, self.quota) = (self.turn + 1, crate::shared::SLOTS);
        }
    }

    #[cold]
    fn update_inlets(&mut self) {
        if self.inlets.len() >= self.sweep_at {
            for inlet in self.inlets.extract_if(.., |inlet| inlet.is_finished()) {
                self.file.discard(place_offset(inlet.index), PLACE_BYTES);
            }
            self.sweep_at = 2 * self.inlets.len() + 4;
        }
        for index in self.known..self.control.places.load(Relaxed) {
            // Out of mappings for now: the packets wait, and the next poll tries again.
            let Ok(place) = Mapped::<Place>::new(&self.file, place_offset(index)) else { return };
            // SAFETY: each place is mapped once, for as long as its consumer lives.
            let consumer = unsafe { Consumer::new(NonNull::from(&place.ring)) };
            self.inlets.push(Inlet { consumer, index, place });
            self.known += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packets_arrive_whole_past_the_caches_and_as_the_ring_widens() {
        let (mut mailbox, name) = Mailbox::create().unwrap();
        let mut outlet = Outlet::open(name).unwrap();
        outlet.producer.bypass.left = u32::MAX;
        for len in (1..16_000).step_by(13) {
            let packet: Vec<u8> = (0..len).map(|at| (at * 7 + len) as u8).collect();
            let room = outlet.producer.reserve(len + len % 300).unwrap();
            // SAFETY: at least this much was reserved.
            unsafe { room.as_ptr().copy_from(packet.as_ptr(), len) };
            outlet.producer.commit(len, len % 3 == 0);
            if outlet.producer.is_cramped() {
                outlet.producer.widen();
            }
            mailbox.poll();
            // SAFETY: the mailbox is not polled while it is read.
            assert_eq!(unsafe { mailbox.next_packet().unwrap().as_ref() }, packet);
        }
        assert!(outlet.producer.is_wide());
    }
}
