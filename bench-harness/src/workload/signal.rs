//! `put-signal`: a ping-pong of writes, in which each side waits on a word that they count up.

use std::sync::atomic::{Ordering, fence};

use transport::{
    Blocking, Buffer, Failed, Level, Region, Remote, Result, Signal, Started, Ticket, Transport,
};

use super::data::{self, Guards};
use super::{Api, Seat, Setup, Side, Sides};
use crate::rank::Alarm;

const WORD: usize = size_of::<u64>();

pub(super) fn build<T: Transport>(setup: &mut Setup<'_, T>) -> Result<Sides<T>> {
    let api = setup.api(&[Api::Callbacks])?;
    let len = setup.case.bytes;
    let word = len.next_multiple_of(WORD);
    // A leader writes to its partner's follower and the other way round, so one swap serves each.
    let role = setup.lane.role;
    let mut expose = |has: bool| has.then(|| setup.expose(word + WORD, &[])).transpose();
    let mut exposed = [expose(role.follows)?, expose(role.leads)?];
    let mut theirs = Vec::new();
    for ours in &exposed {
        theirs.push(setup.swap_handles(ours.as_ref().map(|(region, _)| region), &[])?);
    }
    let sides = setup.for_each_role(|setup, seat| {
        let ends = exposed[usize::from(seat.leads)].take().zip(theirs[usize::from(!seat.leads)]);
        let ((region, region_guards), handle) = ends.expect("each role has a counterpart");
        region.write(word, &[0; WORD])?;
        let (buffer, buffer_guards) = setup.allocate(len)?;
        Ok(Box::new(Signalled {
            seat,
            region,
            len,
            word,
            remote: handle.at(seat.peer, 0),
            signal: Signal::add(handle, word, 1),
            source: Whereabouts::Here(buffer),
            landing: if setup.settings.touch { vec![0; len] } else { Vec::new() },
            guards: [region_guards, buffer_guards],
            alarm: setup.lane.alarm.clone(),
            pass: None,
            written: 0,
            seen: 0,
            goal: 0,
        }))
    })?;
    Ok((sides, api))
}

/// The buffer that is written from.
enum Whereabouts {
    Here(Buffer),
    Lent(Ticket),
}

struct Signalled {
    seat: Seat,
    region: Region,
    len: usize,
    /// The offset of the counter, after the data.
    word: usize,
    remote: Remote,
    signal: Signal,
    source: Whereabouts,
    /// With `--touch`, where what was written is read to, since a region offers no slice.
    landing: Vec<u8>,
    guards: [Guards; 2],
    alarm: Alarm,
    pass: Option<u64>,
    written: u64,
    seen: u64,
    goal: u64,
}

impl Signalled {
    fn touches(&self) -> bool {
        !self.landing.is_empty() && self.pass.is_none()
    }

    #[inline]
    fn write(&mut self, transport: &mut impl Transport) -> Result<()> {
        let ticket = transport.ticket();
        let mut buffer = match std::mem::replace(&mut self.source, Whereabouts::Lent(ticket)) {
            Whereabouts::Here(buffer) => buffer,
            Whereabouts::Lent(earlier) => match transport.take(earlier) {
                Some(outcome) => outcome?.buffer.unwrap_or_default(),
                None => {
                    self.source = Whereabouts::Lent(earlier);
                    return Ok(());
                }
            },
        };
        match self.pass {
            Some(pass) => self.seat.ours(pass).write(&mut buffer),
            None if self.touches() => data::touch_to_send(&mut buffer),
            None => {}
        }
        let source = buffer.into();
        match transport.put_signal(self.remote, source, self.signal, Level::Local, ticket.into()) {
            Ok(Started::Done(done)) => {
                self.source = Whereabouts::Here(done.buffer.unwrap_or_default())
            }
            Ok(Started::Pending) => {}
            Err(Failed { error, buffer }) => {
                self.source = Whereabouts::Here(buffer.unwrap_or_default());
                return if error.is_busy() { Ok(()) } else { Err(error) };
            }
        }
        self.written += 1;
        Ok(())
    }
}

impl<T: Transport> Side<T> for Signalled {
    fn arm(&mut self, _: &mut T, pass: u64) -> Result<()> {
        self.pass = Some(pass);
        let mut spoilt = vec![0; self.len];
        self.seat.theirs(pass).spoil(&mut spoilt);
        self.region.write(0, &spoilt)
    }

    fn verify(&mut self, _: &mut T) -> Result<()> {
        let theirs = self.seat.theirs(self.pass.take().unwrap_or_default());
        let found = self.region.to_vec()?;
        theirs.verify(&found[..self.len])?;
        data::compare(&found[self.word..], &self.goal.to_ne_bytes())?;
        self.guards.iter().try_for_each(Guards::verify)
    }

    fn start(&mut self, _: &mut T, iterations: u64) -> Result<()> {
        self.goal += iterations;
        Ok(())
    }

    #[inline]
    fn poll(&mut self, transport: &mut T) -> Result<bool> {
        let mut word = [0; WORD];
        self.region.read(self.word, &mut word)?;
        fence(Ordering::Acquire);
        if self.seen < u64::from_ne_bytes(word).min(self.goal) {
            self.seen += 1;
            if self.touches() {
                self.region.read(0, &mut self.landing)?;
            }
        }
        if self.written < (self.seen + u64::from(self.seat.leads)).min(self.goal) {
            self.write(transport)?;
        }
        self.alarm.check().map(|()| self.seen == self.goal && self.written == self.goal)
    }

    /// Waits anew for each turn, since a wait that sees no packets soon takes itself for idle.
    fn run(&mut self, transport: &mut T, iterations: u64) -> Result<()> {
        self.start(transport, iterations)?;
        while self.seen < self.goal || self.written < self.goal {
            let seen = self.seen;
            transport.wait_for(|t| {
                self.poll(t).map(|over| (over || self.seen > seen).then_some(())).transpose()
            })??;
        }
        Ok(())
    }
}
