//! Lists what this machine offers.

use transport_core::driver::FabricInfo;
use transport_core::roster::Placement;
use transport_core::{Result, error};
use transport_launch::Interface;

use crate::options::{Wishes, split};
use crate::{Backend, Options, Reach, backends};

/// What one back end offers.
#[derive(Clone, Debug)]
pub struct Discovery {
    /// The back end's name.
    pub backend: String,
    /// Each way to open it, never none; or why there is none, and what to install or change.
    pub fabrics: Result<Vec<FabricInfo>>,
}

/// Lists every back end with the fabrics that meet `wishes`. It needs no other rank.
///
/// With [`Options::new`] that is all there is, whatever `TRANSPORT_BACKEND` says. Naming a back end
/// lists that one alone.
///
/// ```
/// use transport::{Options, Reach};
///
/// for found in transport::discover(&Options::new().reach(Reach::ThisHost)) {
///     match found.fabrics {
///         Ok(fabrics) => println!("{}: {}", found.backend, fabrics[0].wire),
///         Err(error) => println!("{}: {error}", found.backend),
///     }
/// }
/// ```
pub fn discover(wishes: &Options) -> Vec<Discovery> {
    let wishes = &wishes.wishes;
    let list = || {
        let (name, provider) = split(wishes.backend.as_deref(), wishes.provider.as_deref())?;
        let backends = match name {
            Some(name) => vec![backends::find(&name)?],
            None => backends(),
        };
        let describe = |backend: Backend| Discovery {
            backend: backend.name.into(),
            fabrics: fabrics(backend, provider.clone(), wishes),
        };
        Ok(backends.into_iter().map(describe).collect())
    };
    list().unwrap_or_else(|error| {
        vec![Discovery { backend: wishes.backend.clone().unwrap_or_default(), fabrics: Err(error) }]
    })
}

fn fabrics(backend: Backend, provider: Option<String>, wishes: &Wishes) -> Result<Vec<FabricInfo>> {
    let far = wishes.reach == Some(Reach::OtherHosts);
    let interface = Interface::choose(wishes.interface().as_deref(), far)?;
    let alone = Placement { rank: 0, hosts: vec![0], crowded: false, job_id: 0 };
    let options = wishes.for_fabric(provider, alone, &interface)?;
    let mut fabrics = (backend.discover)(&options)?;
    fabrics.retain(|fabric| fabric.other_hosts || !options.other_hosts);
    if fabrics.is_empty() {
        let reach = if options.other_hosts { "other hosts" } else { "this host" };
        let (name, interface) = (backend.name, interface.name);
        return Err(error!(
            Unavailable,
            "{name} has nothing that reaches {reach} through {interface}"
        ));
    }
    Ok(fabrics)
}
