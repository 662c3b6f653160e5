//! Puts and gets.

use transport::{
    Endpoint, Failed, Layout, Level, Notify, Remote, Result, Sink, Source, Start, error,
};

use crate::ledger::Account;
use crate::{Calls, Event, Events, Scope, Type};

/// A place in a task's memory, and the context that serves it.
#[derive(Clone, Copy, Debug)]
pub enum Target {
    /// In a memory region.
    Region(Remote),
    /// At a virtual address of a task whose client is
    /// [unprotected](crate::Client::create_unprotected), as this one must be too.
    Address(Endpoint, usize),
}

impl From<Remote> for Target {
    fn from(remote: Remote) -> Self {
        Target::Region(remote)
    }
}

impl Scope<'_> {
    /// Writes `source` to consecutive bytes at `to`, or through a type. It is never busy.
    pub fn put(
        &mut self,
        to: Target,
        remote_type: Option<&Type>,
        source: Source,
        events: Events,
    ) -> Result<(), Failed> {
        let to = match self.locate(to, source.len()) {
            Ok(to) => to,
            Err(error) => return Err(Failed { error, buffer: source.into_buffer() }),
        };
        let (layout, level) = (remote_type.and_then(Type::holes), events.level());
        let notify = match events.are_none() {
            true => Notify::None,
            false => self.expect(events, Some(Account::To(to.endpoint))),
        };
        let start = self.insisting(|this| this.start_put(to, layout, source, level, notify));
        self.started(start, notify)
    }

    /// Fills `sink` from consecutive bytes at `from`, or through a type. It is never busy.
    pub fn get(
        &mut self,
        from: Target,
        remote_type: Option<&Type>,
        sink: Sink,
        done: Event,
    ) -> Result<(), Failed> {
        let from = match self.locate(from, sink.len()) {
            Ok(from) => from,
            Err(error) => return Err(Failed { error, buffer: sink.into_buffer() }),
        };
        let layout = remote_type.and_then(Type::holes);
        let notify = self.expect(done.into(), Some(Account::To(from.endpoint)));
        let start = self.insisting(|this| this.start_get(from, layout, sink, notify));
        self.started(start, notify)
    }

    pub(crate) fn locate(&self, target: Target, len: usize) -> Result<Remote> {
        match target {
            _ if len == 0 => Err(error!(Invalid, "a put or a get moves at least one byte")),
            Target::Region(remote) => self.check_dest(remote.endpoint).map(|()| remote),
            Target::Address(endpoint, address) => {
                self.check_dest(endpoint)?;
                let space = self.state.address_spaces.get(endpoint.rank() as usize);
                let space = space.copied().flatten().ok_or_else(|| {
                    error!(
                        Denied,
                        "{endpoint} cannot be reached by address: that takes an unprotected \
                         client on both sides"
                    )
                })?;
                Ok(space.at(endpoint, address))
            }
        }
    }

    #[inline]
    pub(crate) fn start_put(
        &mut self,
        to: Remote,
        layout: Option<&Layout>,
        source: Source,
        level: Level,
        notify: Notify,
    ) -> Start {
        self.state.paths.pami |= if layout.is_some() { Calls::RPUT_TYPED } else { Calls::RPUT };
        match layout {
            None => self.ops.rput(to, source, level, notify),
            Some(layout) => self.ops.rput_typed(to, layout, 0, source, level, notify),
        }
    }

    #[inline]
    pub(crate) fn start_get(
        &mut self,
        from: Remote,
        layout: Option<&Layout>,
        sink: Sink,
        notify: Notify,
    ) -> Start {
        self.state.paths.pami |= if layout.is_some() { Calls::RGET_TYPED } else { Calls::RGET };
        match layout {
            None => self.ops.rget(from, sink, notify),
            Some(layout) => self.ops.rget_typed(from, layout, 0, sink, notify),
        }
    }
}
