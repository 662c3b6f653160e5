//! Every atomic type and operation, by the processor and by the fabric.

use crate::Exposed;
use crate::kit::*;

pub fn cases<T: Transport>() -> Vec<Case<T>> {
    vec![
        case!(every_operation_by_the_processor),
        case!(every_operation_declared),
        case!(long_vectors),
        case!(bad_atomics_change_nothing),
        case!(contended).ranks(4),
    ]
}

/// The bits of values that tell signed from unsigned, 32 bits from 64, and wrap round.
fn samples(element: AtomicType) -> [u64; 3] {
    match element {
        AtomicType::U32 | AtomicType::I32 => [5, 0xffff_fffd, 0x7fff_fffe],
        AtomicType::U64 | AtomicType::I64 => [5 << 32 | 5, u64::MAX - 2, u64::MAX / 2 - 1],
        AtomicType::F32 => [1.5f32, -2.25, -1e9].map(AtomicElement::to_word),
        AtomicType::F64 => [1.5f64, -2.25, -1e100].map(AtomicElement::to_word),
    }
}

/// The bits that an operation must leave.
fn model(Atomic { element, op, operand, compare, .. }: Atomic, old: u64) -> u64 {
    macro_rules! arithmetic {
        ($type:ty, $add:path) => {{
            let (old, operand) = (<$type>::from_word(old), <$type>::from_word(operand));
            match op {
                AtomicOp::Add => $add(old, operand),
                AtomicOp::Min => old.min(operand),
                _ => old.max(operand),
            }
            .to_word()
        }};
    }
    match (op, element) {
        (AtomicOp::Write, _) => operand,
        (AtomicOp::CompareSwap, _) if old == compare => operand,
        (AtomicOp::Read | AtomicOp::CompareSwap, _) => old,
        (AtomicOp::And, _) => old & operand,
        (AtomicOp::Or, _) => old | operand,
        (AtomicOp::Xor, _) => old ^ operand,
        (_, AtomicType::U32) => arithmetic!(u32, u32::wrapping_add),
        (_, AtomicType::I32) => arithmetic!(i32, i32::wrapping_add),
        (_, AtomicType::U64) => arithmetic!(u64, u64::wrapping_add),
        (_, AtomicType::I64) => arithmetic!(i64, i64::wrapping_add),
        (_, AtomicType::F32) => arithmetic!(f32, std::ops::Add::add),
        (_, AtomicType::F64) => arithmetic!(f64, std::ops::Add::add),
    }
}

/// One operation on `count` elements, each with its old value.
struct Row {
    element: AtomicType,
    op: AtomicOp,
    cells: Vec<(Atomic, u64)>,
}

impl Row {
    fn new(element: AtomicType, op: AtomicOp, count: usize) -> Self {
        let values = samples(element);
        let cell = |index: usize| {
            let (operand, compare) = (values[index % 3], values[1]);
            (Atomic { element, op, fetch: true, operand, compare }, values[index / 3 % 3])
        };
        Row { element, op, cells: (0..count).map(cell).collect() }
    }

    fn bytes(&self, bits: impl Fn(Atomic, u64) -> u64) -> Vec<u8> {
        let words = self.cells.iter().map(|&(atomic, old)| bits(atomic, old).to_le_bytes());
        words.flat_map(|word| word.into_iter().take(self.element.size())).collect()
    }

    fn start_vector(&self, t: &mut impl Ops, at: Remote, fetch: bool, notify: Notify) -> Start {
        let (element, op, count) = (self.element, self.op, self.cells.len());
        let (operands, compares) = (self.bytes(|a, _| a.operand), self.bytes(|a, _| a.compare));
        let vector = AtomicVector {
            element,
            op,
            count,
            operands: if op == AtomicOp::Read { &[] } else { &operands },
            compares: if op == AtomicOp::CompareSwap { &compares } else { &[] },
        };
        t.atomic_vector(at, vector, fetch.then(|| vec![0; operands.len()].into()), notify)
    }

