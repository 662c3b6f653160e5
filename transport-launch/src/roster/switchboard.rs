//! All of a roster's connections, and what their events mean for its peers. Nothing here blocks.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, mem};

use rustc_hash::FxHashMap;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, sockopt};
use transport_core::Process;
use transport_core::roster::Departure;

use super::directory::Directory;
use super::handshake::{Challenge, Key};
use super::link::{Callee, Link, News, Reply, Stage, Token};
use super::peers::Peers;
use super::socket;
use super::wire::{Kind, Wire};

/// The token of whatever is not a link: the doors, and the thread's alarm.
pub(super) const DOORS: Token = 0;

/// The most connections at a time that have yet to prove themselves.
const MAX_STRANGERS: usize = 64;
/// A stranger's place is safe for this long. After that it may go to a newcomer.
const STRANGER_GRACE: Duration = Duration::from_millis(250);
const STRANGER_TIME: Duration = Duration::from_secs(10);
/// The pause when a backlog is full or descriptors have run out.
const PAUSE: Duration = Duration::from_millis(50);
/// A member that is slow to prove itself is dropped like any stranger, so it dials again.
const MAX_DIALS: u32 = 16;
/// How long a stalled peer can hold up our last notes to it.
const TIME_TO_PART: Duration = Duration::from_secs(5);

/// Something for the listener, or for `connect` once the listener has heard the rest.
pub(super) enum Event {
    Joined(Process),
    Note(Process, Vec<u8>),
    Gone(Process, Departure),
    Connected(Reply, Process),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Timer {
    Expire(Token),
    /// Look whether what was sent on this link has been acknowledged.
    Silence(Token),
    Dial(u32),
    Accept,
}

/// A listening socket.
struct Door {
    socket: OwnedFd,
    key: Key,
    for_guests: bool,
}

pub(super) struct Switchboard {
    directory: Arc<Directory>,
    epoll: Arc<OwnedFd>,
    failure_timeout: Duration,
    doors: Vec<Door>,
    links: FxHashMap<Token, Link>,
    last_token: Token,
    /// When each unproved link was accepted, oldest first.
    strangers: BTreeMap<Token, Instant>,
    timers: FxHashMap<Timer, Instant>,
    peers: Peers,
    /// When to give up on what is still undelivered, once the roster has been dropped.
    closing: Option<Instant>,
    pub(super) events: Vec<Event>,
}

impl Switchboard {
    pub(super) fn new(directory: Arc<Directory>, epoll: Arc<OwnedFd>, timeout: Duration) -> Self {
        Switchboard {
            peers: Peers::new(directory.placement.size()),
            directory,
            epoll,
            failure_timeout: timeout,
            doors: Vec::new(),
            links: FxHashMap::default(),
            last_token: DOORS,
            strangers: BTreeMap::new(),
            timers: FxHashMap::default(),
            closing: None,
            events: Vec::new(),
        }
    }

    /// Takes members at `socket`, or guests if their key is given.
    pub(super) fn add_door(&mut self, socket: OwnedFd, guests: Option<Key>) -> io::Result<()> {
        let flags = EventFlags::IN | EventFlags::ET;
        epoll::add(&self.epoll, &socket, EventData::new_u64(DOORS), flags)?;
        let key = guests.unwrap_or(self.directory.key);
        self.doors.push(Door { socket, key, for_guests: guests.is_some() });
        Ok(())
    }

    /// Starts the handshake with a listener that `socket` is connected to.
    pub(super) fn visit(
        &mut self,
        socket: OwnedFd,
        key: Key,
        reply: Reply,
        deadline: Instant,
    ) -> io::Result<()> {
        let stage = Stage::Dialled { key, callee: Callee::Listener(reply), welcome: None };
        let token = self.add_link(Wire::new(socket), stage)?;
        self.timers.insert(Timer::Expire(token), deadline);
        Ok(())
    }

