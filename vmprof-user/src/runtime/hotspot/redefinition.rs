//! Detects that class redefinition may have put another `Method` at an address.
//!
//! Redefinition and retransformation free methods without unloading a class. They are freed only in
//! a safepoint, and only the class file parser allocates their successors. So an address keeps its
//! method unless the VM has done both. Each sample carries a counter for each.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::counters::Counters;
use super::structs::Structs;
use crate::arch::{Address, Memory};
use crate::process::monotonic_nanos;

#[derive(Clone, Copy, PartialEq)]
pub struct AllocationCounts {
    safepoints: u32,
    parsed_method_bytes: u32,
}

impl AllocationCounts {
    /// Takes the words at [`Redefinition::get_addresses`].
    pub fn from_words(words: [u64; 2]) -> Self {
        Self { safepoints: words[0] as u32, parsed_method_bytes: words[1] as u32 }
    }

    /// Whether a method can have been replaced and then parsed again at its old address, between
    /// `self` and `later`. That takes one safepoint to redefine and one to free.
    pub fn allows_round_trip(self, later: Self) -> bool {
        later.safepoints.wrapping_sub(self.safepoints) >= 2
    }
}

pub struct Redefinition {
    counter_addresses: [Address; 2],
    /// Of a flag that is set for good once an agent may redefine or retransform classes.
    capability_address: Address,
    has_capability: AtomicBool,
    /// When the flag was last read.
    check_time: AtomicU64,
}

impl Redefinition {
    /// Returns `None` for a VM that was built without JVMTI, or is stripped and has no counters.
    pub fn new(structs: &Structs, counters: Option<&Counters>) -> Option<Self> {
        let find_counter = |name| counters?.find(name);
        let safepoints = find_counter("sun.rt.safepoints")
            .or_else(|| structs.find_symbol("SafepointSynchronize", "_safepoint_counter"))?;
        let capability_address =
            structs.get_address("JvmtiExport::_can_hotswap_or_post_breakpoint").ok();
        Some(Self {
            counter_addresses: [
                safepoints,
                find_counter("sun.cls.methodBytes").unwrap_or(safepoints),
            ],
            capability_address: capability_address.or_else(|| {
                structs.find_symbol("JvmtiExport", "_can_hotswap_or_post_breakpoint")
            })?,
            has_capability: false.into(),
            check_time: 0.into(),
        })
    }

    pub fn get_addresses(&self) -> [Address; 2] {
        self.counter_addresses
    }

    pub fn read_counts(&self, memory: &dyn Memory) -> Option<AllocationCounts> {
        let [safepoints, parsed] = self.counter_addresses.map(|address| memory.read_value(address));
        Some(AllocationCounts::from_words([safepoints?, parsed?]))
    }

    /// Whether an agent had the capability to redefine classes when the flag was read, which is
    /// after `sample_time`.
    pub fn is_possible(&self, memory: &dyn Memory, sample_time: u64) -> bool {
        if !self.has_capability.load(Relaxed) && self.check_time.load(Relaxed) < sample_time {
            self.check_time.store(monotonic_nanos(), Relaxed);
            let flag = memory.read_value::<u8>(self.capability_address);
            self.has_capability.store(flag == Some(1), Relaxed);
        }
        self.has_capability.load(Relaxed)
    }
}

/// Whether a method that was live at one of two times is at its address at the other.
pub fn excludes_reuse(one: Option<AllocationCounts>, other: Option<AllocationCounts>) -> bool {
    one.zip(other).is_some_and(|(one, other)| {
        one.safepoints == other.safepoints || one.parsed_method_bytes == other.parsed_method_bytes
    })
}
