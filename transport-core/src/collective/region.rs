//! A region on every member of a team.

use std::ops::Deref;

use super::Team;
use crate::{Region, RegionHandle, Remote, Result, Transport, error};

/// This member's [`Region`], and the way to every other's. Made by [`Team::join_regions`].
#[derive(Debug)]
pub struct TeamRegion {
    own: Region,
    starts: Vec<Remote>,
}

impl Team {
    /// Tells every member of each one's region, and waits for theirs. It is a collective.
    pub fn join_regions(&self, context: &mut impl Transport, own: Region) -> Result<TeamRegion> {
        let mut handles = vec![[0; RegionHandle::BYTES]; self.size() as usize];
        self.allgather(context, Some(&[own.handle().to_bytes()]), &mut handles)?;
        let starts = (self.members().zip(&handles))
            .map(|(member, bytes)| Ok(RegionHandle::from_bytes(bytes)?.at(member, 0)));
        Ok(TeamRegion { own, starts: starts.collect::<Result<_>>()? })
    }
}

impl TeamRegion {
    /// A place in the region of the member that has this rank in the team.
    #[inline]
    pub fn at(&self, rank: u32, offset: usize) -> Result<Remote> {
        let size = self.starts.len();
        let start = self.starts.get(rank as usize);
        let start = start.ok_or_else(|| error!(Invalid, "a team of {size} has no rank {rank}"))?;
        Ok(Remote { offset, ..*start })
    }
}

impl Deref for TeamRegion {
    type Target = Region;

    #[inline]
    fn deref(&self) -> &Region {
        &self.own
    }
}
