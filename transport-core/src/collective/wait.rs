//! How a caller waits for its collective: it spins on notes, then polls, then sleeps.

use super::engine::{Data, Engine, Loan, Sprint};
use super::plan::Outline;
use super::{Collective, Team};
use crate::waiting::{Pause, Waiting};
use crate::{Blocking, Ops, Result, Transport};

impl Team {
    /// Like `see_through`, but most brief collectives end in its first few lines.
    #[inline(always)]
    pub(super) fn see_through_on_loan<T: Transport>(
        &self,
        context: &mut T,
        collective: &Collective<'_>,
        input: Option<&[u8]>,
        output: &mut [u8],
    ) -> Result<()> {
        let arguments = collective.arguments();
        let mut loan = Loan { input, output, reduction: arguments.reduction };
        let outline = Outline::of(arguments, loan.source());
        let (advance, sprint) = self.with_engine(context, |engine, ops| {
            (engine.is_advance_due(), engine.sprint_again(ops, self, outline, &mut loan))
        })?;
        match sprint {
            Sprint::Silent if !advance => Ok(()),
            _ => self.see_through(context, collective, Data::Borrowed(loan, sprint), advance),
        }
    }

    /// Starts a collective and waits for it, and for its last messages to leave. With `advance`,
    /// the context advances even if there is nothing to wait for.
    #[inline(never)]
    pub(super) fn see_through<T: Transport>(
        &self,
        context: &mut T,
        collective: &Collective<'_>,
        mut data: Data<'_>,
        advance: bool,
    ) -> Result<()> {
        let at_once = self
            .with_engine(context, |engine, ops| engine.attend(ops, self, collective, &mut data))?;
        let advance = advance && at_once.is_some();
        let outcome = match at_once {
            Some(outcome) => outcome,
            None => Attendance { team: self, context }.wait(data),
        };
        if advance {
            context.advance();
        }
        let is_member = |peer| self.rank_of(peer).is_some();
        if !context.push_sends(is_member) && outcome.is_ok() {
            // The result stands even if this times out.
            let _ = context.wait_for(|context| context.push_sends(is_member).then_some(()));
        }
        outcome
    }
}

/// A wait for the attended run, which goes on without it after a timeout or a handler's panic.
struct Attendance<'a, T: Transport> {
    team: &'a Team,
    context: &'a mut T,
}

impl<T: Transport> Attendance<'_, T> {
    #[inline(never)]
    fn wait(self, mut data: Data<'_>) -> Result<()> {
        let (team, context) = (self.team, &mut *self.context);
        let mut waiting = Waiting::new(context.timeout(), context.job().placement().crowded);
        let mut takes_notes = true;
        loop {
            let mut worked = context.advance();
            let has_news = worked || takes_notes;
            let poll = |engine: &mut Engine, ops: &mut dyn Ops| {
                worked |= engine.poll(ops);
                takes_notes = engine.takes_notes();
                engine.outcome(&mut data)
            };
            if has_news && let Some(outcome) = team.with_engine(context, poll)? {
                // Nothing is left to go on.
                std::mem::forget(self);
                return outcome;
            }
            match waiting.pause(worked, || context.patience()) {
                Pause::Poll => {}
                Pause::Sleep => {
                    let look = |engine: &mut Engine, ops: &mut dyn Ops| {
                        engine.prepare_sleep(ops);
                        engine.outcome(&mut data)
                    };
                    if let Some(outcome) = team.with_engine(context, look)? {
                        return outcome;
                    }
                    let limit = context.prepare_sleep();
                    context.sleep(waiting.shortest(limit));
                }
                Pause::Expired => return Err(waiting.timed_out(context.endpoint())),
            }
        }
    }
}

impl<T: Transport> Drop for Attendance<'_, T> {
    fn drop(&mut self) {
        // Without its engine, nothing is left to go on.
        let _ = self.team.with_engine(self.context, Engine::leave);
    }
}
