//! One thread's contexts, and the harness's own messages between all such threads.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use serde::Serialize;
use serde::de::DeserializeOwned;
use transport::{
    Blocking, Departed, Dispatch, Endpoint, Error, Handler, Handlers, Key, MAX_IMMEDIATE, Message,
    Ops, PeerEvent, Result, Transport, error,
};

use crate::workload::{Role, Settings};

const CONTROL: Dispatch = Dispatch::new(u16::MAX);

/// The first failure that a handler has met. Every wait of the lane ends with it.
#[derive(Clone, Default)]
pub(crate) struct Alarm(Arc<OnceLock<Error>>);

impl Alarm {
    #[cold]
    pub(crate) fn raise(&self, error: Error) {
        self.0.get_or_init(|| error);
    }

    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        self.0.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// How a wait ends, if it does: with its value, or else with the alarm.
    #[inline]
    fn unless<R>(&self, value: Option<R>) -> Option<Result<R>> {
        value.map(Ok).or_else(|| self.check().err().map(Err))
    }
}

/// Joins control messages from their pieces, and keeps them by origin.
struct Mailbox {
    partial: HashMap<Endpoint, Vec<u8>>,
    whole: HashMap<Endpoint, VecDeque<Vec<u8>>>,
    departed: Vec<Departed>,
    partner: Endpoint,
    news: Arc<AtomicBool>,
    alarm: Alarm,
}

impl Mailbox {
    /// Takes control messages on `context`. The alarm is raised if `partner` goes.
    fn open(context: &mut impl Transport, partner: Endpoint, alarm: &Alarm) -> Result<Opened> {
        let news = Arc::<AtomicBool>::default();
        let key = context.install(Mailbox {
            partial: HashMap::new(),
            whole: HashMap::new(),
            departed: Vec::new(),
            partner,
            news: news.clone(),
            alarm: alarm.clone(),
        });
        context.set_dispatch(CONTROL, Some(key.id()))?;
        Ok(Opened { key, news })
    }

    fn take(&mut self, from: Endpoint) -> Option<Result<Vec<u8>>> {
        let message = self.whole.get_mut(&from).and_then(VecDeque::pop_front);
        let mut causes = self.departed.iter().filter(|gone| !gone.orderly || gone.includes(from));
        message.map(Ok).or_else(|| causes.next().map(|gone| Err(gone.error.clone())))
    }
}

impl Handler for Mailbox {
    fn message(&mut self, _: &mut dyn Ops, message: Message<'_>) {
        let partial = self.partial.entry(message.origin).or_default();
        partial.extend(message.body.inline().unwrap_or_default());
        if message.body.len() < MAX_IMMEDIATE {
            self.whole.entry(message.origin).or_default().push_back(std::mem::take(partial));
            self.news.store(true, Relaxed);
        }
    }

    fn peer(&mut self, _: &mut dyn Ops, event: &PeerEvent) {
        if let PeerEvent::Departed(gone) = event {
            if gone.includes(self.partner) {
                self.alarm.raise(gone.error.clone());
            }
            self.departed.push(gone.clone());
            self.news.store(true, Relaxed);
        }
    }
}

struct Opened {
    key: Key<Mailbox>,
    /// Set when the mailbox changes, so that a rank that serves a test only loads a flag.
    news: Arc<AtomicBool>,
}

/// A thread that runs tests: a rank, or with `--threads` one channel of a rank.
///
/// Every lane makes the same calls in the same order, so their messages need no labels.
pub(crate) struct Lane<T> {
    /// The channels. The first carries the harness's own messages too.
    pub contexts: Vec<T>,
    pub role: Role,
    pub alarm: Alarm,
    /// Every lane's first context.
    members: Vec<Endpoint>,
    partner: Endpoint,
    mailbox: Opened,
    /// Whether threads outnumber cores, so that polling must give way.
    crowded: bool,
}

impl<T: Transport> Lane<T> {
    /// Rank i leads rank i + n/2. A job of one pairs with itself, and an odd rank out has no role.
    pub(crate) fn new(mut contexts: Vec<T>, settings: &Settings, crowded: bool) -> Result<Self> {
        let (here, size) = (contexts[0].endpoint(), contexts[0].size());
        let (rank, half) = (here.rank(), size / 2);
        let (partner, role) = match rank {
            _ if size == 1 => (rank, Role { leads: true, follows: true }),
            _ if rank < half => {
                (rank + half, Role { leads: true, follows: settings.bidirectional })
            }
            _ if rank < 2 * half => {
                (rank - half, Role { leads: settings.bidirectional, follows: true })
            }
            _ => (rank, Role::default()),
        };
        let lanes = if settings.threads { settings.channels } else { 1 };
        let members = (0..size).flat_map(|rank| (0..lanes).map(move |n| Endpoint::new(rank, n)));
        contexts.iter_mut().for_each(|context| context.set_coalescing(!settings.no_coalesce));
        let partner = Endpoint::new(partner, here.context());
        Self::among(contexts, members.collect(), partner, role, crowded)
    }

