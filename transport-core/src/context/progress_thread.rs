//! A thread that stands in for a context's `advance` while its owner computes.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};

use super::cell::EngineCell;
use crate::engine::await_readable;
use crate::waiting::nap_after;
use crate::{Poster, Result, error};

/// How often it looks whether the owner still advances. Each look interrupts a core.
const LOOK_EVERY: Duration = Duration::from_millis(4);
/// The same once the owner has been advancing or waiting for a while, so that an idle rank stays so.
const LOOK_RARELY: Duration = Duration::from_millis(32);
/// How long it polls for more after it has served something.
const PATIENCE: Duration = Duration::from_micros(100);

struct Stop {
    asked: AtomicBool,
    bell: OwnedFd,
}

pub(super) struct ProgressThread {
    stop: Arc<Stop>,
    thread: Option<JoinHandle<()>>,
}

impl ProgressThread {
    pub(super) fn start(cell: Arc<EngineCell>, owner: Poster) -> Result<Self> {
        let start = || -> std::io::Result<Self> {
            let stop =
                Arc::new(Stop { asked: false.into(), bell: eventfd(0, EventfdFlags::CLOEXEC)? });
            let (builder, told) =
                (std::thread::Builder::new().name("transport-progress".into()), stop.clone());
            Ok(ProgressThread {
                thread: Some(builder.spawn(move || run(&cell, &told, &owner))?),
                stop,
            })
        };
        start().map_err(|cause| error!(Unavailable, "cannot start the progress thread: {cause}"))
    }
}

impl Drop for ProgressThread {
    fn drop(&mut self) {
        self.stop.asked.store(true, Ordering::Release);
        let _ = rustix::io::write(&self.stop.bell, &1u64.to_ne_bytes());
        self.thread.take().map(JoinHandle::join);
    }
}

fn run(cell: &EngineCell, stop: &Stop, owner: &Poster) {
    let (mut advances, mut last_work) = (None, Instant::now());
    let mut last_turn = last_work;
    while !stop.asked.load(Ordering::Acquire) {
        let mut descriptors = vec![stop.bell.as_fd()];
        let idle = cell.try_enter().and_then(|engine| {
            (advances.replace(engine.advances) == Some(engine.advances)).then_some(engine)
        });
        let Some(mut engine) = idle else {
            let pause = (last_turn.elapsed() / 8).clamp(LOOK_EVERY, LOOK_RARELY);
            await_readable(&descriptors, Some(pause));
            continue;
        };
        last_turn = Instant::now();
        if engine.advance_in_background() {
            last_work = Instant::now();
            // The owner may be asleep in an event loop, on a descriptor that we have just drained.
            owner.wake_if_asleep();
        }
        if last_work.elapsed() < PATIENCE || !engine.arm_driver() {
            drop(engine);
            std::thread::yield_now();
            continue;
        }
        // SAFETY: a driver's descriptors last as long as it does, and `cell` keeps it alive.
        let unbound = |fd: &BorrowedFd<'_>| unsafe { BorrowedFd::borrow_raw(fd.as_raw_fd()) };
        descriptors.extend(engine.driver_descriptors().iter().map(unbound));
        drop(engine);
        if await_readable(&descriptors, Some(nap_after(last_work.elapsed()))).is_some() {
            last_work = Instant::now();
        }
    }
}