    /// Applies the row to its own copy of the old values in each way: as a vector and, if it is
    /// short, one by one, fetching and not. Checks what is fetched and what is left.
    fn check<T: Transport>(&self, t: &mut T, w: &World<T>, to: Endpoint, kind: Kind) -> Checked {
        let (old, what) = (self.bytes(|_, old| old), (self.element, self.op, kind, to));
        let copies = if self.cells.len() < 16 { 4 } else { 2 };
        let target = kind.expose(t, w, &old.repeat(copies), self.element, &[self.op])?;
        let (mailbox, native) = (Mailbox::open(t, &[])?, t.stats().carried_by(Protocol::Native));
        let mut fetches = Vec::new();
        for copy in 0..copies {
            let fetch = copy % 2 == 0 || self.op == AtomicOp::Read;
            for (index, &(atomic, old_bits)) in self.cells.iter().enumerate() {
                let at = target.at(to, copy * old.len() + index * self.element.size());
                let notify = mailbox.notify(fetches.len() as u64);
                t.wait_ready(to, Traffic::Rma)?;
                let start = match copy {
                    0 | 1 => self.start_vector(t, at, fetch, notify),
                    _ => t.atomic(at, Atomic { fetch, ..atomic }, notify),
                };
                t.forward(start, notify);
                fetches.push(fetch.then_some(old_bits));
                if copy < 2 {
                    break;
                }
            }
        }
        for _ in &fetches {
            let (number, outcome) = mailbox.completion(t)?;
            match (outcome?, fetches[number as usize]) {
                (_, None) => {}
                (done, _) if number < 2 => assert_bytes(&done.buffer.unwrap(), &old, what),
                (done, Some(old)) => assert_eq!(done.value, old, "{what:?}"),
            }
        }
        t.flush_wait(to)?;
        let by_fabric = t.stats().carried_by(Protocol::Native) > native;
        assert_eq!(by_fabric, target.at(to, 0).region.has_fabric_atomics(), "{what:?}");
        w.barrier(t)?;
        assert_bytes(&target.region.to_vec()?, &self.bytes(model).repeat(copies), what);
        Ok(())
    }
}

/// The kinds of region, which differ in who does their atomics.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Plain(Memory),
    Declared(Memory),
}

impl Kind {
    const ALL: [Self; 3] =
        [Self::Plain(Memory::Library), Self::Plain(Memory::Vec), Self::Declared(Memory::Library)];

    fn expose<T: Transport>(
        self,
        t: &mut T,
        w: &World<T>,
        bytes: &[u8],
        element: AtomicType,
        ops: &[AtomicOp],
    ) -> Checked<Exposed> {
        match self {
            Kind::Plain(memory) => w.expose(t, memory, bytes),
            Kind::Declared(memory) => {
                let options = RegionOptions::from(Access::READ_WRITE).declare_atomics(element, ops);
                w.share(t, t.job().expose(memory.holding(t, bytes)?, options)?)
            }
        }
    }
}

fn every_operation<T: Transport>(t: &mut T, w: &World<T>, kind: fn(Memory) -> Kind) -> Checked {
    for (index, element) in AtomicType::ALL.into_iter().enumerate() {
        for op in AtomicOp::ALL.into_iter().filter(|&op| element.has(op)) {
            let row = Row::new(element, op, 9);
            let memory = Memory::ALL[(index + op as usize) % 2];
            row.check(t, w, w.next(), kind(memory))?;
            if op as usize % 6 == index {
                row.check(t, w, t.endpoint(), kind(memory))?;
            }
        }
    }
    Ok(())
}

fn every_operation_by_the_processor<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    every_operation(t, w, Kind::Plain)
}

fn every_operation_declared<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    every_operation(t, w, Kind::Declared)
}

fn long_vectors<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    for kind in Kind::ALL {
        // Some fabrics take one element at a time.
        let count = if matches!(kind, Kind::Declared(_)) { 1100 } else { 20_000 };
        for (element, op) in [
            (AtomicType::U64, AtomicOp::Add),
            (AtomicType::I32, AtomicOp::CompareSwap),
            (AtomicType::F64, AtomicOp::Read),
        ] {
            Row::new(element, op, count).check(t, w, w.next(), kind)?;
        }
    }
    Ok(())
}

