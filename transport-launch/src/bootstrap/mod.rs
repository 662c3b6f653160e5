//! A rank's number, the job's size, and an all-gather with which to start.

mod joining;
mod launcher;
pub(crate) mod local;
mod pmi;
pub(crate) mod pmi_reply;
mod pmix;
pub(crate) mod survival;

use bytemuck::Pod;
use transport_core::{Error, ErrorKind, Result, error};

pub use launcher::announced_size;

/// How much of one rank's error the others are told.
const SHARED_TEXT: usize = 768;

type AllGather<'a> = Box<dyn FnMut(&[u8]) -> Result<Vec<Vec<u8>>> + 'a>;

/// The means to start one job. A process may make any number, in the same order on every rank.
pub struct Bootstrap<'a> {
    rank: u32,
    size: u32,
    all_gather: AllGather<'a>,
}

impl<'a> Bootstrap<'a> {
    /// Joins whichever launcher started this process, or makes a job of one if none did.
    ///
    /// Other threads that call this wait until the value is dropped, so that two jobs never mix
    /// their all-gathers.
    ///
    /// # Errors
    /// If a launcher announces itself but does not answer.
    pub fn from_launcher() -> Result<Self> {
        Ok(launcher::bootstrap()?.unwrap_or_else(Self::alone))
    }

    /// A job of one, whatever started this process.
    pub fn alone() -> Self {
        Bootstrap { rank: 0, size: 1, all_gather: Box::new(|mine| Ok(vec![mine.to_vec()])) }
    }

    /// Uses the caller's all-gather, which returns every rank's bytes in the order of the ranks.
    ///
    /// # Errors
    /// If `rank` is not below `size`.
    pub fn new(
        rank: u32,
        size: u32,
        all_gather: impl FnMut(&[u8]) -> Result<Vec<Vec<u8>>> + 'a,
    ) -> Result<Self> {
        if rank >= size {
            return Err(error!(Invalid, "a job of {size} has no rank {rank}: ranks count from 0"));
        }
        Ok(Bootstrap { rank, size, all_gather: Box::new(all_gather) })
    }

    /// This process's rank.
    pub fn rank(&self) -> u32 {
        self.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> u32 {
        self.size
    }

    /// Waits for every rank to call this, and returns the bytes of each.
    ///
    /// # Errors
    /// If a rank or the launcher has gone, or the result is not that of an all-gather.
    pub fn all_gather(&mut self, mine: &[u8]) -> Result<Vec<Vec<u8>>> {
        let (rank, size) = (self.rank, self.size);
        let all = (self.all_gather)(mine)?;
        if all.len() != size as usize {
            let parts = all.len();
            return Err(error!(Invalid, "the all-gather gave {parts} parts for {size} ranks"));
        }
        if all[rank as usize] != mine {
            return Err(error!(Invalid, "the all-gather's part {rank} is not rank {rank}'s bytes"));
        }
        Ok(all)
    }

    /// Makes one rank's failure everyone's.
    ///
    /// # Errors
    /// This rank's own error, or else that of the first rank that has one.
    pub fn agree<T>(&mut self, outcome: Result<T>) -> Result<T> {
        self.exchange(outcome.as_ref().map(|_| ()).map_err(Error::clone))?;
        outcome
    }

    /// Like [`agree`](Self::agree), and checks that all ranks chose the same `subject`.
    ///
    /// # Errors
    /// Also [`ErrorKind::Mismatch`], with two choices that differ.
    pub fn agree_on(&mut self, subject: &str, choice: Result<String>) -> Result<()> {
        let digest = choice.clone().map(|text| hmac_sha256::Hash::hash(text.as_bytes()));
        let digests = self.exchange(digest)?;
        let Some(other) = digests.iter().position(|digest| *digest != digests[0]) else {
            return Ok(());
        };
        let choices = self.gather_text(&choice?)?;
        let (first, second) = (&choices[0], &choices[other]);
        Err(error!(Mismatch, "rank 0 chose the {subject} {first}, but rank {other} chose {second}"))
    }

    /// Gathers a value from each rank, or fails on all if one has an error in its place.
    ///
    /// All ranks give equally many bytes, which is all that some users' all-gathers can take.
    pub(crate) fn exchange<T: Pod>(&mut self, mine: Result<T>) -> Result<Vec<T>> {
        let value = mine.clone().unwrap_or(T::zeroed());
        let part = [&[u8::from(mine.is_err())], bytemuck::bytes_of(&value)].concat();
        let parts = self.all_gather(&part).map_err(|error| mine.clone().err().unwrap_or(error))?;
        if let Some(rank) = parts.iter().position(|other| other.len() != part.len()) {
            return Err(error!(
                Mismatch,
                "rank {rank} is at another step of start-up, or runs another version of transport"
            ));
        }
        let Some(failed) = parts.iter().position(|part| part[0] != 0) else {
            return Ok(parts.iter().map(|part| bytemuck::pod_read_unaligned(&part[1..])).collect());
        };
        let texts = self.gather_text(&mine.clone().err().map_or(String::new(), |e| e.to_string()));
        mine?;
        let message = format!("rank {failed} could not start: {}", texts?[failed]);
        Err(Error::new(ErrorKind::PeerFailed { rank: failed as u32 }, message))
    }

    fn gather_text(&mut self, text: &str) -> Result<Vec<String>> {
        let mut padded = text.as_bytes().to_vec();
        padded.resize(SHARED_TEXT, 0);
        let unpad = |part: &Vec<u8>| String::from_utf8_lossy(part).trim_end_matches('\0').into();
        Ok(self.all_gather(&padded)?.iter().map(unpad).collect())
    }
}
