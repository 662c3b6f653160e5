//! The process's knowledge of its peers: their contexts' cards, and who has gone.
//!
//! It answers lookups on the roster's thread, so no context has to advance for another to be
//! reached. No lock is held while a note is sent, since a roster may deliver it at once.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Condvar, Mutex, RwLock};
use rustc_hash::FxHashMap;

use super::notes::{Card, Note};
use super::{Inbox, Mail};
use crate::roster::{Departure, Placement, Roster, RosterListener};
use crate::{Capabilities, Departed, Endpoint, Error, ErrorKind, Process, Result, error};

pub(crate) struct Switchboard {
    pub(crate) placement: Placement,
    nonce: u32,
    this: Weak<Switchboard>,
    /// Taken by the thread that ends the job, so that the goodbye is said before it goes on.
    roster: RwLock<Option<Box<dyn Roster>>>,
    state: Mutex<State>,
    answered: Condvar,
}

#[derive(Default)]
struct State {
    /// By number; `None` once closed.
    contexts: Vec<Option<OwnContext>>,
    /// Members that have been spoken to, and guests that are still connected.
    peers: FxHashMap<Process, PeerRecord>,
}

struct OwnContext {
    inbox: Arc<Inbox>,
    capabilities: Capabilities,
    address: Vec<u8>,
}

#[derive(Default)]
struct PeerRecord {
    lookups: FxHashMap<u16, Lookup>,
    /// Our contexts that it has asked for.
    asked_for: Vec<u16>,
    /// Its contexts that the fabric has failed to reach.
    unreachable: FxHashMap<u16, Error>,
    departed: Option<Departed>,
    we_let_go: bool,
    they_let_go: bool,
    /// Memory of ours that one of its contexts can still reach.
    kept: Vec<(u16, Box<dyn Send>)>,
}

enum Lookup {
    Asked { waiters: Vec<Arc<Inbox>>, heard: bool },
    Known(Arc<Card>),
    Closed(Error),
}

/// Held by each context until it has stopped touching a severed peer's memory.
pub(crate) struct LettingGo(Weak<Switchboard>, Process);

fn departed(process: Process, context: Option<u16>, orderly: bool, what: &str) -> Departed {
    let kind = ErrorKind::PeerFailed { rank: process.rank };
    Departed {
        process,
        context,
        orderly,
        error: Error::new(kind, format_args!("{process} {what}")),
    }
}

impl State {
    fn broadcast(&self, mail: impl Fn() -> Mail) {
        for context in self.contexts.iter().flatten() {
            context.inbox.push(mail());
        }
    }
}

impl Switchboard {
    pub(super) fn start(roster: Box<dyn Roster>, nonce: u32) -> Arc<Self> {
        let switchboard = Arc::new_cyclic(|this| Switchboard {
            placement: roster.placement().clone(),
            nonce,
            this: this.clone(),
            roster: RwLock::new(Some(roster)),
            state: Mutex::default(),
            answered: Condvar::new(),
        });
        if let Some(roster) = &*switchboard.roster.read_recursive() {
            roster.subscribe(switchboard.this.clone());
        }
        switchboard
    }

    pub(super) fn leave(&self) {
        let roster = self.roster.write().take();
        drop(roster);
    }

    pub(super) fn with_roster<R>(&self, f: impl FnOnce(&dyn Roster) -> Result<R>) -> Result<R> {
        let roster = self.roster.read_recursive();
        f(roster.as_deref().ok_or_else(|| error!(Cancelled, "this process has left its job"))?)
    }

    fn send(&self, to: Process, note: Note) {
        if to == Process::member(self.placement.rank) {
            self.receive(to, note);
        } else if let Some(roster) = &*self.roster.read_recursive() {
            roster.send(to, &note.encode());
        }
    }

    fn is_guest(&self, process: Process) -> bool {
        process.rank >= self.placement.size()
    }

