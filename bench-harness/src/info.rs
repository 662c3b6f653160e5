//! `bench-harness info`: what this machine offers.

use std::process::ExitCode;

use transport::driver::FabricInfo;
use transport::{AtomicOp, AtomicType, MAX_IMMEDIATE, Options, Result};

use crate::cli::sizes::show_size;
use crate::output::grid::Heading::{Number, Text};
use crate::output::grid::{Cell, Grid};
use crate::output::{self, BAD, BOLD, printable};
use crate::pami;
use crate::results::{Machine, Wiring};

const LEGEND: &str = "\
mapped: the origin's processor does it, on memory from the library's allocator.
native: the fabric does it. emulated: the library does it with packets, on the target's processor.
Atomics are the processor's, mapped or emulated, unless a region asks for the fabric's and it has them.
";

#[derive(clap::Args)]
pub(crate) struct InfoArgs {
    /// List only this back end
    #[arg(long, value_name = "NAME")]
    backend: Option<String>,
    /// List what is found on this IP interface [default: loopback]
    #[arg(long, value_name = "NAME")]
    interface: Option<String>,
}

pub(crate) fn show(args: &InfoArgs) -> Result<ExitCode> {
    let only = args.backend.as_ref().filter(|name| !name.eq_ignore_ascii_case("all"));
    let wishes = args.interface.iter().fold(Options::new(), Options::interface);
    let facts = Machine::here().facts().into_iter();
    let mut text: String =
        facts.map(|(name, value)| format!("{name}: {}\n", printable(&value))).collect();
    let (layer, provider) = only.map_or(("", ""), |it| it.split_once(':').unwrap_or((it, "")));
    let only_pami = layer.trim().eq_ignore_ascii_case(pami::NAME);
    let wanted =
        if only_pami { Some(format!("{}:{provider}", pami::BENEATH)) } else { only.cloned() };
    for found in transport::discover(&wanted.iter().fold(wishes.clone(), Options::backend)) {
        let name = found.backend;
        let has_pami = name == pami::BENEATH && found.fabrics.is_ok();
        text += &match found.fabrics {
            Ok(fabrics) => {
                let rows = fabrics.iter().map(|fabric| row(fabric, &wishes)).collect();
                let headings = vec![
                    Text("--backend"),
                    Text("wire"),
                    Text("reach"),
                    Number("packet"),
                    Text("long messages"),
                    Text("put, get"),
                    Text("target"),
                    Text("fabric atomics"),
                ];
                let table = Grid { headings, rows, ..Grid::default() }.render();
                format!("\n{BOLD}{name}{BOLD:#}: {}\n{table}", fabrics[0].library)
            }
            Err(error) if only.is_some() => return Err(error),
            Err(error) => format!("\n{BOLD}{name}{BOLD:#}: {BAD}missing{BAD:#}: {error}\n"),
        };
        if has_pami && (only_pami || only.is_none()) {
            text += &format!("\n{BOLD}{}{BOLD:#}: {}", pami::NAME, pami::summary());
        }
    }
    text +=
        &format!("\nAn immediate message holds {MAX_IMMEDIATE} bytes on every back end.\n{LEGEND}");
    output::print(&text).map(|()| ExitCode::SUCCESS)
}

fn row(fabric: &FabricInfo, wishes: &Options) -> Vec<Cell> {
    let (wiring, limits) = (Wiring::of(fabric, 1), fabric.limits);
    let by = |mapped: bool, fabric_does: bool| match (mapped, fabric_does) {
        (true, true) => "mapped or native",
        (true, false) => "mapped",
        (false, true) => "native",
        (false, false) => "emulated",
    };
    let reach = if fabric.other_hosts { "any host" } else { "this host" };
    let target = if fabric.passive_target { "may compute" } else { "must advance" };
    // Some open only between several ranks.
    let atomics =
        fabric_atomics(wishes.clone().backend(wiring.label())).unwrap_or("unknown".into());
    let [label, wire, packet] = [wiring.label(), wiring.medium(), show_size(limits.max_packet)];
    [
        &label,
        &wire,
        reach,
        &packet,
        by(limits.mapped, limits.bulk),
        by(limits.mapped || limits.mapped_keys, limits.rma),
        target,
        &atomics,
    ]
    .map(Cell::from)
    .into()
}

/// How many of the operations the fabric would do itself. Only an open one can tell.
fn fabric_atomics(options: Options) -> Result<String> {
    use transport::{Access, Ops, RegionOptions};
    let context = options.alone().init()?;
    let all = AtomicType::ALL.into_iter().flat_map(|element| AtomicOp::ALL.map(|op| (element, op)));
    let (mut native, mut defined) = (0, 0);
    for (element, op) in all.filter(|&(element, op)| element.has(op)) {
        let declared = RegionOptions::from(Access::READ_WRITE).declare_atomics(element, &[op]);
        let region = context.job().expose(context.job().allocate(size_of::<u64>())?, declared)?;
        native += u32::from(region.handle().has_fabric_atomics());
        defined += 1;
    }
    Ok(if native == 0 { "none".into() } else { format!("{native} of {defined}") })
}
