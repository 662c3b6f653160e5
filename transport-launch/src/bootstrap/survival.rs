//! Whether a process has to go on after a peer has died.

use transport_core::driver::FabricOptions;
use transport_core::{Result, error};

use super::joining::LOCAL_SIZE_VARIABLES;
use crate::settings::variable;

pub(crate) const SURVIVORS: &str = "TRANSPORT_SURVIVORS";

/// False if no peer can die, or the launcher then ends this process too. A back end may only then
/// use the parts of its library that a peer's death can crash or hang.
///
/// # Errors
/// If `TRANSPORT_SURVIVORS` is neither yes nor no.
pub fn may_outlive_peers(options: &FabricOptions) -> Result<bool> {
    let members_go_on = match variable(SURVIVORS).map(|text| text.to_lowercase()).as_deref() {
        Some("yes" | "true" | "on" | "1") => true,
        Some("no" | "false" | "off" | "0") => false,
        Some(other) => return Err(error!(Invalid, "{SURVIVORS} is {other:?}: say yes or no")),
        // The launchers of Open MPI and MPICH set these.
        None => LOCAL_SIZE_VARIABLES.into_iter().all(|name| variable(name).is_none()),
    };
    Ok(options.guests || (members_go_on && options.placement.size() > 1))
}
