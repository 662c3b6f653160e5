//! How a caller waits for its collective: it spins on notes, then polls, then sleeps.

use super::engine::{Data, Engine};
use super::{Collective, Team};
use crate::waiting::{Pause, Waiting};
use crate::{Blocking, Ops, Result, Transport};

impl Team {
    /// Starts a collective and waits for it, and for its last messages to leave.
    #[inline]
    pub(super) fn see_through<T: Transport>(
        &self,
        context: &mut T,
        collective: &Collective<'_>,
        mut data: Data<'_>,
    ) -> Result<()> {
        let mut advance = false;
        let at_once = self.with_engine(context, |engine, ops| {
            advance = engine.is_advance_due();
            engine.attend(ops, self, collective, &mut data)
        })?;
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
        loop {
            let mut worked = context.advance();
            let poll = |engine: &mut Engine, ops: &mut dyn Ops| {
                worked |= engine.poll(ops);
                engine.outcome(&mut data)
            };
            if let Some(outcome) = team.with_engine(context, poll)? {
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
