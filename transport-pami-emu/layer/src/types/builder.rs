//! A type that is not complete yet.

use transport::{LayoutBuilder, Result, error};

use super::{Element, MAX_ATOM, Type};

/// Builds a [`Type`] from entries in stream order.
///
/// A cursor starts at 0. Each entry puts its copy `i` at `cursor + offset + i * stride` and leaves
/// the cursor at `cursor + offset + count * stride`. The final cursor is the extent.
#[derive(Clone, Debug, Default)]
pub struct TypeBuilder {
    layout: LayoutBuilder,
    /// As in a complete type.
    grain: usize,
    element: Option<Element>,
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl TypeBuilder {
    /// Adds `count` blocks of `bytes` bytes.
    pub fn add_simple(
        &mut self,
        bytes: usize,
        offset: isize,
        count: usize,
        stride: isize,
    ) -> &mut Self {
        self.layout = std::mem::take(&mut self.layout).blocks(bytes, offset, count, stride);
        self.note(count, bytes, None)
    }

    /// Adds `count` copies of the blocks of `sub`, whose extent plays no part.
    pub fn add_typed(
        &mut self,
        sub: &Type,
        offset: isize,
        count: usize,
        stride: isize,
    ) -> &mut Self {
        self.layout = std::mem::take(&mut self.layout).nested(&sub.0.layout, offset, count, stride);
        self.note(count, sub.0.grain, sub.0.element)
    }

    fn note(&mut self, count: usize, grain: usize, element: Option<Element>) -> &mut Self {
        if count > 0 && grain > 0 {
            self.element = element.filter(|_| self.grain == 0 || self.element == element);
            self.grain = gcd(self.grain, grain);
        }
        self
    }

    /// The complete type. `atom` is 1 to 128, and divides the length of every block.
    pub fn complete(&self, atom: usize) -> Result<Type> {
        if !(1..=MAX_ATOM).contains(&atom) {
            return Err(error!(Invalid, "an atom has 1 to {MAX_ATOM} bytes, not {atom}"));
        }
        let grain = self.grain;
        if !grain.is_multiple_of(atom) {
            return Err(error!(
                Invalid,
                "an atom of {atom} bytes does not divide every block: take a divisor of {grain}"
            ));
        }
        Ok(Type::new(self.layout.clone().build()?, atom, grain, self.element))
    }
}
