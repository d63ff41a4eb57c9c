//! PerfMemory: the counters that `jstat` shows. `-XX:-UsePerfData` turns them off.

use foldhash::HashMap;

use super::structs::Structs;
use crate::arch::{Address, Memory, read_at};
use crate::profile::Counter;
use crate::profile::CounterKind::{Dynamic, Level};
use crate::runtime::counters::CounterValue;

/// The most that `-XX:PerfDataMemorySize` allows.
const MAX_BYTES: u32 = 2 << 20;

/// Group, name, and the VM's counters that add up to it. Those of a time count ticks.
const EVENTS: [(&str, &str, &str); 13] = [
    ("compilation", "standard compilations", "sun.ci.standardCompiles"),
    ("compilation", "standard compilations time", "sun.ci.standardTime"),
    ("compilation", "on-stack replacements", "sun.ci.osrCompiles"),
    ("compilation", "on-stack replacements time", "sun.ci.osrTime"),
    ("compilation", "failed compilations", "sun.ci.totalBailouts"),
    ("compilation", "invalidated compilations", "sun.ci.totalInvalidates"),
    ("classes", "classes loaded", "java.cls.loadedClasses java.cls.sharedLoadedClasses"),
    ("classes", "classes loaded time", "sun.cls.time"),
    ("classes", "classes unloaded", "java.cls.unloadedClasses java.cls.sharedUnloadedClasses"),
    ("safepoints", "safepoints", "sun.rt.safepoints"),
    ("safepoints", "safepoints time", "sun.rt.safepointTime"),
    ("safepoints", "thread-stopping time", "sun.rt.safepointSyncTime"),
    ("threads", "threads started", "java.threads.started"),
];

/// Name, and the spaces that add up to it.
const SIZES: [(&str, &str); 8] = [
    ("eden used", "sun.gc.generation.0.space.0.used"),
    ("eden capacity", "sun.gc.generation.0.space.0.capacity"),
    ("survivors used", "sun.gc.generation.0.space.1.used sun.gc.generation.0.space.2.used"),
    (
        "survivors capacity",
        "sun.gc.generation.0.space.1.capacity sun.gc.generation.0.space.2.capacity",
    ),
    ("old used", "sun.gc.generation.1.space.0.used"),
    ("old capacity", "sun.gc.generation.1.space.0.capacity"),
    ("metaspace used", "sun.gc.metaspace.used"),
    ("metaspace capacity", "sun.gc.metaspace.capacity"),
];

/// The names of the count and the time that `jstat` calls YGC, FGC and CGC.
fn read_collector_names(index: usize, title: &[u8]) -> [&'static str; 2] {
    match index {
        0 if title.starts_with(b"ZGC minor") => ["minor-cycle pauses", "minor-cycle pauses time"],
        0 => ["young collections", "young collections time"],
        // It counts all its pauses here.
        1 if title.starts_with(b"Shenandoah") => ["pauses", "pauses time"],
        1 => ["full collections", "full collections time"],
        _ => ["concurrent-cycle pauses", "concurrent-cycle pauses time"],
    }
}

struct Layout {
    prologue: Address,
    used: u64,
    first_entry: u64,
    entry_len: u64,
    entry_name: u64,
    entry_data: u64,
}

impl Layout {
    fn new(structs: &Structs, memory: &dyn Memory) -> Option<Self> {
        let offset = |name| structs.get_offset(name).ok();
        Some(Self {
            prologue: memory.read_pointer(structs.get_address("PerfMemory::_prologue").ok()?)?,
            used: offset("PerfDataPrologue::used")?,
            first_entry: offset("PerfDataPrologue::entry_offset")?,
            entry_len: offset("PerfDataEntry::entry_length")?,
            entry_name: offset("PerfDataEntry::name_offset")?,
            entry_data: offset("PerfDataEntry::data_offset")?,
        })
    }

    fn copy(&self, memory: &dyn Memory) -> Option<Vec<u8>> {
        let used = memory.read_value::<u32>(self.prologue + self.used)?;
        memory.read_bytes(self.prologue, used.min(MAX_BYTES).into())
    }

