//! The roster's one thread, which sleeps until a socket or a timer needs it.

use std::mem::{self, MaybeUninit};
use std::os::fd::OwnedFd;
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, ptr};

use parking_lot::Mutex;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, eventfd};
use transport_core::roster::RosterListener;

use super::directory::Directory;
use super::switchboard::{DOORS, Event, Switchboard};

/// epoll takes longer timeouts only on new kernels.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

pub(super) struct Watcher {
    switchboard: Mutex<Switchboard>,
    epoll: Arc<OwnedFd>,
    alarm: OwnedFd,
    pub(super) listener: OnceLock<Weak<dyn RosterListener>>,
}

impl Watcher {
    pub(super) fn start(
        directory: Arc<Directory>,
        doors: Vec<OwnedFd>,
        failure_timeout: Duration,
    ) -> io::Result<(Arc<Self>, JoinHandle<()>)> {
        let epoll = Arc::new(epoll::create(CreateFlags::CLOEXEC)?);
        let alarm = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        epoll::add(&epoll, &alarm, EventData::new_u64(DOORS), EventFlags::IN | EventFlags::ET)?;
        let mut switchboard = Switchboard::new(directory, epoll.clone(), failure_timeout);
        doors.into_iter().try_for_each(|door| switchboard.add_door(door, None))?;
        let switchboard = Mutex::new(switchboard);
        let watcher = Arc::new(Watcher { switchboard, epoll, alarm, listener: OnceLock::new() });
        let own = watcher.clone();
        let builder = thread::Builder::new().name("transport-watch".into());
        let thread = with_signals_blocked(|| builder.spawn(move || own.run()))?;
        Ok((watcher, thread))
    }

    /// Works on the switchboard, and wakes the thread if that left it something to do.
    pub(super) fn with<T>(&self, work: impl FnOnce(&mut Switchboard) -> T) -> T {
        let mut switchboard = self.switchboard.lock();
        let timer = switchboard.next_timer();
        let outcome = work(&mut switchboard);
        if !switchboard.events.is_empty() || switchboard.next_timer() != timer {
            let _ = rustix::io::write(&self.alarm, &1u64.to_ne_bytes());
        }
        outcome
    }

    /// Serves the sockets until the switchboard has closed. It may be entered again from inside
    /// the listener, when that drops the roster.
    pub(super) fn run(&self) {
        let mut ready = Vec::with_capacity(64);
        loop {
            let mut switchboard = self.switchboard.lock();
            switchboard.advance(ready.drain(..).map(|event: epoll::Event| event.data.u64()));
            if switchboard.is_closed() {
                return;
            }
            if switchboard.is_closing() {
                switchboard.events.clear();
            }
            if let Some(listener) = self.listener.get()
                && !switchboard.events.is_empty()
            {
                let events = mem::take(&mut switchboard.events);
                drop(switchboard);
                events.into_iter().for_each(|event| tell(listener, event));
                continue;
            }
            let sleep = switchboard.next_timer().and_then(|due| {
                due.saturating_duration_since(Instant::now()).min(LONGEST_SLEEP).try_into().ok()
            });
            drop(switchboard);
            // It fails only when interrupted, as by a debugger.
            let _ = epoll::wait(
                &self.epoll,
                rustix::buffer::spare_capacity(&mut ready),
                sleep.as_ref(),
            );
        }
    }
}

fn tell(listener: &Weak<dyn RosterListener>, event: Event) {
    match (event, listener.upgrade()) {
        (Event::Connected(reply, guest), _) => _ = reply.send(Ok(guest)),
        (Event::Joined(guest), Some(listener)) => listener.joined(guest),
        (Event::Note(from, note), Some(listener)) => listener.note(from, &note),
        (Event::Gone(process, how), Some(listener)) => listener.gone(process, how),
        (_, None) => {}
    }
}

/// A thread started in here takes none of the application's signals.
fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: the first call fills `all`, and the second fills `before`.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let outcome = work();
    // SAFETY: `before` was filled above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut()) };
    outcome
}
