//! Where the collectors keep objects. Each space is filled from its bottom up to its top.

use std::ops::Range;

use anyhow::{Result, bail};

use super::marks::Bitmap;
use super::structs::Structs;
use super::threads::ThreadList;
use crate::arch::{Address, Memory, read_at};

const MAX_REGIONS: u64 = 1 << 20;
const MAX_BUFFER_RESERVE_WORDS: u32 = 1 << 16;

/// By the flag that selects it. The first two move objects while the program runs.
const UNWALKABLE: [(&str, &str); 4] = [
    ("UseZGC", "ZGC"),
    ("UseShenandoahGC", "Shenandoah"),
    ("UseConcMarkSweepGC", "CMS"),
    ("UseEpsilonGC", "Epsilon"),
];

#[derive(Clone, Copy, PartialEq)]
pub enum SpaceKind {
    Young,
    Old,
    /// One object that fills regions of its own, and then a filler.
    Humongous,
}

pub struct Space {
    pub used: Range<Address>,
    pub content: SpaceKind,
    /// The part in which only marked objects are alive.
    pub marked: Option<Range<Address>>,
}

/// Objects stay where they are, and marks as they are, while this is the same.
#[derive(Clone, Copy, PartialEq)]
pub struct Epoch {
    collections: u32,
    pub bitmap: Option<Bitmap>,
}

enum Root {
    Variable(Address),
    InHeap(u64),
}

enum Collector {
    /// Serial and Parallel: each space as its generation, its field there, and whether it is young.
    Generations(Vec<(Root, u64, bool)>),
    /// G1. JDK 8 does not export the types of regions.
    Regions { table: u64, len: u64, types: Option<RegionTypes> },
}

struct RegionTypes {
    offset: u64,
    young_mask: u32,
    humongous_mask: u32,
    continues_humongous: u32,
    old: u32,
}

pub struct Spaces {
    heap: Address,
    collections: u64,
    is_collecting: u64,
    collector: Collector,
    /// If there are marks to heed: where the heap has the start of the memory that they cover.
    marked_start: Option<u64>,
    bottom: u64,
    top: u64,
    threads: ThreadList,
    buffer_top: u64,
    buffer_end: u64,
    buffer_reserve: Address,
}

impl Spaces {
    pub fn new(structs: &Structs, release: u32, memory: &dyn Memory) -> Result<Self> {
        let (flag, offset) =
            (|name| structs.read_flag(name, memory), |names| structs.get_offset(names));
        let within =
            |outer, inner| -> Result<u64> { Ok(offset(outer)?.wrapping_add(offset(inner)?)) };
        if let Some((_, name)) = UNWALKABLE.iter().find(|(text, _)| flag(text)) {
            bail!(
                "its collector, {name}, has a heap that cannot be walked from outside; \
                 start the JVM with -XX:+UseG1GC, or use `jcmd PID GC.class_histogram`, which pauses it"
            );
        }
        let generations = |young: &str, old: &str, root: &dyn Fn(bool) -> Result<Root>| {
            let young =
                ["eden", "from", "to"].map(|text| (format!("{young}::_{text}_space"), true));
            let space = |(name, is_young): (String, _)| {
                Ok((root(is_young)?, structs.get_offset(&name)?, is_young))
            };
            let spaces = young.into_iter().chain([(old.to_owned(), false)]);
            spaces.map(space).collect::<Result<_>>().map(Collector::Generations)
        };
        let age = |is_young| if is_young { "young" } else { "old" };
        let (collector, bottom, top) = if flag("UseG1GC") {
            let regions = within(
                "G1CollectedHeap::_hrm",
                "G1HeapRegionManager::_regions|HeapRegionManager::_regions",
            )?;
            let table = regions.wrapping_add(offset("G1HeapRegionTable::_base")?);
            let len = regions.wrapping_add(offset("G1HeapRegionTable::_length")?);
            let types = (release > 8).then(|| RegionTypes::new(structs)).transpose()?;
            (
                Collector::Regions { table, len, types },
                "G1HeapRegion::_bottom|HeapRegion::_bottom|Space::_bottom",
                "G1HeapRegion::_top|HeapRegion::_top|G1ContiguousSpace::_top|G1OffsetTableContigSpace::_top",
            )
        } else if flag("UseParallelGC") {
            let root = |flag| {
                structs
                    .get_address(&format!("ParallelScavengeHeap::_{}_gen", age(flag)))
                    .map(Root::Variable)
            };
            (
                generations("PSYoungGen", "PSOldGen::_object_space", &root)?,
                "MutableSpace::_bottom|ImmutableSpace::_bottom",
                "MutableSpace::_top",
            )
        } else {
            let root = |is_young: bool| match offset("GenCollectedHeap::_gens") {
                Ok(array) => Ok(Root::InHeap(array.wrapping_add(if is_young { 0 } else { 8 }))),
                Err(_) => {
                    let age = age(is_young);
                    structs
                        .get_offset(&format!("SerialHeap::_{age}_gen|GenCollectedHeap::_{age}_gen"))
                        .map(Root::InHeap)
                }
            };
            let old = "TenuredGeneration::_the_space|OneContigSpaceCardGeneration::_the_space";
            (
                generations("DefNewGeneration", old, &root)?,
                "ContiguousSpace::_bottom|Space::_bottom",
                "ContiguousSpace::_top",
            )
        };
        // From JDK 11, sampling of allocations may lower `_end`. The real one follows it.
        let real_end = if release >= 11 { 8 } else { 0 };
        Ok(Self {
            heap: structs.get_address("Universe::_collectedHeap")?,
            collections: offset("CollectedHeap::_total_collections")?,
            is_collecting: offset("CollectedHeap::_is_stw_gc_active|CollectedHeap::_is_gc_active")?,
            collector,
            marked_start: offset("CollectedHeap::_reserved")
                .ok()
                .filter(|_| release == 17 && flag("UseG1GC")),
            bottom: offset(bottom)?,
            top: offset(top)?,
            threads: ThreadList::new(structs)?,
            buffer_top: within("Thread::_tlab", "ThreadLocalAllocBuffer::_top")?,
            buffer_end: within("Thread::_tlab", "ThreadLocalAllocBuffer::_end")?
                .wrapping_add(real_end),
            buffer_reserve: structs.get_address(
                "ThreadLocalAllocBuffer::_reserve_for_allocation_prefetch\
                 |Abstract_VM_Version::_reserve_for_allocation_prefetch",
            )?,
        })
    }

