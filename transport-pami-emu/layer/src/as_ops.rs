//! [`Ops`] in terms of PAMI's operations, for a context and for the handlers inside it.

use transport::{
    Atomic, AtomicVector, Body, Buffer, Capabilities, Count, Counter, Dispatch, Endpoint, Handler,
    HandlerId, Held, Job, Layout, Level, Matcher, Notify, Ops, Outcome, PeerRegion, Receipt,
    Region, RegionHandle, Remote, Result, Signal, Sink, Source, Start, Stats, Ticket, Traffic,
};

use crate::{Beneath, Calls, Context, Rmw, Scope};

/// What a handler of the context beneath is given.
pub(crate) struct AsOps<'a>(pub(crate) Scope<'a>);

impl<'a> AsOps<'a> {
    #[inline(always)]
    fn scope<R>(&mut self, f: impl FnOnce(&mut Scope<'a>) -> R) -> R {
        f(&mut self.0)
    }
}

impl Scope<'_> {
    /// The context beneath, for what PAMI cannot express.
    #[inline(always)]
    fn beneath(&mut self, kind: Beneath) -> &mut dyn Ops {
        self.state.paths.beneath |= kind;
        self.ops
    }
}

/// Methods that start no traffic of the user's, and go straight to the context beneath.
macro_rules! bookkeeping {
    ($beneath:tt; $(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        #[inline(always)]
        fn $name(&mut self, $($argument: $type),*) $(-> $result)? {
            field!(self, $beneath).$name($($argument),*)
        }
    )*};
}

/// Methods that do their work only on mapped memory, and otherwise give the default value.
macro_rules! shortcuts {
    ($beneath:tt; $(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[inline(always)]
        fn $name(&mut self, $($argument: $type),*) -> $result {
            let result = field!(self, $beneath).$name($($argument),*);
            if result != <$result>::default() {
                self.scope(|pami| pami.state.paths.beneath |= Beneath::MAPPED_ACCESS);
            }
            result
        }
    )*};
}

macro_rules! field {
    ($this:ident, [$($field:tt)*]) => { $this.$($field)* };
}

/// Methods with a body that has a [`Scope`].
macro_rules! operations {
    ($scope:ident; $(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty $body:block)*) => {$(
        #[inline]
        fn $name(&mut self, $($argument: $type),*) -> $result {
            self.scope(|$scope| $body)
        }
    )*};
}

