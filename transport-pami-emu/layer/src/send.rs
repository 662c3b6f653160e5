//! The sends, and the queue in which they wait for room at their target.

use std::collections::VecDeque;

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;
use transport::{
    Dispatch, Done, Endpoint, Failed, Level, MAX_IMMEDIATE, Notify, Result, Source, Start, Started,
    Traffic, error,
};

use crate::ledger::Account;
use crate::{Calls, Event, Events, Hint, Scope};

/// Everything about a message but its payload.
#[derive(Clone, Copy, Debug)]
pub struct Envelope<'a> {
    /// Where it goes.
    pub dest: Endpoint,
    /// The id of its handler, which must be set here too.
    pub dispatch: usize,
    /// Its header, which is copied.
    pub header: &'a [u8],
}

/// Heads a part of a header that is too long for its message, which carries only the end.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Piece {
    pub(crate) dispatch: u16,
    pub(crate) first: u16,
}

/// A send that has been accepted and not yet started.
pub(crate) struct Queued {
    pub(crate) dispatch: Dispatch,
    pub(crate) header: Vec<u8>,
    pub(crate) data: Source,
    pub(crate) level: Level,
    pub(crate) notify: Notify,
}

/// Holds only the peers for which something waits.
pub(crate) type Backlog = FxHashMap<Endpoint, VecDeque<Queued>>;

/// All of an application's dispatch ids share one budget.
const MESSAGES: Traffic = Traffic::Messages(Dispatch::new(0));

