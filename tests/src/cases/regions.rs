//! Handles, rights and bounds, and the ways to reach a region.

use crate::kit::*;

pub fn cases<T: Transport>() -> Vec<Case<T>> {
    vec![
        case!(access_out_of_bounds_moves_nothing),
        case!(access_without_the_right_moves_nothing),
        case!(a_stale_handle_reaches_no_successor),
        case!(foreign_and_garbled_handles),
        case!(attach_and_map),
        case!(a_region_for_each_request),
        case!(hundreds_at_once),
    ]
}

/// The kinds of access, which a rule about regions or capabilities must cover alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Touch {
    Immediate,
    Put,
    TypedPut,
    Get,
    TypedGet,
    Add,
    Read,
    FetchAdd,
}

impl Touch {
    pub const ALL: [Self; 8] = [
        Self::Immediate,
        Self::Put,
        Self::TypedPut,
        Self::Get,
        Self::TypedGet,
        Self::Add,
        Self::Read,
        Self::FetchAdd,
    ];

    pub fn is_atomic(self) -> bool {
        matches!(self, Self::Add | Self::Read | Self::FetchAdd)
    }

    pub fn access(self) -> Access {
        match self {
            Self::Get | Self::TypedGet | Self::Read => Access::READ,
            Self::FetchAdd => Access::READ_WRITE,
            _ => Access::WRITE,
        }
    }

    /// Makes the access, of `len` bytes where it can, and gives its error wherever that shows.
    /// It writes ones.
    pub fn apply(self, t: &mut impl Transport, at: Remote, len: usize) -> Result<()> {
        self.attempt(t, at, len)?;
        Ok(())
    }

    fn attempt(self, t: &mut impl Transport, at: Remote, len: usize) -> Outcome {
        let halves = Layout::builder().blocks(4, 4, 2, -4).blocks(0, 12, 0, 0).build()?;
        let (ones, add) = (vec![1; len], Atomic::new(AtomicOp::Add, 1u64));
        let outcome = t.block_on(|t, notify| match self {
            Self::Immediate => {
                t.rput_immediate(at, &[1; 8])?;
                Ok(Started::Done(Done::default()))
            }
            Self::Put => t.rput(at, ones.into(), Level::Local, notify),
            Self::TypedPut => t.rput_typed(at, &halves, 0, ones.into(), Level::Remote, notify),
            Self::Get => t.rget(at, ones.into(), notify),
            Self::TypedGet => t.rget_typed(at, &halves, 0, ones.into(), notify),
            Self::Add => t.atomic(at, add, notify),
            Self::Read => t.atomic(at, Atomic::read::<u64>(), notify),
            Self::FetchAdd => t.atomic(at, add.fetching(), notify),
        });
        let flushed = t.flush_wait(at.endpoint);
        let done = outcome?;
        match flushed {
            Ok(()) => Ok(done),
            Err(error) => Err(Failed { error, buffer: done.buffer }),
        }
    }

    /// Asserts that the access fails with this kind of error, and gives its buffer back unchanged.
    #[track_caller]
    pub fn assert_fails(self, t: &mut impl Transport, at: Remote, len: usize, kind: ErrorKind) {
        let Err(Failed { error, buffer }) = self.attempt(t, at, len) else {
            panic!("{self:?} {at:?}: expected {kind:?}");
        };
        assert_eq!(error.kind(), kind, "{self:?} {at:?}: {error}");
        if !self.is_atomic() && self != Self::Immediate {
            assert_bytes(&buffer.expect("the buffer comes back"), &vec![1; len], self);
        }
    }
}

