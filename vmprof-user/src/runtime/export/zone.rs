//! The code zone as it was when a sample was taken, replayed from the log.
//!
//! Each sample carries the log's head, so it is joined with exactly the changes that came before
//! it, however many have come since.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;
use vmprof_export::Kind;
use vmprof_export::layout::Event;

use super::counters::ExportedCounters;
use super::log::{Log, LogReadResult};
use super::record::{ParsedDescription, Record, Records};
use super::symbolized_code::SymbolizedCode;
use crate::arch::{Address, CopiedMemory};
use crate::runtime::api::AttachOptions;
use crate::runtime::support::AddressHistory;

const MAX_RETAINED_COMPACTIONS: usize = 1024;
const MAX_CODE_BYTES: u32 = 4 << 20;

/// One constituent, from when it is added until it is freed.
pub struct ZoneEntry {
    pub id: u64,
    pub kind: Kind,
    pub size: u32,
    /// As far as the log has been replayed. `None` once it is freed.
    pub start: Cell<Option<Address>>,
    /// Made when it is first sampled.
    pub symbolized: RefCell<Option<SymbolizedCode>>,
    description: Box<[u8]>,
}

impl ZoneEntry {
    pub fn parse_description(&self) -> ParsedDescription<'_> {
        ParsedDescription::parse(&self.description).unwrap_or_default()
    }

    fn range(&self, start: Address) -> Range<Address> {
        start..start + self.size.into()
    }
}

#[derive(Default)]
pub struct ReplayState {
    pub living: HashMap<u64, Rc<ZoneEntry>>,
    /// Handlers, by opcode.
    pub handlers: HashMap<u8, Rc<ZoneEntry>>,
    /// By name, signature and file.
    pub bytecodes: HashMap<[Option<String>; 3], Rc<ZoneEntry>>,
    living_bytes: u64,
    history: AddressHistory<Rc<ZoneEntry>>,
    /// The positions at which the VM was moving code. The last may be open.
    unsettled: VecDeque<Range<u64>>,
    /// Of the last record.
    time: u64,
}

pub struct Zone {
    pub log: Log,
    pub options: AttachOptions,
    pub values: ExportedCounters,
    pub replayed: ReplayState,
    pub saw_garbage: bool,
    pub is_gone: bool,
    /// Whether the newest record that was fetched says that the VM is moving code.
    pub may_be_stale: bool,
    /// Records that were fetched. Those from `cursor` on are yet to be replayed.
    pending: Vec<u8>,
    cursor: usize,
    /// Before this position, something may be missing.
    complete_from: u64,
}

impl Zone {
    pub fn new(log: Log, options: AttachOptions) -> Self {
        let mut zone = Self {
            log,
            options,
            values: ExportedCounters::default(),
            replayed: ReplayState::default(),
            saw_garbage: false,
            is_gone: false,
            may_be_stale: false,
            pending: Vec::new(),
            cursor: 0,
            complete_from: 0,
        };
        zone.read_new_records();
        zone
    }

    /// The position up to which it has been replayed.
    fn get_position(&self) -> u64 {
        self.log.fetched.saturating_sub((self.pending.len() - self.cursor) as u64)
    }

    pub fn read_new_records(&mut self) {
        // Without samples nothing else replays it, and it must not pile up.
        let oldest = self.log.fetched.saturating_sub(self.log.capacity);
        self.replay(|_, end| end <= oldest);
        let (fetched, bytes) = (self.log.fetched, self.log.read_new_records());
        let bytes = match bytes {
            LogReadResult::More(bytes) => bytes,
            LogReadResult::AfterGap(bytes, complete_from) => {
                self.clear(complete_from);
                bytes
            }
            LogReadResult::Garbage => {
                self.saw_garbage = true;
                return self.clear(self.log.fetched);
            }
            LogReadResult::Gone => return (self.is_gone, self.log.fetched) = (true, fetched),
        };
        for record in Records(&bytes) {
            self.values.apply(record);
            self.may_be_stale = record.may_be_stale();
        }
        if self.cursor == self.pending.len() {
            (self.pending, self.cursor) = (bytes, 0);
        } else if !bytes.is_empty() {
            self.pending.drain(..std::mem::take(&mut self.cursor));
            self.pending.extend(bytes);
        }
    }

    fn clear(&mut self, complete_from: u64) {
        (self.replayed, self.values) = Default::default();
        (self.pending, self.cursor, self.complete_from) = (Vec::new(), 0, complete_from);
    }

    /// While `requested` says so of a record and the position of its end.
    fn replay(&mut self, requested: impl Fn(&Event, u64) -> bool) {
        let mut position = self.get_position();
        for record in Records(&self.pending[self.cursor..]) {
            position = position.saturating_add(record.bytes.len() as u64);
            if !requested(&record.event, position) {
                break;
            }
            self.cursor += record.bytes.len();
            self.replayed.apply(record, position);
            // No more can be alive than the log can describe.
            if self.replayed.living_bytes > self.log.capacity
                || self.replayed.history.len() as u64 > self.log.capacity / 16
            {
                self.saw_garbage = true;
                return self.clear(self.log.fetched);
            }
        }
    }

    /// Whether all that is alive is known, and at rest.
    pub fn replay_to_end(&mut self) -> bool {
        self.read_new_records();
        self.replay(|_, _| true);
        self.is_known_at(self.get_position())
    }

