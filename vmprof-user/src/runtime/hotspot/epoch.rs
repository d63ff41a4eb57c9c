//! Proof that what vmprof reads now is what a sample saw.
//!
//! HotSpot frees nothing that is on a stack before one of its own clocks has ticked: code needs a
//! new sweep or marking cycle, and a method needs its class to be unloaded. Each sample carries
//! those clocks. While they stand still, nothing on that stack can have been replaced.

use std::cell::Cell;

use super::counters::Counters;
use super::redefinition::{AllocationCounts, Redefinition};
use super::structs::Structs;
use crate::arch::{Address, Memory};
use crate::process::{RawSample, monotonic_nanos};

/// After attaching, the sampler learns what to watch within this time.
const CAPTURE_SPEC_DELAY_NANOS: u64 = 100_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Epoch {
    classes: u32,
    code: u32,
}

impl Epoch {
    /// For things that only the unloading of a class can free.
    pub fn without_code_epoch(self) -> Self {
        Self { code: 0, ..self }
    }

    #[cfg(test)]
    pub fn numbered(code: u32) -> Self {
        Self { classes: 0, code }
    }
}

/// The VM's state when a sample was taken.
#[derive(Clone, Copy)]
pub struct SampleEpoch {
    pub time: u64,
    /// `None` if the sample does not say.
    pub epoch: Option<Epoch>,
    /// Code with a higher id had not even been queued for compilation.
    pub last_compile_id: u32,
    pub allocations: Option<AllocationCounts>,
}

impl SampleEpoch {
    pub fn without_code_epoch(self) -> Self {
        Self { epoch: self.epoch.map(Epoch::without_code_epoch), ..self }
    }
}

pub struct EpochCounters {
    classes: Address,
    /// Both `None` in a stripped VM.
    code: Option<Address>,
    compile_id: Option<Address>,
    pub redefinition: Option<Redefinition>,
    /// These stand in for samples from before the sampler was told what to watch.
    at_attach: Option<Epoch>,
    allocations_at_attach: Option<AllocationCounts>,
    attach_time: u64,
}

impl EpochCounters {
    pub fn new(
        structs: &Structs,
        counters: Option<&Counters>,
        memory: &dyn Memory,
    ) -> Option<Self> {
        let marking_cycles = structs.find_symbol("CodeCache", "_gc_epoch");
        let collections = || {
            let heap =
                memory.read_pointer(structs.get_address("Universe::_collectedHeap").ok()?)?;
            Some(heap + structs.get_offset("CollectedHeap::_total_collections").ok()?)
        };
        let unloaded = counters.and_then(|counters| counters.find("java.cls.unloadedClasses"));
        let redefinition = Redefinition::new(structs, counters);
        let mut clocks = Self {
            // The substitutes tick more often than needed, which costs only reads.
            classes: unloaded.or(marking_cycles).or_else(collections)?,
            code: marking_cycles.or_else(|| structs.find_symbol("NMethodSweeper", "_traversals")),
            compile_id: structs.find_symbol("CompileBroker", "_compilation_id"),
            at_attach: None,
            allocations_at_attach: redefinition
                .as_ref()
                .and_then(|value| value.read_counts(memory)),
            redefinition,
            attach_time: monotonic_nanos(),
        };
        clocks.at_attach = clocks.read_epoch(memory);
        Some(clocks)
    }

    /// Lists the words that each sample must carry for [`Self::sample_epoch`].
    pub fn list_addresses(&self) -> impl Iterator<Item = Address> {
        let clocks = [Some(self.classes), self.code, self.compile_id];
        let clocks = clocks.map(|address| address.unwrap_or(self.classes));
        clocks.into_iter().chain(self.redefinition.iter().flat_map(Redefinition::get_addresses))
    }

    /// Whether an unchanged [`Epoch`] also means that no code was freed.
    pub fn covers_code(&self) -> bool {
        self.code.is_some()
    }

    pub fn get_sample_epoch(&self, sample: &RawSample) -> SampleEpoch {
        let time = sample.time;
        let [classes, code, compile_id, ref counts @ ..] = *sample.captured_words else {
            let is_early = time < self.attach_time + CAPTURE_SPEC_DELAY_NANOS;
            return SampleEpoch {
                time,
                epoch: self.at_attach.filter(|_| is_early),
                last_compile_id: u32::MAX,
                allocations: self.allocations_at_attach.filter(|_| is_early),
            };
        };
        SampleEpoch {
            time,
            epoch: Some(Epoch { classes: classes as u32, code: code as u32 }),
            last_compile_id: self.compile_id.map_or(u32::MAX, |_| compile_id as u32),
            allocations: counts.try_into().ok().map(AllocationCounts::from_words),
        }
    }

    pub fn read_epoch(&self, memory: &dyn Memory) -> Option<Epoch> {
        let code = memory.read_value(self.code.unwrap_or(self.classes))?;
        Some(Epoch { classes: memory.read_value(self.classes)?, code })
    }
}

/// When something is known to have been at its address.
pub struct ValidityInterval {
    /// It was read at both times, so it was there in between.
    from: Cell<u64>,
    until: Cell<u64>,
    /// It was on a stack in this epoch, so it is there until the epoch ends.
    epoch: Cell<Option<Epoch>>,
}

impl ValidityInterval {
    /// Of something that has just been read for the first time.
    pub fn starting_now() -> Self {
        Self { from: monotonic_nanos().into(), until: 0.into(), epoch: None.into() }
    }

    /// Whether it is proven for a sample that has its address on the stack.
    pub fn is_valid_at(&self, sample_epoch: SampleEpoch) -> bool {
        if sample_epoch.epoch.is_some() && self.epoch.get() == sample_epoch.epoch {
            return true;
        }
        let covered = self.includes(sample_epoch.time);
        if covered {
            self.epoch.set(sample_epoch.epoch);
        }
        covered
    }

    /// Whether it was read both before and after `time`.
    pub fn includes(&self, time: u64) -> bool {
        (self.from.get()..=self.until.get()).contains(&time)
    }

    /// Extends it to now, if `is_still_there` finds so.
    pub fn revalidate(&self, is_still_there: impl FnOnce() -> bool) -> bool {
        let before = monotonic_nanos();
        let there = is_still_there();
        if there {
            self.until.set(before);
        }
        there
    }

    /// Extends it back to a sample, on other evidence.
    pub fn extend_to(&self, sample_epoch: SampleEpoch) {
        self.until.set(self.until.get().max(self.from.get()));
        self.from.set(self.from.get().min(sample_epoch.time));
        self.epoch.set(sample_epoch.epoch);
    }
}
