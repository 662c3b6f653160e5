//! The tests' loops and checks, written once for every [`Bare`] API.

use std::hint::black_box;

use transport::{Endpoint, Result};

use super::{Area, Bare, Matching, Pairing, lacks};
use crate::workload::data::{self, GUARD_BYTES, Pattern};
use crate::workload::{Case, Role, Settings, Shape, Test};

/// A baseline, as the measuring loop sees it.
pub(crate) trait Baseline {
    fn prepare(&mut self, case: &Case, settings: &Settings, role: Role) -> Result<()>;
    fn arm(&mut self, pass: u64);
    fn run(&mut self, iterations: u64) -> Result<()>;
    fn verify(&mut self) -> Result<()>;
}

/// A [`Bare`] API that is connected and ready for tests.
pub struct Opened(pub(crate) Box<dyn Baseline>);

impl Opened {
    /// Opens `B`.
    pub fn new<B: Bare>(pairing: Pairing<'_>) -> Result<Self> {
        let (rank, partner) = (pairing.rank, pairing.partner.unwrap_or(pairing.rank));
        let bare = B::open(pairing)?;
        Ok(Opened(Box::new(Loops { bare, rank, partner, work: Work::default(), check: None })))
    }
}

#[derive(Clone, Copy, Default)]
enum Operation {
    #[default]
    Idle,
    Messages {
        matching: Matching,
        window: usize,
        answer: usize,
    },
    Put,
    Get,
    TypedGet,
    FetchAdd,
}

#[derive(Default)]
struct Work {
    operation: Operation,
    len: usize,
    leads: bool,
    touch: bool,
    there: Shape,
    here: Shape,
    fetched: u64,
}

/// What one checked iteration must leave behind.
enum Check {
    Memory(Area, Vec<u8>),
    Fetched(u64),
    Nothing,
}

struct Loops<B> {
    bare: B,
    rank: u32,
    partner: u32,
    work: Work,
    check: Option<Check>,
}

impl<B: Bare> Loops<B> {
    fn fill(&mut self, area: Area, len: usize, pattern: Pattern) -> Check {
        pattern.write(&mut self.bare.memory(area)[..len]);
        Check::Nothing
    }

    /// Spoils an area, and expects `len` bytes of `pattern` to arrive there through two shapes.
    fn expect(&mut self, area: Area, pattern: Pattern, len: usize) -> Check {
        let (mut before, mut after) = data::images(pattern, &self.work.there, &self.work.here, len);
        for image in [&mut before, &mut after] {
            image.extend([data::GUARD; GUARD_BYTES]);
        }
        self.bare.memory(area)[..before.len()].copy_from_slice(&before);
        Check::Memory(area, after)
    }

    #[inline]
    fn send(&mut self, matching: Matching, len: usize, count: usize, touch: bool) -> Result<()> {
        for _ in 0..if touch { count } else { 0 } {
            data::touch_to_send(&mut self.bare.memory(Area::Outgoing)[..len]);
        }
        self.bare.send(matching, len, count)
    }

    #[inline]
    fn receive(&mut self, matching: Matching, len: usize, count: usize, touch: bool) -> Result<()> {
        self.bare.receive(matching, len, count)?;
        for _ in 0..if touch { count } else { 0 } {
            data::touch_received(&self.bare.memory(Area::Incoming)[..len]);
        }
        Ok(())
    }

    /// Repeats a one-sided operation, then releases its target.
    #[inline]
    fn access(&mut self, times: u64, mut once: impl FnMut(&mut B) -> Result<()>) -> Result<()> {
        (0..times).try_for_each(|_| once(&mut self.bare))?;
        self.bare.send(Matching::Untagged, 0, 1)
    }
}

