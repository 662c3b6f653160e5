//! Types and data functions.

use std::borrow::Cow;
use std::sync::Arc;

use transport::collective::ReduceOp;
use transport::{Result, error};

use super::arguments::{List, Memory, One};
use super::registry::Registry;
use super::{Cookie, Handle, functions, variables};
use crate::{DataFunction, Element, Stream, Type, TypeBuilder};

enum Entry {
    Incomplete(TypeBuilder),
    Complete(Type),
}

static TYPES: Registry<Entry> = Registry::new("type");

/// The handle of a predefined type.
pub(super) const fn predefined(element: Element) -> Handle {
    element as Handle + 1
}

/// What the tokens from `PAMI_DATA_MAX` on stand for.
const OPS: [ReduceOp; 12] = {
    use ReduceOp::*;
    [
        Max, Min, Sum, Product, LogicalAnd, LogicalOr, LogicalXor, BitAnd, BitOr, BitXor, MaxLoc,
        MinLoc,
    ]
};

variables! {
    PAMI_TYPE_BYTE: Handle = predefined(Element::Byte);
    PAMI_TYPE_SIGNED_CHAR: Handle = predefined(Element::SignedChar);
    PAMI_TYPE_UNSIGNED_CHAR: Handle = predefined(Element::UnsignedChar);
    PAMI_TYPE_SIGNED_SHORT: Handle = predefined(Element::SignedShort);
    PAMI_TYPE_UNSIGNED_SHORT: Handle = predefined(Element::UnsignedShort);
    PAMI_TYPE_SIGNED_INT: Handle = predefined(Element::SignedInt);
    PAMI_TYPE_UNSIGNED_INT: Handle = predefined(Element::UnsignedInt);
    PAMI_TYPE_SIGNED_LONG: Handle = predefined(Element::SignedLong);
    PAMI_TYPE_UNSIGNED_LONG: Handle = predefined(Element::UnsignedLong);
    PAMI_TYPE_SIGNED_LONG_LONG: Handle = predefined(Element::SignedLongLong);
    PAMI_TYPE_UNSIGNED_LONG_LONG: Handle = predefined(Element::UnsignedLongLong);
    PAMI_TYPE_FLOAT: Handle = predefined(Element::Float);
    PAMI_TYPE_DOUBLE: Handle = predefined(Element::Double);
    PAMI_TYPE_LONG_DOUBLE: Handle = predefined(Element::LongDouble);
    PAMI_TYPE_LOGICAL1: Handle = predefined(Element::Logical1);
    PAMI_TYPE_LOGICAL2: Handle = predefined(Element::Logical2);
    PAMI_TYPE_LOGICAL4: Handle = predefined(Element::Logical4);
    PAMI_TYPE_LOGICAL8: Handle = predefined(Element::Logical8);
    PAMI_TYPE_SINGLE_COMPLEX: Handle = predefined(Element::SingleComplex);
    PAMI_TYPE_DOUBLE_COMPLEX: Handle = predefined(Element::DoubleComplex);
    PAMI_TYPE_LOC_2INT: Handle = predefined(Element::Loc2Int);
    PAMI_TYPE_LOC_2FLOAT: Handle = predefined(Element::Loc2Float);
    PAMI_TYPE_LOC_2DOUBLE: Handle = predefined(Element::Loc2Double);
    PAMI_TYPE_LOC_SHORT_INT: Handle = predefined(Element::LocShortInt);
    PAMI_TYPE_LOC_FLOAT_INT: Handle = predefined(Element::LocFloatInt);
    PAMI_TYPE_LOC_DOUBLE_INT: Handle = predefined(Element::LocDoubleInt);
    PAMI_TYPE_LOC_LONG_INT: Handle = predefined(Element::LocLongInt);
    PAMI_TYPE_LOC_LONGDOUBLE_INT: Handle = predefined(Element::LocLongDoubleInt);

    PAMI_DATA_COPY: usize = 0;
    PAMI_DATA_NOOP: usize = 1;
    PAMI_DATA_MAX: usize = 2;
    PAMI_DATA_MIN: usize = 3;
    PAMI_DATA_SUM: usize = 4;
    PAMI_DATA_PROD: usize = 5;
    PAMI_DATA_LAND: usize = 6;
    PAMI_DATA_LOR: usize = 7;
    PAMI_DATA_LXOR: usize = 8;
    PAMI_DATA_BAND: usize = 9;
    PAMI_DATA_BOR: usize = 10;
    PAMI_DATA_BXOR: usize = 11;
    PAMI_DATA_MAXLOC: usize = 12;
    PAMI_DATA_MINLOC: usize = 13;
}

