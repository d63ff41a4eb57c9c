//! Which isolate each thread runs, and the collections of all of them.

use std::sync::Arc;

use foldhash::HashMap;

use super::gc_epoch::Counts;
use super::isolate::Isolate;
use super::pages;
use super::pc_cache::PcCache;
use super::vm::Vm;
use crate::arch::{Register, Registers};
use crate::process::{RawSample, monotonic_nanos};
use crate::runtime::counters::CounterValue;

/// Points this far into the isolate.
const ROOT: (Register, i64) = (Register(13), 128);
/// A worker's isolate is evicted once it has not been sampled for this long.
const IDLE_NANOS: u64 = 60_000_000_000;
const MAX_ISOLATES: usize = 4096;

/// One that runs JavaScript.
pub struct Thread {
    pub isolate: Isolate,
    pub pc_cache: PcCache,
    seen_at: u64,
    /// The collections that are already in the total.
    stack_counts: Option<Counts>,
}

pub struct Threads {
    /// By thread id. A new worker may get an old one's addresses, but not its id.
    sampled: HashMap<u32, Thread>,
    /// Those that were there at the start, until a sample says which thread runs them.
    unsampled: Vec<Thread>,
    collections: Counts,
}

impl Thread {
    fn new(isolate: Isolate) -> Self {
        Self { isolate, pc_cache: PcCache::default(), seen_at: 0, stack_counts: None }
    }
}

impl Threads {
    pub fn new(vm: &Arc<Vm>) -> Self {
        let isolates = pages::find_isolates(vm)
            .into_iter()
            .take(MAX_ISOLATES)
            .filter_map(|isolate| Isolate::from_address(vm, isolate));
        let mut threads = Self {
            sampled: HashMap::default(),
            unsampled: isolates.map(Thread::new).collect(),
            collections: Counts::default(),
        };
        threads.poll(vm);
        threads
    }

    /// The sampled thread, if it has an isolate, which a frame of V8's own code may reveal.
    pub fn get_or_attach_thread(
        &mut self,
        vm: &Arc<Vm>,
        sample: &RawSample,
        frame: &Registers,
    ) -> Option<&mut Thread> {
        let known = self.sampled.get(&sample.tid).map(|thread| thread.isolate.address);
        let shown = frame
            .get(ROOT.0)
            .map(|root| root.offset(-ROOT.1))
            .filter(|&address| Some(address) != known);
        if let Some(isolate) = shown.and_then(|address| Isolate::from_address(vm, address)) {
            self.sampled.retain(|_, thread| thread.isolate.address != isolate.address);
            let found = self
                .unsampled
                .extract_if(.., |thread| thread.isolate.address == isolate.address)
                .next();
            let found = found.filter(|thread| thread.isolate.builtins == isolate.builtins);
            self.sampled.insert(sample.tid, found.unwrap_or_else(|| Thread::new(isolate)));
        }
        let thread = self.sampled.get_mut(&sample.tid)?;
        thread.seen_at = sample.time;
        thread.isolate.gc_epoch.refresh_epoch(vm, sample.time);
        Some(thread)
    }

    /// Reads the clocks, so that few samples lie between two readings that differ.
    pub fn poll(&mut self, vm: &Vm) -> Vec<CounterValue> {
        let time = monotonic_nanos();
        self.sampled.retain(|_, thread| thread.seen_at + IDLE_NANOS > time);
        for Thread { isolate, stack_counts, .. } in
            self.sampled.values_mut().chain(&mut self.unsampled)
        {
            isolate.gc_epoch.read(vm);
            let readings = isolate
                .gc_epoch
                .counts
                .zip(std::mem::replace(stack_counts, isolate.gc_epoch.counts));
            // The memory of a worker that has ended may hold anything.
            if let Some((new, old)) = readings
                .filter(|(new, old)| new != old && vm.find_builtins(isolate.address).is_some())
            {
                self.collections.full =
                    self.collections.full.wrapping_add(new.full.saturating_sub(old.full));
                self.collections.all =
                    self.collections.all.wrapping_add(new.all.saturating_sub(old.all));
            }
        }
        let Counts { full, all } = self.collections;
        let counter = |(name, value): (_, u32)| CounterValue {
            value: value.into(),
            ..CounterValue::from_event_count("gc", name)
        };
        [("full collections", full), ("scavenges", all.saturating_sub(full))].map(counter).to_vec()
    }
}
