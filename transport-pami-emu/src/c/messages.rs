//! Dispatch ids, sends and fences.

use transport::{MAX_IMMEDIATE, Result, Source, error};

use super::arguments::{List, Memory, One, null};
use super::slot::{Slot, call_back, enter, event};
use super::types::{Function, complete_type, predefined};
use super::{Cookie, EventFunction, Handle, functions};
use crate::{
    DataFunction, Element, Envelope, Events, Hint, Hints, Incoming, Recv, Scope, Stream, Type,
    pack_endpoint, unpack_endpoint,
};

type Handler =
    unsafe extern "C" fn(Handle, Cookie, *const u8, usize, *const u8, usize, u32, *mut Landing);

/// `pami_send_immediate_t`. Hints are never read, since programs leave them unset.
#[repr(C)]
struct Message {
    header: List<u8>,
    header_len: usize,
    data: Memory,
    len: usize,
    dispatch: usize,
    _hints: std::mem::MaybeUninit<u32>,
    dest: u32,
}

/// `pami_send_t`.
#[repr(C)]
struct Send {
    message: Message,
    cookie: Cookie,
    local: EventFunction,
    remote: EventFunction,
}

/// `pami_send_typed_t`.
#[repr(C)]
struct TypedSend {
    send: Send,
    ty: Handle,
    offset: usize,
    function: Function,
}

/// `pami_recv_t`.
#[repr(C)]
struct Landing {
    cookie: Cookie,
    done: EventFunction,
    memory: Memory,
    ty: Handle,
    offset: usize,
    function: Function,
}

impl Message {
    #[inline]
    fn envelope(&self) -> Result<Envelope<'_>> {
        let header = self.header.slice(self.header_len, "the header")?;
        Ok(Envelope { dest: unpack_endpoint(self.dest)?, dispatch: self.dispatch, header })
    }
}

impl Send {
    #[inline]
    fn start(&self, context: Handle, data: Source) -> Result<()> {
        let [local, remote] = [self.local, self.remote].map(|it| event(context, it, self.cookie));
        enter(context, |scope| {
            Ok(scope.send(self.message.envelope()?, data, Events { local, remote })?)
        })
    }
}

/// Reads the bit fields of a `pami_dispatch_hint_t`.
fn hints(mut bits: u32) -> Result<Hints> {
    let mut next = || {
        let hint = [Hint::Default, Hint::Enable, Hint::Disable].get(bits as usize & 3).copied();
        bits >>= 2;
        hint.ok_or_else(|| {
            error!(Invalid, "a hint is PAMI_HINT_INVALID: zero those that you do not set")
        })
    };
    Ok(Hints {
        multicontext: next()?,
        long_header: next()?,
        recv_contiguous: next()?,
        recv_copy: next()?,
        recv_immediate: next()?,
        consistency: next()?,
        buffer_registered: next()?,
        remote_async_progress: next()?,
        use_rdma: next()?,
        use_shmem: next()?,
        queue_immediate: next()?,
    })
}

#[derive(Clone, Copy)]
struct Receiver {
    context: Handle,
    handler: Handler,
    cookie: Cookie,
    hints: Hints,
}

impl Receiver {
    #[inline]
    fn deliver(&self, scope: &mut Scope<'_>, incoming: Incoming<'_>) -> Option<Recv> {
        let Receiver { context, handler, cookie, .. } = *self;
        let Incoming { origin, header, data, len } = incoming;
        // An empty slice may have an address that is no use to C.
        let start = |bytes: &[u8]| {
            if bytes.is_empty() { std::ptr::from_ref(&0u128).cast() } else { bytes.as_ptr() }
        };
        let mut call = |data, landing| {
            let origin = pack_endpoint(origin);
            // SAFETY: C vouches for its function, and the pointers last for the call.
            call_back(context, scope, || unsafe {
                handler(context, cookie, start(header), header.len(), data, len, origin, landing);
            });
        };
        if let Some(data) = data {
            call(start(data), std::ptr::null_mut());
            return None;
        }
        let (ty, function) = (predefined(Element::Byte), Function::default());
        let mut landing =
            Landing { cookie: 0, done: None, memory: Memory::NULL, ty, offset: 0, function };
        call(std::ptr::null(), &raw mut landing);
        let done = event(context, landing.done, landing.cookie);
        match self.sink(&landing, len) {
            Ok(sink) => Some(Recv { sink, done }),
            Err(error) => {
                scope.schedule(done, Err(error.during("receiving a payload").into()));
                None
            }
        }
    }

