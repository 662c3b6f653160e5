//! Arranges results as tables and plots show them: by test, then by back end, then by size.

use std::collections::{BTreeMap, BTreeSet};

use super::{Entry, Results, push_new};

/// The results of one test that belong in one table.
pub(crate) struct Group<'a> {
    pub test: &'a str,
    /// The number of ranks, and the options that all its series share.
    pub conditions: String,
    pub series: Vec<Series<'a>>,
}

/// One back end's results under one set of options.
pub(crate) struct Series<'a> {
    pub label: String,
    pub points: BTreeMap<usize, &'a Entry>,
    source: &'a str,
    first: &'a Entry,
}

impl<'a> Series<'a> {
    /// Any of its results, for what they have in common.
    pub(crate) fn sample(&self) -> &'a Entry {
        self.first
    }

    fn takes(&self, source: &str, entry: &Entry) -> bool {
        (self.source, &self.first.wiring, &self.first.variant)
            == (source, &entry.wiring, &entry.variant)
            && !self.points.contains_key(&entry.bytes)
    }
}

impl<'a> Group<'a> {
    pub(crate) fn sizes(&self) -> BTreeSet<usize> {
        self.series.iter().flat_map(|series| series.points.keys().copied()).collect()
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = &'a Entry> {
        self.series.iter().flat_map(|series| series.points.values().copied())
    }

    /// The fastest series at a size, and how many times as long the next one takes.
    pub(crate) fn winner(&self, bytes: usize) -> Option<(&Series<'a>, f64)> {
        let mut rivals: Vec<_> =
            self.series.iter().filter_map(|it| Some((it, it.points.get(&bytes)?.usec))).collect();
        rivals.sort_by(|a, b| a.1.total_cmp(&b.1));
        rivals.first_chunk().map(|[best, next]| (best.0, next.1 / best.1))
    }

    /// A warning, if its series did not all run on the same wire.
    pub(crate) fn unequal_wires(&self) -> Option<String> {
        let known = self
            .series
            .iter()
            .map(|it| (&it.label, &it.first.wiring.wire))
            .filter(|it| !it.1.is_empty());
        let mut wires = BTreeMap::<_, Vec<&str>>::new();
        known.for_each(|(label, wire)| wires.entry(wire).or_default().push(label));
        let parts: Vec<_> =
            wires.iter().map(|(wire, who)| format!("{wire} ({})", who.join(", "))).collect();
        (parts.len() > 1).then(|| format!("These ran on different wires: {}.", parts.join("; ")))
    }

    /// Names each series by what sets it apart from the others.
    fn name_series(&mut self) {
        let phrases: Vec<_> = self.series.iter().map(|it| it.first.variant.phrases()).collect();
        let mut shared = common(phrases.iter().filter(|phrases| !phrases.is_empty()).cloned());
        for (series, phrases) in self.series.iter_mut().zip(phrases) {
            let own = phrases.into_iter().filter(|phrase| !shared.contains(phrase));
            series.label =
                own.fold(series.first.wiring.label(), |label, it| format!("{label}, {it}"));
        }
        self.tell_apart(|_, series| {
            Some(series.source.into()).filter(|name: &String| !name.is_empty())
        });
        self.tell_apart(|index, _| Some((index + 1).to_string()));
        let ranks = self.series[0].first.wiring.ranks;
        shared.insert(0, format!("{ranks} rank{}", if ranks == 1 { "" } else { "s" }));
        self.conditions = shared.join(", ");
    }

    fn tell_apart(&mut self, mark: impl Fn(usize, &Series<'_>) -> Option<String>) {
        let labels: Vec<_> = self.series.iter().map(|series| series.label.clone()).collect();
        for (index, series) in self.series.iter_mut().enumerate() {
            if labels.iter().filter(|&label| *label == series.label).count() > 1
                && let Some(mark) = mark(index, series)
            {
                series.label += &format!(" ({mark})");
            }
        }
    }
}

/// Groups results, each given with the name of the file that it came from.
pub(crate) fn group<'a>(
    entries: impl Iterator<Item = (&'a str, &'a Entry)> + Clone,
) -> Vec<Group<'a>> {
    let kind = |entry: &'a Entry| (entry.test.as_str(), entry.wiring.ranks, &entry.variant.layout);
    let mut kinds = Vec::new();
    entries.clone().for_each(|(_, entry)| push_new(&mut kinds, kind(entry)));
    let groups = kinds.into_iter().map(|wanted| {
        let mut series = Vec::<Series<'_>>::new();
        for (source, entry) in entries.clone().filter(|(_, entry)| kind(entry) == wanted) {
            match series.iter_mut().find(|series| series.takes(source, entry)) {
                Some(series) => drop(series.points.insert(entry.bytes, entry)),
                None => {
                    let points = [(entry.bytes, entry)].into();
                    series.push(Series { label: String::new(), points, source, first: entry });
                }
            }
        }
        let mut group = Group { test: wanted.0, conditions: String::new(), series };
        group.name_series();
        group
    });
    groups.collect()
}

/// The phrases that are in every list.
pub(crate) fn common(lists: impl Iterator<Item = Vec<String>>) -> Vec<String> {
    let both =
        |ours: Vec<_>, theirs: Vec<_>| ours.into_iter().filter(|it| theirs.contains(it)).collect();
    lists.reduce(both).unwrap_or_default()
}

/// The results of these files, each with its file's name.
pub(crate) fn sourced<'a>(
    files: &[(&'a str, &'a Results)],
) -> impl Iterator<Item = (&'a str, &'a Entry)> + Clone {
    files.iter().flat_map(|&(name, file)| file.results.iter().map(move |entry| (name, entry)))
}