    /// A lane whose context is one of `members`, which may be guests.
    pub(crate) fn among(
        mut contexts: Vec<T>,
        members: Vec<Endpoint>,
        partner: Endpoint,
        role: Role,
        crowded: bool,
    ) -> Result<Self> {
        let alarm = Alarm::default();
        let mailbox = Mailbox::open(&mut contexts[0], partner, &alarm)?;
        for peer in [members[0], partner] {
            if peer != contexts[0].endpoint() {
                contexts[0].watch(peer)?;
            }
        }
        Ok(Lane { contexts, role, alarm, members, partner, mailbox, crowded })
    }

    /// The first context of the lane that this one is paired with, or else its own.
    pub(crate) fn partner(&self) -> Endpoint {
        self.partner
    }

    pub(crate) fn is_crowded(&self) -> bool {
        self.crowded
    }

    fn is_first(&self) -> bool {
        self.contexts[0].endpoint() == self.members[0]
    }

    /// Advances every context until `ready` gives a value.
    #[inline]
    pub(crate) fn serve_until<R>(
        &mut self,
        mut ready: impl FnMut(&mut [T]) -> Option<R>,
    ) -> Result<R> {
        // A target does not see what the fabric serves, so the library would let it fall asleep.
        if let [only] = &mut self.contexts[..]
            && (self.crowded || !only.job().info().limits.rma)
        {
            let alarm = &self.alarm;
            return only.wait_for(|only| alarm.unless(ready(std::slice::from_mut(only))))?;
        }
        self.spin_until(ready)
    }

    /// Like `serve_until`, but never sleeps: nothing wakes a side that waits for a mapped write.
    #[inline]
    pub(crate) fn spin_until<R>(
        &mut self,
        mut ready: impl FnMut(&mut [T]) -> Option<R>,
    ) -> Result<R> {
        loop {
            if let Some(outcome) = self.alarm.unless(ready(&mut self.contexts)) {
                return outcome;
            }
            let worked = self.contexts.iter_mut().fold(false, |worked, t| t.advance() | worked);
            if self.crowded && !worked {
                std::thread::yield_now();
            }
        }
    }

    /// A message ends with its first piece that is not full.
    fn send(&mut self, to: Endpoint, bytes: &[u8]) -> Result<()> {
        let (full, last) = bytes.as_chunks::<MAX_IMMEDIATE>();
        for piece in full.iter().map(|piece| &piece[..]).chain([last]) {
            self.serve_until(|contexts| {
                let sent = contexts[0].send_immediate(to, CONTROL, &[], piece);
                Some(sent).filter(|sent| !sent.as_ref().is_err_and(Error::is_busy))
            })??;
        }
        Ok(())
    }

    fn receive(&mut self, from: Endpoint) -> Result<Vec<u8>> {
        let (key, news) = (self.mailbox.key, self.mailbox.news.clone());
        loop {
            news.store(false, Relaxed);
            if let Some(message) = self.contexts[0].with(key, |mailbox, _| mailbox.take(from))? {
                return message;
            }
            self.serve_until(|_| news.load(Relaxed).then_some(()))?;
        }
    }

    /// Gives the partner `bytes`, and returns its own.
    pub(crate) fn swap(&mut self, bytes: &[u8]) -> Result<Vec<u8>> {
        self.send(self.partner, bytes)?;
        self.receive(self.partner)
    }

    /// Gathers a value from each lane at the first, and gives all what `combine` makes of them.
    pub(crate) fn combine<V: Serialize + DeserializeOwned, R: Serialize + DeserializeOwned>(
        &mut self,
        ours: V,
        combine: impl FnOnce(Vec<V>) -> R,
    ) -> Result<R> {
        if !self.is_first() {
            self.send(self.members[0], &encode(&ours)?)?;
            return decode(&self.receive(self.members[0])?);
        }
        let others = self.members[1..].to_vec();
        let mut all = vec![ours];
        for &other in &others {
            all.push(decode(&self.receive(other)?)?);
        }
        let combined = combine(all);
        let bytes = encode(&combined)?;
        others.iter().try_for_each(|&other| self.send(other, &bytes))?;
        // What follows may be a baseline, which does not advance.
        self.contexts[0].advance();
        Ok(combined)
    }

    pub(crate) fn barrier(&mut self) -> Result<()> {
        self.combine((), |_| ())
    }

    /// Waits for the other lanes, then closes the contexts.
    pub(crate) fn close(mut self) -> Result<()> {
        // From here on the partner may leave.
        self.alarm = Alarm::default();
        self.barrier()?;
        self.contexts.into_iter().rev().try_for_each(T::close)
    }
}

fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value).map_err(|cause| error!(Invalid, "cannot encode a message: {cause}"))
}

fn decode<V: DeserializeOwned>(bytes: &[u8]) -> Result<V> {
    serde_json::from_slice(bytes).map_err(|cause| {
        error!(Invalid, "the ranks are out of step, or run different harnesses: {cause}")
    })
}