    fn sink(&self, landing: &Landing, len: usize) -> Result<transport::Sink> {
        let (ty, offset) = match (self.hints.recv_contiguous, landing.ty) {
            (Hint::Enable, _) => (predefined(Element::Byte), 0),
            (_, 0) => (predefined(Element::Byte), landing.offset),
            (_, ty) => (ty, landing.offset),
        };
        let function = match self.hints.recv_copy {
            Hint::Enable => DataFunction::Copy,
            _ => landing.function.resolve()?,
        };
        let stream = Stream { ty: &*complete_type(ty)?, offset, len };
        let (buffer, origin) = landing.memory.around(stream.reach()?, "recv->addr")?;
        stream.sink(buffer, origin, &function)
    }
}

functions! {
    fn PAMI_Dispatch_set(context: Handle, id: usize, handler: Option<Handler>, cookie: Cookie, bits: u32) {
        let handler = handler.ok_or_else(|| null("the handler"))?;
        let receiver = Receiver { context, handler, cookie, hints: hints(bits)? };
        enter(context, |scope| {
            scope.set_dispatch(id, receiver.hints, move |scope, incoming| receiver.deliver(scope, incoming))
        })
    }

    fn PAMI_Send_immediate(context: Handle, parameters: One<Message>) {
        let message = parameters.read("the pointer to the parameters")?;
        if message.header_len.saturating_add(message.len) > MAX_IMMEDIATE {
            return Err(error!(TooLarge, "header and data exceed {MAX_IMMEDIATE} bytes: use PAMI_Send"));
        }
        let data = message.data.bytes(message.len, "the data")?;
        enter(context, |scope| scope.send_immediate(message.envelope()?, &data))
    }

    fn PAMI_Send(context: Handle, parameters: One<Send>) {
        let send = parameters.read("the pointer to the parameters")?;
        send.start(context, send.message.data.bytes(send.message.len, "the data")?.into())
    }

    fn PAMI_Send_typed(context: Handle, parameters: One<TypedSend>) {
        let TypedSend { send, ty, offset, function } = parameters.read("the pointer to the parameters")?;
        let stream = Stream { ty: &*complete_type(ty)?, offset, len: send.message.len };
        let (buffer, origin) = send.message.data.around(stream.reach()?, "the data")?;
        let function @ DataFunction::User(_) = function.resolve()? else {
            // A packet holds nothing that a predefined function could combine the data with.
            return send.start(context, stream.source(buffer, origin));
        };
        let (packed, mut payload) = (stream.pack(&buffer, origin)?, vec![0; stream.len]);
        Stream::new(Type::of(Element::Byte), stream.len).unpack(&mut payload, 0, &packed, &function)?;
        send.start(context, payload.into())
    }

    fn PAMI_Fence_begin(context: Handle) {
        Slot::of(context).map(drop)
    }

    fn PAMI_Fence_end(context: Handle) {
        Slot::of(context).map(drop)
    }

    fn PAMI_Fence_endpoint(context: Handle, done: EventFunction, cookie: Cookie, dest: u32) {
        enter(context, |scope| scope.fence_endpoint(unpack_endpoint(dest)?, event(context, done, cookie)))
    }

    fn PAMI_Fence_all(context: Handle, done: EventFunction, cookie: Cookie) {
        enter(context, |scope| {
            scope.fence_all(event(context, done, cookie));
            Ok(())
        })
    }
}
