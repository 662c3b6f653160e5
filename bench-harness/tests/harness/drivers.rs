//! Back ends from outside the library: the example, and two that mistreat its long packets.

use std::os::fd::BorrowedFd;
use std::ptr::NonNull;

use transport::driver::{Armed, Driver, Event, Fabric, FabricInfo, FabricOptions, Limits, Peer};
use transport::{Backend, Result};

/// Longer than any of the harness's own messages.
const LONG: usize = 2000;
/// The file that `stalling` makes once it has stalled.
pub(crate) const STALLED: &str = "stalled";

#[derive(Clone, Copy)]
struct Fault {
    name: &'static str,
    strike: fn(&mut [u8]),
}

const CORRUPTING: Fault =
    Fault { name: "corrupting", strike: |packet| packet[packet.len() / 2] ^= 4 };
const STALLING: Fault = Fault {
    name: "stalling",
    strike: |_| {
        std::fs::write(STALLED, "").unwrap();
        loop {
            std::thread::park();
        }
    },
};

pub(crate) fn register() -> Result<()> {
    datagram_driver::register()?;
    let discover = |_: &FabricOptions| Ok(Vec::new());
    transport::register(Backend {
        name: CORRUPTING.name,
        open: |it| open(CORRUPTING, it),
        discover,
    })?;
    transport::register(Backend { name: STALLING.name, open: |it| open(STALLING, it), discover })
}

fn open(fault: Fault, options: &FabricOptions) -> Result<Box<dyn Fabric>> {
    let sound = transport::backends().into_iter().find(|it| it.name == datagram_driver::NAME);
    Ok(Box::new(FaultyFabric { sound: (sound.unwrap().open)(options)?, fault }))
}

struct FaultyFabric {
    sound: Box<dyn Fabric>,
    fault: Fault,
}

// SAFETY: it gives no segments.
unsafe impl Fabric for FaultyFabric {
    fn info(&self) -> FabricInfo {
        FabricInfo { backend: self.fault.name.into(), ..self.sound.info() }
    }

    fn open(&self, context: u16) -> Result<Box<dyn Driver>> {
        let sound = self.sound.open(context)?;
        Ok(Box::new(FaultyDriver { sound, fault: self.fault, arrived: Vec::new() }))
    }
}

struct FaultyDriver {
    sound: Box<dyn Driver>,
    fault: Fault,
    arrived: Vec<u8>,
}

// SAFETY: it passes on what a sound driver lends, or a copy that stays until the next `next_event`.
unsafe impl Driver for FaultyDriver {
    fn address(&self) -> Vec<u8> {
        self.sound.address()
    }

    fn connect(&mut self, address: &[u8]) -> Result<(Peer, Limits)> {
        self.sound.connect(address)
    }

    fn disconnect(&mut self, peer: Peer) {
        self.sound.disconnect(peer);
    }

    fn reserve(&mut self, peer: Peer, len: usize) -> Option<NonNull<u8>> {
        self.sound.reserve(peer, len)
    }

    fn commit(&mut self, peer: Peer, len: usize) {
        self.sound.commit(peer, len);
    }

    fn poll(&mut self) {
        self.sound.poll();
    }

    fn next_event(&mut self) -> Option<Event> {
        match self.sound.next_event()? {
            Event::Packet(packet) if packet.len() >= LONG => {
                // SAFETY: a packet is valid until the driver is next asked for an event.
                self.arrived = unsafe { packet.as_ref() }.to_vec();
                (self.fault.strike)(&mut self.arrived);
                Some(Event::Packet(NonNull::from(&self.arrived[..])))
            }
            event => Some(event),
        }
    }

    fn has_unsent(&self) -> bool {
        self.sound.has_unsent()
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.sound.descriptors()
    }

    fn arm(&mut self) -> Armed {
        self.sound.arm()
    }
}
