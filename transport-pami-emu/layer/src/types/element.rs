//! The predefined types.

macro_rules! elements {
    ($($name:ident: $size:literal,)*) => {
        /// A predefined type, with the size that C gives it on LP64.
        ///
        /// A `Loc` type is a value and then an index, padding included.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs, reason = "the names are those of C's and Fortran's types")]
        pub enum Element {
            $($name,)*
        }

        impl Element {
            /// Every one, in the order of its discriminant.
            pub const ALL: [Self; [$($size),*].len()] = [$(Self::$name),*];

            /// Its size, extent and atom in bytes.
            pub const fn size(self) -> usize {
                match self {
                    $(Self::$name => $size,)*
                }
            }
        }
    };
}

elements! {
    Byte: 1,
    SignedChar: 1,
    UnsignedChar: 1,
    SignedShort: 2,
    UnsignedShort: 2,
    SignedInt: 4,
    UnsignedInt: 4,
    SignedLong: 8,
    UnsignedLong: 8,
    SignedLongLong: 8,
    UnsignedLongLong: 8,
    Float: 4,
    Double: 8,
    LongDouble: 16,
    Logical1: 1,
    Logical2: 2,
    Logical4: 4,
    Logical8: 8,
    SingleComplex: 8,
    DoubleComplex: 16,
    Loc2Int: 8,
    Loc2Float: 8,
    Loc2Double: 16,
    LocShortInt: 8,
    LocFloatInt: 8,
    LocDoubleInt: 16,
    LocLongInt: 16,
    LocLongDoubleInt: 32,
}
