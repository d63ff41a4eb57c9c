//! Changes in the counters: events by their rate, and sizes by their last value.

use super::noise::{Estimate, Intervals, SLICES};
use super::row::{Change, Row, Subject};
use crate::analysis::interner::Interner;
use crate::analysis::summary::{CounterTotal, sum_counters};
use crate::profile::{Counter, CounterKind, Profile};

/// A slice is never shorter than the time between readings, or slices would only seem to agree.
const SHORTEST_SLICE_MICROS: u64 = 700_000;

pub fn compare<'a>(profiles: [&'a Profile; 2]) -> Vec<Row<'a>> {
    let totals = profiles.map(sum_counters);
    let key =
        |total: &CounterTotal<'a>| (total.group, total.name, total.method, total.unit, total.kind);
    let mut keys = Interner::default();
    totals.iter().flatten().for_each(|total| _ = keys.intern(key(total)));
    let intervals = Intervals::for_rows(keys.values.len());
    let series = profiles.map(Profile::build_time_series);

    let row = |requested @ (group, name, method, unit, kind)| {
        let values = totals.each_ref().map(|values| {
            values.iter().find(|total| key(total) == requested).map_or(0, |total| total.value)
        });
        let change = if kind != CounterKind::Dynamic {
            Change::new(values[0] as f64, values[1] as f64, None)
        } else {
            let [before, after] = [0, 1].map(|side| {
                let parts = profiles[side].counters.values().zip(&series[side]);
                let parts: Vec<_> = parts
                    .filter(|(counter, _)| {
                        (&*counter.group, &*counter.name, counter.method.as_deref())
                            == (group, name, method)
                    })
                    .collect();
                compute_rate(profiles[side], |micros| {
                    parts.iter().map(|part| part.1.interpolate_at(micros) as f64).sum()
                })
            });
            let seconds = profiles.map(|profile| profile.progress.micros.max(1) as f64 / 1e6);
            let pooled = (values[0] as f64 + values[1] as f64).abs() / (seconds[0] + seconds[1]);
            let poisson = pooled * (1.0 / seconds[0] + 1.0 / seconds[1]);
            let independent = if unit == Counter::COUNT { poisson } else { 0.0 };
            Change::new(
                before.value,
                after.value,
                intervals.compute_margin(before, after, independent),
            )
        };
        Row { subject: Subject::Counter { group, name, method, unit, kind }, samples: None, change }
    };
    keys.values.into_iter().map(row).collect()
}

/// Per second.
fn compute_rate(profile: &Profile, value_at: impl Fn(u64) -> f64) -> Estimate {
    let micros = profile.progress.micros;
    let slices = (micros / SHORTEST_SLICE_MICROS).clamp(1, SLICES as u64);
    let value = |slice| match slice {
        0 => 0.0,
        _ if slice == slices => value_at(micros),
        _ => value_at(micros / slices * slice),
    };
    let seconds = micros as f64 / 1e6 / slices as f64;
    Estimate::from_slices((0..slices).map(|slice| (value(slice + 1) - value(slice), seconds)))
}
