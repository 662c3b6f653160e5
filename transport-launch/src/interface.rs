//! Chooses the IP interface through which other hosts are reached.

use std::fs;
use std::net::{IpAddr, Ipv4Addr};

use transport_core::{Result, error};

use crate::cannot;

/// A network interface and one of its addresses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    /// Its name, such as `ib0`.
    pub name: String,
    /// Its address; IPv4 if it has both kinds.
    pub address: IpAddr,
}

impl Interface {
    /// The interface with the `wanted` name or address. Without one: loopback, or for
    /// `other_hosts` the one with the default route, or else the first that is up.
    ///
    /// # Errors
    /// If there is no such interface. The message lists those that there are.
    pub fn choose(wanted: Option<&str>, other_hosts: bool) -> Result<Self> {
        if wanted.is_none() && !other_hosts {
            return Ok(Interface { name: "lo".into(), address: Ipv4Addr::LOCALHOST.into() });
        }
        let mut all = if_addrs::get_if_addrs().map_err(cannot("list the network interfaces"))?;
        all.sort_by_key(|interface| interface.ip().is_ipv6());
        let found = if let Some(wanted) = wanted.map(str::trim) {
            let exact = all.iter().find(|i| i.name == wanted || wanted.parse() == Ok(i.ip()));
            exact.or_else(|| all.iter().find(|i| i.name.eq_ignore_ascii_case(wanted)))
        } else {
            let routed = default_route();
            let outward = all.iter().filter(|interface| !interface.is_loopback());
            outward.min_by_key(|i| (Some(&i.name) != routed.as_ref(), !i.is_oper_up()))
        };
        if let Some(found) = found {
            return Ok(Interface { name: found.name.clone(), address: found.ip() });
        }
        let choices: Vec<_> = all.iter().map(|i| format!("{} ({})", i.name, i.ip())).collect();
        let choices = if choices.is_empty() { "none".into() } else { choices.join(", ") };
        Err(match wanted {
            Some(name) => {
                error!(Invalid, "no interface {name:?} has an address; there are {choices}")
            }
            None => error!(Unavailable, "no interface reaches other hosts; there are {choices}"),
        })
    }
}

fn default_route() -> Option<String> {
    let table = fs::read_to_string("/proc/thread-self/net/route").ok()?;
    table.lines().find_map(|route| {
        let mut columns = route.split_whitespace();
        let name = columns.next()?;
        (columns.next()? == "00000000").then(|| name.to_owned())
    })
}
