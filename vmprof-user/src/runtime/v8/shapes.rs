//! Walks each heap page from object to object, and adds the objects up by map.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use foldhash::HashMap;

use super::gc_epoch::GcEpoch;
use super::heap::{self, FIRST_JS_TYPE, FIRST_NON_STRING_TYPE};
use super::maps::Map;
use super::object_size::{Size, SizeRule, format_internal_label, get_char_bytes};
use super::pages::{Page, Pages, read_words};
use super::storage::{Buffers, PageCopy, StorageReader};
use super::vm::Vm;
use crate::arch::{Address, read_at};
use crate::profile::{Shape, Shapes, Storage};
use crate::runtime::api::ProgressCallback;
use crate::runtime::support::wait_for_collection_end;

const MAX_MAPS: usize = 1 << 22;
const MAX_REJECTED_WORDS: usize = 1 << 16;
/// The types of functions, of which that of a class is the last.
const FUNCTION_TYPES: u16 = 17;

/// The totals of one map.
struct ShapeTotals {
    reference: Address,
    map: Map,
    size_rule: SizeRule,
    total: Shape,
    /// The objects of this map that are attributed to their owners, and their bytes.
    owned_objects: u64,
    owned_bytes: u64,
}

/// The walk over one isolate's heap.
struct HeapWalk<'a> {
    vm: &'a Vm,
    tallies: Vec<ShapeTotals>,
    /// Into `tallies`, by map. `None` for a reference to something else.
    indexes: HashMap<Address, Option<u32>>,
    /// The function that has each map as its initial one.
    constructors: HashMap<Address, Address>,
    /// The limit of each allocation buffer, by its top.
    allocation_limits: BTreeMap<Address, Address>,
    storage: StorageReader<'a>,
    buffers: &'a mut Buffers,
    result: &'a mut Shapes,
}

/// Adds up the heaps of all isolates.
pub fn walk(vm: &Vm, progress: ProgressCallback) -> Result<Shapes> {
    let mut heaps = Pages::read_for_each_isolate(vm);
    ensure!(!heaps.is_empty(), "it has no heap yet; try again");
    let read_counts = |pages: &Pages| GcEpoch::get_sample_counts(vm, pages.isolate);
    let counts_before: Vec<_> =
        heaps.iter().map(|pages| wait_for_collection_end(|| read_counts(pages))).collect();
    heaps.iter_mut().for_each(|pages| pages.drop_empty_young_pages(vm));
    let total_bytes = heaps.iter().flat_map(|pages| &pages.all).map(Page::len).sum();

    let (mut result, mut buffers) = (Shapes::default(), Buffers::default());
    let (mut scanned_bytes, mut by_label) = (0, HashMap::<String, Shape>::default());
    for pages in &heaps {
        let mut walk = HeapWalk {
            vm,
            tallies: Vec::new(),
            indexes: HashMap::default(),
            constructors: HashMap::default(),
            allocation_limits: pages.find_allocation_buffers(vm),
            storage: StorageReader::new(vm, pages),
            buffers: &mut buffers,
            result: &mut result,
        };
        // Young pages first, because they are the next to be collected.
        let (young, old): (Vec<_>, Vec<_>) = pages.all.iter().partition(|page| page.is_young);
        for page in young.into_iter().chain(old) {
            walk.count_page(page);
            scanned_bytes += page.len();
            progress(scanned_bytes, total_bytes);
        }
        for shape in walk.tallies.iter().filter_map(|tally| walk.create_shape(tally)) {
            let name = shape.name.clone();
            *by_label.entry(name.clone()).or_insert(Shape { name, ..Shape::default() }) += &shape;
        }
    }
    result.shapes = by_label.into_values().collect();
    result.overlapped =
        counts_before.contains(&None) || heaps.iter().map(read_counts).ne(counts_before);
    Ok(result)
}