    /// `None` during a collection.
    pub fn read_epoch(&self, memory: &dyn Memory) -> Option<Epoch> {
        let heap = memory.read_pointer(self.heap)?;
        let collections = memory.read_value(heap + self.collections)?;
        let bitmap = self.marked_start.and_then(|marked_start| {
            Bitmap::find(memory, heap, memory.read_pointer(heap + marked_start)?)
        });
        (memory.read_value::<u8>(heap + self.is_collecting)? == 0)
            .then_some(Epoch { collections, bitmap })
    }

    /// Those that are not empty, in address order and without overlaps.
    pub fn list(&self, memory: &dyn Memory) -> Option<Vec<Space>> {
        let heap = memory.read_pointer(self.heap)?;
        let used = |space: Address| {
            Some(memory.read_value(space + self.bottom)?..memory.read_value(space + self.top)?)
        };
        let mut spaces = Vec::<Space>::new();
        match &self.collector {
            Collector::Generations(fields) => {
                for &(ref root, field, is_young) in fields {
                    let generation = memory.read_pointer(match *root {
                        Root::Variable(address) => address,
                        Root::InHeap(offset) => heap + offset,
                    })?;
                    let used = used(memory.read_pointer(generation + field)?)?;
                    let content = if is_young { SpaceKind::Young } else { SpaceKind::Old };
                    spaces.push(Space { used, content, marked: None });
                }
            }
            Collector::Regions { table, len, types } => {
                let len =
                    memory.read_value::<u64>(heap + *len).filter(|&value| value <= MAX_REGIONS)?;
                let table = memory.read_bytes(memory.read_pointer(heap + *table)?, 8 * len)?;
                for region in
                    table.chunks(8).filter_map(|bytes| read_at::<Address>(bytes, 0)?.non_null())
                {
                    let (used, mut content, mut marked) = (used(region)?, SpaceKind::Old, None);
                    if let Some(types) = types {
                        let tag = memory.read_value::<u32>(region + types.offset)?;
                        if tag == types.continues_humongous {
                            let first =
                                spaces.last_mut().filter(|space| space.used.end == used.start);
                            first.into_iter().for_each(|space| space.used.end = used.end);
                            continue;
                        }
                        content = types.classify_region(tag);
                        let has_marks = tag == types.old && self.marked_start.is_some();
                        marked = has_marks
                            .then(|| Bitmap::find_marked_range(memory, region, &used))
                            .flatten();
                    }
                    spaces.push(Space { used, content, marked });
                }
            }
        }
        // In JDK 8, the first region of a humongous object reaches over the others.
        let mut reached = Address(0);
        spaces.sort_by_key(|space| space.used.start);
        spaces.retain(|Space { used, .. }| {
            let is_new = reached <= used.start && !used.is_empty();
            reached = if is_new { used.end } else { reached };
            is_new
        });
        Some(spaces)
    }

    /// The parts of threads' allocation buffers that hold no objects yet, in address order.
    pub fn list_gaps(&self, memory: &dyn Memory, filler_bytes: u64) -> Option<Vec<Range<Address>>> {
        let reserve = memory.read_value::<u32>(self.buffer_reserve)?.min(MAX_BUFFER_RESERVE_WORDS);
        let reserve = filler_bytes.max(8 * u64::from(reserve));
        let gap = |thread: Address| {
            // If the thread moves to a new buffer in between, the old one has been filled.
            let end = memory.read_pointer(thread + self.buffer_end)?;
            let top = memory.read_pointer(thread + self.buffer_top)?;
            (top <= end && memory.read_pointer(thread + self.buffer_end)? == end)
                .then_some(top..end + reserve)
        };
        let mut gaps: Vec<_> = self.threads.list_all(memory)?.into_iter().filter_map(gap).collect();
        gaps.sort_by_key(|gap| gap.start);
        Some(gaps)
    }
}

impl RegionTypes {
    fn new(structs: &Structs) -> Result<Self> {
        let constant = |name| {
            structs.get_constant(&format!("G1HeapRegionType::{name}|HeapRegionType::{name}"))
        };
        Ok(Self {
            offset: structs.get_offset("G1HeapRegion::_type|HeapRegion::_type")?,
            young_mask: constant("YoungMask")?,
            humongous_mask: constant("HumongousMask")?,
            old: constant("OldMask")?,
            continues_humongous: constant("ContinuesHumongousTag")?,
        })
    }

    fn classify_region(&self, tag: u32) -> SpaceKind {
        match (tag & self.young_mask, tag & self.humongous_mask) {
            (0, 0) => SpaceKind::Old,
            (0, _) => SpaceKind::Humongous,
            _ => SpaceKind::Young,
        }
    }
}
