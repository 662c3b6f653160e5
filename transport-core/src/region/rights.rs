//! What a region lets peers do.

use crate::{AtomicOp, AtomicType, Capabilities, Error, Result, error};

bitflags::bitflags! {
    /// The directions in which peers may access a region.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Access: u8 {
        /// Gets and fetching atomics.
        const READ = 1;
        /// Puts and updating atomics.
        const WRITE = 2;
        /// Both.
        const READ_WRITE = 3;
    }
}

/// How a region is exposed. An [`Access`] converts into one.
#[derive(Clone, Copy, Debug)]
pub struct RegionOptions {
    access: Access,
    declared: Option<u64>,
}

impl From<Access> for RegionOptions {
    fn from(access: Access) -> Self {
        RegionOptions { access, declared: None }
    }
}

impl RegionOptions {
    /// Allows these atomic operations on this type, and from then on none that is not declared.
    ///
    /// If the fabric has all that are declared, it does them, for every origin and the owner too,
    /// since its atomics and the processor's do not mix. Otherwise the processor does. A signal
    /// counts as a `Write` or an `Add` on `U64`.
    #[must_use]
    pub fn declare_atomics(mut self, element: AtomicType, ops: &[AtomicOp]) -> Self {
        let bits = ops.iter().fold(0, |bits, &op| bits | atomic_bit(element, op));
        self.declared = Some(self.declared.unwrap_or(0) | bits);
        self
    }

    pub(crate) fn rights(
        self,
        fabric_has: impl Fn(AtomicType, AtomicOp) -> bool,
        mapped: bool,
    ) -> Rights {
        let all = AtomicType::ALL.into_iter().flat_map(|t| AtomicOp::ALL.map(|op| (t, op)));
        let allowed = all.filter(|&(t, op)| {
            t.has(op) && self.declared.is_none_or(|declared| declared & atomic_bit(t, op) != 0)
        });
        let by_fabric = self.declared.is_some() && allowed.clone().all(|(t, op)| fabric_has(t, op));
        let atomics = allowed.fold(0, |bits, (t, op)| bits | atomic_bit(t, op));
        let way = match (by_fabric && atomics != 0, mapped) {
            (true, _) => FABRIC_ATOMICS,
            (false, true) => MAPPED,
            (false, false) => 0,
        };
        Rights(atomics | way | u64::from(self.access.bits()) << ACCESS_SHIFT)
    }
}

const ACCESS_SHIFT: u32 = 56;
const READ: u64 = 1 << ACCESS_SHIFT;
const WRITE: u64 = 2 << ACCESS_SHIFT;
const FABRIC_ATOMICS: u64 = 1 << 60;
const MAPPED: u64 = 1 << 61;

#[inline]
const fn atomic_bit(element: AtomicType, op: AtomicOp) -> u64 {
    1 << (element as u32 * AtomicOp::ALL.len() as u32 + op as u32)
}

/// One kind of access.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Use {
    Get,
    Put,
    Atomic { element: AtomicType, op: AtomicOp, fetch: bool },
}

impl Use {
    #[inline]
    fn access(self) -> u64 {
        match self {
            Use::Get | Use::Atomic { op: AtomicOp::Read, .. } => READ,
            Use::Put | Use::Atomic { fetch: false, .. } => WRITE,
            Use::Atomic { .. } => READ | WRITE,
        }
    }

    #[inline]
    fn rights(self) -> u64 {
        match self {
            Use::Atomic { element, op, .. } => self.access() | atomic_bit(element, op),
            _ => self.access(),
        }
    }

    #[inline]
    pub(crate) fn writes(self) -> bool {
        self.access() & WRITE != 0
    }

    #[inline]
    pub(crate) fn alignment(self) -> usize {
        if let Use::Atomic { element, .. } = self { element.size() } else { 1 }
    }

    /// What its origin needs.
    #[inline]
    pub(crate) fn capabilities(self) -> Capabilities {
        let atomic = matches!(self, Use::Atomic { .. });
        let mut needs = if atomic { Capabilities::ATOMICS } else { Capabilities::RMA };
        needs.set(Capabilities::READ, self.access() & READ != 0);
        needs.set(Capabilities::WRITE, self.writes());
        needs
    }
}

/// A region's access rights, its atomic operations and how it is reached, as one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Rights(pub(crate) u64);

impl Rights {
    #[inline]
    pub(crate) fn allows(self, what: Use) -> bool {
        self.0 & what.rights() == what.rights()
    }

    #[inline]
    pub(crate) fn require(self, what: Use) -> Result<()> {
        if self.allows(what) { Ok(()) } else { Err(self.denial(what)) }
    }

    #[cold]
    fn denial(self, what: Use) -> Error {
        let missing = what.access() & !self.0;
        match what {
            Use::Atomic { element, op, .. } if !element.has(op) => {
                crate::atomic::undefined(element, op)
            }
            Use::Atomic { element, op, .. } if missing == 0 => {
                error!(Denied, "the region did not declare atomic {op:?} on {element:?}")
            }
            _ if missing & READ != 0 => {
                error!(Denied, "the region was exposed without Access::READ")
            }
            _ => error!(Denied, "the region was exposed without Access::WRITE"),
        }
    }

    pub(crate) fn access(self) -> Access {
        Access::from_bits_truncate((self.0 >> ACCESS_SHIFT) as u8)
    }

    #[inline]
    pub(crate) fn has_fabric_atomics(self) -> bool {
        self.0 & FABRIC_ATOMICS != 0
    }

    #[inline]
    pub(crate) fn is_mapped(self) -> bool {
        self.0 & MAPPED != 0
    }

    pub(crate) fn for_owner(self) -> Self {
        Rights(self.0 | READ | WRITE)
    }
}