macro_rules! implement_ops {
    ($implementor:ty, $beneath:tt) => {
        impl Ops for $implementor {
            #[inline]
            fn as_ops(&mut self) -> &mut dyn Ops {
                self
            }

            #[inline]
            fn job(&self) -> &Job {
                field!(self, $beneath).job()
            }

            #[inline]
            fn endpoint(&self) -> Endpoint {
                field!(self, $beneath).endpoint()
            }

            #[inline]
            fn capabilities(&self) -> Capabilities {
                field!(self, $beneath).capabilities()
            }

            bookkeeping! {
                $beneath;
                fn stats() -> Stats;
                fn watch(peer: Endpoint) -> Result<()>;
                fn reserve_handler() -> HandlerId;
                fn borrow_handler(id: HandlerId) -> Result<Box<dyn Handler>>;
                fn return_handler(id: HandlerId, handler: Box<dyn Handler>);
                fn remove_handler(id: HandlerId);
                fn set_dispatch(dispatch: Dispatch, handler: Option<HandlerId>) -> Result<()>;
                fn dispatch_handler(dispatch: Dispatch) -> Option<HandlerId>;
                fn borrow_matcher() -> Option<Box<Matcher>>;
                fn return_matcher(matcher: Box<Matcher>);
                fn keeps_message_from(origin: Endpoint) -> bool;
                fn counter() -> Counter;
                fn count(counter: Counter) -> Count;
                fn free_counter(counter: Counter);
                fn ticket() -> Ticket;
                fn take(ticket: Ticket) -> Option<Outcome>;
                fn abandon(ticket: Ticket);
                fn complete(notify: Notify, outcome: Outcome);
                fn when_ready(peer: Endpoint, traffic: Traffic, notify: Notify) -> Start;
                fn set_overdraft(allowed: bool);
                fn hold(receipt: Receipt<'_>) -> Held;
                fn release(held: Held);
                fn begin_batch();
                fn end_batch();
                fn attach(peer: Endpoint, region: RegionHandle, notify: Notify) -> Start;
                fn offer(peer: Endpoint, region: &Region) -> Result<()>;
                fn map(peer: Endpoint, region: RegionHandle) -> Option<PeerRegion>;
            }

            shortcuts! {
                $beneath;
                fn try_put(to: Remote, data: &[u8]) -> bool;
                fn try_get(from: Remote, data: &mut [u8]) -> bool;
                fn try_put_typed(to: Remote, layout: &Layout, source: &Source) -> bool;
                fn try_get_typed(from: Remote, layout: &Layout, sink: &mut Sink) -> bool;
                fn try_atomic(at: Remote, atomic: Atomic) -> Option<u64>;
            }

            operations! {
                pami;
                fn send_immediate(to: Endpoint, dispatch: Dispatch, header: &[u8], payload: &[u8]) -> Result<()> {
                    pami.start_immediate(to, dispatch, header, payload)
                }
                fn send(to: Endpoint, dispatch: Dispatch, header: &[u8], payload: Source, level: Level, notify: Notify) -> Start {
                    pami.start_send(to, dispatch, header, payload, level, notify)
                }
                fn reply(receipt: Receipt<'_>, dispatch: Dispatch, header: &[u8], payload: &[u8]) -> Result<()> {
                    pami.beneath(Beneath::REPLIES).reply(receipt, dispatch, header, payload)
                }
                fn accept(body: Body<'_>, sink: Sink, notify: Notify) -> Start {
                    pami.start_recv(body, sink, notify)
                }
                fn rput_immediate(to: Remote, data: &[u8]) -> Result<()> {
                    pami.state.paths.pami |= Calls::RPUT;
                    pami.ops.rput_immediate(to, data)
                }
                fn rput(to: Remote, source: Source, level: Level, notify: Notify) -> Start {
                    pami.start_put(to, None, source, level, notify)
                }
                fn rput_typed(to: Remote, layout: &Layout, start: usize, source: Source, level: Level, notify: Notify) -> Start {
                    match start {
                        0 => pami.start_put(to, Some(layout), source, level, notify),
                        _ => pami.beneath(Beneath::PARTIAL_LAYOUTS).rput_typed(to, layout, start, source, level, notify),
                    }
                }
                fn rget(from: Remote, sink: Sink, notify: Notify) -> Start {
                    pami.start_get(from, None, sink, notify)
                }
                fn rget_typed(from: Remote, layout: &Layout, start: usize, sink: Sink, notify: Notify) -> Start {
                    match start {
                        0 => pami.start_get(from, Some(layout), sink, notify),
                        _ => pami.beneath(Beneath::PARTIAL_LAYOUTS).rget_typed(from, layout, start, sink, notify),
                    }
                }
                fn put_signal(to: Remote, source: Source, signal: Signal, level: Level, notify: Notify) -> Start {
                    pami.beneath(Beneath::SIGNALS).put_signal(to, source, signal, level, notify)
                }
                fn atomic(at: Remote, atomic: Atomic, notify: Notify) -> Start {
                    match Rmw::expressing(&atomic) {
                        Some(rmw) => pami.start_rmw(at, rmw, atomic.fetch, notify),
                        None => pami.beneath(Beneath::FLOAT_MIN_MAX_ATOMICS).atomic(at, atomic, notify),
                    }
                }
                fn atomic_vector(at: Remote, vector: AtomicVector<'_>, results: Option<Buffer>, notify: Notify) -> Start {
                    pami.beneath(Beneath::VECTOR_ATOMICS).atomic_vector(at, vector, results, notify)
                }
                fn fence(peer: Endpoint) -> Result<()> {
                    pami.beneath(Beneath::FLUSH).fence(peer)
                }
                fn flush(peer: Endpoint, notify: Notify) -> Start {
                    pami.beneath(Beneath::FLUSH).flush(peer, notify)
                }
                fn flush_all(notify: Notify) -> Start {
                    pami.beneath(Beneath::FLUSH).flush_all(notify)
                }
            }
        }
    };
}

implement_ops!(Context, [beneath]);
implement_ops!(AsOps<'_>, [0.ops]);
