//! The buffers that messages leave from and land in, and what is done to them on the way.

use transport::{
    Buffer, Job, MAX_IMMEDIATE, MAX_TAGGED_IMMEDIATE, Result, SharedBuffer, Source, Transport,
};

use super::data::{self, Guards, Pattern};
use super::{Memory, Setup};

/// The most long messages that one side has buffers for at once.
const DEPTH: usize = 4;
/// Shorter messages each get a posted receive, up to this many bytes in all.
const POSTED_BYTES: usize = 256 << 10;

/// What happens to each message's bytes, apart from being moved.
#[derive(Clone, Copy)]
enum Handling {
    Plain,
    Touch,
    Check { pattern: Pattern, seen: usize },
}

impl Handling {
    fn timed(touch: bool) -> Self {
        if touch { Handling::Touch } else { Handling::Plain }
    }
}

/// Short messages each get data of their own, which proves their order too. Long ones of a window
/// may share a buffer, and may complete in any order.
pub(super) fn nth(pattern: Pattern, index: usize, len: usize) -> Pattern {
    pattern.varied(if len <= MAX_TAGGED_IMMEDIATE { index } else { 0 })
}

/// Buffers of one length for the messages of one turn. The last one returned is used next.
struct Pool {
    len: usize,
    free: Vec<Buffer>,
    guards: Vec<Guards>,
    touch: bool,
    handling: Handling,
}

impl Pool {
    fn new<T: Transport>(setup: &mut Setup<'_, T>, len: usize, count: usize) -> Result<Self> {
        let buffers = (0..count).map(|_| setup.allocate(len)).collect::<Result<Vec<_>>>()?;
        let (free, guards) = buffers.into_iter().unzip();
        let touch = setup.settings.touch;
        Ok(Pool { len, free, guards, touch, handling: Handling::timed(touch) })
    }

    /// Ends a checked pass, in which `expected` messages must have gone through.
    fn verify(&mut self, expected: usize) -> Result<()> {
        let handling = std::mem::replace(&mut self.handling, Handling::timed(self.touch));
        match handling {
            Handling::Check { seen, .. } if seen != expected => {
                Err(data::wrong(format_args!("{seen} messages passed, not {expected}")))
            }
            _ => self.guards.iter().try_for_each(Guards::verify),
        }
    }
}

/// What a side sends in each turn: `count` messages of one length.
pub(super) struct Outbox {
    pub count: usize,
    pool: Pool,
    /// Feeds a whole window of long messages, unless each must be written first.
    shared: Option<SharedBuffer>,
    memory: Memory,
}

impl Outbox {
    pub(super) fn new<T: Transport>(
        setup: &mut Setup<'_, T>,
        len: usize,
        count: usize,
    ) -> Result<Self> {
        let long = len > MAX_IMMEDIATE;
        let shares = long && count > 1 && !setup.settings.touch;
        let mut pool = Pool::new(setup, len, if long && !shares { count.min(DEPTH) } else { 1 })?;
        let shared = pool.free.pop_if(|_| shares).map(Buffer::freeze);
        Ok(Outbox { count, pool, shared, memory: setup.settings.memory })
    }

    /// The length of each message.
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.pool.len
    }

    pub(super) fn arm(&mut self, job: &Job, pattern: Pattern) -> Result<()> {
        self.pool.handling = Handling::Check { pattern, seen: 0 };
        if let Some(shared) = &mut self.shared {
            // Earlier sends may still hold the old one.
            let (mut fresh, guards) = data::allocate(job, self.memory, self.pool.len)?;
            nth(pattern, 0, fresh.len()).write(&mut fresh);
            (*shared, self.pool.guards) = (fresh.freeze(), vec![guards]);
        }
        Ok(())
    }

    pub(super) fn verify(&mut self) -> Result<()> {
        self.pool.verify(0)
    }

    #[inline]
    fn write(handling: Handling, index: usize, bytes: &mut [u8]) {
        match handling {
            Handling::Plain => {}
            Handling::Touch => data::touch_to_send(bytes),
            Handling::Check { pattern, .. } => nth(pattern, index, bytes.len()).write(bytes),
        }
    }

    /// The bytes of a turn's message `index`, for a call that copies them.
    #[inline]
    pub(super) fn borrow(&mut self, index: usize) -> &[u8] {
        let bytes = &mut self.pool.free[0];
        Self::write(self.pool.handling, index, bytes);
        bytes
    }

    /// Shows `copy` the turn's messages from number `sent` on, and counts those that it takes.
    #[inline]
    pub(super) fn for_each(
        &mut self,
        sent: &mut usize,
        mut copy: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let (bytes, handling) = (&mut *self.pool.free[0], self.pool.handling);
        for index in *sent..self.count {
            Self::write(handling, index, bytes);
            copy(bytes).inspect_err(|_| *sent = index)?;
        }
        *sent = self.count;
        Ok(())
    }

    /// A source for a turn's message `index`, or `None` until one is [returned](Self::restore).
    #[inline]
    pub(super) fn lend(&mut self, index: usize) -> Option<Source> {
        if let Some(shared) = &self.shared {
            return Some(shared.clone().into());
        }
        let mut buffer = self.pool.free.pop()?;
        Self::write(self.pool.handling, index, &mut buffer);
        Some(buffer.into())
    }

    #[inline]
    pub(super) fn restore(&mut self, buffer: Option<Buffer>) {
        self.pool.free.extend(buffer);
    }
}

