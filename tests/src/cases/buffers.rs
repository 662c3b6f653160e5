//! Buffers that are split, or that are the caller's own memory.

use crate::kit::*;

const PART: usize = 200_003;

pub fn cases<T: Transport>() -> Vec<Case<T>> {
    vec![case!(parts_are_in_flight_at_once), case!(raw_memory_works_everywhere)]
}

fn parts_are_in_flight_at_once<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let (mailbox, bytes) = (Mailbox::open(t, &[DATA])?, pattern(1, 2 * PART));
    let target = w.expose(t, Memory::Vec, &bytes)?;
    for memory in Memory::ALL {
        let (mut head, mut sent) = (memory.zeroed(t, 2 * PART)?, memory.holding(t, &bytes)?);
        assert_fails(head.split_off(2 * PART + 1), ErrorKind::OutOfBounds);
        let (address, tail) = (head.as_raw(), head.split_off(PART)?);
        send_numbered(t, w.next(), 0, sent.split_off(PART)?, Level::Local, Notify::None)?;
        // The part in flight keeps the allocation.
        drop(sent);
        let got = t.rget(target.at(w.next(), 0), head.into(), mailbox.notify(0));
        t.forward(got, mailbox.notify(0));
        let tail = mailbox.message(t)?.accept(t, tail)?.buffer.unwrap();
        let mut whole = mailbox.completion(t)?.1?.buffer.unwrap();
        assert!(whole.unsplit(tail).is_ok() && whole.as_raw() == address);
        assert_bytes(&whole, &bytes, memory);
    }
    w.barrier(t)
}

fn raw_memory_works_everywhere<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    // Leaked, since a region's memory must outlast its peers' use of it, even if the case fails.
    let raw = |bytes: Vec<u8>| {
        let memory = bytes.leak();
        // SAFETY: it is never freed, and only this buffer reaches it.
        unsafe { Buffer::from_raw(memory.as_mut_ptr(), memory.len()) }
    };
    let mailbox = Mailbox::open(t, &[DATA])?;
    let target = w.share(t, t.job().expose(raw(vec![0; PART]), Access::READ_WRITE)?)?;
    let at = target.at(w.next(), 0);
    for len in [0, 24, PART] {
        let bytes = pattern(len as u64, len);
        send_numbered(t, w.next(), 0, raw(bytes.clone()), Level::Local, Notify::None)?;
        let received = mailbox.message(t)?.accept(t, raw(vec![0; len]))?.buffer.unwrap();
        t.block_on(|t, notify| t.rput(at, received.into(), Level::Remote, notify))?;
        let sink = raw(vec![0; len]);
        let address = sink.as_raw();
        let back = t.block_on(|t, notify| t.rget(at, sink.into(), notify))?.buffer.unwrap();
        assert_eq!(back.as_raw(), address);
        assert_bytes(&back, &bytes, len);
    }
    w.barrier(t)
}
