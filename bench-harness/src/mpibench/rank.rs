//! What each rank of `mpibench` does.

use std::iter::{once, successors};
use std::time::Instant;

use transport::collective::{Grid, Team};
use transport::{Result, Transport};

use super::{MpibenchArgs, buffer_bytes};
use crate::output;
use crate::workload::{Case, Member, Memory, Test};

/// The iterations from which a test's length is estimated, and the fewest that time allows it.
const ESTIMATE: u64 = 5;
const HOST_NAME_BYTES: usize = 64;

pub(super) fn run(context: &mut impl Transport, args: &MpibenchArgs) -> Result<()> {
    let world = Team::world(context)?;
    let last = args.last_size(world.size())?;
    let mut rank = Rank { context, args, world, pass: 0 };
    rank.say("START mpiBench v1.5")?;
    rank.name_hosts()?;
    for (name, team) in rank.teams()? {
        for test in args.tests() {
            for bytes in args.sizes(test, last) {
                let case = Case { test, bytes };
                rank.measure(&name, &team, case).map_err(|error| error.during(case))?;
            }
        }
    }
    let kilobytes = buffer_bytes(last, rank.world.size()) / 1024;
    rank.say(&format!("Message buffers (KB):\t{kilobytes}\nEND mpiBench"))
}

struct Rank<'a, T> {
    context: &'a mut T,
    args: &'a MpibenchArgs,
    world: Team,
    /// Numbers the checked iterations, so that no two have the same data.
    pass: u64,
}

impl<T: Transport> Rank<'_, T> {
    fn say(&self, line: &str) -> Result<()> {
        if self.world.rank() == 0 { output::print(&format!("{line}\n")) } else { Ok(()) }
    }

    fn name_hosts(&mut self) -> Result<()> {
        let mut own = rustix::system::uname().nodename().to_bytes().to_vec();
        own.resize(HOST_NAME_BYTES, 0);
        let mut all = own.repeat(self.world.size() as usize);
        self.world.gather(self.context, 0, Some(&own), &mut all)?;
        all.chunks(HOST_NAME_BYTES).enumerate().try_for_each(|(rank, host)| {
            self.say(&format!("{rank} : {}", String::from_utf8_lossy(host).trim_end_matches('\0')))
        })
    }

    /// This rank's teams, with their names. Those of one name run at the same time.
    fn teams(&mut self) -> Result<Vec<(String, Team)>> {
        let (world, dimensions) = (&self.world, usize::from(self.args.dimensions));
        let mut teams = vec![("MPI_COMM_WORLD".to_owned(), world.clone())];
        for axis in 0..dimensions {
            let line = Grid::balanced(world, dimensions)?.axis(self.context, axis)?;
            teams.push((format!("CartDim-{}of{dimensions}", axis + 1), line));
        }
        let smallest = self.args.smallest_part;
        let sizes = successors(Some(world.size()), |size| Some(size / 2));
        for size in sizes.take_while(|&size| smallest > 0 && size >= smallest) {
            let block = world.split(self.context, Some(world.rank() / size), 0)?;
            teams.extend(block.map(|block| (format!("PartSize-{size}"), block)));
        }
        Ok(teams)
    }

    fn measure(&mut self, name: &str, team: &Team, case: Case) -> Result<()> {
        // As in mpiBench, a reduction leaves out the bytes that make no whole element.
        let unit = if case.test.is_reduction() { size_of::<f64>() } else { 1 };
        let whole = Case { bytes: case.bytes / unit * unit, ..case };
        let member = &mut Member::new(self.context.job(), team.clone(), whole, Memory::Library)?;
        let mut time = |rank: &mut Self, iterations| rank.time(team, member, case.test, iterations);
        time(self, 1)?;
        let mut iterations = [self.args.iterations];
        if self.args.microseconds > 0 {
            let fitting = (self.args.microseconds as f64 / time(self, ESTIMATE)?) as u64;
            iterations = [fitting.max(ESTIMATE).min(self.args.iterations)];
            self.world.broadcast(self.context, 0, &mut iterations)?;
        }
        let own = [time(self, iterations[0])?];
        let mut all = own.repeat(self.world.size() as usize);
        self.world.gather(self.context, 0, Some(&own), &mut all)?;

        let mean = all.iter().sum::<f64>() / all.len() as f64;
        let [least, most] = [f64::min, f64::max].map(|pick| all.iter().copied().fold(own[0], pick));
        let (Case { test, bytes }, [iterations], ranks) = (case, iterations, team.size());
        let mut operation = test.to_string();
        operation[..1].make_ascii_uppercase();
        self.say(&format!(
            "{operation:<20}\tBytes:\t{bytes:8}\tIters:\t{iterations:7}\tAvg:\t{mean:8.4}\t\
             Min:\t{least:8.4}\tMax:\t{most:8.4}\tComm: {name}\tRanks: {ranks}"
        ))
    }

    /// The mean microseconds of a call and the barrier after it, without the checks.
    fn time(
        &mut self,
        team: &Team,
        member: &mut Member,
        test: Test,
        iterations: u64,
    ) -> Result<f64> {
        let MpibenchArgs { check_last, check_all, .. } = *self.args;
        let checked = if check_all { iterations } else { check_last.into() };
        let mut seconds = 0.0;
        // The unchecked iterations in one batch, then each checked one on data of its own.
        for (batch, check) in
            once((iterations - checked, false)).chain((0..checked).map(|_| (1, true)))
        {
            self.pass += 1;
            member.arm(self.pass)?;
            self.world.barrier(self.context)?;
            let start = Instant::now();
            for _ in 0..batch {
                member.repeat(self.context, 1)?;
                if test != Test::Barrier {
                    team.barrier(self.context)?;
                }
            }
            seconds += start.elapsed().as_secs_f64();
            if check {
                member.verify()?;
            }
        }
        Ok(seconds * 1e6 / iterations as f64)
    }
}
