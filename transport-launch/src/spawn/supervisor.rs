//! Serves the ranks' all-gathers, and ends them all when the job fails.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::process::Signal;
use transport_core::Result;

use super::interrupts::Interrupts;
use super::rank::Rank;
use super::report::describe;
use super::{Launch, Report, Stop};
use crate::bootstrap::local;
use crate::cannot;

/// After a rank fails, the others have this long to print errors of their own.
const TIME_TO_COMPLAIN: Duration = Duration::from_millis(250);
/// The time between a signal that a rank can handle and SIGKILL.
const TIME_TO_TIDY: Duration = Duration::from_secs(2);

struct Supervisor<'a> {
    launch: &'a Launch,
    ranks: Vec<Rank>,
    interrupts: Option<&'a Interrupts>,
    stop: Option<Stop>,
    /// The first answer that named a missing rank. Those it makes exit are not to blame.
    refusal: Option<Vec<u8>>,
    /// The next signal for all ranks, and when it is due.
    next_signal: Option<(Instant, Signal)>,
}

#[derive(Clone, Copy)]
enum Source {
    Channel(usize),
    Exit(usize),
    Interrupt,
}

pub(super) fn supervise(
    launch: &Launch,
    ranks: Vec<Rank>,
    interrupts: Option<&Interrupts>,
) -> Result<Report> {
    let deadline = launch.deadline.and_then(|time| Instant::now().checked_add(time));
    let next_signal = deadline.map(|due| (due, Signal::TERM));
    let supervisor =
        Supervisor { launch, ranks, interrupts, stop: None, refusal: None, next_signal };
    supervisor.run().map_err(cannot("supervise the ranks"))
}

impl Supervisor<'_> {
    fn run(mut self) -> io::Result<Report> {
        while self.ranks.iter().any(|rank| rank.status().is_none()) {
            let ready = self.wait()?;
            // First, since a Ctrl-C may have reached a rank too, and that is not its failure.
            self.take_interrupt();
            self.send_due_signal();
            for source in ready {
                match source {
                    Source::Channel(number) => self.receive(number),
                    Source::Exit(number) => self.reap(number)?,
                    Source::Interrupt => {}
                }
            }
            self.answer_all_gather();
        }
        let ranks = self.ranks.into_iter().map(Rank::report).collect::<io::Result<_>>()?;
        Ok(Report { ranks, stop: self.stop })
    }

    fn wait(&self) -> io::Result<Vec<Source>> {
        let mut watched = Vec::new();
        for (number, rank) in self.ranks.iter().enumerate().filter(|(_, r)| r.status().is_none()) {
            watched.extend(rank.channel.as_ref().map(|c| (Source::Channel(number), c.as_fd())));
            watched.push((Source::Exit(number), rank.exit.as_fd()));
        }
        watched.extend(self.interrupts.map(|caught| (Source::Interrupt, caught.descriptor())));
        let mut polled: Vec<_> =
            watched.iter().map(|(_, fd)| PollFd::new(fd, PollFlags::IN)).collect();
        let timeout =
            self.next_signal.map(|(due, _)| due.saturating_duration_since(Instant::now()));
        match poll(&mut polled, timeout.and_then(|time| time.try_into().ok()).as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(cause) => return Err(cause.into()),
        }
        let ready = watched.iter().zip(&polled).filter(|(_, fd)| !fd.revents().is_empty());
        Ok(ready.map(|((source, _), _)| *source).collect())
    }

    fn take_interrupt(&mut self) {
        if let Some(signal) = self.interrupts.and_then(Interrupts::caught) {
            self.interrupts = None;
            if self.stop.is_none() {
                self.stop = Some(Stop::Interrupted(signal));
                self.next_signal = Signal::from_named_raw(signal).map(|s| (Instant::now(), s));
            }
        }
    }

    fn send_due_signal(&mut self) {
        let now = Instant::now();
        if let Some((_, signal)) = self.next_signal.take_if(|(due, _)| *due <= now) {
            self.stop.get_or_insert(Stop::Deadline(self.launch.deadline.unwrap_or_default()));
            self.ranks.iter_mut().for_each(|rank| rank.signal(signal));
            self.next_signal = (signal != Signal::KILL).then(|| (now + TIME_TO_TIDY, Signal::KILL));
        }
    }

    fn reap(&mut self, number: usize) -> io::Result<()> {
        let status = self.ranks[number].reap()?;
        tracing::info!(rank = number, %status, "rank ended");
        if !status.success() && !self.launch.keep_going && self.stop.is_none() {
            self.stop = Some(Stop::Failed(number as u32));
            self.next_signal = Some((Instant::now() + TIME_TO_COMPLAIN, Signal::TERM));
        }
        Ok(())
    }

    fn receive(&mut self, number: usize) {
        let rank = &mut self.ranks[number];
        let mut bytes = [0; 4096];
        match rank.channel.as_mut().map(|channel| channel.read(&mut bytes)) {
            Some(Ok(len @ 1..)) => rank.received.extend(&bytes[..len]),
            _ => rank.channel = None,
        }
    }

    /// Answers once every rank has sent its part, or one that has not never will.
    fn answer_all_gather(&mut self) {
        let has_sent = |rank: &Rank| local::is_whole(&rank.received);
        let missing = || self.ranks.iter().zip(0..).filter(|(rank, _)| !has_sent(rank));
        let answer = if missing().next().is_none() {
            let parts = self.ranks.iter().flat_map(|rank| rank.received.iter().copied());
            local::encode(&[]).into_iter().chain(parts).collect()
        } else if let Some((status, number)) = missing().find_map(|(r, n)| Some((r.status()?, n))) {
            let message = format!("rank {number} {} before it joined the job", describe(status));
            self.refusal.get_or_insert_with(|| local::encode_refusal(number, &message)).clone()
        } else {
            return;
        };
        for rank in self.ranks.iter_mut().filter(|rank| has_sent(rank)) {
            rank.received.clear();
            if let Some(channel) = &rank.channel {
                // A rank that has died meanwhile is reaped in its turn.
                let _ = local::send_all(channel, &answer);
            }
        }
    }
}
