//! Starts a roster: the members tell each other where they are.

use std::net::{Ipv6Addr, SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use transport_core::roster::Placement;
use transport_core::{Result, error};

use super::RosterOptions;
use super::handshake::{Key, random};
use super::socket::{self, Address};
use crate::host::{self, Seat};
use crate::{Bootstrap, Interface, cannot};

/// What every rank tells every other.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Card {
    seat: Seat,
    socket_name: [u8; 12],
    /// Rank 0's is the job's secret.
    entropy: [u8; 32],
}

/// What they add when the job has several hosts.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct TcpCard {
    ip: [u8; 16],
    port: [u8; 2],
}

/// All that is kept about the members until they are spoken to.
pub(super) struct Directory {
    pub(super) placement: Placement,
    pub(super) interface: Interface,
    pub(super) key: Key,
    pub(super) addresses: Vec<Address>,
}

// With its host's number, this is all that a silent rank costs.
const _: () = assert!(size_of::<Address>() + size_of::<u32>() <= 40);

impl Directory {
    /// Also returns the sockets on which this rank takes the other members' connections. If it
    /// fails on one rank, it fails on all.
    pub(super) fn exchange(
        bootstrap: &mut Bootstrap<'_>,
        options: &RosterOptions,
    ) -> Result<(Self, Vec<OwnedFd>)> {
        let (rank, mut listeners) = (bootstrap.rank(), Vec::new());
        let wanted = options.interface.as_deref();
        let mut interface = Interface::choose(None, false)?;
        let card = Seat::here().and_then(|seat| {
            interface = Interface::choose(wanted, options.other_hosts)?;
            let socket_name = random();
            listeners.push(socket::listen_locally(socket_name).map_err(cannot("open a socket"))?);
            Ok(Card { seat, socket_name, entropy: random() })
        });
        let cards = bootstrap.exchange(card)?;

        let seats: Vec<_> = cards.iter().map(|card| card.seat).collect();
        let placement = Placement {
            rank,
            hosts: host::number_hosts(&seats),
            crowded: host::is_crowded(&seats, &seats[rank as usize]),
            job_id: u128::from_le_bytes(host::digest(&cards[0].socket_name)),
        };
        let addresses = cards.iter().map(|card| Address::Local(card.socket_name)).collect();
        let key = Key::of_job(&cards[0].entropy);
        let mut directory = Directory { placement, interface, key, addresses };
        if !directory.placement.is_one_host() {
            let card = directory.listen_for_other_hosts(wanted, &mut listeners);
            directory.add_other_hosts(&bootstrap.exchange(card)?);
            bootstrap.agree(directory.probe_next_host(options.failure_timeout))?;
        }
        Ok((directory, listeners))
    }

    fn listen_for_other_hosts(
        &mut self,
        wanted: Option<&str>,
        listeners: &mut Vec<OwnedFd>,
    ) -> Result<TcpCard> {
        self.interface = Interface::choose(wanted, true)?;
        let (listener, address) = socket::listen(&[(self.interface.address, 0).into()])
            .map_err(cannot(&format!("listen on interface {}", self.interface.name)))?;
        listeners.push(listener);
        let ip = match address {
            SocketAddr::V4(address) => address.ip().to_ipv6_mapped(),
            SocketAddr::V6(address) => *address.ip(),
        };
        Ok(TcpCard { ip: ip.octets(), port: address.port().to_le_bytes() })
    }

    fn add_other_hosts(&mut self, cards: &[TcpCard]) {
        let hosts = &self.placement.hosts;
        for (rank, card) in cards.iter().enumerate() {
            if hosts[rank] != hosts[self.placement.rank as usize] {
                let ip = Ipv6Addr::from(card.ip).to_canonical();
                self.addresses[rank] = Address::Remote((ip, u16::from_le_bytes(card.port)).into());
            }
        }
    }

    /// Each host's first rank tries the next host's, so that a wrong interface fails at the start.
    fn probe_next_host(&self, timeout: Duration) -> Result<()> {
        let Placement { rank, hosts, .. } = &self.placement;
        let first_of = |host| hosts.iter().position(|&other| other == host);
        let here = hosts[*rank as usize];
        let next = first_of(here + 1).unwrap_or(0);
        if first_of(here) == Some(*rank as usize)
            && let Address::Remote(address) = self.addresses[next]
            && let Err(cause) = TcpStream::connect_timeout(&address, timeout)
        {
            return Err(error!(
                Unavailable,
                "rank {next} cannot be reached{} ({cause}): choose another with TRANSPORT_INTERFACE",
                self.route(next as u32)
            ));
        }
        Ok(())
    }

    /// For messages: the way to a member on another host.
    pub(super) fn route(&self, rank: u32) -> String {
        match self.addresses.get(rank as usize) {
            Some(Address::Remote(to)) => {
                format!(" at {to} through interface {}", self.interface.name)
            }
            _ => String::new(),
        }
    }
}
