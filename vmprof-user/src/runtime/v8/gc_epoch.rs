//! An isolate's full collections. Only they move or free code, bytecode and shared function infos.
//!
//! Between two readings with the same count, what is at an address now is what a sample saw.

use super::vm::Vm;
use crate::arch::{Address, read_at};
use crate::process::monotonic_nanos;

/// The heap's state lies this far before its count of full collections, and its count of all after.
const STATE_DISTANCE: u64 = 24;
const IN_FULL_COLLECTION: u32 = 2;

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Counts {
    pub full: u32,
    pub all: u32,
}

pub struct GcEpoch {
    state: Address,
    /// Rises with each full collection, from two on. Zero is for what was never proven.
    pub epoch: u64,
    /// `None` during one.
    settled_since: Option<u64>,
    /// At most one has begun since.
    recent_since: u64,
    read_at: u64,
    /// As of the last reading outside a full collection.
    pub counts: Option<Counts>,
}

impl GcEpoch {
    pub fn new(vm: &Vm, isolate: Address) -> Self {
        let state = isolate + vm.layout.isolate.full_collections.wrapping_sub(STATE_DISTANCE);
        Self { state, epoch: 2, settled_since: None, recent_since: 0, read_at: 0, counts: None }
    }

    /// `None` during a full collection.
    pub fn get_sample_counts(vm: &Vm, isolate: Address) -> Option<Counts> {
        let mut clock = Self::new(vm, isolate);
        clock.read(vm);
        clock.counts
    }

    pub fn read(&mut self, vm: &Vm) {
        self.read_at = monotonic_nanos();
        let reading = vm.memory.read_value::<[u8; 32]>(self.state).and_then(|bytes| {
            let [full, all] = read_at(&bytes, STATE_DISTANCE)?;
            Some((Counts { full, all }, read_at::<u32>(&bytes, 0)? == IN_FULL_COLLECTION))
        });
        let counts = reading.filter(|&(_, is_collecting)| !is_collecting).map(|(counts, _)| counts);
        // A collection counts itself as it begins.
        let passed =
            reading.zip(self.counts).map(|((new, _), old)| new.full.wrapping_sub(old.full));
        if let Some(since) = self.settled_since.take_if(|_| counts.is_none() || passed != Some(0)) {
            (self.epoch, self.recent_since) = (self.epoch + 1, since);
        }
        // After two, nothing can be said of what lay in between.
        if passed > Some(1) {
            (self.epoch, self.recent_since) = (self.epoch + 1, self.read_at);
        }
        if counts.is_some() {
            self.counts = counts;
            self.settled_since.get_or_insert_with(monotonic_nanos);
        }
    }

    pub fn refresh_epoch(&mut self, vm: &Vm, time: u64) {
        if time > self.read_at {
            self.read(vm);
        }
    }

    /// Whether no full collection came between `time` and the last reading.
    pub fn is_stable(&self, time: u64) -> bool {
        self.settled_since.is_some_and(|since| since <= time)
    }

    /// Whether at most one came between `time` and the last reading. After more, another function's
    /// closure and code may both lie where a sample saw its own.
    pub fn is_recent(&self, time: u64) -> bool {
        self.recent_since <= time
    }

    pub fn is_collecting(&self) -> bool {
        self.settled_since.is_none()
    }
}
