//! One process's counters, on their way into the profile.

use foldhash::HashMap;

use crate::profile::{Counter, CounterKind, CounterSample, Id, Process, Record};
use crate::runtime::{CounterKey, CounterValue};
use crate::symbolize::Batch;

struct CounterState {
    id: Option<Id<Counter>>,
    latest: CounterValue,
    /// The events of this interval.
    events: i64,
    /// Whether `latest` is from the reader that will give the next value.
    is_continuous: bool,
}

#[derive(Default)]
pub struct CounterTracker {
    counters: Vec<CounterState>,
    indexes: HashMap<CounterKey, usize>,
}

impl CounterTracker {
    /// The events before a counter's first value are left out.
    pub fn measure(&mut self, latest: CounterValue) {
        let index = *self.indexes.entry(latest.get_key()).or_insert(self.counters.len());
        let Some(known) = self.counters.get_mut(index) else {
            return self.counters.push(CounterState {
                id: None,
                latest,
                events: 0,
                is_continuous: true,
            });
        };
        if std::mem::replace(&mut known.is_continuous, true) {
            known.events = known.events.wrapping_add(latest.value.wrapping_sub(known.latest.value));
        }
        known.latest = latest;
    }

    /// For a counter that began at zero.
    pub fn measure_all(&mut self, latest: CounterValue) {
        if !self.indexes.contains_key(&latest.get_key()) {
            self.measure(CounterValue { value: 0, ..latest });
        }
        self.measure(latest);
    }

    /// One of the operating system's accounts.
    pub fn record_usage(&mut self, name: &'static str, nanos: u64) {
        let account =
            CounterValue::new(Counter::PROCESS, name, Counter::NANOS, CounterKind::Dynamic);
        self.measure_all(CounterValue { value: nanos as i64, ..account });
    }

    /// A runtime that is attached anew may count from zero again.
    pub fn change_runtime(&mut self) {
        let of_runtime =
            self.counters.iter_mut().filter(|counter| counter.latest.group != Counter::PROCESS);
        of_runtime.for_each(|known| known.is_continuous = false);
    }

    pub fn begin_interval(&mut self) {
        self.counters.iter_mut().for_each(|known| (known.id, known.events) = (None, 0));
    }

    pub fn record_values(&mut self, process: Id<Process>, micros: u64, batch: &mut Batch) {
        for CounterState { id, latest, events, .. } in &mut self.counters {
            let CounterValue { group, name, unit, kind, method, value } = *latest;
            let counter = *id.get_or_insert_with(|| {
                let [group, name, unit] = [group, name, unit].map(str::to_owned);
                let method = method.map(str::to_owned);
                let counter = Counter { process, group, name, unit, kind, method };
                batch.records.push(Record::Counter(counter));
                batch.numbers.allocate_counter()
            });
            let value = if kind == CounterKind::Dynamic { *events } else { value };
            batch.records.push(Record::Reading(CounterSample { counter, micros, value }));
        }
    }
}
