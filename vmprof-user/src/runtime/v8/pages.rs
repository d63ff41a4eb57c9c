//! The pages of every isolate's heap, found among the process's mappings.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::code::PAGE_BYTES;
use super::vm::Vm;
use crate::arch::{Address, Mapping};

const FROM_SPACE: u64 = 1 << 3;
const TO_SPACE: u64 = 1 << 4;
const DESCRIPTION_WORDS: usize = 36;
/// Holds an isolate's allocation areas and the roots that are maps.
const ISOLATE_HEAD_BYTES: u64 = 8192;
/// The part of a `Heap` that points to its spaces and allocators.
const HEAP_HEAD_BYTES: u64 = 4096;
/// The part of a space or a `HeapAllocator` that holds its allocation buffers.
const ALLOCATOR_BYTES: u64 = 2048;
/// From a `SemiSpace`, this reaches `SemiSpaceNewSpace::allocation_top_`.
const NEW_SPACE_BYTES: u64 = 512;
/// A tebibyte.
const MAX_PAGES: usize = 1 << 22;
const MAX_AREA_BYTES: u64 = 2 << 30;

pub struct Page {
    pub isolate: Address,
    /// Where its objects are.
    pub area: Range<Address>,
    pub is_young: bool,
    pub is_code: bool,
    /// The space, or half of the young one.
    owner: Address,
    description: Address,
    previous: Address,
}

impl Page {
    fn read_at(vm: &Vm, start: Address) -> Option<Self> {
        let (layout, [first, second]) =
            (&vm.layout.page, vm.memory.read_value::<[Address; 2]>(start)?);
        let (flags, description) =
            if vm.layout.major == 11 { (second.0, start) } else { (first.0, second) };
        let words =
            vm.memory.read_value::<[Address; DESCRIPTION_WORDS]>(description.non_null()?)?;
        let (area, previous) = (words[layout.start]..words[layout.end], words[layout.next + 1]);
        // One that is kept for later use is in no list.
        let is_listed = || {
            let owner = || vm.memory.read_value::<[Address; 32]>(words[layout.owner]);
            words[layout.next].0 | previous.0 != 0
                || owner().is_some_and(|owner| owner.contains(&description))
        };
        let is_page = (1..PAGE_BYTES).contains(&(area.start - start))
            && area.end - area.start < MAX_AREA_BYTES;
        (is_page && flags & FROM_SPACE == 0 && is_listed()).then(|| Self {
            isolate: Address(words[layout.heap] - Address(vm.layout.isolate.heap)),
            area,
            is_young: flags & TO_SPACE != 0,
            is_code: false,
            owner: words[layout.owner],
            description,
            previous,
        })
    }

    pub fn len(&self) -> u64 {
        self.area.end - self.area.start
    }

    /// Whether the page holds one object and has no room for another.
    pub fn is_large(&self) -> bool {
        self.len() > PAGE_BYTES
    }

    /// A young large object has a page of its own, which ends where the object does.
    fn is_in_semi_space(&self) -> bool {
        self.is_young && !self.is_large() && self.area.end.0.is_multiple_of(PAGE_BYTES)
    }

    /// A larger one holds a single array, string or code region, so its start is enough.
    pub fn read(&self, vm: &Vm) -> Option<Vec<u8>> {
        vm.memory.read_bytes(self.area.start, if self.is_large() { 256 } else { self.len() })
    }
}

/// A quick look at the first page of each mapping, which is enough to meet every isolate.
pub fn find_isolates(vm: &Vm) -> HashSet<Address> {
    let mappings = vm
        .memory
        .list_mappings()
        .into_iter()
        .filter(|mapping| mapping.inode == 0 && mapping.is_writable);
    mappings
        .filter_map(|mapping| Some(Page::read_at(vm, list_starts(&mapping).next()?)?.isolate))
        .collect()
}

fn list_starts(mapping: &Mapping) -> impl Iterator<Item = Address> {
    let first = mapping.range.start.0.checked_next_multiple_of(PAGE_BYTES).unwrap_or(u64::MAX);
    (first..mapping.range.end.0).step_by(PAGE_BYTES as usize).map(Address)
}

/// One isolate's.
pub struct Pages {
    pub isolate: Address,
    /// In address order.
    pub all: Vec<Page>,
    head: Vec<Address>,
}