    /// The record of a member, or of a guest that is still connected.
    fn record<'a>(&self, state: &'a mut State, process: Process) -> Option<&'a mut PeerRecord> {
        if self.is_guest(process) || process.generation != 0 {
            state.peers.get_mut(&process)
        } else {
            Some(state.peers.entry(process).or_default())
        }
    }

    fn stranger(&self, process: Process) -> Error {
        let size = self.placement.size();
        let what = format!("is not in this job of {size} ranks, nor a guest that is still here");
        departed(process, None, true, &what).error
    }

    fn card(&self, context: &OwnContext, asker: Process) -> Card {
        let OwnContext { capabilities, address, .. } = context;
        Card { capabilities: *capabilities, nonce: self.nonce, asker, address: address.clone() }
    }

    fn askers(state: &State, number: u16) -> Vec<Process> {
        let asked = |peer: &PeerRecord| peer.departed.is_none() && peer.asked_for.contains(&number);
        state.peers.iter().filter(|(_, peer)| asked(peer)).map(|(&process, _)| process).collect()
    }

    /// Makes the next context reachable.
    pub(crate) fn open_context(
        &self,
        inbox: Arc<Inbox>,
        capabilities: Capabilities,
        address: Vec<u8>,
    ) {
        let context = OwnContext { inbox, capabilities, address };
        let mut state = self.state.lock();
        let number = state.contexts.len() as u16;
        let askers = Self::askers(&state, number).into_iter();
        let cards: Vec<_> = askers.map(|asker| self.card(&context, asker)).collect();
        state.contexts.push(Some(context));
        drop(state);
        for card in cards {
            self.send(card.asker, Note::Card(number, card));
        }
    }

    pub(crate) fn close_context(&self, number: u16) {
        let mut state = self.state.lock();
        state.contexts[usize::from(number)] = None;
        let askers = Self::askers(&state, number);
        drop(state);
        for asker in askers {
            self.send(asker, Note::Closed(number));
        }
    }

    pub(crate) fn wake_contexts(&self) {
        self.state.lock().broadcast(|| Mail::Wake);
    }

    pub(super) fn guests(&self) -> Vec<Process> {
        let state = self.state.lock();
        let here =
            state.peers.iter().filter(|&(&p, peer)| self.is_guest(p) && peer.departed.is_none());
        let mut guests: Vec<_> = here.map(|(&process, _)| process).collect();
        guests.sort();
        guests
    }

    /// Has `endpoint`'s card mailed to `inbox`, unless it is known to have gone.
    pub(crate) fn look_up(&self, endpoint: Endpoint, inbox: &Arc<Inbox>) -> Result<()> {
        let (process, context) = (endpoint.process(), endpoint.context());
        let mut state = self.state.lock();
        let peer = self.record(&mut state, process).ok_or_else(|| self.stranger(process))?;
        if let Some(departed) = &peer.departed {
            return Err(departed.error.clone());
        }
        if let Some(error) = peer.unreachable.get(&context) {
            return Err(error.clone());
        }
        match peer.lookups.get_mut(&context) {
            Some(Lookup::Known(card)) => drop(inbox.push(Mail::Card(endpoint, card.clone()))),
            Some(Lookup::Closed(error)) => return Err(error.clone()),
            Some(Lookup::Asked { waiters, .. }) => waiters.push(inbox.clone()),
            None => {
                let waiters = vec![inbox.clone()];
                peer.lookups.insert(context, Lookup::Asked { waiters, heard: false });
                drop(state);
                self.send(process, Note::Lookup(context));
            }
        }
        Ok(())
    }

    /// Waits, once, for the first answer to a lookup.
    pub(crate) fn await_answer(&self, endpoint: Endpoint, limit: Duration) {
        fn unheard(state: &mut State, endpoint: Endpoint) -> Option<&mut bool> {
            match state.peers.get_mut(&endpoint.process())?.lookups.get_mut(&endpoint.context())? {
                Lookup::Asked { heard, .. } if !*heard => Some(heard),
                _ => None,
            }
        }
        let mut state = self.state.lock();
        self.answered.wait_while_for(&mut state, |state| unheard(state, endpoint).is_some(), limit);
        if let Some(heard) = unheard(&mut state, endpoint) {
            *heard = true;
        }
    }

    /// Keeps `memory` until `endpoint` can no longer reach it. Gives it back if that is so now.
    pub(crate) fn keep_for<T: Send + 'static>(&self, endpoint: Endpoint, memory: T) -> Option<T> {
        let mut state = self.state.lock();
        let holding = |peer: &&mut PeerRecord| {
            let closed = matches!(peer.lookups.get(&endpoint.context()), Some(Lookup::Closed(_)));
            !peer.they_let_go && !closed
        };
        match state.peers.get_mut(&endpoint.process()).filter(holding) {
            Some(peer) => peer.kept.push((endpoint.context(), Box::new(memory))),
            None => return Some(memory),
        }
        None
    }

    /// Notes that the fabric has failed towards a context. That may only be because it has just
    /// closed, which its process knows best; if not, the process severs.
    pub(crate) fn report_unreachable(&self, endpoint: Endpoint, error: &Error) {
        let (process, number) = (endpoint.process(), endpoint.context());
        let mut state = self.state.lock();
        let Some(peer) = state.peers.get_mut(&process).filter(|peer| peer.departed.is_none())
        else {
            return;
        };
        if matches!(peer.lookups.get(&number), Some(Lookup::Closed(_)))
            || peer.unreachable.contains_key(&number)
        {
            return;
        }
        peer.unreachable.insert(number, error.clone());
        drop(state);
        self.send(process, Note::Unreachable(number));
    }

    /// Treats a living peer as dead, and tells it so.
    pub(crate) fn expel(&self, process: Process, what: &str) {
        if let Some(_until_told) = self.sever(process, what) {
            self.send(process, Note::Severed);
        }
    }

    fn sever(&self, process: Process, what: &str) -> Option<Arc<LettingGo>> {
        let mut state = self.state.lock();
        let peer = self.record(&mut state, process).filter(|peer| peer.departed.is_none())?;
        let mut departed = departed(process, None, false, what);
        if let Some(cause) = peer.unreachable.values().next() {
            departed.error = cause.clone();
        }
        tracing::warn!(%departed.error, "peer cut off");
        peer.departed = Some(departed.clone());
        peer.lookups.retain(|_, lookup| matches!(lookup, Lookup::Closed(_)));
        let guard = Arc::new(LettingGo(self.this.clone(), process));
        state.broadcast(|| Mail::Departed(departed.clone(), Some(guard.clone())));
        self.answered.notify_all();
        Some(guard)
    }

    /// Notes that one side has let go, and parts from a guest once nothing depends on the other.
    fn let_go(&self, process: Process, we: bool) {
        let mut state = self.state.lock();
        let Some(peer) = state.peers.get_mut(&process) else { return };
        *(if we { &mut peer.we_let_go } else { &mut peer.they_let_go }) = true;
        let released = if we { Vec::new() } else { std::mem::take(&mut peer.kept) };
        let part = peer.we_let_go && peer.kept.is_empty() && self.is_guest(process);
        drop(state);
        drop(released);
        if let Some(roster) = self.roster.read_recursive().as_ref().filter(|_| part) {
            roster.part(process);
        }
    }

    fn receive(&self, from: Process, note: Note) {
        match note {
            Note::Severed => drop(self.sever(from, "has disconnected from this process")),
            Note::Unreachable(number) => {
                let open = self
                    .state
                    .lock()
                    .contexts
                    .get(usize::from(number))
                    .is_some_and(Option::is_some);
                if open {
                    self.expel(from, "cannot reach this process over the fabric");
                }
            }
            Note::LetGo => self.let_go(from, false),
            Note::Lookup(number) => self.answer(from, number),
            Note::Card(number, card) => {
                let card = Arc::new(card);
                self.resolve(from.context(number), |lookup| {
                    if let Lookup::Asked { waiters, .. } = lookup {
                        for inbox in waiters {
                            inbox.push(Mail::Card(from.context(number), card.clone()));
                        }
                        *lookup = Lookup::Known(card);
                    }
                });
            }
            Note::NotYet(number) => self.resolve(from.context(number), |lookup| {
                if let Lookup::Asked { heard, .. } = lookup {
                    *heard = true;
                }
            }),
            Note::Closed(number) => self.context_closed(from, number),
        }
    }

    fn answer(&self, asker: Process, number: u16) {
        let mut state = self.state.lock();
        let Some(peer) = self.record(&mut state, asker).filter(|p| p.departed.is_none()) else {
            return;
        };
        if !peer.asked_for.contains(&number) {
            peer.asked_for.push(number);
        }
        let answer = match state.contexts.get(usize::from(number)) {
            Some(Some(context)) => Note::Card(number, self.card(context, asker)),
            Some(None) => Note::Closed(number),
            None => Note::NotYet(number),
        };
        drop(state);
        self.send(asker, answer);
    }

    fn resolve(&self, endpoint: Endpoint, update: impl FnOnce(&mut Lookup)) {
        let mut state = self.state.lock();
        let peer = state.peers.get_mut(&endpoint.process());
        if let Some(lookup) = peer.and_then(|peer| peer.lookups.get_mut(&endpoint.context())) {
            update(lookup);
        }
        self.answered.notify_all();
    }

    fn context_closed(&self, process: Process, number: u16) {
        let departed =
            departed(process, Some(number), true, &format!("has closed context {number}"));
        let mut state = self.state.lock();
        let Some(peer) = state.peers.get_mut(&process) else { return };
        peer.lookups.insert(number, Lookup::Closed(departed.error.clone()));
        let released: Vec<_> = peer.kept.extract_if(.., |(holder, _)| *holder == number).collect();
        state.broadcast(|| Mail::Departed(departed.clone(), None));
        self.answered.notify_all();
        drop(state);
        drop(released);
    }
}

