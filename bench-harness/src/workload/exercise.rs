//! What each rank gives to a collective test, and what it must get, whichever library runs it.

use transport::Endpoint;

use super::data::Pattern;
use super::{Case, Test};

/// The root of every collective that has one.
pub(crate) const ROOT: u32 = 0;

/// One rank's part in a collective at one size.
pub(crate) struct Exercise {
    pub case: Case,
    rank: u32,
    /// The lengths of the parts of its input, and of its output, each in rank order.
    pub sent: Vec<usize>,
    pub received: Vec<usize>,
    size: u32,
}

impl Exercise {
    pub(crate) fn new(case: Case, rank: u32, size: u32) -> Self {
        let (Case { test, bytes }, is_root) = (case, rank == ROOT);
        let chunk = (bytes / size as usize).max(1);
        let uneven = |index: u32| index as usize * chunk % (bytes + 1);
        let one_if = |applies: bool, len| vec![len; applies.into()];
        let each_if = |applies: bool, len: &dyn Fn(u32) -> usize| -> Vec<_> {
            (0..size).filter(|_| applies).map(len).collect()
        };
        let (sent, received) = match test {
            Test::Bcast => (one_if(is_root, bytes), one_if(!is_root, bytes)),
            Test::Alltoall => (each_if(true, &|_| bytes), each_if(true, &|_| bytes)),
            Test::Alltoallv => {
                let lens = each_if(true, &|peer| uneven(peer + rank));
                (lens.clone(), lens)
            }
            Test::Allgather => (vec![bytes], each_if(true, &|_| bytes)),
            Test::Allgatherv => (vec![uneven(rank)], each_if(true, &uneven)),
            Test::Gather => (vec![bytes], each_if(is_root, &|_| bytes)),
            Test::Gatherv => (vec![uneven(rank)], each_if(is_root, &uneven)),
            Test::Scatter => (each_if(is_root, &|_| bytes), vec![bytes]),
            Test::Allreduce => (vec![bytes], vec![bytes]),
            Test::Reduce => (vec![bytes], one_if(is_root, bytes)),
            _ => Default::default(),
        };
        Exercise { case, rank, sent, received, size }
    }

    pub(crate) fn input_len(&self) -> usize {
        self.sent.iter().sum()
    }

    pub(crate) fn output_len(&self) -> usize {
        self.received.iter().sum()
    }

    /// The bytes that `from` has in the `part`th part of its input.
    fn part(&self, pass: u64, from: u32, part: u32, len: usize) -> Vec<u8> {
        let mut bytes = Pattern::new(pass, Endpoint::from(from), true).varied(part).to_vec(len);
        if self.case.test.is_reduction() {
            // Whole numbers of 32 bits, whose sums are exact in any order.
            for word in bytes.as_chunks_mut().0 {
                *word = ((u64::from_le_bytes(*word) >> 32) as f64).to_ne_bytes();
            }
        }
        bytes
    }

    /// Writes this pass's input, and makes every byte of the output wrong. Returns the right ones.
    pub(crate) fn arm(&self, pass: u64, input: &mut [u8], output: &mut [u8]) -> Vec<u8> {
        let own = (0..).zip(&self.sent).map(|(part, &len)| self.part(pass, self.rank, part, len));
        input.copy_from_slice(&own.collect::<Vec<_>>().concat());
        let expected = self.expected(pass);
        output.iter_mut().zip(&expected).for_each(|(byte, right)| *byte = !right);
        expected
    }

    fn expected(&self, pass: u64) -> Vec<u8> {
        let test = self.case.test;
        if test.is_reduction() {
            let mut sums = vec![0.0; self.output_len() / size_of::<f64>()];
            for from in 0..self.size {
                let terms = self.part(pass, from, 0, self.output_len());
                let terms = terms.as_chunks().0.iter().map(|&term| f64::from_ne_bytes(term));
                sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
            }
            return sums.into_iter().flat_map(f64::to_ne_bytes).collect();
        }
        let is_personal = matches!(test, Test::Alltoall | Test::Alltoallv | Test::Scatter);
        let part = if is_personal { self.rank } else { 0 };
        let parts =
            (ROOT..).zip(&self.received).map(|(from, &len)| self.part(pass, from, part, len));
        parts.collect::<Vec<_>>().concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_vector_forms_count_as_mpibench_does() {
        let received = |test, bytes, rank| Exercise::new(Case { test, bytes }, rank, 4).received;
        assert_eq!(received(Test::Allgatherv, 64, 3), [0, 16, 32, 48]);
        assert_eq!(received(Test::Gatherv, 2, ROOT), [0, 1, 2, 0]);
        assert_eq!(received(Test::Alltoallv, 64, 3), [48, 64, 15, 31]);
        assert_eq!(received(Test::Alltoallv, 0, 1), [0; 4]);
    }
}
