//! Opens a context's endpoint and completion queue.

use std::ffi::c_int;
use std::mem;
use std::os::fd::RawFd;
use std::ptr::null_mut;
use std::sync::Arc;

use libfabric_sys::{self as sys, call};
use transport_core::Result;

use crate::domain::Domain;
use crate::library::{Object, check};

/// A context's own objects. Fields are closed in their order.
pub struct Handles {
    /// An ordinary endpoint, or the transmit and receive contexts of a scalable one.
    pub endpoints: Vec<Object<sys::fid_ep>>,
    pub queue: Object<sys::fid_cq>,
    /// The queue's, if the provider wakes sleepers through it.
    pub descriptor: Option<RawFd>,
    domain: Arc<Domain>,
}

impl Handles {
    /// `index` is the context's place in the domain's scalable endpoint, if there is one.
    pub fn open(domain: &Arc<Domain>, context: u16, index: u16) -> Result<Self> {
        let offer = domain.offer();
        let (queue, descriptor) = match offer.quirks.wakes.then(|| open_queue(domain, true)) {
            Some(Ok(with_descriptor)) => with_descriptor,
            _ => open_queue(domain, false)?,
        };
        // SAFETY: the endpoints are closed before the queue, and both before the domain.
        let endpoints = unsafe {
            match &domain.scalable {
                Some(shared) => join_scalable(shared, index, &queue)?,
                None => vec![open_endpoint(domain, context, &queue)?],
            }
        };
        Ok(Handles { endpoints, queue, descriptor, domain: domain.clone() })
    }

    /// The endpoint that has the address, and that regions are bound to.
    pub fn endpoint(&self) -> &Object<sys::fid_ep> {
        self.domain.scalable.as_ref().unwrap_or(&self.endpoints[0])
    }
}

fn open_queue(domain: &Domain, waits: bool) -> Result<(Object<sys::fid_cq>, Option<RawFd>)> {
    let domain = domain.object.raw();
    // SAFETY: zeros are the default attributes, the queue is closed before the domain,
    // and the wait object asked for is a descriptor.
    unsafe {
        let mut attributes = sys::fi_cq_attr {
            format: sys::FI_CQ_FORMAT_MSG,
            wait_obj: if waits { sys::FI_WAIT_FD } else { sys::FI_WAIT_NONE },
            ..mem::zeroed()
        };
        let queue = Object::open("fi_cq_open", |out| {
            call!(domain, ops.cq_open(domain, &raw mut attributes, out, null_mut()))
        })?;
        let mut descriptor: RawFd = -1;
        if waits {
            let (command, out) = (sys::FI_GETWAIT as c_int, (&raw mut descriptor).cast());
            check("fi_control", call!(queue.fid(), ops.control(queue.fid(), command, out)))?;
        }
        Ok((queue, waits.then_some(descriptor)))
    }
}

unsafe fn open_endpoint(
    domain: &Domain,
    context: u16,
    queue: &Object<sys::fid_cq>,
) -> Result<Object<sys::fid_ep>> {
    let (parent, info) = (domain.object.raw(), domain.offer().raw());
    // SAFETY: the caller closes the endpoint first, and the name is a C string.
    unsafe {
        let endpoint: Object<sys::fid_ep> = Object::open("fi_endpoint", |out| {
            call!(parent, ops.endpoint(parent, info, out, null_mut()))
        })?;
        if let Some(janitor) = &domain.provider.janitor {
            let mut name = janitor.endpoint_name(context);
            let (name, len) = (name.as_mut_ptr().cast(), name.len());
            check("fi_setname", call!(endpoint.raw(), cm.setname(endpoint.fid(), name, len)))?;
        }
        endpoint.bind(domain.addresses.lock().object(), 0)?;
        endpoint.bind(queue, sys::FI_TRANSMIT | sys::FI_RECV)?;
        endpoint.enable()?;
        Ok(endpoint)
    }
}

unsafe fn join_scalable(
    shared: &Object<sys::fid_ep>,
    index: u16,
    queue: &Object<sys::fid_cq>,
) -> Result<Vec<Object<sys::fid_ep>>> {
    let (shared, index) = (shared.raw(), index.into());
    // SAFETY: the caller closes the contexts first, and no other port has this index.
    unsafe {
        let transmit = Object::open("fi_tx_context", |out| {
            call!(shared, ops.tx_ctx(shared, index, null_mut(), out, null_mut()))
        })?;
        let receive = Object::open("fi_rx_context", |out| {
            call!(shared, ops.rx_ctx(shared, index, null_mut(), out, null_mut()))
        })?;
        for (context, direction) in [(&transmit, sys::FI_TRANSMIT), (&receive, sys::FI_RECV)] {
            context.bind(queue, direction)?;
            context.enable()?;
        }
        Ok(vec![transmit, receive])
    }
}

pub fn name_of(endpoint: &Object<sys::fid_ep>) -> Result<Vec<u8>> {
    let mut name = vec![0u8; 256];
    let (buffer, mut len) = (name.as_mut_ptr().cast(), name.len());
    // SAFETY: the endpoint is open, and the buffer is that long.
    let code = unsafe { call!(endpoint.raw(), cm.getname(endpoint.fid(), buffer, &raw mut len)) };
    check("fi_getname", code)?;
    name.truncate(len);
    Ok(name)
}
