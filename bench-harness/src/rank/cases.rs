//! Takes one lane through the plan's cases.

use transport::{Endpoint, ErrorKind, Protocol, Result, Transport, error};

use super::contenders::{Contender, Library};
use super::stopwatch::Stopwatch;
use super::{Event, Lane, Measurement, Turn};
use crate::baseline::{self, Baseline, Pairing};
use crate::pami;
use crate::plan::Plan;
use crate::workload::data::GUARD_BYTES;
use crate::workload::{Api, Case, Role};

/// About how many buffers of a case's length a channel needs, copies for checking included.
const BUFFERS_PER_CHANNEL: usize = 6;

/// A thing that every lane has, or the reason why one cannot.
type Agreed<V> = Result<V, String>;

pub(super) struct Session<'a, T> {
    lane: Lane<T>,
    plan: &'a Plan,
    turn: &'a Turn<'a>,
    baseline: Option<Agreed<Box<dyn Baseline>>>,
    pass: u64,
}

impl<'a, T: Transport> Session<'a, T> {
    pub(super) fn run(lane: Lane<T>, turn: &'a Turn<'a>) -> Result<()> {
        let rank = format!("rank {}", lane.contexts[0].rank());
        let mut session = Session { lane, plan: turn.plan, turn, baseline: None, pass: 0 };
        // Reported before the lane closes, so that the cause comes ahead of its effects.
        turn.reported(session.run_rounds(turn.rounds).map_err(|error| error.during(&rank)))?;
        turn.reported(session.lane.close().map_err(|error| error.during(&rank)))
    }

    fn run_rounds(&mut self, rounds: u32) -> Result<()> {
        let opened = super::introduce(&mut self.lane, self.plan)?;
        self.tell(opened);
        // A new job must not repeat the data of an earlier one.
        self.pass = self.lane.contexts[0].job().placement().job_id as u64 >> 1;
        let cases = &self.plan.cases;
        cases.iter().try_for_each(|case| self.require_memory(case))?;
        if self.plan.settings.baseline {
            let opened = self.open_baseline();
            self.baseline = Some(self.agree(opened)?);
        }
        for (index, &case) in (0..rounds).flat_map(|_| cases.iter().enumerate()) {
            self.tell(Event::Started(index));
            let event = self.run_case(case).map_err(|error| error.during(case))?;
            self.tell(event);
        }
        // Its library may have to close before the back end does.
        self.baseline = None;
        Ok(())
    }

    fn tell(&self, event: Event) {
        if self.lane.contexts[0].endpoint() == Endpoint::from(self.turn.reporter) {
            (self.turn.events)(event);
        }
    }

    /// Makes one lane's `Unsupported` every lane's. Other errors end the job.
    fn agree<V>(&mut self, outcome: Result<V>) -> Result<Agreed<V>> {
        let outcome = match outcome {
            Err(error) if error.kind() != ErrorKind::Unsupported => return Err(error),
            outcome => outcome.map_err(|error| error.to_string()),
        };
        let reason = outcome.as_ref().err().cloned();
        let reason = self.lane.combine(reason, |all| all.into_iter().flatten().next())?;
        Ok(reason.map_or(outcome, Err))
    }

    /// Refuses a size for which the kernel would promise memory, and then kill some process.
    fn require_memory(&self, case: &Case) -> Result<()> {
        let placement = self.lane.contexts[0].job().placement();
        let host = placement.hosts[placement.rank as usize];
        let ranks = placement.hosts.iter().filter(|&&other| other == host).count();
        let parts = if case.test.has_parts() { placement.hosts.len() } else { 1 };
        let buffers =
            parts * ranks * usize::from(self.plan.settings.channels) * BUFFERS_PER_CHANNEL;
        let needed = case.span(&self.plan.settings) as f64 * buffers as f64 / 1e9;
        let system = rustix::system::sysinfo();
        let installed = system.totalram as f64 * f64::from(system.mem_unit) / 1e9;
        if needed > installed {
            return Err(error!(
                Invalid,
                "{case} needs about {needed:.0} GB of memory, and this host has {installed:.0} GB: \
                 choose a smaller size, or fewer ranks or channels"
            ));
        }
        Ok(())
    }

    fn open_baseline(&mut self) -> Result<Box<dyn Baseline>> {
        let (job, settings) = (self.lane.contexts[0].job().clone(), &self.plan.settings);
        if settings.channels > 1 || settings.bidirectional || job.size() == 1 {
            return Err(error!(
                Unsupported,
                "baselines run one way, on one channel, between ranks"
            ));
        }
        let longest = self.plan.cases.iter().map(|case| case.span(settings)).max();
        let opened = baseline::open(Pairing {
            info: job.info(),
            rank: job.rank(),
            partner: Some(self.lane.partner().rank()).filter(|&partner| partner != job.rank()),
            capacity: longest.unwrap_or(0) + GUARD_BYTES,
            swap: &mut |bytes| self.lane.swap(bytes),
        });
        Ok(opened?.0)
    }