impl HeapWalk<'_> {
    fn count_page(&mut self, page: &Page) {
        let Some(bytes) = page.read(self.vm) else {
            self.result.skipped_bytes += page.len();
            return;
        };
        let copy = PageCopy { start: page.area.start, bytes: &bytes };
        if page.is_large() {
            if self.count_object(page, copy, 0, page.len()).is_none() {
                self.result.skipped_bytes += page.len();
            }
            return;
        }
        let mut offset = 0;
        while offset < page.len() {
            let buffer = self.allocation_limits.range(copy.start + offset..page.area.end).next();
            let (end, resume_offset) = buffer.map_or((page.len(), page.len()), |(&top, &limit)| {
                (top - copy.start, limit - copy.start)
            });
            while offset < end {
                offset += self.count_object(page, copy, offset, end).unwrap_or_else(|| {
                    let next = self.find_next_object(page, copy, offset + 8, end);
                    self.result.skipped_bytes += next - offset;
                    next - offset
                });
            }
            // An object that covers a buffer's top shows that the buffer has been used since.
            if offset == end {
                offset = resume_offset;
            }
        }
    }

    /// Counts the object at `offset`, and returns its size. No scan goes past the offset `end`.
    #[inline]
    fn count_object(&mut self, page: &Page, copy: PageCopy, offset: u64, end: u64) -> Option<u64> {
        let bytes = copy.bytes.get(offset as usize..)?;
        let reference = read_at::<Address>(bytes, 0)?;
        let index = self.get_or_read_map(reference)?;
        let ShapeTotals { map, size_rule, .. } = self.tallies[index];
        let size = match size_rule.measure(bytes)? {
            Size::Exact(size) => size,
            Size::AtLeast(_) if page.is_large() => page.len() & !7,
            Size::AtLeast(size) => {
                self.find_next_object(page, copy, offset + size, end.max(offset + size)) - offset
            }
        };
        let size = Some(size).filter(|size| (8..=page.len() - offset).contains(size))?;
        if self.vm.layout.types.fillers.contains(&map.kind) {
            return Some(size);
        }
        let mut shape = Shape { objects: 1, bytes: size, ..Shape::default() };
        if map.kind >= FIRST_JS_TYPE {
            self.add_storage(
                map,
                copy.start + offset,
                bytes.get(..size as usize)?,
                copy,
                &mut shape,
            );
        } else if map.kind < FIRST_NON_STRING_TYPE {
            let text_bytes = get_char_bytes(map.kind) * u64::from(read_at::<u32>(bytes, 12)?);
            match map.kind & 7 {
                heap::SEQUENTIAL => shape.primitives = Storage::from_array(text_bytes, text_bytes),
                heap::EXTERNAL => self.add_external_bytes(text_bytes, &mut shape),
                _ => {}
            }
        }
        self.tallies[index].total += &shape;
        Some(size)
    }

    fn add_storage(
        &mut self,
        map: Map,
        address: Address,
        object: &[u8],
        copy: PageCopy,
        shape: &mut Shape,
    ) {
        let types = &self.vm.layout.types;
        shape.references.field_bytes = map.get_field_bytes();
        for array in self.storage.add_arrays(map, object, copy, shape).into_iter().flatten() {
            if let Some(index) = self.get_or_read_map(array.map) {
                let tally = &mut self.tallies[index];
                tally.owned_objects += 1;
                tally.owned_bytes = tally.owned_bytes.saturating_add(array.bytes);
            }
        }
        if map.kind == types.array_buffer {
            let length = self.buffers.count_new_bytes(self.vm, object);
            self.add_external_bytes(length.unwrap_or(0), shape);
        } else if map.kind.wrapping_sub(types.function) < FUNCTION_TYPES
            && self.constructors.len() < MAX_MAPS
            && let Some(initial_map) = map.read_initial_map(object)
        {
            self.constructors.insert(initial_map, address + 1);
        }
    }

    fn add_external_bytes(&mut self, length: u64, shape: &mut Shape) {
        shape.bytes += length;
        shape.primitives += Storage::from_array(length, length);
        self.result.external_bytes = self.result.external_bytes.saturating_add(length);
    }

    /// Returns the offset of the first map word in `start..end`, or `end` if there is none.
    fn find_next_object(&mut self, page: &Page, copy: PageCopy, start: u64, end: u64) -> u64 {
        let bytes = copy.bytes.get(start as usize..end as usize).unwrap_or_default();
        let types = &self.vm.layout.types;
        // Machine code has other maps among its operands.
        let may_follow = |kind| {
            !page.is_code || kind == types.instruction_stream || types.fillers.contains(&kind)
        };
        let index = read_words(bytes).position(|word| {
            word.0 & 7 == 1
                && self
                    .get_or_read_map(word)
                    .is_some_and(|index| may_follow(self.tallies[index].map.kind))
        });
        index.map_or(end, |index| start + 8 * index as u64)
    }

    /// Returns the index in `tallies` of the map `reference`, or `None` if it is not a map.
    #[inline]
    fn get_or_read_map(&mut self, reference: Address) -> Option<usize> {
        let cached = self.indexes.get(&reference).copied();
        cached.unwrap_or_else(|| self.read_map(reference)).map(|index| index as usize)
    }

    #[cold]
    fn read_map(&mut self, reference: Address) -> Option<u32> {
        if reference.0 & 7 != 1 || self.tallies.len() >= MAX_MAPS {
            return None;
        }
        let index = Map::read(self.vm, reference).map(|map| {
            self.tallies.push(ShapeTotals {
                reference,
                map,
                size_rule: SizeRule::select(&self.vm.layout, map.kind, map.words),
                total: Shape::default(),
                owned_objects: 0,
                owned_bytes: 0,
            });
            self.tallies.len() as u32 - 1
        });
        if index.is_some() || self.indexes.len() < self.tallies.len() + MAX_REJECTED_WORDS {
            self.indexes.insert(reference, index);
        }
        index
    }

    /// Returns the labelled totals of `tally`, or `None` if all its objects have other rows.
    fn create_shape(&self, tally: &ShapeTotals) -> Option<Shape> {
        let bytes = tally.total.bytes.checked_sub(tally.owned_bytes).filter(|&bytes| bytes > 0)?;
        let name = if tally.map.kind >= FIRST_JS_TYPE {
            tally
                .map
                .format_label(self.vm, tally.reference, |map| self.constructors.get(&map).copied())
        } else {
            format_internal_label(&self.vm.layout, tally.map.kind)
        };
        let objects = tally.total.objects.saturating_sub(tally.owned_objects).clamp(1, bytes);
        Some(Shape { name, objects, bytes, ..tally.total })
    }
}
