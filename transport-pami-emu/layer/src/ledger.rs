//! Tells when all that was begun with a peer before some moment is over.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use transport::Endpoint;

use crate::Event;

/// The operations that are counted together.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Account {
    /// Those started towards a peer.
    To(Endpoint),
    /// Payloads on their way from a peer.
    From(Endpoint),
}

/// An operation's place in the ledger.
#[derive(Clone, Copy)]
pub(crate) struct Entry(Account, u64);

enum Line {
    Open,
    Closed,
    Waiter(Event),
}

#[derive(Default)]
struct Page {
    /// The number of the first line.
    first: u64,
    lines: VecDeque<Line>,
}

#[derive(Default)]
pub(crate) struct Ledger(FxHashMap<Account, Page>);

impl Ledger {
    #[inline]
    pub(crate) fn open(&mut self, account: Account) -> Entry {
        let page = self.0.entry(account).or_default();
        page.lines.push_back(Line::Open);
        Entry(account, page.first + page.lines.len() as u64 - 1)
    }

    /// Closes an entry, and gives the waiters that have nothing open before them any more.
    #[inline]
    pub(crate) fn close(&mut self, Entry(account, number): Entry) -> Vec<Event> {
        let mut due = Vec::new();
        let Some(page) = self.0.get_mut(&account) else { return due };
        page.lines[(number - page.first) as usize] = Line::Closed;
        while let Some(line) = page.lines.pop_front_if(|line| !matches!(line, Line::Open)) {
            page.first += 1;
            if let Line::Waiter(waiter) = line {
                due.push(waiter);
            }
        }
        due
    }

    /// Keeps a waiter until what is open now is closed, or gives it back if nothing is.
    pub(crate) fn wait(&mut self, account: Account, waiter: Event) -> Option<Event> {
        let Some(page) = self.0.get_mut(&account).filter(|page| !page.lines.is_empty()) else {
            return Some(waiter);
        };
        page.lines.push_back(Line::Waiter(waiter));
        None
    }

    /// The peers towards which something is open.
    pub(crate) fn targets(&self) -> Vec<Endpoint> {
        let open = self.0.iter().filter(|(_, page)| !page.lines.is_empty());
        open.filter_map(|(account, _)| match *account {
            Account::To(peer) => Some(peer),
            Account::From(_) => None,
        })
        .collect()
    }
}
