//! Each counter's total.

use foldhash::HashMap;
use serde::Serialize;

use crate::profile::{Counter, CounterKind, Profile};

#[derive(Serialize)]
pub struct CounterTotal<'a> {
    pub group: &'a str,
    pub name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<&'a str>,
    pub kind: CounterKind,
    pub unit: &'a str,
    pub value: i64,
    /// The first reading, unless it is dynamic.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per_second: Option<f64>,
}

/// In the order of their definition, added up over the processes. Of merged captures of one process,
/// dynamic counters add up too, and static ones run from the first to the last.
pub fn sum_counters(profile: &Profile) -> Vec<CounterTotal<'_>> {
    let mut spans = vec![None; profile.counters.len()];
    for reading in &profile.readings {
        spans[reading.counter.index()].get_or_insert((reading.value, 0)).1 = reading.value;
    }
    let (mut totals, mut indexes, mut latest) =
        (Vec::new(), HashMap::default(), HashMap::default());
    for (Counter { process, group, name, unit, kind, method }, span) in
        profile.counters.values().zip(spans)
    {
        let Some((first, last)) = span.filter(|_| profile.includes_process(*process)) else {
            continue;
        };
        let index = *indexes.entry((group, name, method)).or_insert_with(|| {
            totals.push(CounterTotal {
                group,
                name,
                method: method.as_deref(),
                kind: *kind,
                unit,
                value: 0,
                before: None,
                per_second: None,
            });
            totals.len() - 1
        });
        let total = &mut totals[index];
        total.value = total.value.saturating_add(last);
        match kind {
            CounterKind::Dynamic => {
                total.per_second = Some(total.value as f64 / get_duration_seconds(profile))
            }
            CounterKind::Static | CounterKind::Level => {
                match latest.insert((index, profile.get_process_key(*process)), last) {
                    Some(earlier) => total.value = total.value.saturating_sub(earlier),
                    None => total.before = Some(total.before.unwrap_or(0).saturating_add(first)),
                }
            }
        }
    }
    totals
}

pub fn get_duration_seconds(profile: &Profile) -> f64 {
    profile.progress.micros as f64 / 1e6
}
