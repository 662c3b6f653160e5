//! Which messages a receive takes.

use std::hash::{Hash, Hasher};

use crate::Endpoint;

/// No process has this rank.
const ANY_SOURCE: Endpoint = Endpoint::from_bits(u64::MAX);

/// The messages that a receive or a probe matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pattern {
    source: Endpoint,
    /// Zero in the ignored bits, so that patterns which match the same messages are equal.
    tag: u64,
    ignored: u64,
}

impl Pattern {
    /// Every message.
    pub const ANY: Self = Self::any_source(0).ignoring(u64::MAX);

    /// Messages from `source` with this tag.
    #[inline]
    pub fn new(source: impl Into<Endpoint>, tag: u64) -> Self {
        Pattern { source: source.into(), tag, ignored: 0 }
    }

    /// Messages from anyone with this tag.
    #[inline]
    pub const fn any_source(tag: u64) -> Self {
        Pattern { source: ANY_SOURCE, tag, ignored: 0 }
    }

    /// Also matches tags that differ only in the bits of `mask`.
    #[inline]
    #[must_use]
    pub const fn ignoring(self, mask: u64) -> Self {
        Pattern { source: self.source, tag: self.tag & !mask, ignored: self.ignored | mask }
    }

    /// The one source that it matches, or `None` for any.
    #[inline]
    pub fn source(&self) -> Option<Endpoint> {
        (self.source != ANY_SOURCE).then_some(self.source)
    }

    /// Whether it matches a message from `source` with this tag.
    #[inline]
    pub fn matches(&self, source: Endpoint, tag: u64) -> bool {
        tag & !self.ignored == self.tag && self.source().is_none_or(|wanted| wanted == source)
    }

    /// Whether it matches the one source and tag of `exact`.
    #[inline]
    pub(super) fn covers(&self, exact: &Pattern) -> bool {
        self.matches(exact.source, exact.tag)
    }

    #[inline]
    pub(super) fn wildcards(&self) -> Wildcards {
        Wildcards { any_source: self.source == ANY_SOURCE, ignored: self.ignored }
    }

    /// The pattern with these wildcards that covers this one.
    #[inline]
    pub(super) fn widened(self, by: Wildcards) -> Self {
        let source = if by.any_source { ANY_SOURCE } else { self.source };
        Pattern { source, ..self }.ignoring(by.ignored)
    }
}

impl Hash for Pattern {
    /// As bytes, which are mixed well even if tags differ only in their highest bits.
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(bytemuck::bytes_of(&[self.tag, self.source.to_bits(), self.ignored]));
    }
}

/// What a pattern leaves open.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Wildcards {
    any_source: bool,
    ignored: u64,
}