    pub(super) fn send(&mut self, to: Process, note: &[u8]) {
        if to == Process::member(self.directory.placement.rank) {
            self.events.push(Event::Note(to, note.to_vec()));
        } else if let Some(peer) = self.peers.active.get_mut(&to) {
            match peer.links.first().copied() {
                // Once one link has ended the peer is going, and the other could reorder notes.
                _ if peer.departure.is_some() => {}
                Some(token) => self.send_note(token, note),
                None => peer.waiting.push(note.to_vec()),
            }
        } else if self.peers.is_member(to) {
            self.peers.active.entry(to).or_default().waiting.push(note.to_vec());
            self.dial(to.rank);
        } else if self.peers.is_unknown(to) {
            self.events.push(Event::Gone(to, Departure::Lost("there is no such rank".into())));
        }
    }

    fn send_note(&mut self, token: Token, note: &[u8]) {
        let Some(link) = self.links.get_mut(&token) else { return };
        link.wire.send(Kind::Note, note);
        if link.is_tcp {
            self.timers.entry(Timer::Silence(token)).or_insert_with(|| Instant::now() + PAUSE);
        }
    }

    fn check_silence(&mut self, token: Token) {
        let silence = self.links.get(&token).and_then(|link| socket::silence(link.wire.socket()));
        // A sound link is silent for up to a second between the kernel's probes.
        let limit = self.failure_timeout.max(Duration::from_secs(2));
        match silence.map(|silence| limit.checked_sub(silence)) {
            Some(Some(left)) => {
                _ = self.timers.insert(Timer::Silence(token), Instant::now() + left)
            }
            Some(None) => self.end(token, Err(Errno::TIMEDOUT.into())),
            None => {}
        }
    }

    pub(super) fn part(&mut self, process: Process) {
        let Some(peer) = self.peers.remove(process) else { return };
        self.events.push(Event::Gone(process, Departure::Left));
        peer.links.into_iter().for_each(|token| self.say_goodbye(token));
    }

    /// Parts from everyone. Those with notes waiting follow as soon as they are connected.
    pub(super) fn close(&mut self) {
        self.closing = Some(Instant::now() + TIME_TO_PART);
        let linked = self.peers.active.iter().filter(|(_, peer)| peer.waiting.is_empty());
        for process in linked.map(|(process, _)| *process).collect::<Vec<_>>() {
            self.part(process);
        }
    }

    pub(super) fn is_closing(&self) -> bool {
        self.closing.is_some()
    }

    pub(super) fn is_closed(&self) -> bool {
        let is_parting = |link: &Link| matches!(link.stage, Stage::Parting { .. });
        self.closing.is_some_and(|limit| {
            limit <= Instant::now()
                || self.peers.active.is_empty() && !self.links.values().any(is_parting)
        })
    }

    pub(super) fn next_timer(&self) -> Option<Instant> {
        self.timers.values().copied().chain(self.closing).min()
    }

    /// Deals with the sockets that epoll named, and then with the timers that are due.
    pub(super) fn advance(&mut self, ready: impl Iterator<Item = Token>) {
        for token in ready {
            if token != DOORS {
                self.serve(token);
            }
            // A door has a caller, or a stranger may have made room for one.
            if token == DOORS || self.timers.contains_key(&Timer::Accept) {
                self.accept();
            }
        }
        let now = Instant::now();
        for (timer, _) in self.timers.extract_if(|_, due| *due <= now).collect::<Vec<_>>() {
            match timer {
                Timer::Expire(token) => self.end(token, Err(io::ErrorKind::TimedOut.into())),
                Timer::Silence(token) => self.check_silence(token),
                Timer::Dial(rank) => self.dial(rank),
                Timer::Accept => self.accept(),
            }
        }
    }

