//! Walks Spur's spaces from object to object while the image runs, and adds them up by class.

use std::ops::Range;

use anyhow::{Context, Result};
use foldhash::HashMap;

use super::entry;
use super::heap::{self, Epoch, Heap};
use super::layout::Symbols;
use super::vm::Vm;
use crate::arch::Address;
use crate::process::ReadAheadBuffer;
use crate::profile::{Shape, Shapes};
use crate::runtime::api::ProgressCallback;
use crate::runtime::support::wait_for_collection_end;

/// Lower class indexes mark free chunks, forwarders, bridges between segments and the VM's tables.
const FIRST_CLASS: u32 = 32;
const MAX_CLASSES: usize = 1 << 18;
const CLASS_FORMAT_SLOT: u64 = 2;
const PROGRESS_BYTES: u64 = 1 << 20;

/// The variables with the start and the end of eden, of the survivors, and of old space.
pub struct Spaces([[Address; 2]; 3]);

impl Spaces {
    pub fn new(symbols: &dyn Symbols) -> Option<Self> {
        let bounds = |start, end| Some([symbols.find_address(start)?, symbols.find_address(end)?]);
        Some(Self([
            bounds("eden", "freeStart")?,
            bounds("pastSpace", "pastSpaceStart")?,
            bounds("oldSpaceStart", "endOfMemory")?,
        ]))
    }
}

/// What the objects of one class index add up to, before their class has been looked at.
#[derive(Default)]
struct ShapeTotals {
    total: Shape,
    /// Of objects that have named slots and then indexed ones: the class says how many are named.
    named_slots: Option<u64>,
}

struct HeapWalk<'a> {
    vm: &'a Vm,
    epoch: Epoch,
    tallies: HashMap<u32, ShapeTotals>,
}

pub fn walk(vm: &Vm, spaces: &Spaces, progress: ProgressCallback) -> Result<Shapes> {
    let memory = &*vm.memory;
    let unreadable = "its heap's spaces cannot be read; try again";
    let epoch =
        wait_for_collection_end(|| Epoch::read_current(vm).filter(|epoch| epoch.collecting == 0));
    let epoch = epoch.or_else(|| Epoch::read_current(vm)).context(unreadable)?;
    let used =
        |[start, end]: [Address; 2]| Some(memory.read_value(start)?..memory.read_value(end)?);
    let spaces: Option<Vec<Range<Address>>> = spaces.0.into_iter().map(used).collect();
    let spaces = spaces.context(unreadable)?;
    let total = spaces
        .iter()
        .fold(0u64, |sum, range| sum.saturating_add(range.end.0.saturating_sub(range.start.0)));

    let mut walk = HeapWalk { vm, epoch, tallies: HashMap::default() };
    let (mut done, mut skipped_bytes) = (0u64, 0u64);
    for space in spaces {
        let (mut window, mut at) = (ReadAheadBuffer::new(memory, space.end), space.start);
        while at < space.end {
            let Some(next) = walk.count(&mut window, at, space.end) else {
                skipped_bytes = skipped_bytes.saturating_add(space.end - at);
                break;
            };
            let before = done;
            done = done.saturating_add(next - at);
            if before / PROGRESS_BYTES != done / PROGRESS_BYTES {
                progress(done, total);
            }
            at = next;
        }
    }
    let overlapped = epoch.collecting != 0 || Epoch::read_current(vm) != Some(epoch);

    let named = |(index, tally): (u32, ShapeTotals)| {
        // A class may be young, and class indexes outlast collections.
        let name = Epoch::read_current(vm).and_then(|now| {
            Heap::read(vm, vm.layout.nil, now, |heap| heap.read_class_name(heap.read_class(index)?))
        });
        Shape { name: name.unwrap_or_else(|| format!("(class {index})")), ..tally.total }
    };
    let shapes = walk.tallies.into_iter().map(named).filter(|shape| shape.objects > 0).collect();
    Ok(Shapes { shapes, overlapped, skipped_bytes, ..Shapes::default() })
}

impl HeapWalk<'_> {
    /// Counts the object whose first word is at `at`, and gives its end.
    #[inline]
    fn count(
        &mut self,
        window: &mut ReadAheadBuffer,
        at: Address,
        end: Address,
    ) -> Option<Address> {
        let first = window.get::<Address>(at)?;
        // A large object's header follows a word with its number of slots.
        let (header, slots, body) = match first.0 >> 56 {
            255 => (window.get(at + 8)?, first.0 & u64::MAX >> 8, at + 16),
            slots => (first, slots, at + 8),
        };
        let class = heap::get_class_index(header);
        // A small object has room for at least one slot.
        let bytes = Some(body - at + 8 * slots.max((body - at == 8).into()))
            .filter(|&value| value <= end - at)?;
        if class < FIRST_CLASS {
            return Some(at + bytes);
        }
        if self.tallies.len() >= MAX_CLASSES {
            return None;
        }
        let (vm, epoch, tally) = (self.vm, self.epoch, self.tallies.entry(class).or_default());
        let Shape { objects, bytes: total_bytes, references, primitives, .. } = &mut tally.total;
        let mut add_slots = |window: &mut ReadAheadBuffer, named: u64, all: u64| {
            let nil = vm.layout.nil.0.to_le_bytes();
            references.array_used_bytes +=
                8 * window.count_unlike(body + 8 * named, all - named, nil)?;
            references.array_capacity_bytes += 8 * (all - named);
            references.field_bytes += 8 * named;
            Some(())
        };
        let format = header.0 >> 24 & 31;
        // The low bits of the formats of raw data count the elements that the last slot lacks.
        let (pointers, unused_bytes) = match format {
            0 | 1 | 5 => (add_slots(window, slots, slots).map(|()| slots)?, 0),
            2 => (add_slots(window, 0, slots).map(|()| slots)?, 0),
            3 | 4 => {
                let named = *tally
                    .named_slots
                    .get_or_insert_with(|| count_named_slots(vm, epoch, class).unwrap_or(0));
                (add_slots(window, named.min(slots), slots).map(|()| slots)?, 0)
            }
            9 => (0, 0),
            10 | 11 => (0, 4 * (format & 1)),
            12..16 => (0, 2 * (format & 3)),
            16..24 => (0, format & 7),
            24.. => {
                let pointers = (1 + read_literal_count(vm, window.get(body)?)).min(slots);
                (add_slots(window, pointers.min(1), pointers).map(|()| pointers)?, format & 7)
            }
            _ => return None,
        };
        primitives.array_capacity_bytes += 8 * (slots - pointers);
        primitives.array_used_bytes += (8 * (slots - pointers)).saturating_sub(unused_bytes);
        *objects += 1;
        *total_bytes += bytes;
        Some(at + bytes)
    }
}

fn count_named_slots(vm: &Vm, epoch: Epoch, class: u32) -> Option<u64> {
    let format = Heap::read(vm, vm.layout.nil, epoch, |heap| {
        heap.read_slot(heap.read_class(class)?, CLASS_FORMAT_SLOT)
    })?;
    Some(heap::decode_small_integer(format)? as u64 & 0xffff)
}

/// A method that has been compiled points at its entry in the code zone, which has its header.
fn read_literal_count(vm: &Vm, first_slot: Address) -> u64 {
    let header = heap::decode_small_integer(first_slot).or_else(|| {
        let bytes = vm.memory.read_bytes(first_slot, entry::HEADER_BYTES)?;
        heap::decode_small_integer(entry::Header::decode(&bytes)?.method_header)
    });
    header.unwrap_or(0) as u64 & 0x7fff
}