    /// Where in `block` each counter's value is, by its name.
    fn build_index<'a>(&self, block: &'a [u8]) -> HashMap<&'a str, u64> {
        let int = |base: u64, offset: u64| {
            read_at::<u32>(block, base.checked_add(offset)?)
                .filter(|&value| value > 0)
                .map(u64::from)
        };
        let named = |entry| {
            let name = block.get((entry + int(entry, self.entry_name)?) as usize..)?;
            let name = std::ffi::CStr::from_bytes_until_nul(&name[..name.len().min(128)]).ok()?;
            Some((name.to_str().ok()?, entry + int(entry, self.entry_data)?))
        };
        let next = |&entry: &u64| Some(entry + int(entry, self.entry_len)?);
        std::iter::successors(int(0, self.first_entry), next).filter_map(named).collect()
    }
}

pub struct Counters {
    layout: Layout,
    block: Vec<u8>,
    nanos_per_tick: i64,
    /// Each with the places in the block that add up to it.
    known: Vec<(CounterValue, Vec<u64>)>,
}

impl Counters {
    /// `None` if the VM keeps none.
    pub fn new(structs: &Structs, memory: &dyn Memory) -> Option<Self> {
        let layout = Layout::new(structs, memory)?;
        let mut counters = Self { layout, block: Vec::new(), nanos_per_tick: 0, known: Vec::new() };
        counters.list(memory)?;
        Some(counters)
    }

    /// The address of a counter's value.
    pub fn find(&self, name: &str) -> Option<Address> {
        Some(self.layout.prologue + *self.layout.build_index(&self.block).get(name)?)
    }

    pub fn read(&mut self, memory: &dyn Memory) -> Option<Vec<CounterValue>> {
        memory.read(self.layout.prologue, &mut self.block)?;
        // A VM that is starting is still adding to them.
        if read_at::<u32>(&self.block, self.layout.used) != Some(self.block.len() as u32) {
            self.list(memory)?;
        }
        let read = |(counter, pc_cache): &(CounterValue, Vec<u64>)| {
            let add = |sum: i64, &place| sum.checked_add(read_at(&self.block, place)?);
            let scale = if counter.unit == Counter::NANOS { self.nanos_per_tick } else { 1 };
            let value = pc_cache.iter().try_fold(0, add)?.checked_mul(scale)?;
            Some(CounterValue { value, ..*counter })
        };
        Some(self.known.iter().filter_map(read).collect())
    }

    fn list(&mut self, memory: &dyn Memory) -> Option<()> {
        self.block = self.layout.copy(memory)?;
        let (block, index) = (&self.block, self.layout.build_index(&self.block));
        let frequency =
            index.get("sun.os.hrt.frequency").and_then(|&index| read_at::<i64>(block, index));
        self.nanos_per_tick =
            1_000_000_000 / frequency.filter(|&frequency| frequency > 0).unwrap_or(1_000_000_000);

        self.known.clear();
        let mut add = |counter, parts: &str| {
            let pc_cache: Option<_> =
                parts.split(' ').map(|text| index.get(text).copied()).collect();
            self.known.extend(pc_cache.map(|pc_cache| (counter, pc_cache)));
        };
        for collector in 0..3 {
            let part = |name| format!("sun.gc.collector.{collector}.{name}");
            let title = index.get(&*part("name")).and_then(|&index| block.get(index as usize..));
            let [count, time] = read_collector_names(collector, title.unwrap_or_default());
            add(CounterValue::from_event_count("gc", count), &part("invocations"));
            add(CounterValue::from_event_count("gc", time), &part("time"));
        }
        for (group, name, parts) in EVENTS {
            add(CounterValue::from_event_count(group, name), parts);
        }
        let generated = CounterValue::new("compilation", "code generated", Counter::BYTES, Dynamic);
        add(generated, "sun.ci.nmethodCodeSize");
        for (name, parts) in SIZES {
            add(CounterValue::new("memory", name, Counter::BYTES, Level), parts);
        }
        add(
            CounterValue::new("threads", "live threads", Counter::COUNT, Level),
            "java.threads.live",
        );
        Some(())
    }
}