#[inline]
pub(super) fn complete_type(handle: Handle) -> Result<Cow<'static, Type>> {
    if let Some(&element) = Element::ALL.get(handle.wrapping_sub(1)) {
        return Ok(Cow::Borrowed(Type::of(element)));
    }
    TYPES.with(handle, |entry| match entry {
        Entry::Complete(ty) => Ok(Cow::Owned(ty.clone())),
        Entry::Incomplete(_) => Err(error!(Invalid, "the type needs PAMI_Type_complete first")),
    })
}

/// Changes a type that is not complete, and perhaps completes it.
fn build(
    handle: Handle,
    step: impl FnOnce(&mut TypeBuilder) -> Result<Option<Type>>,
) -> Result<()> {
    let frozen = || Err(error!(Invalid, "the type is complete, and cannot be changed"));
    if Element::ALL.get(handle.wrapping_sub(1)).is_some() {
        return frozen();
    }
    TYPES.change(handle, |entry| {
        let Entry::Incomplete(builder) = entry else { return frozen() };
        step(builder)?.into_iter().for_each(|ty| *entry = Entry::Complete(ty));
        Ok(())
    })
}

/// A `pami_data_function` with its cookie, as they follow one another in C's structures.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Function {
    /// A token, or the address of the user's function.
    word: usize,
    cookie: Cookie,
}

impl Function {
    #[inline]
    pub(super) fn resolve(self) -> Result<DataFunction> {
        type User = unsafe extern "C" fn(*mut u8, *const u8, usize, Cookie);
        /// No code lies in the first page.
        const LOWEST_ADDRESS: usize = 4096;
        let Function { word, cookie } = self;
        match word {
            0 => Ok(DataFunction::Copy),
            1 => Ok(DataFunction::Noop),
            2..LOWEST_ADDRESS => OPS
                .get(word - 2)
                .map(|&op| DataFunction::Predefined(op))
                .ok_or_else(|| error!(Invalid, "{word} is not a data function")),
            _ => Ok(DataFunction::User(Arc::new(move |target, source| {
                // SAFETY: C vouches for its function, and both runs have this length.
                unsafe {
                    let function = std::mem::transmute::<usize, User>(word);
                    function(target.as_mut_ptr(), source.as_ptr(), target.len(), cookie);
                }
            }))),
        }
    }
}

functions! {
    fn PAMI_Type_create(ty: One<Handle>) {
        let ty = ty.require("the place for the type")?;
        ty.write(TYPES.insert(Entry::Incomplete(TypeBuilder::default())), "the type")
    }

    fn PAMI_Type_add_simple(ty: Handle, bytes: usize, offset: isize, count: usize, stride: isize) {
        build(ty, |builder| {
            builder.add_simple(bytes, offset, count, stride);
            Ok(None)
        })
    }

    fn PAMI_Type_add_typed(ty: Handle, sub: Handle, offset: isize, count: usize, stride: isize) {
        let sub = complete_type(sub)?;
        build(ty, |builder| {
            builder.add_typed(&sub, offset, count, stride);
            Ok(None)
        })
    }

    fn PAMI_Type_complete(ty: Handle, atom: usize) {
        build(ty, |builder| builder.complete(atom).map(Some))
    }

    fn PAMI_Type_serialize(ty: Handle, address: One<*const u8>, size: One<usize>) {
        // The image stays with the type in the registry.
        let ty = complete_type(ty)?;
        address.write(ty.serialize().as_ptr(), "the place for the address")?;
        size.write(ty.serialize().len(), "the place for the size")
    }

    fn PAMI_Type_deserialize(ty: One<Handle>, image: List<u8>, size: usize) {
        let ty = ty.require("the place for the type")?;
        let read = Type::deserialize(image.slice(size, "the image")?)?;
        ty.write(TYPES.insert(Entry::Complete(read)), "the type")
    }

    fn PAMI_Type_destroy(ty: One<Handle>) {
        TYPES.remove(ty.read("the pointer to the type")?)?;
        ty.write(0, "the type")
    }

    fn PAMI_Type_transform_data(
        source: Memory, source_type: Handle, source_offset: usize,
        target: Memory, target_type: Handle, target_offset: usize,
        len: usize, word: usize, cookie: Cookie,
    ) {
        let (source_type, target_type) = (complete_type(source_type)?, complete_type(target_type)?);
        let from = Stream { ty: &source_type, offset: source_offset, len };
        let to = Stream { ty: &target_type, offset: target_offset, len };
        let (source, from_origin) = source.around(from.reach()?, "the source")?;
        let (mut target, to_origin) = target.around(to.reach()?, "the destination")?;
        let mut packed = from.pack(&source, from_origin)?;
        if source.as_raw().addr().abs_diff(target.as_raw().addr()) < source.len().max(target.len()) {
            // They may overlap.
            packed.to_mut();
        }
        to.unpack(&mut target, to_origin, &packed, &Function { word, cookie }.resolve()?)
    }
}