fn bad_atomics_change_nothing<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    let add = Atomic::new(AtomicOp::Add, 1u64);
    for kind in Kind::ALL {
        let target = kind.expose(t, w, &[0; 64], AtomicType::U64, &[AtomicOp::Add])?;
        let at = |offset| target.at(w.next(), offset);
        assert_fails(t.fetch::<u64>(at(4), add), ErrorKind::Misaligned);
        assert_fails(t.fetch::<f32>(at(0), Atomic::new(AtomicOp::Xor, 1f32)), ErrorKind::Invalid);
        if matches!(kind, Kind::Declared(_)) {
            assert_fails(t.fetch_add(at(0), 1u32), ErrorKind::Denied);
            assert_fails(t.compare_swap(at(0), 0u64, 1), ErrorKind::Denied);
        }
        let three = AtomicVector::new(AtomicOp::Add, &[1u64; 3]);
        for (offset, vector, results, kind) in [
            (48, three, 24, ErrorKind::OutOfBounds),
            (4, three, 24, ErrorKind::Misaligned),
            (0, three, 23, ErrorKind::OutOfBounds),
            (0, AtomicVector { count: 4, ..three }, 32, ErrorKind::Invalid),
        ] {
            let results = Some(vec![0; results].into());
            assert_fails(t.block_on(|t, n| t.atomic_vector(at(offset), vector, results, n)), kind);
        }
        let none = AtomicVector::new::<u64>(AtomicOp::Add, &[]);
        t.block_on(|t, notify| t.atomic_vector(at(64), none, None, notify))?;
        t.flush_wait(w.next())?;
        w.barrier(t)?;
        assert_eq!(target.region.to_vec()?, [0; 64]);
    }

    // The offset is aligned, but the region's first byte is not.
    for memory in Memory::ALL {
        let odd = memory.zeroed(t, 65)?.split_off(1)?;
        let target = w.share(t, t.job().expose(odd, Access::READ_WRITE)?)?;
        assert_fails(t.fetch::<u64>(target.at(w.next(), 0), add), ErrorKind::Misaligned);
        w.barrier(t)?;
    }
    Ok(())
}

fn contended<T: Transport>(t: &mut T, w: &World<T>) -> Checked {
    const EACH: u64 = 30;
    let total = EACH * u64::from(w.size());
    for kind in Kind::ALL {
        let ops = [AtomicOp::Add, AtomicOp::CompareSwap];
        let target = kind.expose(t, w, &[0; 24], AtomicType::U64, &ops)?;
        let (add, mut drawn, mut guess) =
            (Atomic::new(AtomicOp::Add, 1u64), [0; EACH as usize], 0u64);
        let owner_may = w.rank() == 0 && !target.region.handle().has_fabric_atomics();
        for (round, ticket) in drawn.iter_mut().enumerate() {
            *ticket = match owner_may && round % 2 == 0 {
                true => target.region.atomic::<u64>(0, add)?,
                false => t.fetch_add(target.at(0, 0), 1u64)?,
            };
            for _ in 0..20 {
                t.retry(|t| Ok(t.atomic(target.at(0, 8), add, Notify::None)?))?;
            }
            loop {
                let found = t.compare_swap(target.at(0, 16), guess, guess + 1)?;
                if std::mem::replace(&mut guess, found) == found {
                    break;
                }
            }
        }
        t.flush_wait(0.into())?;
        let mut all = w.gather(t, drawn)?.concat();
        all.sort_unstable();
        assert!(all.into_iter().eq(0..total), "{kind:?}: two ranks fetched the same value");
        if w.rank() == 0 {
            let expected = [total, total * 20, total];
            assert_eq!(target.region.to_vec()?, bytemuck::bytes_of(&expected), "{kind:?}");
        }
    }
    Ok(())
}
