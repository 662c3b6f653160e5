//! A client of the PMI-1 wire protocol, which MPICH's `mpiexec` and `srun --mpi=pmi2` serve.

use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use transport_core::{Error, Result, error};

use super::joining::{await_ranks, join_timeout};
use super::launcher::{ANSWER_TIME, Launcher, inherited_socket, number, send_all};
use super::pmi_reply::{PmiReply, chunk_value};

/// Keeps a whole request within Slurm's line of 1024 bytes, with the longest name and key.
const MAX_CHUNK: usize = 320;

pub(super) struct Client {
    place: (u32, u32),
    socket: BufReader<UnixStream>,
    line: Vec<u8>,
    store: String,
    chunk: usize,
    join_timeout: Duration,
}

impl Client {
    pub(super) fn connect() -> Result<Self> {
        let mut client = Client {
            place: (number("PMI_RANK")?, number("PMI_SIZE")?),
            socket: BufReader::new(inherited_socket("PMI_FD")?),
            line: Vec::new(),
            store: String::new(),
            chunk: MAX_CHUNK,
            join_timeout: join_timeout()?,
        };
        let patience = ANSWER_TIME.min(client.join_timeout);
        client.ask("init pmi_version=1 pmi_subversion=1", "response_to_init", patience)?;
        let maxes = client.ask("get_maxes", "maxes", patience)?;
        if let Ok(longest) = maxes.field("vallen_max")?.parse::<usize>() {
            client.chunk = (longest.saturating_sub(2) / 2).clamp(1, MAX_CHUNK);
        }
        client.store =
            client.ask("get_my_kvsname", "my_kvsname", patience)?.field("kvsname")?.into();
        Ok(client)
    }

    fn ask(&mut self, request: &str, reply: &str, patience: Duration) -> Result<PmiReply<'_>> {
        self.say(request)?;
        self.hear(reply, patience)
    }

    fn say(&self, request: &str) -> Result<()> {
        send_all(self.socket.get_ref(), format!("cmd={request}\n").as_bytes()).map_err(no_answer)
    }

    fn hear(&mut self, reply: &str, patience: Duration) -> Result<PmiReply<'_>> {
        self.line.clear();
        let mut read = || {
            // The socket may be shared with an MPI library, which expects no time limit on it.
            self.socket.get_ref().set_read_timeout(Some(patience))?;
            let mut bounded = self.socket.by_ref().take(PmiReply::MAX_LINE as u64 + 1);
            let read = bounded.read_until(b'\n', &mut self.line);
            self.socket.get_ref().set_read_timeout(None).and(read)
        };
        match read() {
            Ok(0) => Err(error!(Unavailable, "the launcher hung up on PMI_FD")),
            Ok(_) => PmiReply::parse(&self.line, reply),
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                Err(error!(TimedOut, "the launcher did not answer on PMI_FD within {patience:?}"))
            }
            Err(cause) => Err(no_answer(cause)),
        }
    }

    fn key(&self, round: u64, rank: u32, index: usize) -> String {
        format!("kvsname={} key=transport-{round}-{rank}-{index}", self.store)
    }

    fn put(&mut self, round: u64, bytes: &[u8]) -> Result<()> {
        let count = bytes.len().div_ceil(self.chunk).max(1);
        let mut chunks = bytes.chunks(self.chunk);
        for index in 0..count {
            let value = chunk_value(chunks.next().unwrap_or_default(), index + 1 < count);
            let request = format!("put {} value={value}", self.key(round, self.place.0, index));
            self.ask(&request, "put_result", self.join_timeout)?;
        }
        Ok(())
    }

    fn get(&mut self, round: u64, rank: u32) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for index in 0.. {
            let request = format!("get {}", self.key(round, rank, index));
            let (chunk, more) = self.ask(&request, "get_result", self.join_timeout)?.chunk()?;
            bytes.extend(chunk);
            if !more {
                break;
            }
        }
        Ok(bytes)
    }
}

fn no_answer(cause: io::Error) -> Error {
    error!(Unavailable, "the launcher does not answer on PMI_FD: {cause}")
}

impl Launcher for Client {
    fn place(&self) -> (u32, u32) {
        self.place
    }

    fn all_gather(&mut self, round: u64, mine: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.put(round, mine)?;
        self.say("barrier_in")?;
        await_ranks(self.join_timeout, |time| {
            let mut socket = [PollFd::new(self.socket.get_ref(), PollFlags::IN)];
            (poll(&mut socket, time.try_into().ok().as_ref()) == Ok(1)).then_some(())
        })?;
        self.hear("barrier_out", ANSWER_TIME)?;
        (0..self.place.1).map(|rank| self.get(round, rank)).collect()
    }

    fn finish(&mut self) {
        // An MPI library in this process may have said it already.
        let _ = self.ask("finalize", "finalize_ack", ANSWER_TIME);
    }
}
