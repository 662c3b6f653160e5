//! Turns the rounds of one case into its result.

use crate::rank::Measurement;
use crate::results::{Entry, Variant, Wiring, quantile};
use crate::workload::{Case, Settings, Test};

/// `rounds` must not be empty.
pub(super) fn entry(
    case: Case,
    settings: &Settings,
    wiring: Wiring,
    rounds: &[Measurement],
) -> Entry {
    let all =
        |of: fn(&Measurement) -> &[f64]| rounds.iter().flat_map(of).copied().collect::<Vec<_>>();
    let (times, bare) = (all(|round| &round.usec), all(|round| &round.baseline_usec));
    let [q1, usec, q3] = [0.25, 0.5, 0.75].map(|share| quantile(&times, share));
    let last = &rounds[rounds.len() - 1];
    let rate = last.flows as f64 / usec;
    let only_if = |applies: bool, value: &dyn ToString| {
        if applies { value.to_string() } else { String::new() }
    };
    let is_atomic = matches!(
        case.test,
        Test::FetchAdd | Test::CompareSwap | Test::AtomicWrite | Test::AtomicRead
    );
    Entry {
        wiring,
        test: case.test.to_string(),
        bytes: case.bytes,
        usec: tidy(usec),
        verified: true,
        q1_usec: Some(tidy(q1)),
        q3_usec: Some(tidy(q3)),
        spread: Some(tidy((q3 - q1) / usec)),
        p99_usec: Some(tidy(quantile(&all(|round| std::slice::from_ref(&round.p99_usec)), 0.5))),
        mb_per_s: Some(tidy(rate * case.bytes as f64)),
        ops_per_s: Some(tidy(rate * 1e6)),
        iterations: rounds.iter().map(|round| round.iterations).sum(),
        protocol: last.protocol.clone(),
        emulated: last.emulated,
        paths: last.paths.clone(),
        baseline_usec: (!bare.is_empty()).then(|| tidy(quantile(&bare, 0.5))),
        no_baseline: last.no_baseline.clone(),
        variant: Variant {
            api: last.api.clone(),
            memory: settings.memory.to_string(),
            layout: only_if(case.test.is_typed(), &settings.layout),
            atomics: only_if(is_atomic, &settings.atomics),
            window: case.test.is_stream().then_some(settings.window),
            channels: settings.channels,
            threads: settings.threads,
            scalable: settings.scalable,
            bidirectional: settings.bidirectional,
            touch: settings.touch,
            no_coalesce: settings.no_coalesce,
            check: settings.check,
        },
    }
}

/// Five significant digits, which is more than any timing has.
fn tidy(value: f64) -> f64 {
    format!("{value:.4e}").parse().unwrap_or(value)
}
