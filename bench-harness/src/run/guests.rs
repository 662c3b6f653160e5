//! `--listen` and `--connect`: two processes meet as guests, and start each job over that link.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs, UdpSocket};
use std::time::Duration;

use transport::launch::settings::variable;
use transport::{Blocking, Context, Ops, Options, Process, Reach, Result, error};

use crate::cli::RunArgs;
use crate::output;
use crate::plan::{Column, Plan};
use crate::rank::{Lane, Turn};
use crate::workload::Role;

const SECRET: &str = "TRANSPORT_SECRET";
const CONNECT_TIME: Duration = Duration::from_secs(30);

pub(super) struct Link {
    lane: Lane<Context>,
    /// The listener is rank 0.
    pub rank: u32,
    /// The address of the interface that reaches the other process, if one is known.
    interface: Option<String>,
}

impl Link {
    pub(super) fn open(args: &RunArgs, plan: &Plan, columns: &[Column]) -> Result<Self> {
        if let Some(column) = columns.iter().find(|column| column.needs_own_launcher()) {
            return Err(error!(Invalid, "{column} cannot --listen or --connect: use its launcher"));
        }
        let listens = args.listen.is_some();
        let address = args.listen.as_ref().or(args.connect.as_ref()).map_or("", |it| it.trim());
        let chosen = args.interface.clone().or_else(|| variable("TRANSPORT_INTERFACE"));
        let interface = chosen.or(local_end(address, listens)?.map(|ip| ip.to_string()));
        let options = Options::new().backend("auto").guests(true).alone();
        let mut context = match &interface {
            Some(name) => options.interface(name).init()?,
            None => options.reach(Reach::OtherHosts).init()?,
        };
        let guest = match (listens, variable(SECRET)) {
            (true, secret) => wait_for_guest(&mut context, address, secret)?,
            (false, Some(secret)) => context.job().connect(address, &secret, CONNECT_TIME)?,
            (false, None) => return Err(error!(Invalid, "set {SECRET} to the listener's secret")),
        };
        let (here, there) = (context.endpoint(), guest.context(0));
        let members = if listens { vec![here, there] } else { vec![there, here] };
        let mut lane = Lane::among(vec![context], members, there, Role::default(), true)?;

        let names: Vec<_> = columns.iter().map(Column::to_string).collect();
        let [ours, summary] = [names.join(","), plan.summary()];
        let theirs = String::from_utf8_lossy(&lane.swap(ours.as_bytes())?).into_owned();
        if theirs != ours {
            return Err(error!(
                Invalid,
                "this side runs {ours} and the other {theirs}: give both the same --backend"
            ));
        }
        if lane.swap(summary.as_bytes())? != summary.as_bytes() {
            return Err(Plan::differs());
        }
        Ok(Link { lane, rank: u32::from(!listens), interface })
    }

    pub(super) fn run(&mut self, turn: &Turn<'_>) -> Result<()> {
        let Link { lane, rank, interface } = self;
        let all_gather = |ours: &[u8]| {
            let mut both = vec![ours.to_vec(), lane.swap(ours)?];
            both.rotate_left(*rank as usize);
            Ok(both)
        };
        let options = interface.iter().fold(Options::new(), Options::interface);
        turn.run(options.all_gather(*rank, 2, all_gather))
    }
}

/// The address of this host that `address` is, or by which it is reached.
fn local_end(address: &str, listens: bool) -> Result<Option<IpAddr>> {
    let find = || -> std::io::Result<_> {
        let Some(socket) = address.to_socket_addrs()?.next() else { return Ok(None) };
        if listens {
            return Ok(Some(socket.ip()).filter(|ip| !ip.is_unspecified()));
        }
        let any: IpAddr = if socket.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        // Connecting a datagram socket only looks up the route.
        let probe = UdpSocket::bind((any, 0))?;
        probe.connect(socket)?;
        Ok(Some(probe.local_addr()?.ip()))
    };
    find().map_err(|cause| error!(Invalid, "{address:?} is not a HOST:PORT within reach: {cause}"))
}

fn wait_for_guest(context: &mut Context, address: &str, given: Option<String>) -> Result<Process> {
    let secret = given.clone().map_or_else(fresh_secret, Ok)?;
    let address = context.job().listen(address, &secret)?;
    let shown =
        if given.is_some() { format!("the same {SECRET}") } else { format!("{SECRET}={secret}") };
    output::note(format_args!("waiting: run the same tests with {shown} and --connect {address}"));
    context.wait_for(|context| context.job().guests().pop())
}

fn fresh_secret() -> Result<String> {
    let mut bytes = [0; 16];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
        .map_err(|cause| error!(Unavailable, "cannot make a secret ({cause}): set {SECRET}"))?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}
