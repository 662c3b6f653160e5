//! The steps that all ranks take together to start a job.

use transport_core::driver::{Fabric, FabricOptions};
use transport_core::roster::Roster;
use transport_core::{Context, Job, Result, error};
use transport_launch::{Bootstrap, SocketRoster};

use crate::Backend;
use crate::options::{Choice, Wishes};

pub(crate) fn start(
    bootstrap: Bootstrap<'_>,
    wishes: &Wishes,
    choice: Result<Choice>,
    open: impl FnOnce(Backend, &FabricOptions) -> Result<Box<dyn Fabric>>,
) -> Result<Context> {
    let (rank, size) = (bootstrap.rank(), bootstrap.size());
    let _span = tracing::info_span!("init", rank, size).entered();
    let context = join(bootstrap, wishes, choice, open);
    context.inspect_err(|error| tracing::warn!(%error, "the job did not start"))
}

/// No rank returns early from here by itself, which would leave the others waiting.
fn join(
    mut bootstrap: Bootstrap<'_>,
    wishes: &Wishes,
    choice: Result<Choice>,
    open: impl FnOnce(Backend, &FabricOptions) -> Result<Box<dyn Fabric>>,
) -> Result<Context> {
    let settings = choice.and_then(|choice| Ok((choice, wishes.for_roster()?)));
    bootstrap.agree_on("back end", settings.clone().map(|(choice, _)| choice.to_string()))?;
    let (Choice { backend, provider }, for_roster) = settings?;

    let roster = SocketRoster::start(&mut bootstrap, &for_roster);
    let context = roster.and_then(|roster| {
        let options =
            wishes.for_fabric(provider, roster.placement().clone(), roster.interface())?;
        let fabric = open(backend, &options)?;
        if options.other_hosts && !fabric.info().other_hosts {
            let name = backend.name;
            return Err(error!(
                Unsupported,
                "{name} cannot reach other hosts: use auto, ofi or ucx"
            ));
        }
        Job::new(fabric, Box::new(roster))?.context(wishes.capabilities)
    });
    bootstrap.agree(context)
}

#[cfg(feature = "mpi")]
pub(crate) fn mpi_is_in_use(choice: &Result<Choice>) -> bool {
    use crate::mpi::environment::{is_finalized, is_initialized};

    choice.as_ref().is_ok_and(|choice| choice.backend.is_named("mpi"))
        || is_initialized() && !is_finalized()
}

/// All of MPI's ranks, starting it on the job's interface if it does not run yet.
#[cfg(feature = "mpi")]
pub(crate) fn mpi_world(wishes: &Wishes) -> Result<transport_mpi::MpiCommunicator> {
    use transport_launch::Interface;
    use transport_launch::settings::variable;

    // MPICH aborts as it starts if it cannot reach a peer. Its launcher lets us try first.
    if let [Some(_), Some(here), Some(all)] =
        ["PMI_FD", "MPI_LOCALNRANKS", "PMI_SIZE"].map(variable)
        && here != all
        && !crate::mpi::environment::is_initialized()
    {
        let mut bootstrap = Bootstrap::from_launcher()?;
        let options = bootstrap.agree(wishes.for_roster())?;
        SocketRoster::start(&mut bootstrap, &options)?;
    }
    // A bad setting is reported to all ranks once they can talk.
    let options = wishes.for_roster().unwrap_or_default();
    let interface = options.interface.and_then(|name| Interface::choose(Some(&name), true).ok());
    let timeout = options.failure_timeout;
    let network =
        interface.as_ref().map(|it| transport_mpi::Network { interface: &it.name, timeout });
    transport_mpi::MpiCommunicator::world(network)
}

#[cfg(feature = "mpi")]
pub(crate) fn through_mpi(
    ranks: &transport_mpi::MpiCommunicator,
    wishes: &Wishes,
    choice: Result<Choice>,
) -> Result<Context> {
    let bootstrap = Bootstrap::new(ranks.rank(), ranks.size(), |mine| ranks.all_gather(mine))?;
    start(bootstrap, wishes, choice, |backend, options| {
        if backend.is_named("mpi") { ranks.open(options) } else { (backend.open)(options) }
    })
}
