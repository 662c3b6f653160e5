//! A rank's end of its line to the test process.

use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};

use parking_lot::Mutex;
use rustix::process::{Signal, getpid, kill_process};
use transport::Poster;

use super::line::{self, Frame};

pub struct Seat {
    pub rank: u32,
    line: UnixStream,
    frames: Mutex<Receiver<Frame>>,
    sleeper: Arc<Mutex<Option<Poster>>>,
}

impl Seat {
    /// Connects. From now on this process ends when the line does, whatever it is stuck in.
    pub fn take(path: &Path, rank: u32) -> Self {
        let line = UnixStream::connect(path).expect("the test process listens");
        let reader = line.try_clone().expect("a descriptor is free");
        let ((sender, frames), sleeper) = (channel(), Arc::new(Mutex::new(None)));
        let seat = Seat { rank, line, frames: Mutex::new(frames), sleeper: sleeper.clone() };
        std::thread::spawn(move || {
            while let Ok(frame) = line::receive(&reader) {
                let _ = sender.send(frame);
                sleeper.lock().iter().for_each(Poster::wake);
            }
            Self::kill()
        });
        seat.say(line::HELLO, &rank.to_be_bytes());
        seat
    }

    pub fn kill() -> ! {
        let _ = kill_process(getpid(), Signal::KILL);
        loop {
            std::thread::park();
        }
    }

    pub fn say(&self, kind: u8, bytes: &[u8]) {
        line::send(&self.line, kind, bytes).unwrap_or_else(|_| Self::kill());
    }

    pub fn hear(&self) -> Frame {
        self.frames.lock().recv().unwrap_or_else(|_| Self::kill())
    }

    pub fn try_hear(&self) -> Option<Frame> {
        self.frames.lock().try_recv().ok()
    }

    pub fn wake_on_news(&self, context: Option<Poster>) {
        *self.sleeper.lock() = context;
    }

    pub fn gather(&self, size: u32, part: &[u8]) -> Vec<Vec<u8>> {
        self.say(line::GATHER, part);
        (0..size).map(|_| self.hear().1).collect()
    }
}
