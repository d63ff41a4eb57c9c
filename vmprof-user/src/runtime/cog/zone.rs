//! Copies of the code zone. Entries are only appended between compactions, so the number of
//! compactions and an address identify one.
//!
//! Each drain brings the copy up to date, so that samples taken just before a compaction can still
//! be named after it.

use std::rc::Rc;
use std::time::Duration;

use super::entry::{self, Header};
use super::heap::Epoch;
use super::method::Methods;
use super::state::SampledState;
use super::symbolized_code::SymbolizedCode;
use super::vm::Vm;
use crate::arch::Address;
use crate::process::monotonic_nanos;

const MAX_GENERATIONS: usize = 4;
/// For this long after a compaction, the next one is taken to be able to come at any moment.
const UNSETTLED_NANOS: u64 = 100_000_000;
const PROGRESS_TIMEOUT_NANOS: u64 = 20_000_000;

/// Part of the zone, read at one point between two compactions.
pub struct ZoneSnapshot {
    pub compactions: u64,
    pub bytes: Vec<u8>,
    /// The epoch of the references in it; `None` if a collection was under way.
    pub heap: Option<Epoch>,
}

impl ZoneSnapshot {
    /// From `start` to `end` or the first free byte.
    pub fn read(vm: &Vm, start: Address, end: Option<Address>, may_be_stale: bool) -> Option<Self> {
        let (memory, variables) = (&vm.memory, &vm.layout.variables);
        let look = || {
            if memory.read_value::<u8>(variables.compacting)? != 0 {
                return None;
            }
            Some((
                memory.read_value::<Address>(variables.free_start)?,
                memory.read_value::<u64>(variables.compactions)?,
            ))
        };
        let (compactions, heap) =
            (memory.read_value::<u64>(variables.compactions)?, Epoch::read_current(vm)?);
        let (free_start, _) = look()?;
        let mut bytes = vec![
            0;
            (start..=vm.layout.zone.end)
                .contains(&free_start)
                .then(|| end.unwrap_or(free_start).min(free_start) - start)?
                as usize
        ];
        memory.read(start, &mut bytes)?;
        let heap = Some(heap)
            .filter(|&heap| heap.collecting == 0 && Epoch::read_current(vm) == Some(heap));
        if may_be_stale {
            await_progress(vm);
        }
        let (free_later, compactions_later) = look()?;
        (free_later >= free_start && compactions_later == compactions).then_some(Self {
            compactions,
            bytes,
            heap,
        })
    }
}

/// A compaction lowers its flag a little before it raises the count, and in between the zone looks
/// settled under the old count. Once the VM has done anything else, it is past that point.
fn await_progress(vm: &Vm) {
    let variables = &vm.layout.variables;
    let signs = || {
        [variables.free_start, variables.frame_pointer, variables.event_checks]
            .map(|address| vm.memory.read_value::<u64>(address))
    };
    let (first, deadline) = (signs(), monotonic_nanos() + PROGRESS_TIMEOUT_NANOS);
    while signs() == first && monotonic_nanos() < deadline {
        std::thread::sleep(Duration::from_micros(50));
    }
}

struct ZoneEntry {
    offset: u32,
    header: Header,
    heap: Option<Epoch>,
    named: Option<Rc<SymbolizedCode>>,
}

struct Generation {
    compactions: u64,
    /// From the first entry on.
    bytes: Vec<u8>,
    entries: Vec<ZoneEntry>,
    /// The last entry may have been half written then.
    copied_at: u64,
}

#[derive(Default)]
pub struct Zone {
    /// Oldest first.
    generations: Vec<Generation>,
    looked_at: u64,
    unsettled_until: u64,
}

impl Zone {
    pub fn entry_count(&self) -> u64 {
        self.generations.last().map_or(0, |newest| newest.entries.len() as u64)
    }

    /// The entry that held `address` when the sample was taken.
    pub fn find_entry(
        &mut self,
        vm: &Vm,
        methods: &mut Methods,
        address: Address,
        state: &SampledState,
    ) -> Option<Rc<SymbolizedCode>> {
        if state.time > self.looked_at {
            self.generations.retain(|generation| generation.compactions >= state.compactions);
            self.looked_at = monotonic_nanos();
            self.read_new_entries(vm, state);
        }
        let generation = self
            .generations
            .iter_mut()
            .find(|generation| generation.compactions == state.compactions && !state.compacting)?;
        let offset = u32::try_from(address - vm.layout.first_entry).ok()?;
        let after = generation.entries.partition_point(|entry| entry.offset <= offset);
        let may_be_partial = after == generation.entries.len() && generation.copied_at < state.time;
        let entry = generation
            .entries
            .get_mut(after.checked_sub(1)?)
            .filter(|zone_entry| offset < zone_entry.offset + zone_entry.header.size)?;
        if entry.named.is_none() && !may_be_partial {
            let start = vm.layout.first_entry + entry.offset.into();
            let bytes = generation
                .bytes
                .get(entry.offset as usize..(entry.offset + entry.header.size) as usize)?;
            let mut name = |header: &Header, epoch| {
                SymbolizedCode::read(vm, methods, start, bytes, header, epoch?)
            };
            let named = name(&entry.header, entry.heap).or_else(|| {
                // A collection has moved its method since. The VM keeps the header up to date.
                let live = ZoneSnapshot::read(
                    vm,
                    start,
                    Some(start + entry::HEADER_BYTES),
                    monotonic_nanos() < self.unsettled_until,
                )?;
                name(
                    &Header::decode(&live.bytes).filter(|header| {
                        live.compactions == state.compactions && header.size == entry.header.size
                    })?,
                    live.heap,
                )
            });
            entry.named = named.map(Rc::new);
        }
        entry.named.clone()
    }

    fn read_new_entries(&mut self, vm: &Vm, state: &SampledState) -> Option<()> {
        let compactions = vm.memory.read_value::<u64>(vm.layout.variables.compactions)?;
        if self.generations.last().is_none_or(|newest| newest.compactions != compactions) {
            self.unsettled_until = monotonic_nanos() + UNSETTLED_NANOS;
            self.generations.drain(..self.generations.len().saturating_sub(MAX_GENERATIONS - 1));
            self.generations.push(Generation {
                compactions,
                bytes: Vec::new(),
                entries: Vec::new(),
                copied_at: 0,
            });
        }
        let generation = self.generations.last_mut()?;
        let offset = generation.entries.last().map_or(0, |entry| entry.offset);
        let (start, copied_at) = (vm.layout.first_entry + offset.into(), monotonic_nanos());
        let copy = ZoneSnapshot::read(vm, start, None, copied_at < self.unsettled_until)
            .filter(|snapshot| snapshot.compactions == compactions)?;
        if !(compactions != state.compactions
            || start + copy.bytes.len() as u64 >= state.free_start)
        {
            return None;
        }

        let last = generation.entries.pop();
        generation.bytes.truncate(offset as usize);
        generation.bytes.extend(copy.bytes);
        generation.copied_at = copied_at;
        let first_new = generation.entries.len();
        let entries = entry::list_entries(&generation.bytes, offset);
        generation.entries.extend(entries.map(|(offset, header)| ZoneEntry {
            offset,
            header,
            heap: copy.heap,
            named: None,
        }));
        generation.entries.get_mut(first_new)?.named = last?.named;
        Some(())
    }
}
