//! Passes the ranks' error output on in whole lines, since a message is often several writes.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};

/// How long the start of a line waits for its end. It may be a prompt or a progress bar.
const PATIENCE: Duration = Duration::from_millis(200);
const LONGEST_LINE: usize = 64 << 10;

/// A thread, so that a reader who stalls does not hold up the supervisor. Dropping it waits until
/// what the ranks have written has been passed on.
pub(super) struct Relay {
    running: Option<(PipeWriter, JoinHandle<()>)>,
}

struct Stream {
    pipe: PipeReader,
    /// The start of a line, and when it came.
    kept: Vec<u8>,
    since: Instant,
}

impl Relay {
    pub(super) fn start(pipes: Vec<PipeReader>) -> io::Result<Self> {
        let (stopped, stop) = io::pipe()?;
        let stream = |pipe| Stream { pipe, kept: Vec::new(), since: Instant::now() };
        let streams = pipes.into_iter().map(stream).collect();
        let thread = thread::Builder::new().spawn(move || run(streams, &stopped))?;
        Ok(Relay { running: Some((stop, thread)) })
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        if let Some((mut stop, thread)) = self.running.take() {
            let _ = stop.write(&[0]);
            let _ = thread.join();
        }
    }
}

fn run(mut streams: Vec<Stream>, stopped: &PipeReader) {
    let mut is_last = false;
    while !is_last {
        let pipes = streams.iter().map(|stream| &stream.pipe).chain([stopped]);
        let mut polled: Vec<_> = pipes.map(|pipe| PollFd::new(pipe, PollFlags::IN)).collect();
        let waiting = streams.iter().filter(|stream| !stream.kept.is_empty());
        let sleep = waiting.map(|stream| PATIENCE.saturating_sub(stream.since.elapsed())).min();
        let _ = poll(&mut polled, sleep.and_then(|time| time.try_into().ok()).as_ref());
        is_last = polled.last().is_some_and(|stopped| !stopped.revents().is_empty());
        let ready: Vec<_> = polled.iter().map(|pipe| !pipe.revents().is_empty()).collect();
        let mut ready = ready.into_iter();
        streams.retain_mut(|stream| stream.pass_on(ready.next() == Some(true), is_last));
    }
}

impl Stream {
    /// Says whether there may be more.
    fn pass_on(&mut self, is_ready: bool, is_last: bool) -> bool {
        let had = self.kept.len();
        // No more than is there: a rank's child may hold the pipe open, and go on writing.
        let asked = (is_ready || is_last).then(|| rustix::io::ioctl_fionread(&self.pipe));
        let waiting = asked.map(Result::unwrap_or_default);
        let _ = (&self.pipe).take(waiting.unwrap_or(0)).read_to_end(&mut self.kept);
        let is_over = is_last || waiting == Some(0);
        let lines = self.kept.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        if had == 0 || lines > 0 {
            self.since = Instant::now();
        }
        let is_due = self.since.elapsed() >= PATIENCE || self.kept.len() - lines >= LONGEST_LINE;
        let len = if is_over || is_due { self.kept.len() } else { lines };
        let _ = io::stderr().write_all(self.kept.drain(..len).as_slice());
        !is_over
    }
}