impl Drop for LettingGo {
    fn drop(&mut self) {
        if let Some(switchboard) = self.0.upgrade() {
            switchboard.send(self.1, Note::LetGo);
            switchboard.let_go(self.1, true);
        }
    }
}

impl RosterListener for Switchboard {
    fn joined(&self, guest: Process) {
        let mut state = self.state.lock();
        state.peers.insert(guest, PeerRecord::default());
        state.broadcast(|| Mail::Arrived(guest));
    }

    fn note(&self, from: Process, note: &[u8]) {
        match Note::decode(note) {
            Some(note) => self.receive(from, note),
            None => self.expel(from, "sent a note that makes no sense: is it another version?"),
        }
    }

    fn gone(&self, process: Process, how: Departure) {
        let departed = match &how {
            Departure::Left => departed(process, None, true, "has left"),
            Departure::Lost(why) => departed(process, None, false, &format!("was lost: {why}")),
        };
        let mut state = self.state.lock();
        let old = state.peers.remove(&process).unwrap_or_default();
        if old.departed.is_none() {
            match how {
                Departure::Left => tracing::info!(%departed.error, "peer gone"),
                Departure::Lost(_) => tracing::warn!(%departed.error, "peer lost"),
            }
            state.broadcast(|| Mail::Departed(departed.clone(), None));
        }
        if !self.is_guest(process) {
            let departed = old.departed.clone().or(Some(departed));
            state
                .peers
                .insert(process, PeerRecord { departed, they_let_go: true, ..<_>::default() });
        }
        self.answered.notify_all();
        drop(state);
        drop(old);
    }
}
