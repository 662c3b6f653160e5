//! Queries and updates.

use std::ffi::{CString, c_char};

use transport::{Result, error};

use super::arguments::List;
use super::client::CLIENTS;
use super::geometry::GEOMETRIES;
use super::slot::{Slot, enter};
use super::types::complete_type;
use super::{Handle, functions};
use crate::{Attribute, Value};

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Configuration {
    pub(super) name: u32,
    value: Answer,
}

#[derive(Clone, Copy)]
#[repr(C)]
union Answer {
    intval: usize,
    doubleval: f64,
    chararray: *const c_char,
    intarray: *const usize,
}

fn number(value: Value) -> Result<Answer> {
    match value {
        Value::Integer(intval) => Ok(Answer { intval }),
        Value::Real(doubleval) => Ok(Answer { doubleval }),
        Value::Text(_) | Value::List(_) => {
            Err(error!(Invalid, "only a client answers with more than a number"))
        }
    }
}

/// Answers all that it can, even if it refuses some.
fn fill(
    list: List<Configuration>,
    count: usize,
    mut query: impl FnMut(Attribute) -> Result<Answer>,
) -> Result<()> {
    let mut entries = list.slice(count, "the configuration")?.to_vec();
    let answered = entries.iter_mut().map(|entry| {
        entry.value = query(entry.name.try_into()?)?;
        Ok(())
    });
    let answered = answered.fold(Ok(()), Result::and);
    list.fill(entries, "the configuration").and(answered)
}

fn refuse_update(list: List<Configuration>, count: usize) -> Result<()> {
    list.slice(count, "the configuration")?.first().map_or(Ok(()), |entry| {
        Err(error!(Invalid, "{:?} is read-only", Attribute::try_from(entry.name)?))
    })
}

functions! {
    fn PAMI_Client_query(client: Handle, list: List<Configuration>, count: usize) {
        let entry = CLIENTS.get(client)?;
        fill(list, count, |attribute| match entry.client.query(attribute)? {
            Value::Text(name) => {
                let name = entry.processor_name.get_or_init(|| CString::new(name).unwrap_or_default());
                Ok(Answer { chararray: name.as_ptr() })
            }
            Value::List(tasks) => Ok(Answer { intarray: entry.local_tasks.get_or_init(|| tasks).as_ptr() }),
            value => number(value),
        })
    }

    fn PAMI_Context_query(context: Handle, list: List<Configuration>, count: usize) {
        enter(context, |scope| fill(list, count, |attribute| number(scope.query(attribute)?)))
    }

    fn PAMI_Dispatch_query(context: Handle, id: usize, list: List<Configuration>, count: usize) {
        enter(context, |scope| fill(list, count, |attribute| number(scope.query_dispatch(id, attribute)?)))
    }

    fn PAMI_Geometry_query(geometry: Handle, list: List<Configuration>, count: usize) {
        let geometry = GEOMETRIES.get(geometry)?;
        fill(list, count, |attribute| number(geometry.query(attribute)?))
    }

    fn PAMI_Type_query(ty: Handle, list: List<Configuration>, count: usize) {
        let ty = complete_type(ty)?;
        fill(list, count, |attribute| number(ty.query(attribute)?))
    }

    fn PAMI_Client_update(client: Handle, list: List<Configuration>, count: usize) {
        CLIENTS.get(client).and_then(|_| refuse_update(list, count))
    }

    fn PAMI_Context_update(context: Handle, list: List<Configuration>, count: usize) {
        Slot::of(context).and_then(|_| refuse_update(list, count))
    }

    fn PAMI_Dispatch_update(context: Handle, _id: usize, list: List<Configuration>, count: usize) {
        Slot::of(context).and_then(|_| refuse_update(list, count))
    }
}
