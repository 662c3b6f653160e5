//! Acts on what other threads have sent.

use super::Engine;
use crate::PeerEvent;
use crate::job::{Mail, Work};

/// What has to wait for the user's next `advance`, because it runs user code.
pub(super) enum Chore {
    Work(Work),
    Announce(PeerEvent),
    /// An operation whose combining function has yet to run.
    Complete(u64),
    Wake,
}

impl Engine {
    /// Begins every operation, so that a notice of a freed region travels ahead of later messages,
    /// and a dead peer is noticed by code that never advances.
    #[inline(always)]
    pub(super) fn check_mail(&mut self) {
        if self.inbox.needs_attention() {
            self.read_mail();
        }
    }

    /// Runs no user code and removes no link, so it is safe anywhere between two frames.
    #[cold]
    pub(super) fn read_mail(&mut self) {
        let mut letters = std::mem::take(&mut self.letters);
        self.inbox.collect(&mut letters, !self.background);
        for mail in letters.drain(..) {
            self.worked = true;
            match mail {
                Mail::Work(work) => self.chores.push_back(Chore::Work(work)),
                Mail::Wake if !self.chores.is_empty() => {}
                Mail::Wake => self.chores.push_back(Chore::Wake),
                Mail::Arrived(guest) => {
                    self.chores.push_back(Chore::Announce(PeerEvent::Arrived(guest)))
                }
                Mail::Card(endpoint, card) => self.connect(endpoint, &card),
                Mail::Departed(departed, letting_go) => self.note_departure(departed, letting_go),
                Mail::KeyUnused(number) => self.departures.note_unused_key(number),
                Mail::RegionFreed(id) => self.revoke(id),
                Mail::ChunkRetired(id) => self.forget_chunk(id),
                Mail::ClaimDropped(id) => self.drop_claim(id),
            }
        }
        self.letters = letters;
    }

    #[cold]
    pub(super) fn do_chores(&mut self) {
        self.worked = true;
        for _ in 0..self.chores.len() {
            match self.chores.pop_front() {
                Some(Chore::Complete(id)) => self.complete_if_over(id),
                Some(chore) if self.closing.is_some() => self.guarded(|_| drop(chore)),
                Some(Chore::Work(work)) => self.lend(work),
                Some(Chore::Announce(event)) => self.announce_in_turn(&event),
                Some(Chore::Wake) | None => {}
            }
        }
    }

    fn announce_in_turn(&mut self, event: &PeerEvent) {
        // Handlers hear of a departure after its messages and its failed operations.
        self.deliver_kept();
        self.deliver_completions();
        self.announce(event);
        self.departures.announced(event);
    }
}