/// Where a side receives in each turn: `count` messages of one length.
pub(super) struct Inbox {
    pub count: usize,
    pool: Pool,
}

impl Inbox {
    pub(super) fn new<T: Transport>(
        setup: &mut Setup<'_, T>,
        len: usize,
        count: usize,
        posts: bool,
    ) -> Result<Self> {
        let depth = if posts { DEPTH.max(POSTED_BYTES / len.max(64)) } else { DEPTH };
        Ok(Inbox { count, pool: Pool::new(setup, len, 1 + count.min(depth))? })
    }

    pub(super) fn arm(&mut self, pattern: Pattern) {
        self.pool.handling = Handling::Check { pattern, seen: 0 };
        self.pool.free.iter_mut().for_each(|buffer| nth(pattern, 0, buffer.len()).spoil(buffer));
    }

    pub(super) fn verify(&mut self) -> Result<()> {
        self.pool.verify(self.count)
    }

    #[inline]
    pub(super) fn lend(&mut self) -> Option<Buffer> {
        if self.pool.free.len() > 1 { self.pool.free.pop() } else { None }
    }

    /// Takes back a buffer in which a message of `len` bytes has landed.
    #[inline(always)]
    pub(super) fn landed(&mut self, buffer: &mut Option<Buffer>, len: usize) -> Result<()> {
        let place = self.pool.free.push_mut(buffer.take().unwrap_or_default());
        Self::read(&mut self.pool.handling, place, len)
    }

    /// Copies a payload that came in place to the one buffer that is never lent.
    #[inline]
    pub(super) fn copy_in(&mut self, payload: &[u8]) -> Result<()> {
        let buffer = &mut self.pool.free[0];
        if payload.len() == buffer.len() {
            buffer.copy_from_slice(payload);
        }
        Self::read(&mut self.pool.handling, buffer, payload.len())
    }

    #[inline]
    fn read(handling: &mut Handling, bytes: &mut [u8], len: usize) -> Result<()> {
        match handling {
            Handling::Plain if len == bytes.len() => Ok(()),
            _ => Self::inspect(handling, bytes, len),
        }
    }

    #[inline(never)]
    fn inspect(handling: &mut Handling, bytes: &mut [u8], len: usize) -> Result<()> {
        if len != bytes.len() {
            return Err(data::wrong(format_args!("{len} bytes came, not {}", bytes.len())));
        }
        let Handling::Check { pattern, seen } = handling else {
            data::touch_received(bytes);
            return Ok(());
        };
        nth(*pattern, *seen, len).verify(bytes)?;
        *seen += 1;
        nth(*pattern, *seen, len).spoil(bytes);
        Ok(())
    }
}

/// A side's two boxes. The leader sends a window; the follower answers it with one message.
/// `posts` says that receives take their buffers before the messages come.
pub(super) fn boxes<T: Transport>(
    setup: &mut Setup<'_, T>,
    leads: bool,
    posts: bool,
) -> Result<(Outbox, Inbox)> {
    let (len, streams) = (setup.case.bytes, setup.case.test.is_stream());
    let (window, answer) =
        if streams { ((len, setup.settings.window), (1, 1)) } else { ((len, 1), (len, 1)) };
    let (sent, received) = if leads { (window, answer) } else { (answer, window) };
    Ok((Outbox::new(setup, sent.0, sent.1)?, Inbox::new(setup, received.0, received.1, posts)?))
}
