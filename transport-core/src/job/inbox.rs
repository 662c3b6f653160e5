//! How other threads reach a context.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use rustix::event::{EventfdFlags, eventfd};

use super::{Card, LettingGo};
use crate::{Departed, Endpoint, Ops, Process, Result, error};

pub(crate) type Work = Box<dyn FnOnce(&mut dyn Ops) + Send>;

pub(crate) enum Mail {
    Work(Work),
    Wake,
    /// The answer to a lookup.
    Card(Endpoint, Arc<Card>),
    Arrived(Process),
    Departed(Departed, Option<Arc<LettingGo>>),
    /// A departed peer has stopped using its key to a region, which has this number meanwhile.
    KeyUnused(u64),
    RegionFreed(u64),
    ChunkRetired(u64),
    ClaimDropped(u64),
}

#[derive(Default)]
struct Letters {
    mail: Vec<Mail>,
    asleep: bool,
    rung: bool,
    closed: bool,
}

/// Aligned so that the flag, read by every operation, shares its line with nothing hot.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Inbox {
    /// Set while there is mail or the bell is armed.
    attention: AtomicBool,
    letters: Mutex<Letters>,
    bell: OnceLock<OwnedFd>,
}

impl Inbox {
    /// Delivers mail and wakes the context. False if it has closed.
    pub(crate) fn push(&self, mail: Mail) -> bool {
        let mut letters = self.letters.lock();
        if letters.closed {
            // The mail may hold something whose drop sends mail.
            drop(letters);
            return false;
        }
        if !matches!((&mail, letters.mail.last()), (Mail::Wake, Some(_))) {
            letters.mail.push(mail);
        }
        self.attention.store(true, Ordering::Release);
        if let Some(bell) = self.bell.get().filter(|_| letters.asleep && !letters.rung) {
            letters.rung = rustix::io::write(bell, &1u64.to_ne_bytes()).is_ok();
        }
        true
    }

    #[inline(always)]
    pub(crate) fn needs_attention(&self) -> bool {
        self.attention.load(Ordering::Relaxed)
    }

    /// Swaps the mail into `into`, which must be empty. With `awake`, disarms the bell.
    pub(crate) fn collect(&self, into: &mut Vec<Mail>, awake: bool) {
        let mut letters = self.letters.lock();
        std::mem::swap(&mut letters.mail, into);
        if awake {
            letters.asleep = false;
            if let Some(bell) = self.bell.get().filter(|_| std::mem::take(&mut letters.rung)) {
                let _ = rustix::io::read(bell, &mut [0; 8]);
            }
        }
        self.attention.store(letters.asleep, Ordering::Relaxed);
    }

    /// Has the next mail ring the bell. False if there is mail already.
    pub(crate) fn arm(&self) -> bool {
        let mut letters = self.letters.lock();
        letters.asleep = true;
        self.attention.store(true, Ordering::Relaxed);
        letters.mail.is_empty()
    }

    pub(crate) fn bell(&self) -> Result<BorrowedFd<'_>> {
        if let Some(bell) = self.bell.get() {
            return Ok(bell.as_fd());
        }
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map_err(|cause| {
            error!(Unavailable, "cannot make a descriptor to sleep on: {cause}")
        })?;
        Ok(self.bell.get_or_init(|| bell).as_fd())
    }

    pub(crate) fn close(&self) {
        let mut letters = self.letters.lock();
        letters.closed = true;
        let unread = std::mem::take(&mut letters.mail);
        drop(letters);
        drop(unread);
    }
}

/// The contexts that must hear when something they cached goes away.
#[derive(Default)]
pub(crate) struct Users(Mutex<Vec<Weak<Inbox>>>);

impl Users {
    pub(crate) fn add(&self, inbox: &Arc<Inbox>) {
        let mut users = self.0.lock();
        users.retain(|user| user.strong_count() > 0);
        users.push(Arc::downgrade(inbox));
    }

    pub(crate) fn tell(&self, mail: impl Fn() -> Mail) {
        for inbox in self.0.lock().drain(..).filter_map(|user| user.upgrade()) {
            inbox.push(mail());
        }
    }
}

/// A message that its context has not finished with. Dropping this tells the context.
pub(crate) struct Claim {
    id: u64,
    inbox: Option<Arc<Inbox>>,
}

impl Claim {
    pub(crate) fn new(id: u64, inbox: &Arc<Inbox>) -> Self {
        Claim { id, inbox: Some(inbox.clone()) }
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    /// A claim on nothing.
    pub(crate) fn none() -> Self {
        Claim { id: 0, inbox: None }
    }

    /// Its number, if it belongs to the context with this inbox, which must then settle it.
    pub(crate) fn redeem(mut self, inbox: &Arc<Inbox>) -> Option<u64> {
        self.inbox.take_if(|own| Arc::ptr_eq(own, inbox)).map(|_| self.id)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(inbox) = &self.inbox {
            inbox.push(Mail::ClaimDropped(self.id));
        }
    }
}

impl std::fmt::Debug for Claim {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:#x}", self.id)
    }
}

/// Hands work to a context from any thread, and wakes it.
#[derive(Clone)]
pub struct Poster(pub(crate) Arc<Inbox>);

impl Poster {
    /// Has the context's next `advance` run `work`. Posts run in the order they were made; those
    /// still waiting when the context closes are dropped.
    pub fn post(&self, work: impl FnOnce(&mut dyn Ops) + Send + 'static) -> Result<()> {
        let posted = self.0.push(Mail::Work(Box::new(work)));
        if posted { Ok(()) } else { Err(error!(Cancelled, "cannot post: the context has closed")) }
    }

    /// Ends the context's current or next sleep, and makes its next `advance` return true.
    pub fn wake(&self) {
        self.0.push(Mail::Wake);
    }

    pub(crate) fn wake_if_asleep(&self) {
        if self.0.letters.lock().asleep {
            self.wake();
        }
    }
}

impl std::fmt::Debug for Poster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Poster")
    }
}
