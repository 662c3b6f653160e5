//! Processes that come by `listen` and `connect`, and go again.

use super::flow::echo;
use super::regions::Touch;
use crate::kit::*;

const SECRET: &str = "open sesame";
const ASK: Dispatch = Dispatch::new(2);

pub fn cases<T: Transport>() -> Vec<Case<T>> {
    vec![
        case!(come_work_and_leave).needs(Needs::GUESTS),
        case!(a_service_outlives_its_clients).needs(Needs::GUESTS | Needs::SURVIVAL),
        case!(a_service_outlives_a_thousand_clients).needs(Needs::GUESTS | Needs::SURVIVAL).long(),
    ]
}

fn connect(t: &impl Transport, address: &str, secret: &str) -> Result<Endpoint> {
    let patience = t.timeout().expect("cases have a timeout");
    Ok(t.job().connect(address, secret, patience)?.context(0))
}

/// Takes guests, and answers each one's question with the handles of these regions.
fn serve(t: &mut impl Transport, regions: &[Region]) -> Result<String> {
    let handles: Vec<_> = regions.iter().flat_map(|region| region.handle().to_bytes()).collect();
    t.on_message(ASK, move |ops, message| {
        // The guest may be dead by now.
        let _ = ops.reply(message.receipt, OTHER, &handles, &[]);
    })?;
    t.job().listen("127.0.0.1:0", SECRET)
}

fn regions(t: &impl Transport) -> Result<Vec<Region>> {
    let expose = |memory: Memory| t.job().expose(memory.zeroed(t, LARGE)?, Access::READ_WRITE);
    Memory::ALL.into_iter().map(expose).collect()
}

/// Asks the service for its regions, accesses them in every way, and sends it a large message.
fn use_service(t: &mut impl Transport, service: Endpoint) -> Checked {
    let mailbox = Mailbox::open(t, &[OTHER])?;
    t.send_immediate(service, ASK, &[], &[])?;
    let answer = mailbox.message(t)?;
    assert_eq!(answer.origin, service);
    for handle in answer.header.chunks(RegionHandle::BYTES) {
        let at = RegionHandle::from_bytes(handle)?.at(service, 0);
        Touch::ALL.into_iter().try_for_each(|touch| touch.apply(t, at, 70_000))?;
    }
    t.send_wait(
        service,
        DATA,
        &[],
        Memory::Library.holding(t, &pattern(1, 200_000))?,
        Level::Local,
    )?;
    Ok(())
}

fn come_work_and_leave<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let (mailbox, regions) = (Mailbox::open(t, &[DATA])?, regions(t)?);
    let address = serve(t, &regions)?;
    let address = String::from_utf8(w.gather_bytes(t, address.as_bytes())?.swap_remove(0))?;
    let mut earlier: Option<Process> = None;
    for _ in 0..2 {
        if w.rank() == 1 {
            let mut visitor = w.open_alone()?;
            let refused = connect(&visitor, &address, "open barley").unwrap_err();
            assert!(refused.to_string().contains("secret"), "{refused}");
            let service = connect(&visitor, &address, SECRET)?;
            assert_eq!(visitor.job().guests(), [service.process()]);
            echo(&mut visitor, DATA, DATA)?;
            use_service(&mut visitor, service)?;
            w.barrier(&mut visitor)?;
            visitor.close()?;
            w.barrier(t)?;
            continue;
        }
        let PeerEvent::Arrived(guest) = mailbox.event(t)? else { panic!("no one arrived") };
        assert!(guest.rank >= w.size() && t.job().guests() == [guest]);
        let got = mailbox.message(t)?;
        assert_eq!(got.origin, guest.context(0));
        assert_bytes(&got.payload(t)?, &pattern(1, 200_000), "a guest's message");
        if let Some(earlier) = earlier.replace(guest) {
            assert_ne!(earlier, guest);
            let sent = t.send_wait(earlier.context(0), DATA, &[], Vec::new(), Level::Remote);
            assert_fails(sent, ErrorKind::PeerFailed { rank: earlier.rank });
        }
        tell(t, guest.context(0), 0)?;
        mailbox.expect_numbered(t, 1)?;
        w.barrier(t)?;
        let mut departed = mailbox.departure(t)?;
        while departed.context.is_some() {
            departed = mailbox.departure(t)?;
        }
        assert!(departed.orderly && departed.process == guest, "{departed:?}");
        assert_eq!(t.job().guests(), []);
        w.barrier(t)?;
    }
    Ok(())
}

/// Leaves, or dies at one of three stages, as its number says.
fn client<T: Transport>(t: &mut T, w: &World<T>, role: &str) -> Checked {
    let (number, address) = role.split_once(' ').expect("a number and an address");
    let (number, service) = (number.parse::<u64>()?, connect(t, address, SECRET)?);
    match number % 4 {
        1 => w.die(),
        2 => w.die_after(Duration::from_micros(number * 7919 % 10_000)),
        _ => {}
    }
    use_service(t, service)?;
    match number % 4 {
        0 => Ok(()),
        2 => loop {
            use_service(t, service)?;
        },
        _ => w.die(),
    }
}

fn outlive<T: Transport>(t: &mut T, w: &World<T>, clients: u64) -> Checked {
    if let Some(role) = w.role() {
        return client(t, w, &role);
    }
    if w.rank() == 0 {
        let (mailbox, regions) = (Mailbox::open(t, &[])?, regions(t)?);
        let (address, received) = (serve(t, &regions)?, t.counter());
        t.on_message(DATA, move |ops, message| {
            let sink = vec![0; message.body.len()].into();
            let _ = ops.accept(message.body, sink, received.into());
        })?;
        let mut settled = None;
        for number in 0..clients {
            w.visit(t, &format!("{number} {address}"))?;
            assert!(matches!(mailbox.event(t)?, PeerEvent::Arrived(_)));
            let mut departed = mailbox.departure(t)?;
            while departed.context.is_some() {
                departed = mailbox.departure(t)?;
            }
            assert_eq!(departed.orderly, number % 4 == 0, "client {number}");
            if number == clients / 4 {
                linger(t);
                settled = Some((descriptors(), resident_bytes()));
            }
        }
        linger(t);
        let (before, after) = (settled.unwrap(), (descriptors(), resident_bytes()));
        println!("descriptors and resident bytes went from {before:?} to {after:?}");
        assert!(after.0 <= before.0 + 2 && after.1 <= before.1 + (8 << 20));
        assert!(t.count(received).successes >= clients / 4 && t.job().guests().is_empty());
    }
    w.stall();
    Ok(())
}

fn a_service_outlives_its_clients<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    // The other back ends load a library in each client, which takes far longer than its visit.
    outlive(t, w, if t.job().info().backend == "shm" { 100 } else { 4 })
}

fn a_service_outlives_a_thousand_clients<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    outlive(t, w, 1000)
}