impl Pages {
    pub fn read_for_each_isolate(vm: &Vm) -> Vec<Self> {
        let mut mappings = vm.memory.list_mappings();
        mappings.retain(|mapping| mapping.inode == 0);
        let starts = mappings.iter().filter(|mapping| mapping.is_writable).flat_map(list_starts);
        let mut pages: Vec<_> =
            starts.take(MAX_PAGES).filter_map(|start| Page::read_at(vm, start)).collect();
        pages.sort_by_key(|page| (page.isolate, page.area.start));
        for page in &mut pages {
            let mapping = mappings
                .get(mappings.partition_point(|mapping| mapping.range.end <= page.area.start));
            page.is_code = mapping.is_some_and(|mapping| mapping.is_executable);
        }
        let mut found = Vec::new();
        while let Some(&Page { isolate, .. }) = pages.last() {
            let all = pages.split_off(pages.partition_point(|page| page.isolate < isolate));
            let head = vm
                .find_builtins(isolate)
                .and_then(|_| vm.memory.read_bytes(isolate, ISOLATE_HEAD_BYTES));
            found.extend(head.map(|head| Self { isolate, all, head: read_words(&head).collect() }));
        }
        found
    }

    /// The maps among the isolate's roots, in order, with their types.
    pub fn read_root_maps(&self, vm: &Vm) -> impl Iterator<Item = (Address, u16)> {
        self.head.iter().filter_map(|&word| Some((word, vm.read_type_by_map(word)?)))
    }

    /// Returns the page that holds `address`, or ends at it.
    fn find_page(&self, address: Address) -> Option<&Page> {
        let index = self.all.partition_point(|page| page.area.start <= address).checked_sub(1)?;
        self.all.get(index).filter(|page| address <= page.area.end)
    }

    /// Returns the unused part of each `LinearAllocationArea` in `fields`: a start, a top and a limit.
    fn parse_allocation_buffers(&self, mut fields: &[Address]) -> Vec<Range<Address>> {
        let is_buffer = |&[start, top, limit]: &[Address; 3]| {
            (start.0 | top.0 | limit.0) % 8 == 0
                && start <= top
                && top <= limit
                && self.find_page(start).is_some_and(|page| limit <= page.area.end)
        };
        let mut buffers = Vec::new();
        while let Some(index) = fields.array_windows().position(is_buffer) {
            buffers.push(fields[index + 1]..fields[index + 2]);
            fields = &fields[index + 3..];
        }
        buffers
    }

    /// Returns the limit of each allocation buffer of the main thread, by its top.
    ///
    /// The isolate holds those of the young and the old space. The others are in objects that the
    /// heap points to.
    pub fn find_allocation_buffers(&self, vm: &Vm) -> BTreeMap<Address, Address> {
        let read_words = |address, length| -> Vec<_> {
            read_words(&vm.memory.read_up_to(address, length).unwrap_or_default()).collect()
        };
        let mut buffers = self.parse_allocation_buffers(&self.head);
        buffers.truncate(2);
        let known_owners: Vec<_> =
            buffers.iter().filter_map(|buffer| Some(self.find_page(buffer.start)?.owner)).collect();
        for pointer in read_words(self.isolate + vm.layout.isolate.heap, HEAP_HEAD_BYTES) {
            let found = self.parse_allocation_buffers(&read_words(pointer, ALLOCATOR_BYTES));
            buffers.extend(found.into_iter().filter(|buffer| {
                self.find_page(buffer.start)
                    .is_some_and(|page| !page.is_young && !known_owners.contains(&page.owner))
            }));
        }
        let unused = buffers.into_iter().filter(|buffer| !buffer.is_empty());
        unused.map(|buffer| (buffer.start, buffer.end)).collect()
    }

    /// Returns the end of the objects in the young space.
    fn find_young_top(&self, vm: &Vm) -> Option<Address> {
        let is_young = |top: &Address| self.find_page(*top).is_some_and(Page::is_in_semi_space);
        let buffers = self.parse_allocation_buffers(&self.head);
        buffers.iter().take(2).map(|buffer| buffer.start).find(is_young).or_else(|| {
            // There is no buffer between a collection and the next allocation.
            let space = self.all.iter().find(|page| page.is_in_semi_space())?.owner;
            read_words(&vm.memory.read_bytes(space, NEW_SPACE_BYTES)?).find(is_young)
        })
    }

    /// Young pages are filled in the order of their list. Drops those that hold only stale objects.
    pub fn drop_empty_young_pages(&mut self, vm: &Vm) {
        let top = self.find_young_top(vm);
        let semi_space = self.all.iter().filter(|page| page.is_in_semi_space());
        let previous_pages: HashMap<_, _> =
            semi_space.map(|page| (page.description, page.previous)).collect();
        let current = top.and_then(|top| Some(self.find_page(top)?.description));
        let mut filled = HashSet::default();
        let mut next = current;
        while let Some(description) = next.filter(|&description| filled.insert(description)) {
            next = previous_pages.get(&description).copied();
        }
        self.all.retain(|page| {
            !previous_pages.contains_key(&page.description) || filled.contains(&page.description)
        });
        if let Some(page) = self.all.iter_mut().find(|page| Some(page.description) == current) {
            page.area.end = top.unwrap_or(page.area.end);
        }
    }
}

pub fn read_words(bytes: &[u8]) -> impl Iterator<Item = Address> {
    bytes.as_chunks().0.iter().map(|&word| Address(u64::from_le_bytes(word)))
}