fn access_out_of_bounds_moves_nothing<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    const LEN: usize = 100_000;
    for memory in Memory::ALL {
        let (target, empty) = (w.expose(t, memory, &[0; LEN])?, w.expose(t, memory, &[])?);
        for (to, _) in w.routes() {
            for touch in Touch::ALL {
                for offset in [LEN, LEN + 8, usize::MAX - 7] {
                    touch.assert_fails(t, target.at(to, offset), 8, ErrorKind::OutOfBounds);
                }
                touch.assert_fails(t, empty.at(to, 0), 8, ErrorKind::OutOfBounds);
            }
            for touch in [Touch::Put, Touch::TypedPut, Touch::Get, Touch::TypedGet] {
                touch.assert_fails(t, target.at(to, 1), LEN, ErrorKind::OutOfBounds);
                touch.apply(t, target.at(to, LEN), 0)?;
                touch.apply(t, empty.at(to, 0), 0)?;
            }
            let backwards = Layout::vector(8, -8)?;
            let before_the_start = t.put_typed(target.at(to, 8), &backwards, vec![1; 24]);
            assert_fails(before_the_start, ErrorKind::OutOfBounds);
            let (at, too_long) = (target.at(to, 0), [1; MAX_IMMEDIATE + 1]);
            assert_fails(t.rput_immediate(at, &too_long), ErrorKind::TooLarge);
            let signal = Signal::set(at.region, LEN, 1);
            let sent =
                t.block_on(|t, n| t.put_signal(at, vec![1].into(), signal, Level::Remote, n));
            assert_fails(sent, ErrorKind::OutOfBounds);
        }
        assert_fails(target.region.write(LEN - 1, &[1, 1]), ErrorKind::OutOfBounds);
        assert_fails(t.wait_until(&target.region, LEN, |_| true), ErrorKind::OutOfBounds);
        w.barrier(t)?;
        assert_bytes(&target.region.to_vec()?, &[0; LEN], memory);
    }
    Ok(())
}

fn access_without_the_right_moves_nothing<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    for memory in Memory::ALL {
        for access in [Access::empty(), Access::READ, Access::WRITE] {
            let target = w.share(t, t.job().expose(memory.zeroed(t, 64)?, access)?)?;
            let at = target.at(w.next(), 0);
            assert_eq!((at.region.access(), at.region.region_len()), (access, 64));
            for touch in Touch::ALL {
                if access.contains(touch.access()) {
                    touch.apply(t, target.at(w.next(), 32), 32)?;
                } else {
                    touch.assert_fails(t, at, 32, ErrorKind::Denied);
                }
            }
            assert!(access.contains(Access::WRITE) || !t.try_put(at, &[1]));
            assert!(access.contains(Access::READ) || !t.try_get(at, &mut [0]));
            w.barrier(t)?;
            assert_eq!(target.region.to_vec()?[..32], [0; 32]);
        }
    }
    Ok(())
}

fn a_stale_handle_reaches_no_successor<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    const LEN: usize = 70_000;
    let limits = t.job().info().limits;
    for memory in Memory::ALL {
        for used_before in [false, true] {
            let target = w.expose(t, memory, &[0; LEN])?;
            let places = w.routes().map(|(to, _)| target.at(to, 0));
            for at in places.into_iter().filter(|_| used_before) {
                Touch::ALL.into_iter().try_for_each(|touch| touch.apply(t, at, LEN))?;
            }
            w.barrier(t)?;
            drop(target);
            let successor = w.expose(t, memory, &[0; LEN])?;
            // A message that is sent after the freeing makes every access later than it.
            w.greet(t)?;
            for at in places {
                for touch in Touch::ALL {
                    touch.assert_fails(t, at, LEN, ErrorKind::StaleHandle);
                }
                let attached = t.block_on(|t, notify| t.attach(at.endpoint, at.region, notify));
                // Where packets carry every access, there is nothing to attach.
                if limits.rma || (limits.mapped && memory == Memory::Library) {
                    assert_fails(attached, ErrorKind::StaleHandle);
                }
                assert!(!t.try_put(at, &[1]) && t.map(at.endpoint, at.region).is_none());
            }
            w.barrier(t)?;
            assert_bytes(&successor.region.to_vec()?, &[0; LEN], memory);
        }
    }
    Ok(())
}

fn foreign_and_garbled_handles<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    for memory in Memory::ALL {
        // Both ranks' regions have the same place in their directories.
        let target = w.expose(t, memory, &[0; 64])?;
        let (own, theirs) = (target.region.handle(), target.at(w.next(), 0).region);
        for _ in ["before a true access", "after one"] {
            for touch in Touch::ALL {
                touch.assert_fails(t, own.at(w.next(), 0), 64, ErrorKind::BadHandle);
                touch.assert_fails(t, theirs.at(t.endpoint(), 0), 64, ErrorKind::BadHandle);
            }
            Touch::Get.apply(t, theirs.at(w.next(), 0), 64)?;
            Touch::Get.apply(t, own.at(t.endpoint(), 0), 64)?;
        }
        w.barrier(t)?;
        assert_eq!(target.region.to_vec()?, [0; 64]);

        for bit in 0..RegionHandle::BYTES * 8 {
            let mut bytes = theirs.to_bytes();
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert_fails(RegionHandle::from_bytes(&bytes), ErrorKind::BadHandle);
        }
        for bytes in [&[][..], &[0; RegionHandle::BYTES], &theirs.to_bytes()[1..]] {
            assert_fails(RegionHandle::from_bytes(bytes), ErrorKind::BadHandle);
        }
    }
    Ok(())
}

