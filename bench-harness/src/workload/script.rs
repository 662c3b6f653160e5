//! Sides that run as handlers, inside `advance`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use transport::{
    Dispatch, Handler, HandlerId, Handlers, Key, Message, Ops, Outcome, Result, Transport,
};

use super::{Setup, Side};
use crate::rank::Alarm;

/// Whether the iterations that were begun are over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Flow {
    Running,
    Over,
}

/// A [`Side`] written as callbacks.
pub(super) trait Script: Send + 'static {
    fn arm(&mut self, ops: &mut dyn Ops, pass: u64) -> Result<()>;

    fn verify(&mut self, ops: &mut dyn Ops) -> Result<()>;

    /// Called on an active side only: any other answers whatever comes.
    fn begin(&mut self, _ops: &mut dyn Ops, _iterations: u64) -> Result<Flow> {
        Ok(Flow::Over)
    }

    fn message(&mut self, _ops: &mut dyn Ops, _message: Message<'_>) -> Result<Flow> {
        Ok(Flow::Running)
    }

    fn completed(&mut self, _ops: &mut dyn Ops, _number: u64, _outcome: Outcome) -> Result<Flow> {
        Ok(Flow::Running)
    }
}

/// Installs the script that `make` builds from its own handler id.
pub(super) fn install<T: Transport, S: Script>(
    setup: &mut Setup<'_, T>,
    active: bool,
    dispatch: Option<Dispatch>,
    make: impl FnOnce(HandlerId) -> S,
) -> Result<Box<dyn Side<T>>> {
    let signals = Signals { over: Arc::default(), alarm: setup.lane.alarm.clone() };
    let transport = setup.transport();
    let key = transport
        .install_with(|key| Installed { script: make(key.id()), signals: signals.clone() });
    if let Some(dispatch) = dispatch {
        transport.set_dispatch(dispatch, Some(key.id()))?;
    }
    Ok(Box::new(Scripted { key, signals, active }))
}

/// What the waiting loop reads, since a load is cheaper than borrowing the handler.
#[derive(Clone)]
struct Signals {
    over: Arc<AtomicBool>,
    alarm: Alarm,
}

impl Signals {
    #[inline]
    fn note(&self, flow: Result<Flow>) {
        match flow {
            Ok(Flow::Running) => {}
            Ok(Flow::Over) => self.over.store(true, Relaxed),
            Err(error) => self.alarm.raise(error),
        }
    }
}

struct Installed<S> {
    script: S,
    signals: Signals,
}

impl<S: Script> Handler for Installed<S> {
    fn message(&mut self, ops: &mut dyn Ops, message: Message<'_>) {
        self.signals.note(self.script.message(ops, message));
    }

    fn completed(&mut self, ops: &mut dyn Ops, number: u64, outcome: Outcome) {
        self.signals.note(self.script.completed(ops, number, outcome));
    }
}

struct Scripted<S> {
    key: Key<Installed<S>>,
    signals: Signals,
    active: bool,
}

impl<T: Transport, S: Script> Side<T> for Scripted<S> {
    fn arm(&mut self, transport: &mut T, pass: u64) -> Result<()> {
        transport.with(self.key, |installed, ops| installed.script.arm(ops, pass))?
    }

    fn verify(&mut self, transport: &mut T) -> Result<()> {
        transport.with(self.key, |installed, ops| installed.script.verify(ops))?
    }

    fn is_active(&self) -> bool {
        self.active
    }

    fn start(&mut self, transport: &mut T, iterations: u64) -> Result<()> {
        self.signals.over.store(false, Relaxed);
        let flow = transport.with(self.key, |it, ops| it.script.begin(ops, iterations))?;
        self.signals.note(flow);
        Ok(())
    }

    #[inline]
    fn poll(&mut self, _transport: &mut T) -> Result<bool> {
        self.signals.alarm.check().map(|()| self.signals.over.load(Relaxed))
    }

    fn retire(&mut self, transport: &mut T) {
        transport.remove_handler(self.key.id());
    }
}