    fn add_link(&mut self, wire: Wire, stage: Stage) -> io::Result<Token> {
        let is_tcp = sockopt::socket_domain(wire.socket())? != AddressFamily::UNIX;
        if is_tcp {
            socket::keep_alive(wire.socket(), self.failure_timeout)?;
        }
        self.last_token += 1;
        let flags = EventFlags::IN | EventFlags::OUT | EventFlags::ET;
        epoll::add(&self.epoll, wire.socket(), EventData::new_u64(self.last_token), flags)?;
        self.links.insert(self.last_token, Link { wire, is_tcp, stage });
        Ok(self.last_token)
    }

    fn accept(&mut self) {
        self.timers.remove(&Timer::Accept);
        let mut doors: Vec<_> = (0..self.doors.len()).collect();
        // The doors take turns, so that a crowd of guests cannot keep members out.
        while !doors.is_empty() {
            doors.retain(|&door| self.accept_one(door));
        }
    }

    /// Says whether the door may have more.
    fn accept_one(&mut self, door: usize) -> bool {
        let now = Instant::now();
        let oldest = (self.strangers.first_key_value())
            .filter(|_| self.strangers.len() >= MAX_STRANGERS)
            .map(|(token, since)| (*token, *since + STRANGER_GRACE));
        if let Some((_, safe_until)) = oldest.filter(|(_, safe_until)| now < *safe_until) {
            self.timers.insert(Timer::Accept, safe_until);
            return false;
        }
        let Door { ref socket, key, for_guests } = self.doors[door];
        let mut wire = match net::accept_with(socket.as_fd(), socket::FLAGS) {
            Ok(socket) => Wire::new(socket),
            Err(Errno::AGAIN) => return false,
            Err(cause) => {
                tracing::warn!("cannot accept a connection: {cause}");
                self.timers.insert(Timer::Accept, now + PAUSE);
                return false;
            }
        };
        if let Some((token, _)) = oldest {
            self.end(token, Err(io::ErrorKind::TimedOut.into()));
        }
        let challenge = Challenge::new();
        wire.send(Kind::Challenge, bytemuck::bytes_of(&challenge));
        if let Ok(token) = self.add_link(wire, Stage::Accepted { key, for_guests, challenge }) {
            self.strangers.insert(token, now);
            self.timers.insert(Timer::Expire(token), now + STRANGER_TIME);
        }
        true
    }

    /// There is no timer on the answer: a stopped process is not dead, and TCP sees a cut link.
    fn dial(&mut self, rank: u32) {
        match self.peers.active.get_mut(&Process::member(rank)) {
            Some(peer) if !peer.waiting.is_empty() => peer.dialling = true,
            _ => return,
        }
        let (key, callee) = (self.directory.key, Callee::Member(rank));
        let stage = Stage::Dialled { key, callee, welcome: None };
        let dialled = socket::dial(self.directory.addresses[rank as usize]);
        if let Err(cause) = dialled.and_then(|socket| self.add_link(Wire::new(socket), stage)) {
            self.dial_failed(rank, &cause);
        }
    }

    fn dial_failed(&mut self, rank: u32, cause: &io::Error) {
        let process = Process::member(rank);
        let Some(peer) = self.peers.active.get_mut(&process) else { return };
        peer.dialling = false;
        if peer.waiting.is_empty() {
            // Its own dial got through.
            return self.settle(process);
        }
        let route = self.directory.route(rank);
        let why = match cause.kind() {
            io::ErrorKind::WouldBlock => {
                self.timers.insert(Timer::Dial(rank), Instant::now() + PAUSE);
                return;
            }
            io::ErrorKind::UnexpectedEof if peer.unanswered < MAX_DIALS => {
                peer.unanswered += 1;
                return self.dial(rank);
            }
            io::ErrorKind::ConnectionRefused => format!("it has exited or left the job{route}"),
            _ => format!("it cannot be reached{route}: {cause}"),
        };
        peer.departure = Some(Departure::Lost(why));
        self.settle(process);
    }

