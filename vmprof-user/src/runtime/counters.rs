//! What a runtime counts.

use crate::profile::{Counter, CounterKind};

/// Counting that takes milliseconds, and so is done on a thread of its own.
pub type CodeStatsJob = Box<dyn FnOnce() -> Vec<CounterValue> + Send>;

#[derive(Clone, Copy)]
pub struct CounterValue {
    pub group: &'static str,
    pub name: &'static str,
    pub unit: &'static str,
    pub kind: CounterKind,
    /// The guest method that it was counted in.
    pub method: Option<&'static str>,
    /// A dynamic counter's may start anywhere.
    pub value: i64,
}

impl CounterValue {
    pub fn new(
        group: &'static str,
        name: &'static str,
        unit: &'static str,
        kind: CounterKind,
    ) -> Self {
        Self { group, name, unit, kind, method: None, value: 0 }
    }

    /// A count of events or, if its name says so, the time that they took.
    pub fn from_event_count(group: &'static str, name: &'static str) -> Self {
        let unit =
            if name.ends_with(Counter::TIME_SUFFIX) { Counter::NANOS } else { Counter::COUNT };
        Self::new(group, name, unit, CounterKind::Dynamic)
    }

    /// What tells it from every other counter of its VM.
    pub fn get_key(&self) -> CounterKey {
        (self.group, self.name, self.method)
    }
}

pub type CounterKey = (&'static str, &'static str, Option<&'static str>);

/// Adds up compiled code into the static counters that all runtimes share.
pub struct CodeStats(Vec<CounterValue>);

impl CodeStats {
    /// These tiers and states are listed even if nothing is in them.
    pub fn new(tiers: &[&'static str], states: &[&'static str]) -> Self {
        let mut code_stats = Self(Vec::new());
        tiers.iter().for_each(|tier| code_stats.add_methods(tier, 0, 0));
        states.iter().for_each(|state| code_stats.add_sites(state, 0));
        code_stats
    }

    pub fn add_method(&mut self, tier: &'static str, bytes: u64) {
        self.add_methods(tier, 1, bytes);
    }

    pub fn add_sites(&mut self, state: &'static str, count: u64) {
        self.add("call sites", state, Counter::COUNT, count);
    }

    pub fn add_code(&mut self, name: &'static str, bytes: u64) {
        self.add("compiled code", name, Counter::BYTES, bytes);
    }

    pub fn into_measurements(self) -> Vec<CounterValue> {
        self.0
    }

    fn add_methods(&mut self, tier: &'static str, count: u64, bytes: u64) {
        self.add("compiled methods", tier, Counter::COUNT, count);
        self.add_code(tier, bytes);
    }

    fn add(&mut self, group: &'static str, name: &'static str, unit: &'static str, amount: u64) {
        let value = amount as i64;
        match self.0.iter_mut().find(|value| (value.name, value.group) == (name, group)) {
            Some(known) => known.value = known.value.saturating_add(value),
            None => self.0.push(CounterValue {
                value,
                ..CounterValue::new(group, name, unit, CounterKind::Static)
            }),
        }
    }
}