fn attach_and_map<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    for memory in Memory::ALL {
        let target = w.expose(t, memory, &[0; 64])?;
        let at = target.at(w.next(), 0);
        for _ in 0..2 {
            t.block_on(|t, notify| t.attach(at.endpoint, at.region, notify))?;
        }
        let view = t.map(at.endpoint, at.region);
        let shared = memory == Memory::Library && t.job().placement().is_one_host();
        let limits = t.job().info().limits;
        let written = shared && (limits.mapped || limits.mapped_keys);
        assert_eq!((view.is_some(), t.try_put(at, &[3; 8])), (shared && limits.mapped, written));
        let Some(view) = view else {
            w.barrier(t)?;
            let first = [3 * u8::from(written); 8];
            assert_eq!(target.region.to_vec()?, [&first[..], &[0; 56]].concat());
            continue;
        };
        let mut back = [0; 8];
        assert!(t.try_get(at, &mut back) && back == [3; 8]);
        view.write(8, &[4; 8])?;
        assert_eq!(view.atomic::<u64>(16, Atomic::swap(u64::MAX))?, 0);
        assert_fails(view.write(60, &[4; 8]), ErrorKind::OutOfBounds);
        w.stall();
        assert_eq!(target.region.to_vec()?[..24], [[3; 8], [4; 8], [255; 8]].concat());
        drop(target);
        w.barrier(t)?;
        assert_fails(view.read(0, &mut back), ErrorKind::StaleHandle);
    }
    Ok(())
}

/// Exposes `count` regions, each of which the next rank reads once, and frees them.
pub fn lend_regions<T: Transport>(t: &mut T, w: &World<T>, count: u64, len: usize) -> Checked {
    let (mailbox, mut regions) = (Mailbox::open(t, &[OTHER])?, Vec::new());
    for number in 0..count {
        let buffer = Memory::ALL[number as usize % 2].holding(t, &pattern(number, len))?;
        let region = t.job().expose(buffer, Access::READ)?;
        if number % 4 < 2 {
            t.offer(w.next(), &region)?;
        }
        t.retry(|t| t.send_immediate(w.next(), OTHER, &region.handle().to_bytes(), &[]))?;
        regions.push(region);
    }
    for number in 0..count {
        let request = mailbox.message(t)?;
        let at = RegionHandle::from_bytes(&request.header)?.at(request.origin, 0);
        t.wait_ready(at.endpoint, Traffic::Rma)?;
        let start = t.rget(at, vec![0; len].into(), mailbox.notify(number));
        t.forward(start, mailbox.notify(number));
    }
    for _ in 0..count {
        let (number, outcome) = mailbox.completion(t)?;
        assert_bytes(&outcome?.buffer.unwrap(), &pattern(number, len), number);
    }
    t.uninstall(mailbox.0)?;
    w.barrier(t)
}

fn a_region_for_each_request<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    (0..10).try_for_each(|_| lend_regions(t, w, 4, 40_000))
}

fn hundreds_at_once<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    const LEN: usize = 5000;
    let expose = |n: usize| t.job().expose(Memory::ALL[n % 2].zeroed(t, LEN)?, Access::WRITE);
    let regions: Vec<_> = (0..200).map(expose).collect::<Result<_>>()?;
    let handles: Vec<_> = regions.iter().flat_map(|region| region.handle().to_bytes()).collect();
    let theirs = w.gather_bytes(t, &handles)?.swap_remove(w.next().rank() as usize);
    for (number, handle) in (0..).zip(theirs.chunks(RegionHandle::BYTES)) {
        let at = RegionHandle::from_bytes(handle)?.at(w.next(), 0);
        t.wait_ready(w.next(), Traffic::Rma)?;
        t.rput(at, pattern(number, LEN).into(), Level::Local, Notify::None)?;
    }
    t.flush_wait(w.next())?;
    w.barrier(t)?;
    for (number, region) in (0..).zip(regions) {
        assert_bytes(&region.to_vec()?, &pattern(number, LEN), number);
    }
    Ok(())
}