    /// Replays up to a sample that carries the head, and gives it back if the zone is known then.
    pub fn seek(&mut self, head: u64) -> Option<u64> {
        if head > self.log.fetched {
            self.read_new_records();
        }
        self.replay(|_, end| end <= head);
        self.is_known_at(head).then_some(head)
    }

    /// Likewise for a sample from before the sampler knew of the head.
    pub fn seek_time(&mut self, time: u64) -> Option<u64> {
        self.read_new_records();
        self.replay(|event, _| event.time <= time);
        let is_bounded = !self.is_gone || self.cursor < self.pending.len();
        Some(self.get_position())
            .filter(|&value| is_bounded && self.replayed.time <= time && self.is_known_at(value))
    }

    fn is_known_at(&self, position: u64) -> bool {
        let unsettled = &self.replayed.unsettled;
        let first = unsettled.front().filter(|_| unsettled.len() == MAX_RETAINED_COMPACTIONS);
        let mut later = unsettled.iter().rev().take_while(|range| position < range.end);
        (self.complete_from.max(first.map_or(0, |range| range.start))..=self.get_position())
            .contains(&position)
            && !later.any(|range| range.contains(&position))
    }

    /// The constituent, and the offset into it.
    pub fn find_entry(&self, address: Address, position: u64) -> Option<(&Rc<ZoneEntry>, u32)> {
        let span = self.replayed.history.find_at(address, position)?;
        Some((&span.owner, (address - span.origin) as u32))
    }

    /// Its bytes from where they are now, unless it is freed or being moved.
    pub fn copy(&mut self, entry: &ZoneEntry) -> Option<CopiedMemory> {
        if entry.size > MAX_CODE_BYTES {
            return None;
        }
        self.read_new_records();
        let (start, before) = (self.get_latest_start(entry)?, self.log.fetched);
        let bytes = self.log.memory.read_bytes(start, entry.size.into())?;
        self.read_new_records();
        let since =
            self.pending.len().checked_sub(self.log.fetched.checked_sub(before)? as usize)?;
        let mut meanwhile = Records(&self.pending[since..]);
        let is_disturbed =
            meanwhile.any(|record| record.event.id == entry.id || record.may_be_stale());
        (!is_disturbed && !self.is_gone).then_some(CopiedMemory { start, bytes })
    }

    fn get_latest_start(&self, entry: &ZoneEntry) -> Option<Address> {
        if self.may_be_stale || !self.replayed.living.contains_key(&entry.id) {
            return None;
        }
        let mut own =
            Records(&self.pending[self.cursor..]).filter(|record| record.event.id == entry.id);
        own.try_fold(entry.start.get()?, |start, record| match record.event.action {
            Event::FREE => None,
            Event::MOVE => Some(record.get_address()),
            _ => Some(start),
        })
    }
}

impl ReplayState {
    fn apply(&mut self, record: Record, position: u64) {
        self.time = record.event.time;
        match (
            self.unsettled.back_mut().filter(|range| range.end == u64::MAX),
            record.may_be_stale(),
        ) {
            (Some(open), false) => open.end = position,
            (None, true) => {
                if self.unsettled.len() == MAX_RETAINED_COMPACTIONS {
                    self.unsettled.pop_front();
                }
                self.unsettled.push_back(position..u64::MAX);
            }
            _ => {}
        }
        match (record.event.action, self.living.get(&record.event.id).cloned()) {
            (Event::ADD, None) => self.add(record, position),
            (Event::MOVE, Some(entry)) => {
                self.insert_entry(&entry, Some(record.get_address()), position)
            }
            (Event::FREE, Some(entry)) => self.remove_entry(&entry, position),
            _ => {}
        }
    }

    fn add(&mut self, record: Record, position: u64) {
        let Some(described) = record.parse_description() else { return };
        let Some(kind) = Kind::from_number(described.fixed.kind) else { return };
        let entry = Rc::new(ZoneEntry {
            id: record.event.id,
            kind,
            size: described.fixed.size,
            start: None.into(),
            symbolized: None.into(),
            description: record.get_body().into(),
        });
        self.living_bytes += entry.description.len() as u64;
        self.insert_entry(&entry, Some(record.get_address()), position);
        match kind {
            Kind::Handler => _ = self.handlers.insert(described.fixed.opcode, entry.clone()),
            Kind::Bytecode => _ = self.bytecodes.insert(get_method_key(&entry), entry.clone()),
            _ => {}
        }
        self.living.insert(entry.id, entry);
    }

    fn remove_entry(&mut self, entry: &Rc<ZoneEntry>, position: u64) {
        self.insert_entry(entry, None, position);
        self.living.remove(&entry.id);
        self.living_bytes -= entry.description.len() as u64;
        if entry.kind == Kind::Bytecode
            && self
                .bytecodes
                .get(&get_method_key(entry))
                .is_some_and(|zone_entry| zone_entry.id == entry.id)
        {
            self.bytecodes.remove(&get_method_key(entry));
        }
    }

    fn insert_entry(&mut self, entry: &Rc<ZoneEntry>, start: Option<Address>, position: u64) {
        if let Some(old) = entry.start.replace(start) {
            self.history.remove(&entry.range(old), position, |owner| owner.id == entry.id);
        }
        if let Some(start) = start {
            self.history.insert(entry.range(start), position, entry.clone());
        }
    }
}

/// What a compiled method has in common with its bytecode.
pub fn get_method_key(entry: &ZoneEntry) -> [Option<String>; 3] {
    let [name, signature, file, _] = entry.parse_description().parse_strings();
    [name, signature, file]
}
