//! The cases, a module for each part of the contract. Add a module's two lines here.

mod atomics;
mod buffers;
mod capabilities;
mod closing;
mod collectives;
mod contexts;
mod faults;
mod flow;
mod futures;
mod futures_dropped;
mod guests;
mod load;
mod messages;
mod regions;
mod rma;
mod sleeping;
mod soundness;
mod tagged;
mod tagged_load;

use transport::Transport;

use crate::Case;

/// Every case of the conformance suite.
pub fn cases<T: Transport>() -> Vec<Case<T>> {
    let modules = [
        messages::cases(),
        flow::cases(),
        buffers::cases(),
        tagged::cases(),
        tagged_load::cases(),
        futures::cases(),
        futures_dropped::cases(),
        rma::cases(),
        regions::cases(),
        atomics::cases(),
        capabilities::cases(),
        contexts::cases(),
        sleeping::cases(),
        closing::cases(),
        collectives::cases(),
        guests::cases(),
        faults::cases(),
        load::cases(),
        soundness::cases(),
    ];
    modules.into_iter().flatten().collect()
}
