//! The operations of a handle, behind a trait object.

use async_trait::async_trait;

use super::{Handle, Incoming};
use crate::collective::{Collective, Team};
use crate::{
    Atomic, AtomicVector, Buffer, Dispatch, Endpoint, Envelope, Job, Layout, Level, Ops, Outcome,
    Pattern, Region, RegionHandle, Remote, Result, SharedBuffer, Signal, Sink, Source, Transport,
};

macro_rules! async_transport {
    (
        $(fn $plain:ident($($operand:ident: $kind:ty),*) -> $value:ty;)*
        $(async fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*
    ) => {
        /// The operations of [`Futures`](super::Futures) for code that holds an
        /// `Arc<dyn AsyncTransport>`, and so names no type of context. Each call boxes its future.
        #[async_trait]
        pub trait AsyncTransport: Send + Sync + 'static {
            /// Lends the context once, as [`Futures::with`](super::Futures::with) does.
            fn with_ops(&self, lent: &mut dyn FnMut(&mut dyn Ops));
            $(
                #[doc = concat!("[`Futures::", stringify!($plain), "`](super::Futures::", stringify!($plain), ").")]
                fn $plain(&self, $($operand: $kind),*) -> $value;
            )*
            $(
                #[doc = concat!("[`Futures::", stringify!($name), "`](super::Futures::", stringify!($name), ").")]
                async fn $name(&self, $($argument: $type),*) -> $output;
            )*
        }

        #[async_trait]
        impl<T: Transport> AsyncTransport for Handle<T> {
            fn with_ops(&self, lent: &mut dyn FnMut(&mut dyn Ops)) {
                self.with(|transport| lent(transport));
            }
            $(fn $plain(&self, $($operand: $kind),*) -> $value {
                Handle::<T>::$plain(self, $($operand),*)
            })*
            $(async fn $name(&self, $($argument: $type),*) -> $output {
                Handle::<T>::$name(self, $($argument),*).await
            })*
        }
    };
}

async_transport! {
    fn endpoint() -> Endpoint;
    fn job() -> &Job;
    fn fence(peer: Endpoint) -> Result<()>;
    fn world() -> Result<Team>;
    async fn send_immediate(to: Endpoint, dispatch: Dispatch, header: &[u8], payload: &[u8]) -> Result<()>;
    async fn send(to: Endpoint, dispatch: Dispatch, header: &[u8], payload: Source, level: Level) -> Outcome;
    async fn next_message(dispatch: Dispatch) -> Result<Incoming>;
    async fn accept(message: Incoming, sink: Sink) -> Outcome;
    async fn send_tagged_immediate(to: Endpoint, tag: u64, payload: &[u8]) -> Result<()>;
    async fn send_tagged(to: Endpoint, tag: u64, payload: Source, level: Level) -> Outcome;
    async fn receive_tagged(pattern: Pattern, sink: Sink) -> Outcome;
    async fn probe(pattern: Pattern) -> Result<Envelope>;
    async fn rput_immediate(to: Remote, data: &[u8]) -> Result<()>;
    async fn rput(to: Remote, source: Source, level: Level) -> Outcome;
    async fn rput_typed(to: Remote, layout: &Layout, start: usize, source: Source, level: Level) -> Outcome;
    async fn rget(from: Remote, sink: Sink) -> Outcome;
    async fn rget_typed(from: Remote, layout: &Layout, start: usize, sink: Sink) -> Outcome;
    async fn put_signal(to: Remote, source: Source, signal: Signal, level: Level) -> Outcome;
    async fn signal(peer: Endpoint, signal: Signal) -> Result<()>;
    async fn wait_until(region: &Region, offset: usize, condition: &(dyn Fn(u64) -> bool + Sync)) -> Result<u64>;
    async fn atomic(at: Remote, atomic: Atomic) -> Outcome;
    async fn atomic_vector(at: Remote, vector: AtomicVector<'_>, results: Option<Buffer>) -> Outcome;
    async fn flush(peer: Endpoint) -> Result<()>;
    async fn flush_all() -> Result<()>;
    async fn attach(peer: Endpoint, region: RegionHandle) -> Result<()>;
    async fn collective(team: &Team, collective: Collective<'_>, input: Option<&SharedBuffer>, output: Buffer) -> Outcome;
    async fn barrier(team: &Team) -> Result<()>;
    async fn split(team: &Team, colour: Option<u32>, key: i64) -> Result<Option<Team>>;
}
