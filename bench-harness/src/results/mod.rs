//! The results file, format 1. Fields may be added, with defaults; none may change its meaning.

mod machine;
mod osu;
mod read;
mod remarks;
mod series;

use serde::{Deserialize, Serialize};
use transport::driver::FabricInfo;

pub(crate) use machine::Machine;
pub(crate) use read::read;
pub(crate) use series::{Group, Series, common, group, sourced};

pub(crate) const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Results {
    pub format: u32,
    pub machine: Machine,
    pub results: Vec<Entry>,
    #[serde(default)]
    pub skipped: Vec<Skipped>,
    #[serde(default)]
    pub failures: Vec<Failure>,
    #[serde(default)]
    pub interrupted: bool,
}

/// One test at one size on one back end.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Entry {
    #[serde(flatten)]
    pub wiring: Wiring,
    pub test: String,
    pub bytes: usize,
    /// The median time of one operation.
    pub usec: f64,
    pub verified: bool,
    pub q1_usec: Option<f64>,
    pub q3_usec: Option<f64>,
    /// The distance between the quartiles, as a share of the median.
    pub spread: Option<f64>,
    pub p99_usec: Option<f64>,
    /// Of all pairs, channels and directions together.
    pub mb_per_s: Option<f64>,
    pub ops_per_s: Option<f64>,
    #[serde(default)]
    pub iterations: u64,
    #[serde(default)]
    pub protocol: String,
    #[serde(default)]
    pub emulated: bool,
    /// On `pami`, which operations went through PAMI's and which went beneath.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub paths: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline_usec: Option<f64>,
    /// Why there is no baseline, if one was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_baseline: Option<String>,
    #[serde(flatten)]
    pub variant: Variant,
}

impl Entry {
    pub(crate) fn bandwidth(&self) -> f64 {
        self.mb_per_s.unwrap_or(self.bytes as f64 / self.usec)
    }
}

/// What a result ran on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Wiring {
    pub backend: String,
    #[serde(default)]
    pub provider: String,
    #[serde(default)]
    pub library: String,
    #[serde(default)]
    pub wire: String,
    #[serde(default)]
    pub device: String,
    pub ranks: u32,
}

impl Wiring {
    pub(crate) fn of(info: &FabricInfo, ranks: u32) -> Self {
        let FabricInfo { backend, provider, library, wire, device, .. } = info.clone();
        Wiring { backend, provider, library, wire, device, ranks }
    }

    /// The back end and its provider, as `--backend` takes them.
    pub(crate) fn label(&self) -> String {
        match &self.provider {
            // Shared memory has no other provider to tell it from.
            provider if ["", "memfd", &self.backend].contains(&&**provider) => self.backend.clone(),
            provider => format!("{}:{provider}", self.backend),
        }
    }

    /// The wire and its device.
    pub(crate) fn medium(&self) -> String {
        if self.device.is_empty() {
            self.wire.clone()
        } else {
            format!("{} on {}", self.wire, self.device)
        }
    }
}

/// The options that a result ran with. Those that do not bear on its test are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Variant {
    pub api: String,
    pub memory: String,
    pub layout: String,
    pub atomics: String,
    pub window: Option<usize>,
    pub channels: u16,
    pub threads: bool,
    pub scalable: bool,
    pub bidirectional: bool,
    pub touch: bool,
    pub no_coalesce: bool,
    pub check: bool,
}

impl Variant {
    /// A phrase for each option that is set.
    pub(crate) fn phrases(&self) -> Vec<String> {
        let named = [
            (&self.api, "API"),
            (&self.memory, "memory"),
            (&self.layout, "layout"),
            (&self.atomics, "atomics"),
        ];
        let flags = [
            (self.threads, "a thread each"),
            (self.scalable, "scalable endpoint"),
            (self.bidirectional, "both ways"),
            (self.touch, "data touched"),
            (self.no_coalesce, "no coalescing"),
            (self.check, "every iteration checked"),
        ];
        let named = named.iter().filter(|(value, _)| !value.is_empty());
        (named.map(|(value, noun)| format!("{value} {noun}")))
            .chain(self.window.map(|window| format!("window of {window}")))
            .chain((self.channels > 1).then(|| format!("{} channels", self.channels)))
            .chain(flags.iter().filter(|(set, _)| *set).map(|(_, phrase)| phrase.to_string()))
            .collect()
    }
}

/// A test that could not run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Skipped {
    pub backend: String,
    pub test: String,
    pub bytes: usize,
    pub reason: String,
}

/// A back end whose job failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub backend: String,
    pub message: String,
}

/// Appends `item` unless it is there already.
pub(crate) fn push_new<V: PartialEq>(list: &mut Vec<V>, item: V) {
    if !list.contains(&item) {
        list.push(item);
    }
}

/// The value below which a `share` of the samples lie, interpolated. There must be a sample.
pub(crate) fn quantile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let position = (sorted.len() - 1) as f64 * share;
    let (below, above) = (sorted[position.floor() as usize], sorted[position.ceil() as usize]);
    below + (above - below) * position.fract()
}

#[cfg(test)]
mod tests {
    use super::quantile;

    #[test]
    fn quantiles_interpolate() {
        assert_eq!(
            [0.0, 0.25, 0.5, 1.0].map(|q| quantile(&[4.0, 1.0, 3.0, 2.0], q)),
            [1.0, 1.75, 2.5, 4.0]
        );
        assert_eq!(quantile(&[7.0], 0.99), 7.0);
    }
}