    fn serve(&mut self, token: Token) {
        while let Some(link) = self.links.get_mut(&token) {
            let is_member = |rank| self.peers.is_member(Process::member(rank));
            match link.advance(self.directory.placement.rank, is_member) {
                Ok(None) => return,
                Ok(Some(News::Proved(member))) => self.open(token, member),
                Ok(Some(News::Note(from, note))) => self.events.push(Event::Note(from, note)),
                Ok(Some(News::Flushed(due))) => _ = self.timers.insert(Timer::Expire(token), due),
                Ok(Some(News::Goodbye)) => self.end(token, Ok(())),
                Err(cause) => self.end(token, Err(cause)),
            }
        }
    }

    fn open(&mut self, token: Token, member: Option<u32>) {
        self.strangers.remove(&token);
        self.timers.remove(&Timer::Expire(token));
        let process = member.map_or_else(|| self.peers.number_guest(), Process::member);
        if member.is_none() {
            self.events.push(Event::Joined(process));
        } else if !self.peers.is_member(process) {
            // It went, or we parted from it, while this second link was being made.
            return self.say_goodbye(token);
        }
        let link = self.links.get_mut(&token).expect("it has just been served");
        let before = mem::replace(&mut link.stage, Stage::Open(process));
        let peer = self.peers.active.entry(process).or_default();
        if let Stage::Dialled { callee, .. } = before {
            peer.dialling = false;
            if let Callee::Listener(reply) = callee {
                self.events.push(Event::Connected(reply, process));
            }
        }
        peer.links.push(token);
        mem::take(&mut peer.waiting).iter().for_each(|note| self.send_note(token, note));
        if self.is_closing() {
            self.part(process);
        }
    }

    fn say_goodbye(&mut self, token: Token) {
        if let Some(link) = self.links.get_mut(&token) {
            link.wire.send(Kind::Goodbye, &[]);
            link.stage = Stage::Parting { flushed: false };
            self.timers.insert(Timer::Expire(token), Instant::now() + TIME_TO_PART);
            self.serve(token);
        }
    }

    /// Closes a link, after the peer's goodbye or an error.
    fn end(&mut self, token: Token, how: io::Result<()>) {
        let Some(link) = self.links.remove(&token) else { return };
        // Closing is not enough while a child between fork and exec holds a copy.
        let _ = epoll::delete(&self.epoll, link.wire.socket());
        self.strangers.remove(&token);
        self.timers.remove(&Timer::Expire(token));
        match (link.stage, how) {
            (Stage::Open(process), how) => self.open_link_ended(token, process, how),
            (Stage::Dialled { callee, .. }, Err(cause)) => match callee {
                Callee::Member(rank) => self.dial_failed(rank, &cause),
                Callee::Listener(reply) => _ = reply.send(Err(cause)),
            },
            (Stage::Accepted { .. }, Err(cause)) => tracing::debug!("dropped a stranger: {cause}"),
            _ => {}
        }
    }

    fn open_link_ended(&mut self, token: Token, process: Process, how: io::Result<()>) {
        let Some(peer) = self.peers.active.get_mut(&process) else { return };
        peer.links.retain(|&other| other != token);
        peer.departure = Some(match (peer.departure.take(), how) {
            (Some(Departure::Left), _) | (_, Ok(())) => Departure::Left,
            (_, Err(cause)) if cause.kind() == io::ErrorKind::UnexpectedEof => {
                Departure::Lost("it died, or exited without leaving the job".into())
            }
            (_, Err(cause)) => {
                let route = self.directory.route(process.rank);
                Departure::Lost(format!("the link to it{route} failed: {cause}"))
            }
        });
        self.settle(process);
    }

    /// A peer is gone only with its last link, since any may carry its notes.
    fn settle(&mut self, process: Process) {
        if let Some(peer) = self.peers.active.get_mut(&process)
            && peer.links.is_empty()
            && !peer.dialling
            && let Some(departure) = peer.departure.take()
        {
            self.peers.remove(process);
            self.events.push(Event::Gone(process, departure));
        }
    }
}