impl Scope<'_> {
    /// Copies and sends a message of at most [`MAX_IMMEDIATE`] bytes with its header. It is busy
    /// only if the dispatch id disables `queue_immediate`.
    #[inline]
    pub fn send_immediate(&mut self, envelope: Envelope<'_>, data: &[u8]) -> Result<()> {
        let Envelope { dest, dispatch, header } = envelope;
        self.check_dest(dest)?;
        let queues = self.state.dispatches.hints(dispatch)?.queue_immediate != Hint::Disable;
        let dispatch = Dispatch::new(dispatch as u16);
        if !queues && self.state.backlog.contains_key(&dest) {
            return Err(transport::Error::BUSY);
        }
        if header.len() == MAX_IMMEDIATE && data.is_empty() {
            self.release_queue(dest);
            self.start_whole(
                dest,
                dispatch,
                header,
                Source::default(),
                Level::Local,
                Notify::None,
            )?;
            return Ok(());
        }
        match self.start_immediate(dest, dispatch, header, data) {
            // In the context beneath, where it gets out even if this one is never advanced.
            Err(error) if error.is_busy() && queues => {
                self.insisting(|this| this.start_immediate(dest, dispatch, header, data))
            }
            sent => sent,
        }
    }

    /// Sends a message of any length, and is never busy. For a typed send, have a
    /// [`Stream`](crate::Stream) make `data`.
    pub fn send(
        &mut self,
        envelope: Envelope<'_>,
        data: Source,
        events: Events,
    ) -> Result<(), Failed> {
        let Envelope { dest, dispatch, header } = envelope;
        if let Err(error) = self.check_send(envelope, &data) {
            return Err(Failed { error, buffer: data.into_buffer() });
        }
        if !events.local.is_none() && !events.remote.is_none() && data.len() <= MAX_IMMEDIATE {
            return self.send_copy(envelope, data, events);
        }
        let (dispatch, level) = (Dispatch::new(dispatch as u16), events.level());
        let notify = match events.are_none() {
            true => Notify::None,
            false => self.expect(events, Some(Account::To(dest))),
        };
        if !self.has_room(dest) {
            self.state.fences.note_send(dest, dispatch);
            self.enqueue(dest, Queued { dispatch, header: header.to_vec(), data, level, notify });
            return Ok(());
        }
        let start = self.start_whole(dest, dispatch, header, data, level, notify);
        self.started(start, notify)
    }

    /// Lets the local event of a short send run without waiting for its target.
    fn send_copy(
        &mut self,
        envelope: Envelope<'_>,
        data: Source,
        events: Events,
    ) -> Result<(), Failed> {
        let (copy, buffer) = (data.to_vec(), data.into_buffer());
        let remote = Events { local: Event::NONE, remote: events.remote };
        if let Err(error) = copy.and_then(|copy| Ok(self.send(envelope, copy.into(), remote)?)) {
            return Err(Failed { error, buffer });
        }
        self.schedule(events.local, Ok(Done::new(buffer, 0)));
        Ok(())
    }

    fn check_send(&self, envelope: Envelope<'_>, data: &Source) -> Result<()> {
        let Envelope { dest, dispatch, header } = envelope;
        self.check_dest(dest)?;
        let hints = self.state.dispatches.hints(dispatch)?;
        let (what, len, hint) = match (hints.recv_immediate, hints.long_header) {
            (Hint::Enable, _) => {
                ("message", header.len().saturating_add(data.len()), "recv_immediate")
            }
            (_, Hint::Disable) => ("header", header.len(), "long_header"),
            _ => return data.check(),
        };
        if len > MAX_IMMEDIATE {
            return Err(error!(
                TooLarge,
                "the hint {hint} of dispatch id {dispatch} limits a {what} to {MAX_IMMEDIATE} \
                 bytes, and this has {len}"
            ));
        }
        data.check()
    }

    /// Whether a send can start now without overtaking any. If not, the caller must `enqueue` it.
    #[inline]
    fn has_room(&mut self, dest: Endpoint) -> bool {
        !self.state.backlog.contains_key(&dest) && !self.is_busy(dest)
    }

    /// A peer that has failed is not busy: the send itself says what is wrong.
    #[inline]
    fn is_busy(&mut self, dest: Endpoint) -> bool {
        matches!(self.ops.when_ready(dest, MESSAGES, Notify::None), Ok(Started::Pending))
    }

    /// Sends a message of the layer's own after those that are queued.
    pub(crate) fn send_in_turn(&mut self, dest: Endpoint, message: Queued) {
        match self.state.backlog.get_mut(&dest) {
            Some(queue) => queue.push_back(message),
            None => self.start_queued(dest, message),
        }
    }

    #[cold]
    fn enqueue(&mut self, dest: Endpoint, send: Queued) {
        let queue = self.state.backlog.entry(dest).or_default();
        queue.push_back(send);
        if queue.len() == 1 {
            self.await_room(dest);
        }
    }

    fn await_room(&mut self, dest: Endpoint) {
        let notify = self.expect(Event::new(move |scope, _| scope.drain(dest)).into(), None);
        let start = self.ops.when_ready(dest, MESSAGES, notify);
        self.ops.forward(start, notify);
    }

    fn drain(&mut self, dest: Endpoint) {
        self.start_what_fits(dest);
        if self.state.backlog.contains_key(&dest) {
            self.await_room(dest);
        }
    }

    pub(crate) fn start_what_fits(&mut self, dest: Endpoint) {
        let Some(mut queue) = self.state.backlog.remove(&dest) else { return };
        while let Some(send) = queue.pop_front_if(|_| !self.is_busy(dest)) {
            self.start_queued(dest, send);
        }
        if !queue.is_empty() {
            self.state.backlog.insert(dest, queue);
        }
    }

    fn start_queued(&mut self, dest: Endpoint, send: Queued) {
        let Queued { dispatch, header, data, level, notify } = send;
        let start =
            self.insisting(|this| this.start_whole(dest, dispatch, &header, data, level, notify));
        self.ops.forward(start, notify);
    }

    pub(crate) fn for_each_backlog(&mut self, f: impl Fn(&mut Self, Endpoint)) {
        let peers: Vec<_> = self.state.backlog.keys().copied().collect();
        peers.into_iter().for_each(|dest| f(self, dest));
    }

    /// Starts every queued send, whether there is room or not.
    #[cold]
    pub(crate) fn release_queue(&mut self, dest: Endpoint) {
        for send in self.state.backlog.remove(&dest).unwrap_or_default() {
            self.start_queued(dest, send);
        }
    }

    /// What precedes every message: it overtakes none.
    #[inline]
    fn take_turn(&mut self, dest: Endpoint, dispatch: Dispatch, call: Calls) {
        if !self.state.backlog.is_empty() && dispatch.id().is_some() {
            self.release_queue(dest);
        }
        self.state.paths.pami |= call;
    }

    #[inline]
    pub(crate) fn start_immediate(
        &mut self,
        dest: Endpoint,
        dispatch: Dispatch,
        header: &[u8],
        data: &[u8],
    ) -> Result<()> {
        self.take_turn(dest, dispatch, Calls::SEND_IMMEDIATE);
        self.ops.send_immediate(dest, dispatch, header, data)?;
        self.state.fences.note_send(dest, dispatch);
        Ok(())
    }

    #[inline]
    pub(crate) fn start_send(
        &mut self,
        dest: Endpoint,
        dispatch: Dispatch,
        header: &[u8],
        data: Source,
        level: Level,
        notify: Notify,
    ) -> Start {
        self.take_turn(dest, dispatch, Calls::SEND);
        let start = self.ops.send(dest, dispatch, header, data, level, notify);
        if start.is_ok() {
            self.state.fences.note_send(dest, dispatch);
        }
        start
    }

    /// Like `start_send`, with a header of any length.
    #[inline]
    fn start_whole(
        &mut self,
        dest: Endpoint,
        dispatch: Dispatch,
        header: &[u8],
        data: Source,
        level: Level,
        notify: Notify,
    ) -> Start {
        let Some(excess) = header.len().checked_sub(MAX_IMMEDIATE) else {
            return self.start_send(dest, dispatch, header, data, level, notify);
        };
        let (beginning, end) = header.split_at(excess);
        self.insisting(|this| match this.send_pieces(dest, dispatch, beginning) {
            Ok(()) => this.start_send(dest, dispatch, end, data, level, notify),
            Err(error) => Err(Failed { error, buffer: data.into_buffer() }),
        })
    }

    #[cold]
    fn send_pieces(&mut self, dest: Endpoint, dispatch: Dispatch, header: &[u8]) -> Result<()> {
        let dispatch = dispatch.id().unwrap_or_default();
        let pieces = header.chunks(MAX_IMMEDIATE - size_of::<Piece>());
        // Even an empty beginning is sent, or the target would take that of a later header.
        pieces.chain(header.is_empty().then_some(header)).enumerate().try_for_each(
            |(index, bytes)| {
                let piece = Piece { dispatch, first: (index == 0).into() };
                self.ops.send_immediate(dest, Dispatch::LAYER, bytemuck::bytes_of(&piece), bytes)
            },
        )
    }
}
