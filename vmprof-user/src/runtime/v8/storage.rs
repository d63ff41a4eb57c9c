//! The storage that a JavaScript object owns: its properties, elements, table and buffer.

use foldhash::HashSet;

use super::code::PAGE_BYTES;
use super::heap::{self, ARRAY_DATA};
use super::maps::Map;
use super::object_size::{PROPERTY_COUNT_MASK, is_array_or_table};
use super::pages::Pages;
use super::vm::Vm;
use crate::arch::{Address, read_at};
use crate::profile::{Shape, Storage};

/// `JSArray::length`, and the `table` of a collection.
const FIRST_FIELD: u64 = 24;
const DICTIONARY_ENTRY_BYTES: u64 = 24;
/// In the order of `Types::collections`.
const COLLECTION_ENTRY_BYTES: [u64; 4] = [24, 16, 16, 16];
/// `JSArrayBuffer::kMaxByteLength` is larger, but no buffer exceeds the address space.
const MAX_BUFFER_BYTES: u64 = 1 << 47;
const MAX_SHARED_BUFFERS: usize = 1 << 20;
/// Smaller buffers are not checked for sharing, which bounds vmprof's memory.
const MIN_SHARED_BUFFER_BYTES: u64 = 4096;

/// An array that is attributed to its owner, and so must leave the row of its own map.
pub struct OwnedArray {
    pub map: Address,
    pub bytes: u64,
}

/// The part of a heap page that has been read.
#[derive(Clone, Copy)]
pub struct PageCopy<'a> {
    pub start: Address,
    pub bytes: &'a [u8],
}

/// Attributes the arrays of one isolate to their owners.
pub struct StorageReader<'a> {
    vm: &'a Vm,
    /// The empty arrays are outside these pages, in the read-only space.
    page_numbers: HashSet<u64>,
    /// The map of the arrays that all copies of a literal share until one is written.
    copy_on_write_map: Option<Address>,
    /// Owners of one shape mostly have arrays of one type, and the VM's cache takes a lock.
    last_array_type: (Address, u16),
}

impl<'a> StorageReader<'a> {
    pub fn new(vm: &'a Vm, pages: &Pages) -> Self {
        let mut array_maps =
            pages.read_root_maps(vm).filter(|&(_, kind)| kind == vm.layout.types.fixed_array);
        Self {
            vm,
            page_numbers: pages.all.iter().map(|page| page.area.start.0 / PAGE_BYTES).collect(),
            copy_on_write_map: array_maps.nth(1).map(|(map, _)| map),
            last_array_type: (Address(0), 0),
        }
    }

    /// Adds the arrays of `object` to `shape`, and returns them.
    pub fn add_arrays(
        &mut self,
        map: Map,
        object: &[u8],
        page: PageCopy,
        shape: &mut Shape,
    ) -> [Option<OwnedArray>; 3] {
        let types = &self.vm.layout.types;
        let length = read_at(object, FIRST_FIELD)
            .and_then(heap::decode_smi)
            .filter(|_| map.kind == types.array);
        let length = length.and_then(|length| u64::try_from(length).ok());
        let collection = types.collections.iter().position(|&kind| kind == map.kind);
        let mut add = |offset, entry_bytes, count_used_slots: &dyn Fn(u64) -> u64| {
            self.add_array(read_at(object, offset)?, page, entry_bytes, count_used_slots, shape)
        };
        [
            add(8, DICTIONARY_ENTRY_BYTES, &|slots| slots.saturating_sub(map.get_unused_slots())),
            add(16, DICTIONARY_ENTRY_BYTES, &|slots| length.unwrap_or(slots)),
            collection
                .and_then(|index| add(FIRST_FIELD, COLLECTION_ENTRY_BYTES[index], &|slots| slots)),
        ]
    }

    fn add_array(
        &mut self,
        reference: Address,
        page: PageCopy,
        entry_bytes: u64,
        count_used_slots: &dyn Fn(u64) -> u64,
        shape: &mut Shape,
    ) -> Option<OwnedArray> {
        let address = heap::untag(reference)?;
        if !self.page_numbers.contains(&(address.0 / PAGE_BYTES)) {
            return None;
        }
        let [map, length, entry_count] = read_at::<[Address; 3]>(page.bytes, address - page.start)
            .or_else(|| self.vm.memory.read_value(address))?;
        if Some(map) == self.copy_on_write_map {
            return None;
        }
        if self.last_array_type.0 != map {
            self.last_array_type = (map, self.vm.read_type_by_map(map)?);
        }
        let (kind, types) = (self.last_array_type.1, &self.vm.layout.types);
        let mut length = u64::try_from(heap::decode_smi(length)?).ok()?;
        if kind == types.property_array {
            length &= PROPERTY_COUNT_MASK;
        }
        let (storage, capacity, used) = if kind == types.double_array {
            (&mut shape.primitives, 8 * length, 8 * count_used_slots(length))
        } else if kind == types.byte_arrays[0] {
            (&mut shape.primitives, length, length)
        } else if kind == types.fixed_array || kind == types.property_array {
            (&mut shape.references, 8 * length, 8 * count_used_slots(length))
        } else if is_array_or_table(&self.vm.layout, kind) {
            // The table that a collection has outgrown has its successor here.
            let entry_count = heap::decode_smi(entry_count).map_or(0, i32::unsigned_abs);
            (&mut shape.references, 8 * length, entry_bytes * u64::from(entry_count))
        } else {
            return None;
        };
        *storage += Storage::from_array(capacity, used.min(capacity));
        let bytes = ARRAY_DATA + capacity.next_multiple_of(8);
        shape.bytes += bytes;
        Some(OwnedArray { map, bytes })
    }
}

/// The contents of `ArrayBuffer`s. Those that isolates share are counted once.
#[derive(Default)]
pub struct Buffers {
    addresses: HashSet<Address>,
}

impl Buffers {
    /// Returns the bytes outside the heap that the `ArrayBuffer` in `object` adds.
    pub fn count_new_bytes(&mut self, vm: &Vm, object: &[u8]) -> Option<u64> {
        // The contents of a small typed array are in the heap, and its buffer has no address.
        let address = read_at::<Address>(object, vm.layout.buffer_data)?.non_null()?;
        let length = read_at::<u64>(object, vm.layout.buffer_length)?;
        let is_new = length < MIN_SHARED_BUFFER_BYTES
            || self.addresses.len() >= MAX_SHARED_BUFFERS
            || self.addresses.insert(address);
        (is_new && length < MAX_BUFFER_BYTES).then_some(length)
    }
}
