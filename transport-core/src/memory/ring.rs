//! A queue whose entries are written and read in place, so that large ones are never moved.

use std::mem::take;

/// Places that are not in use hold what was last left in them, or a default.
pub(crate) struct Ring<T> {
    /// Their number is a power of two, or 0.
    places: Vec<T>,
    first: usize,
    len: usize,
}

impl<T> Default for Ring<T> {
    fn default() -> Self {
        Ring { places: Vec::new(), first: 0, len: 0 }
    }
}

impl<T: Default> Ring<T> {
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Adds a place at the back, for the caller to fill.
    #[inline(always)]
    pub(crate) fn push(&mut self) -> &mut T {
        if self.len == self.places.len() {
            self.grow();
        }
        let place = (self.first + self.len) & (self.places.len() - 1);
        self.len += 1;
        &mut self.places[place]
    }

    #[cold]
    fn grow(&mut self) {
        self.places.rotate_left(take(&mut self.first));
        self.places.resize_with((2 * self.len).max(4), T::default);
    }

    #[inline(always)]
    pub(crate) fn front(&self) -> Option<&T> {
        self.places.get(self.first).filter(|_| self.len > 0)
    }

    /// Removes the first place if `wanted` picks it. The caller takes what it owns out of it.
    #[inline(always)]
    pub(crate) fn pop_if(&mut self, wanted: impl FnOnce(&mut T) -> bool) -> Option<&mut T> {
        let last = self.places.len().wrapping_sub(1);
        let place = self.places.get_mut(self.first).filter(|_| self.len > 0)?;
        wanted(place).then(|| {
            (self.first, self.len) = ((self.first + 1) & last, self.len - 1);
            place
        })
    }

    #[inline(always)]
    pub(crate) fn pop(&mut self) -> Option<&mut T> {
        self.pop_if(|_| true)
    }
}
