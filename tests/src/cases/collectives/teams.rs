//! Making teams.

use transport::collective::*;

use super::{everyone, roll_call};
use crate::kit::*;

pub fn cases<T: Transport>() -> Vec<Case<T>> {
    vec![
        case!(split_by_colour_and_key).ranks(8),
        case!(made_by_members_alone).ranks(4),
        case!(remade_while_others_still_hold_it),
        case!(grid_axes).ranks(8),
    ]
}

fn split_by_colour_and_key<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let (world, rank) = (Team::world(t)?, w.rank());
    for _ in 0..5 {
        let team = world.split(t, (rank != 3).then_some(rank % 2), -i64::from(rank / 4))?;
        assert_eq!(team.is_none(), rank == 3);
        let Some(team) = team else { continue };
        assert_eq!(roll_call(t, &team)?, [&[4, 6, 0, 2][..], &[5, 7, 1]][rank as usize % 2]);
        let alone = team.split(t, Some(rank), 0)?.expect("a colour gives a team");
        assert_eq!(roll_call(t, &alone)?, [rank]);
    }
    Ok(())
}

fn made_by_members_alone<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    for ranks in [[3, 0, 1], [1, 2, 3]] {
        let made = Team::new(t, 7, &ranks.map(Endpoint::from));
        if ranks.contains(&w.rank()) {
            assert_eq!(roll_call(t, &made?)?, ranks);
        } else {
            assert_fails(made, ErrorKind::Invalid);
        }
    }
    let us = t.endpoint();
    for members in [&[][..], &[us, us], &[us, w.size().into()]] {
        assert_fails(Team::new(t, 7, members), ErrorKind::Invalid);
    }
    Ok(())
}

fn remade_while_others_still_hold_it<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let mut kept = Vec::new();
    for id in (0..40).chain(0..40) {
        let team = everyone(t, id)?;
        assert_eq!(roll_call(t, &team)?, [0, 1]);
        kept.extend((w.rank() == 0).then_some(team));
    }
    Ok(())
}

fn grid_axes<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let (world, rank) = (Team::world(t)?, w.rank());
    let grid = Grid::balanced(&world, 2)?;
    assert_eq!(grid.extents(), [4, 2]);
    assert_eq!(grid.coordinates(rank), Some(vec![rank / 2, rank % 2]));
    assert_eq!([&[3, 1][..], &[3, 2], &[3]].map(|at| grid.rank_at(at)), [Some(7), None, None]);
    let (column, row) = (grid.axis(t, 0)?, grid.axis(t, 1)?);
    assert_eq!(roll_call(t, &column)?, [0, 2, 4, 6].map(|first| first + rank % 2));
    assert_eq!(roll_call(t, &row)?, [rank & !1, rank | 1]);
    assert_fails(grid.axis(t, 2), ErrorKind::Invalid);
    assert_fails(Grid::new(&world, &[3, 3]), ErrorKind::Invalid);
    assert_fails(Grid::balanced(&world, 0), ErrorKind::Invalid);
    Ok(())
}