    fn run_case(&mut self, case: Case) -> Result<Event> {
        let mut library = Library::new();
        let built = library.build(&mut self.lane, case, &self.plan.settings);
        let event = match self.agree(built)? {
            Ok(api) => Event::Measured(self.measure(case, api, &mut library)?),
            Err(reason) => Event::Skipped(reason),
        };
        library.retire(&mut self.lane);
        Ok(event)
    }

    /// How many operations each protocol has carried on this lane.
    fn carried(&mut self) -> [u64; Protocol::ALL.len()] {
        let stats: Vec<_> = self.lane.contexts.iter_mut().map(|context| context.stats()).collect();
        Protocol::ALL.map(|protocol| stats.iter().map(|stats| stats.carried_by(protocol)).sum())
    }

    /// The protocols that any lane has used since `before`.
    fn protocols(&mut self, before: [u64; Protocol::ALL.len()]) -> Result<Vec<Protocol>> {
        let now = self.carried();
        let used: Vec<_> = now.iter().zip(before).map(|(now, before)| *now > before).collect();
        let any =
            |all: Vec<Vec<bool>>| (0..now.len()).map(|i| all.iter().any(|lane| lane[i])).collect();
        let used: Vec<bool> = self.lane.combine(used, any)?;
        let mut protocols: Vec<_> =
            Protocol::ALL.into_iter().zip(used).filter_map(|(p, used)| used.then_some(p)).collect();
        // The harness's own messages are always eager.
        if protocols.len() > 1 {
            protocols.retain(|&protocol| protocol != Protocol::Eager);
        }
        Ok(protocols)
    }

    fn measure(&mut self, case: Case, api: Api, library: &mut Library<T>) -> Result<Measurement> {
        let (settings, role) = (&self.plan.settings, self.lane.role);
        let no_baseline = self.prepare_baseline(case, role)?;
        let before = self.carried();
        let mut contenders: Vec<(&mut dyn Contender<T>, &str)> = vec![(library, "")];
        if let (Some(Ok(baseline)), None) = (&mut self.baseline, &no_baseline) {
            contenders.push((baseline, "on the bare API"));
        }
        let mut watch = Stopwatch {
            lane: &mut self.lane,
            settings,
            budget: settings.time / self.plan.rounds,
            clocked: role.leads || case.test.is_collective(),
            pass: &mut self.pass,
        };
        let blame = |whose: &str, error: transport::Error| {
            if whose.is_empty() { error } else { error.during(whose) }
        };
        let mut laps = Vec::new();
        for (contender, whose) in &mut contenders {
            watch.check(*contender).map_err(|error| blame(whose, error))?;
            laps.push(watch.warm_up(*contender)?);
        }
        // By turns, so that both see the same machine.
        let mut due = true;
        while std::mem::take(&mut due) {
            for ((contender, _), laps) in contenders.iter_mut().zip(&mut laps) {
                due |= watch.lap(*contender, laps)?;
            }
        }
        let tail = watch.tail(contenders[0].0, &laps[0])?;
        for (contender, whose) in &mut contenders {
            watch.check(*contender).map_err(|error| blame(whose, error))?;
        }

        let usec = |seconds: &f64| seconds * 1e6 / case.test.operations(settings) as f64;
        let protocols = self.protocols(before)?;
        let paths = self
            .lane
            .combine(library.paths, |all| all.into_iter().flatten().fold((0, 0), pami::merge))?;
        let names: Vec<_> = protocols.iter().map(|p| format!("{p:?}").to_lowercase()).collect();
        // A collective is one operation, however many ranks take part.
        let leads =
            if case.test.is_collective() { self.lane.contexts[0].rank() == 0 } else { role.leads };
        let leaders = self.lane.combine(leads, |all| all.iter().filter(|&&leads| leads).count())?;
        Ok(Measurement {
            usec: laps[0].seconds.iter().map(usec).collect(),
            baseline_usec: laps[1..].iter().flat_map(|laps| &laps.seconds).map(usec).collect(),
            no_baseline,
            p99_usec: usec(&tail),
            iterations: laps[0].iterations,
            flows: leaders * self.lane.contexts.len(),
            api: api.to_string(),
            protocol: names.join("+"),
            emulated: protocols.contains(&Protocol::Emulated),
            paths: pami::describe(paths),
        })
    }

    /// Returns the reason if a baseline was asked for and this case has none.
    fn prepare_baseline(&mut self, case: Case, role: Role) -> Result<Option<String>> {
        match &mut self.baseline {
            None => Ok(None),
            Some(Err(reason)) => Ok(Some(reason.clone())),
            Some(Ok(baseline)) => {
                let prepared = baseline.prepare(&case, &self.plan.settings, role);
                Ok(self.agree(prepared)?.err())
            }
        }
    }
}
