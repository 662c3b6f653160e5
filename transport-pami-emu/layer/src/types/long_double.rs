//! C's `long double` on x86-64, for which Rust has no type.

use std::arch::asm;
use std::cmp::Ordering;

use bytemuck::{Pod, Zeroable};

/// The x87's 80 bits, padded.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct LongDouble([u8; 16]);

/// Pushes `$right` and then `$left` on the x87's stack, and runs instructions that empty it again.
macro_rules! x87 {
    ($left:expr, $right:expr, [$($instruction:literal),*], $($operands:tt)*) => {
        // SAFETY: both pointers are to 16 bytes, of which 10 are read or written.
        unsafe {
            asm!(
                "fld tbyte ptr [{right}]",
                "fld tbyte ptr [{left}]",
                $($instruction,)*
                left = in(reg) $left,
                right = in(reg) $right,
                $($operands)*
                out("st(0)") _, out("st(1)") _, out("st(2)") _, out("st(3)") _,
                out("st(4)") _, out("st(5)") _, out("st(6)") _, out("st(7)") _,
                options(nostack),
            )
        }
    };
}

impl LongDouble {
    pub(super) fn plus(mut self, other: Self) -> Self {
        x87!(&raw mut self, &raw const other, ["faddp", "fstp tbyte ptr [{left}]"],);
        self
    }

    pub(super) fn times(mut self, other: Self) -> Self {
        x87!(&raw mut self, &raw const other, ["fmulp", "fstp tbyte ptr [{left}]"],);
        self
    }
}

impl PartialEq for LongDouble {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl PartialOrd for LongDouble {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        let (unordered, above, below): (u8, u8, u8);
        x87!(
            self,
            other,
            ["fucomip st, st(1)", "fstp st(0)", "setp {unordered}", "seta {above}", "setb {below}"],
            unordered = out(reg_byte) unordered,
            above = out(reg_byte) above,
            below = out(reg_byte) below,
        );
        (unordered == 0).then(|| above.cmp(&below))
    }
}
