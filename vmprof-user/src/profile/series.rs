//! A counter's readings as a function of time.

use super::{CounterKind, Profile};

pub struct CounterTimeSeries {
    pub kind: CounterKind,
    /// Microseconds and value, in the order of time.
    pub points: Vec<(u64, i64)>,
}

impl CounterTimeSeries {
    /// The times of the first and last readings.
    pub fn get_span(&self) -> Option<(u64, u64)> {
        Some((self.points.first()?.0, self.points.last()?.0))
    }

    /// Interpolated between readings.
    pub fn interpolate_at(&self, micros: u64) -> i64 {
        let next = self.points.partition_point(|&(time, _)| time <= micros);
        match (self.points[..next].last(), self.points.get(next)) {
            (Some(&(start, before)), Some(&(end, after))) => {
                let part = (micros - start) as f64 / (end - start) as f64;
                before.saturating_add((after.saturating_sub(before) as f64 * part).round() as i64)
            }
            (Some(&(_, last)), None) => last,
            (None, Some(&(_, first))) if self.kind != CounterKind::Dynamic => first,
            (None, _) => 0,
        }
    }
}

impl Profile {
    /// One for each counter.
    pub fn build_time_series(&self) -> Vec<CounterTimeSeries> {
        let mut all: Vec<_> = self
            .counters
            .values()
            .map(|counter| CounterTimeSeries { kind: counter.kind, points: Vec::new() })
            .collect();
        for reading in &self.readings {
            all[reading.counter.index()].points.push((reading.micros, reading.value));
        }
        all.iter_mut().for_each(|series| series.points.sort_by_key(|&(micros, _)| micros));
        all
    }
}
