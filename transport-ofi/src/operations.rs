//! Records of the requests in flight, found again from their completions.

use std::mem::MaybeUninit;
use std::ptr::NonNull;

use libfabric_sys as sys;
use slab::Slab;
use transport_core::Result;
use transport_core::driver::Peer;

use crate::packets::Buffer;
use crate::port::Port;
use crate::request::Request;
use crate::transfers::Pending;

/// What a request was for.
pub enum Operation {
    /// A buffer that awaits a packet.
    Arrival(Buffer),
    /// A packet on its way out.
    Packet(Peer, Buffer),
    Transfer(Pending),
}

/// What a completion points to. Providers may use the first field, so it never moves, and no
/// reference to it is ever made.
#[repr(C)]
struct Context {
    scratch: MaybeUninit<sys::fi_context2>,
    index: usize,
}

/// The record at each index of `records` uses the context at the same index.
#[derive(Default)]
pub struct Operations {
    records: Slab<Operation>,
    contexts: Vec<NonNull<Context>>,
}

impl Operations {
    /// Posts a request and, if it is taken, keeps its record and returns its context.
    ///
    /// # Safety
    /// As for [`Port::post`]; and the port must be shut before this is dropped.
    #[inline(always)]
    pub unsafe fn post(
        &mut self,
        port: &mut Port,
        request: &Request,
        to: sys::fi_addr_t,
        operation: Operation,
    ) -> Result<Option<*mut sys::fi_context2>> {
        let index = self.records.vacant_key();
        if index == self.contexts.len() {
            let context = Box::new(Context { scratch: MaybeUninit::zeroed(), index });
            self.contexts.push(Box::leak(context).into());
        }
        let context = self.contexts[index].as_ptr().cast();
        // SAFETY: no other request has this context, and the caller vouches for the rest.
        let taken = unsafe { port.post(request, to, context)? };
        if taken {
            self.records.insert(operation);
        }
        Ok(taken.then_some(context))
    }

    /// Takes the record of a completed request.
    ///
    /// # Safety
    /// `context` must come from a completion of the port that `post` was given.
    #[inline]
    pub unsafe fn finish(&mut self, context: *mut sys::fi_context2) -> Option<Operation> {
        // SAFETY: it is null or one of ours.
        let index = unsafe { (*NonNull::new(context)?.cast::<Context>().as_ptr()).index };
        self.records.try_remove(index)
    }

    /// The transfers in flight, with their contexts.
    pub fn transfers(&self) -> impl Iterator<Item = (&Pending, *mut sys::fi_context2)> {
        self.records.iter().filter_map(|(index, record)| match record {
            Operation::Transfer(pending) => Some((pending, self.contexts[index].as_ptr().cast())),
            _ => None,
        })
    }
}

impl Drop for Operations {
    fn drop(&mut self) {
        for context in &self.contexts {
            // SAFETY: each was leaked from a box, and the port is shut.
            drop(unsafe { Box::from_raw(context.as_ptr()) });
        }
    }
}
