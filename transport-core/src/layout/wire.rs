//! The serialised form of a layout.
//!
//! It is a row of little-endian 64-bit words: a magic number, the extent, the bodies and a
//! checksum. A body is its number of parts and then four words a part: item, displacement, count
//! and stride. An item is a block's length or the complement of an earlier body's index, so a
//! shared body is written once and cycles cannot be expressed. The last body is the layout's own.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Layout;
use super::shape::{Body, Item, Part, too_large};
use crate::{Result, error};

type Word = [u8; 8];

const MAGIC: Word = *b"layout\0\x01";
pub(super) const MAX_BYTES: usize = (3 + 5 * Layout::MAX_ENTRIES) * size_of::<Word>();

/// The distinct bodies of a layout, each after those that it nests.
#[derive(Default)]
struct Table<'a> {
    bodies: Vec<&'a Body>,
    index_by_id: FxHashMap<u64, i64>,
}

impl<'a> Table<'a> {
    fn of(body: &'a Body) -> Self {
        let mut table = Table::default();
        table.add(body);
        table
    }

    fn add(&mut self, body: &'a Body) {
        for part in &body.parts {
            if let Item::Nested(inner) = &part.item
                && !self.index_by_id.contains_key(&inner.id)
            {
                self.add(inner);
            }
        }
        self.index_by_id.insert(body.id, self.bodies.len() as i64);
        self.bodies.push(body);
    }
}

/// Refuses a description that is too long to serialise.
pub(super) fn check_entries(body: &Body) -> Result<()> {
    let entries: usize = Table::of(body).bodies.iter().map(|body| body.parts.len()).sum();
    if entries > Layout::MAX_ENTRIES {
        return Err(error!(
            Invalid,
            "the layout has {entries} entries and the limit is {}: describe repeats with a count",
            Layout::MAX_ENTRIES
        ));
    }
    Ok(())
}

/// Catches accidents, such as any change to one word. Safety does not rest on it.
pub(super) fn checksum(words: &[Word]) -> Word {
    let mix = |sum: u64, word: &Word| {
        (sum ^ u64::from_le_bytes(*word)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
    };
    words.iter().fold(0, mix).to_le_bytes()
}

pub(super) fn encode(body: &Body, extent: isize) -> Box<[u8]> {
    let table = Table::of(body);
    let mut words = vec![MAGIC, (extent as i64).to_le_bytes()];
    for body in &table.bodies {
        words.push((body.parts.len() as i64).to_le_bytes());
        for part in &body.parts {
            let item = match &part.item {
                Item::Block(len) => *len as i64,
                Item::Nested(inner) => !table.index_by_id[&inner.id],
            };
            let fields = [item, part.at as i64, part.count as i64, part.stride as i64];
            words.extend(fields.map(i64::to_le_bytes));
        }
    }
    words.push(checksum(&words));
    words.into_flattened().into()
}

pub(super) fn decode(bytes: &[u8]) -> Result<Layout> {
    if bytes.len() > MAX_BYTES {
        return Err(error!(Invalid, "{} bytes are over the limit of {MAX_BYTES}", bytes.len()));
    }
    let (words @ [MAGIC, extent, table @ .., sum], []) = bytes.as_chunks() else {
        return Err(error!(Invalid, "these {} bytes are not from Layout::to_bytes", bytes.len()));
    };
    if checksum(&words[..words.len() - 1]) != *sum {
        return Err(error!(Invalid, "the checksum is wrong: the bytes were cut short or changed"));
    }
    let mut bodies = Vec::new();
    let mut rest = table;
    while let [count, after @ ..] = rest {
        let parts = after.as_chunks().0.get(..number::<usize>(count)?);
        let parts = parts.ok_or_else(|| error!(Invalid, "the bytes end inside an entry list"))?;
        rest = &after[parts.as_flattened().len()..];
        let parts: Result<Vec<_>> = parts.iter().map(|part| decode_part(part, &bodies)).collect();
        let body = Body::new(parts?)?;
        if body.parts.is_empty() && !rest.is_empty() {
            return Err(error!(Invalid, "a nested entry list is empty"));
        }
        bodies.push(body);
    }
    let body = bodies.pop().ok_or_else(|| error!(Invalid, "there is no entry list"))?;
    check_entries(&body)?;
    Ok(Layout::new(body, number(extent)?))
}

fn decode_part([item, at, count, stride]: &[Word; 4], earlier: &[Arc<Body>]) -> Result<Part> {
    let item = match number::<isize>(item)? {
        len @ 0.. => Item::Block(len.cast_unsigned()),
        index => match earlier.get(!index.cast_unsigned()) {
            Some(body) => Item::Nested(body.clone()),
            None => return Err(error!(Invalid, "an entry nests a layout that is not defined")),
        },
    };
    Ok(Part::new(item, number(at)?, number(count)?, number(stride)?))
}

fn number<T: TryFrom<i64>>(word: &Word) -> Result<T> {
    T::try_from(i64::from_le_bytes(*word)).map_err(|_| too_large())
}