impl<B: Bare> Baseline for Loops<B> {
    fn prepare(&mut self, case: &Case, settings: &Settings, role: Role) -> Result<()> {
        let len = case.bytes;
        let pingpong = |matching| Operation::Messages { matching, window: 1, answer: len };
        let stream =
            |matching| Operation::Messages { matching, window: settings.window, answer: 1 };
        let operation = match case.test {
            Test::Pingpong => pingpong(Matching::Untagged),
            Test::PingpongTagged => pingpong(Matching::Tagged),
            Test::PingpongSync => pingpong(Matching::Synchronous),
            Test::Stream => stream(Matching::Untagged),
            Test::StreamTagged => stream(Matching::Tagged),
            Test::Put => Operation::Put,
            Test::Get => Operation::Get,
            Test::TypedGet => Operation::TypedGet,
            Test::FetchAdd => Operation::FetchAdd,
            _ => return Err(lacks("counterpart in the harness")),
        };
        self.bare.prepare(case)?;
        let (there, here) = case.shapes(settings);
        if let Operation::TypedGet = operation {
            self.bare.prepare_typed(&there, &here, len)?;
        }
        let operation = if role.leads || role.follows { operation } else { Operation::Idle };
        let (leads, touch) = (role.leads, settings.touch);
        self.work = Work { operation, len, leads, touch, there, here, fetched: 0 };
        Ok(())
    }

    fn arm(&mut self, pass: u64) {
        let ours = Pattern::new(pass, Endpoint::from(self.rank), self.work.leads);
        let theirs = Pattern::new(pass, Endpoint::from(self.partner), !self.work.leads);
        let len = self.work.len;
        self.check = Some(match (self.work.operation, self.work.leads) {
            (Operation::Idle, _) => Check::Nothing,
            (Operation::Messages { answer, .. }, leads) => {
                let (sent, received) = if leads { (len, answer) } else { (answer, len) };
                self.fill(Area::Outgoing, sent, ours);
                self.expect(Area::Incoming, theirs, received)
            }
            (Operation::Put, true) => self.fill(Area::Outgoing, len, ours),
            (Operation::Put, false) => self.expect(Area::Exposed, theirs, len),
            (Operation::Get | Operation::TypedGet, true) => {
                self.expect(Area::Incoming, theirs, len)
            }
            (Operation::Get | Operation::TypedGet, false) => {
                self.fill(Area::Exposed, self.work.there.span(len), ours)
            }
            (Operation::FetchAdd, true) => Check::Fetched(theirs.word()),
            (Operation::FetchAdd, false) => {
                self.bare.memory(Area::Exposed)[..8].copy_from_slice(&ours.word().to_ne_bytes());
                Check::Memory(Area::Exposed, ours.word().wrapping_add(1).to_ne_bytes().into())
            }
        });
    }

    fn run(&mut self, iterations: u64) -> Result<()> {
        let Work { operation, len, leads, .. } = self.work;
        let touch = self.work.touch && self.check.is_none();
        let read_back = |bare: &mut B, len: usize| {
            if touch {
                data::touch_received(&bare.memory(Area::Incoming)[..len]);
            }
        };
        match (operation, leads) {
            (Operation::Idle, _) => Ok(()),
            (Operation::Messages { matching, window, answer }, true) => (0..iterations)
                .try_for_each(|_| {
                    self.send(matching, len, window, touch)?;
                    self.receive(matching, answer, 1, touch)
                }),
            (Operation::Messages { matching, window, answer }, false) => (0..iterations)
                .try_for_each(|_| {
                    self.receive(matching, len, window, touch)?;
                    self.send(matching, answer, 1, touch)
                }),
            (_, false) => self.bare.receive(Matching::Untagged, 0, 1),
            (Operation::Put, true) => self.access(iterations, |bare| {
                if touch {
                    data::touch_to_send(&mut bare.memory(Area::Outgoing)[..len]);
                }
                bare.put(len)
            }),
            (Operation::Get, true) => {
                self.access(iterations, |bare| bare.get(len).map(|()| read_back(bare, len)))
            }
            (Operation::TypedGet, true) => {
                let span = self.work.here.span(len);
                self.access(iterations, |bare| bare.typed_get().map(|()| read_back(bare, span)))
            }
            (Operation::FetchAdd, true) => {
                let mut fetched = 0;
                self.access(iterations, |bare| {
                    bare.fetch_add().map(|old| fetched = black_box(old))
                })?;
                self.work.fetched = fetched;
                Ok(())
            }
        }
    }

    fn verify(&mut self) -> Result<()> {
        match self.check.take() {
            Some(Check::Memory(area, expected)) => {
                data::compare(&self.bare.memory(area)[..expected.len()], &expected)
            }
            Some(Check::Fetched(expected)) => data::compare_fetched(self.work.fetched, expected),
            Some(Check::Nothing) | None => Ok(()),
        }
    }
}
