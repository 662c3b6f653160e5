//! Room for the payloads of messages that come before their receives.

/// The most memory that is kept for later messages.
const MAX_SPARE: usize = 16 << 20;
/// The smallest copy, which also covers what the allocator spends on it.
const SMALLEST: usize = 64;

/// Spare vectors by capacity, so that a short message never pins a long one's memory.
#[derive(Default)]
pub(crate) struct Copies {
    by_class: Vec<Vec<Vec<u8>>>,
    spare: usize,
}

impl Copies {
    /// An empty vector with room for `len` bytes.
    pub(crate) fn take(&mut self, len: usize) -> Vec<u8> {
        let capacity = len.max(SMALLEST).next_power_of_two();
        let spare = self.class(capacity).pop().inspect(|spare| self.spare -= spare.capacity());
        spare.unwrap_or_else(|| Vec::with_capacity(capacity))
    }

    #[inline]
    pub(crate) fn copy(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut copy = self.take(bytes.len());
        copy.extend_from_slice(bytes);
        copy
    }

    pub(crate) fn recycle(&mut self, mut copy: Vec<u8>) {
        if copy.capacity() > 0 && self.spare + copy.capacity() <= MAX_SPARE {
            self.spare += copy.capacity();
            copy.clear();
            self.class(copy.capacity()).push(copy);
        }
    }

    fn class(&mut self, capacity: usize) -> &mut Vec<Vec<u8>> {
        let class = capacity.ilog2() as usize;
        if class >= self.by_class.len() {
            self.by_class.resize_with(class + 1, Vec::new);
        }
        &mut self.by_class[class]
    }
}
