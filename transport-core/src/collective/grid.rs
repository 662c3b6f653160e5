//! A team laid out as a Cartesian grid.

use super::team::Making;
use super::{Team, digest};
use crate::{Ops, Result, error};

/// More than a team of any size could fill with extents above 1.
const MAX_DIMENSIONS: usize = 64;

/// A team's members on a grid, in row-major order: the last coordinate changes fastest.
///
/// Nothing here sends a message.
#[derive(Clone, Debug)]
pub struct Grid {
    team: Team,
    extents: Vec<u32>,
}

impl Grid {
    /// A grid whose extents multiply to the team's size.
    pub fn new(team: &Team, extents: &[u32]) -> Result<Self> {
        let cells = extents.iter().try_fold(1u32, |cells, &extent| cells.checked_mul(extent));
        if cells != Some(team.size()) {
            let size = team.size();
            return Err(error!(Invalid, "extents {extents:?} do not multiply to {size} members"));
        }
        Ok(Grid { team: team.clone(), extents: extents.to_vec() })
    }

    /// The grid of so many dimensions whose extents are closest together, largest first.
    pub fn balanced(team: &Team, dimensions: usize) -> Result<Self> {
        if !(1..=MAX_DIMENSIONS).contains(&dimensions) {
            let most = MAX_DIMENSIONS;
            return Err(error!(Invalid, "a grid has 1 to {most} dimensions, not {dimensions}"));
        }
        Self::new(team, &factors(team.size(), dimensions, team.size()).unwrap_or_default())
    }

    /// The team that it lays out.
    pub fn team(&self) -> &Team {
        &self.team
    }

    /// How many members lie along each axis.
    pub fn extents(&self) -> &[u32] {
        &self.extents
    }

    /// Where the member of this rank lies, if there is one.
    pub fn coordinates(&self, rank: u32) -> Option<Vec<u32>> {
        let along = |axis| rank / self.stride(axis) % self.extents[axis];
        (rank < self.team.size()).then(|| (0..self.extents.len()).map(along).collect())
    }

    /// The rank of the member at these coordinates, if they lie in the grid.
    pub fn rank_at(&self, coordinates: &[u32]) -> Option<u32> {
        let rank = (coordinates.iter().zip(&self.extents))
            .try_fold(0, |rank, (&at, &extent)| (at < extent).then(|| rank * extent + at));
        rank.filter(|_| coordinates.len() == self.extents.len())
    }

    /// The team of the members that differ from this one only along `axis`, ranked by that
    /// coordinate.
    pub fn axis(&self, ops: &mut (impl Ops + ?Sized), axis: usize) -> Result<Team> {
        let Some(&extent) = self.extents.get(axis) else {
            let dimensions = self.extents.len();
            return Err(error!(Invalid, "a grid of {dimensions} dimensions has no axis {axis}"));
        };
        let (roll, rank, stride) = (&self.team.roll, self.team.rank(), self.stride(axis));
        let first = rank - rank / stride % extent * stride;
        let members = (0..extent).map(|at| roll.member(first + at * stride)).collect();
        let shape = self.extents.iter().map(|&extent| extent.into());
        let id = digest([roll.id, axis as u64].into_iter().chain(shape));
        Team::listed(ops.as_ops(), Making::Axis, id, members)
    }

    fn stride(&self, axis: usize) -> u32 {
        self.extents[axis + 1..].iter().product()
    }
}

/// `count` falling factors of `number`, none above `limit`, each as small as it can be.
fn factors(number: u32, count: usize, limit: u32) -> Option<Vec<u32>> {
    if number == 1 || count == 0 {
        return (number == 1).then(|| vec![1; count]);
    }
    (2..=limit.min(number)).filter(|&factor| number.is_multiple_of(factor)).find_map(|factor| {
        let mut all = factors(number / factor, count - 1, factor)?;
        all.insert(0, factor);
        Some(all)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn extents_are_as_close_as_the_size_allows() {
        for (size, extents) in [
            (1, &[1, 1][..]),
            (7, &[7, 1]),
            (8, &[8]),
            (8, &[2, 2, 2, 1]),
            (12, &[4, 3]),
            (72, &[9, 8]),
            (360, &[9, 8, 5]),
            (4096, &[16, 16, 16]),
        ] {
            assert_eq!(super::factors(size, extents.len(), size).unwrap(), extents);
        }
    }
}
