//! PAMI, IBM's messaging interface for Blue Gene/Q and POWER clusters, on libfabric or any other
//! back end of [`transport`].
//!
//! A [`Client`] joins the job and makes [`Context`]s. Operations start on a context's [`Scope`],
//! which is also what callbacks are given, and end in an [`Event`]. A context is a
//! [`Transport`](transport::Transport) too. C and C++ programs use `include/pami.h` and
//! `libpami.so`, which this crate builds.
//!
//! ```
//! use std::sync::mpsc;
//!
//! use pami::{Client, Envelope, Hints};
//! use transport::{Blocking, Options};
//!
//! let client = Client::create_with("example", Options::new().backend("shm"))?;
//! let mut context = client.create_contexts(1)?.remove(0);
//! let (heard, inbox) = mpsc::channel();
//! let dest = client.endpoint(client.task(), 0)?;
//! context.scope(|pami| {
//!     pami.set_dispatch(7, Hints::default(), move |_, message| {
//!         heard.send(message.data.map(<[u8]>::to_vec)).ok();
//!         None
//!     })?;
//!     pami.send_immediate(Envelope { dest, dispatch: 7, header: &[] }, b"hello")
//! })?;
//! let data = context.wait_for(|_| inbox.try_recv().ok())?;
//! assert_eq!(data.as_deref(), Some(&b"hello"[..]));
//! # Ok::<(), transport::Error>(())
//! ```

mod c;

pub use transport_pami_layer::*;
