//! What a reader of the figures must know: what is missing, and why.

use super::{Results, push_new};
use crate::cli::sizes::show_size;

impl Results {
    /// A sentence for each thing that did not run.
    pub(crate) fn remarks(&self) -> Vec<String> {
        let skipped = self
            .skipped
            .iter()
            .map(|it| (("Skipped", &it.reason, it.backend.clone()), (&*it.test, it.bytes)));
        let bare = self.results.iter().filter_map(|it| {
            Some((
                ("No baseline for", it.no_baseline.as_ref()?, it.wiring.label()),
                (&*it.test, it.bytes),
            ))
        });
        let by_backend = gather(skipped.chain(bare)).into_iter();
        let alike = gather(
            by_backend.map(|((what, reason, backend), cases)| ((what, reason, cases), backend)),
        );
        let missing = alike.into_iter().map(|((what, reason, cases), backends)| {
            let (mut tests, mut sizes) = (Vec::new(), Vec::new());
            for (test, bytes) in cases {
                push_new(&mut tests, test);
                push_new(&mut sizes, show_size(bytes));
            }
            let [tests, sizes, backends] =
                [tests.join(", "), sizes.join(", "), backends.join(", ")];
            format!("{what} {tests} ({sizes} bytes) on {backends}: {reason}.")
        });
        let failed =
            self.failures.iter().map(|it| format!("{} failed: {}.", it.backend, it.message));
        let interrupted = self
            .interrupted
            .then(|| "The run was interrupted: these are the results so far.".into());
        missing.chain(failed).chain(interrupted).collect()
    }
}

/// The values of each key, in the order in which the keys first come.
fn gather<K: PartialEq, V>(pairs: impl Iterator<Item = (K, V)>) -> Vec<(K, Vec<V>)> {
    let mut gathered = Vec::<(K, Vec<V>)>::new();
    for (key, value) in pairs {
        match gathered.iter_mut().find(|(other, _)| *other == key) {
            Some((_, values)) => values.push(value),
            None => gathered.push((key, vec![value])),
        }
    }
    gathered
}
