//! Making, advancing and locking contexts, and posting work to them.

use transport::{Error, Result, error};

use super::arguments::{List, One, null};
use super::client::{CLIENTS, client_of};
use super::configuration::Configuration;
use super::result::{Code, EAGAIN};
use super::slot::{Slot, call_back};
use super::{Cookie, Handle, functions};
use crate::{Progress, unpack_endpoint};

type WorkFunction = Option<unsafe extern "C" fn(Handle, Cookie) -> Code>;

/// Gives each context `round` up to `most` times, until one says that something has happened.
#[inline]
fn advance(
    contexts: &[Handle],
    most: usize,
    round: impl Fn(&'static Slot) -> Result<bool>,
) -> Result<()> {
    contexts.iter().try_for_each(|&context| Slot::of(context).map(drop))?;
    for _ in 0..if contexts.is_empty() { 0 } else { most } {
        let mut worked = false;
        for &context in contexts {
            worked |= round(Slot::of(context)?)?;
        }
        if worked {
            break;
        }
    }
    // Even if nothing has happened: programs assert it, since Blue Gene/Q always said so.
    Ok(())
}

/// The same for a context alone, which need not be entered for each round.
#[inline]
fn advance_one(context: Handle, mut rounds: usize) -> Result<()> {
    while !Slot::of(context)?.visit()?.advance(&mut rounds)? && rounds > 0 {}
    Ok(())
}

fn destroy(context: Handle) -> Result<()> {
    client_of(context)?.client.destroy_context(Slot::of(context)?.visit()?.evict()?)
}

/// Purge and resume, which have no state to drop or restore.
fn check_endpoints(context: Handle, endpoints: List<u32>, count: usize) -> Result<()> {
    let entry = client_of(context)?;
    endpoints
        .slice(count, "the list of endpoints")?
        .iter()
        .try_for_each(|&packed| entry.client.endpoint(unpack_endpoint(packed)?.rank(), 0).map(drop))
}

functions! {
    fn PAMI_Context_createv(client: Handle, configuration: List<Configuration>, entries: usize, contexts: List<Handle>, count: usize) {
        let entry = CLIENTS.get(client)?;
        configuration.slice(entries, "the configuration")?;
        if contexts.is_null() {
            return Err(null("the place for the contexts"));
        }
        let (mut handles, mut homeless) = (Vec::new(), Vec::new());
        for context in entry.client.create_contexts(count)? {
            Slot::house(context, client).map_or_else(|it| homeless.push(*it), |it| handles.push(it));
        }
        if homeless.is_empty() {
            return contexts.fill(handles, "the contexts");
        }
        homeless.into_iter().try_for_each(|context| entry.client.destroy_context(context))?;
        handles.into_iter().try_for_each(destroy)?;
        Err(error!(Unavailable, "this process has too many contexts: destroy some"))
    }

    fn PAMI_Context_destroyv(contexts: List<Handle>, count: usize) {
        let handles = contexts.slice(count, "the list of contexts")?.to_vec();
        handles.iter().try_for_each(|&context| Slot::of(context)?.visit().map(drop))?;
        contexts.fill(vec![0; count], "the contexts")?;
        handles.into_iter().map(destroy).fold(Ok(()), Result::and)
    }

    fn PAMI_Context_advance(context: Handle, most: usize) {
        advance_one(context, most)
    }

    fn PAMI_Context_advancev(contexts: List<Handle>, count: usize, most: usize) {
        match contexts.slice(count, "the list of contexts")? {
            &[context] => advance_one(context, most),
            contexts => advance(contexts, most, |slot| slot.visit()?.advance(&mut 1)),
        }
    }

    fn PAMI_Context_trylock_advancev(contexts: List<Handle>, count: usize, most: usize) {
        advance(contexts.slice(count, "the list of contexts")?, most, |slot| {
            slot.advisory.try_lock().map_or(Ok(false), |_locked| slot.visit()?.advance(&mut 1))
        })
    }

    fn PAMI_Context_lock(context: Handle) {
        std::mem::forget(Slot::of(context)?.advisory.lock());
        Ok(())
    }

    fn PAMI_Context_trylock(context: Handle) {
        Slot::of(context)?.advisory.try_lock().map(std::mem::forget).ok_or(Error::BUSY)
    }

    fn PAMI_Context_unlock(context: Handle) {
        let lock = &Slot::of(context)?.advisory;
        if !lock.is_locked() {
            return Err(error!(Invalid, "the context is not locked"));
        }
        // SAFETY: it is locked, and guards no data. Fair, since a thread that locks, advances and
        // unlocks in a loop would keep the others out.
        unsafe { lock.force_unlock_fair() };
        Ok(())
    }

    fn PAMI_Context_post(context: Handle, storage: One<usize>, function: WorkFunction, cookie: Cookie) {
        storage.require("the storage for the work")?;
        let function = function.ok_or_else(|| null("the work function"))?;
        Slot::of(context)?.shared()?.work.post(move |scope| {
            // SAFETY: C vouches for its function.
            match call_back(context, scope, || unsafe { function(context, cookie) }) {
                EAGAIN => Progress::Again,
                _ => Progress::Done,
            }
        });
        Ok(())
    }

    fn PAMI_Purge(context: Handle, endpoints: List<u32>, count: usize) {
        check_endpoints(context, endpoints, count)
    }

    fn PAMI_Resume(context: Handle, endpoints: List<u32>, count: usize) {
        check_endpoints(context, endpoints, count)
    }
}
