//! One file, followed as it grows: who owned each address, and when.

use std::collections::hash_map;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::{Result, ensure};
use foldhash::{HashMap, HashSet};

use super::code::Code;
use super::format::{Change, CodeEntry, Format, JitDebugInfo, Source, hash};
use super::names;
use crate::arch::{Address, Memory};
use crate::process::monotonic_nanos;
use crate::runtime::frames::FrameQueue;
use crate::runtime::literals::LiteralPolicy;
use crate::runtime::support::AddressHistory;

const CHUNK_BYTES: u64 = 256 << 10;
/// The most that is read in one go. Samples would be lost meanwhile.
const MAX_UNREAD_BYTES: u64 = 2 << 30;
/// Above this many code regions, those in memory that is no longer executable are dropped.
const FEW_PIECES: usize = 1 << 16;
pub const MAX_CODE_ENTRIES: usize = 1 << 20;
/// Of machine code, lines and unwind tables. Later code gets only its name.
const MAX_KEPT_BYTES: usize = 256 << 20;
const MAX_COPIED_BYTES: u32 = 1 << 20;

pub struct JitSymbolFile {
    pub file: File,
    pub format: Box<dyn Format>,
    /// Why it is no longer followed.
    pub failure: Option<anyhow::Error>,
    pub has_overflowed: bool,
    /// Whether some sampled code's name is only approximate.
    pub has_address_reuse: bool,
    /// The memory of the ancestor that wrote the file, if the process inherited its code by `fork`.
    pub ancestor_memory: Option<Arc<dyn Memory>>,
    /// The offsets of inherited entries whose code this process does not have.
    foreign_entries: HashSet<u64>,
    literals: LiteralPolicy,
    position: u64,
    len: u64,
    polled_at: u64,
    history: AddressHistory<CodeEntry>,
    prune_at: usize,
    /// By the entry's offset.
    sampled: HashMap<u64, Code>,
    kept_bytes: usize,
}

/// The code at an address at some time.
#[derive(Clone, Copy)]
pub struct Owner {
    pub entry: CodeEntry,
    pub start: Address,
    is_latest: bool,
}

impl JitSymbolFile {
    /// What lies before `position` is ignored.
    pub fn new(
        file: File,
        format: Box<dyn Format>,
        position: u64,
        literals: LiteralPolicy,
    ) -> Self {
        Self {
            file,
            format,
            failure: None,
            has_overflowed: false,
            has_address_reuse: false,
            ancestor_memory: None,
            foreign_entries: HashSet::default(),
            literals,
            position,
            len: position,
            polled_at: 0,
            history: AddressHistory::default(),
            prune_at: FEW_PIECES,
            sampled: HashMap::default(),
            kept_bytes: 0,
        }
    }

    /// Reads what is new, unless it has done so since `time`. Returns whether there was anything.
    pub fn poll(&mut self, time: u64, memory: &dyn Memory, frames: &mut FrameQueue) -> bool {
        if time < self.polled_at || self.failure.is_some() {
            return false;
        }
        let previous = std::mem::replace(&mut self.polled_at, monotonic_nanos());
        let len = self.file.metadata().map_or(self.len, |metadata| metadata.len());
        if len < self.len {
            self.start_again();
        }
        let has_grown = std::mem::replace(&mut self.len, len) < len;
        if has_grown {
            // The best guess at when a line that has no time was written.
            let arrival = if previous == 0 { 0 } else { previous.midpoint(self.polled_at) };
            self.failure = self.read(arrival, memory, frames).err();
        }
        has_grown
    }

    fn start_again(&mut self) {
        (self.position, self.len, self.history) = (0, 0, AddressHistory::default());
        self.sampled.clear();
        self.foreign_entries.clear();
    }

    fn read(&mut self, arrival: u64, memory: &dyn Memory, frames: &mut FrameQueue) -> Result<()> {
        let unread = self.len.saturating_sub(self.position);
        ensure!(unread <= MAX_UNREAD_BYTES, "it has more than 2 GiB to read");
        let (mut chunk, mut changes) = (vec![0; unread.min(CHUNK_BYTES) as usize], Vec::new());
        while self.position < self.len {
            let len = self.file.read_at(&mut chunk, self.position)?;
            let advance = self.format.parse_records(&chunk[..len], self.position, &mut changes)?;
            if advance == 0 {
                changes.extend(self.format.parse_tail(&chunk[..len], self.position));
            }
            if changes.iter().all(|change| change.time.is_some()) {
                changes.sort_by_key(|change| change.time);
            }
            for change in changes.drain(..) {
                if !self.complete_tail(&change, memory, frames) {
                    self.apply(change, arrival, frames);
                }
            }
            if self.history.len() > self.prune_at {
                self.prune(memory);
            }
            if advance == 0 {
                break;
            }
            self.position += advance;
        }
        Ok(())
    }

    /// Returns whether `change` is a line that was applied before it had its newline. If its name
    /// has grown since, the samples that have the shorter one are renamed.
    fn complete_tail(
        &mut self,
        change: &Change,
        memory: &dyn Memory,
        frames: &mut FrameQueue,
    ) -> bool {
        let Change { start, source: Source::New(entry), .. } = *change else { return false };
        let is_same_line = |owner: &CodeEntry| owner.offset == entry.offset;
        if !self.history.find_latest(start).is_some_and(|span| is_same_line(&span.owner)) {
            return false;
        }
        for owner in self.history.get_owners_mut(start..start + entry.size.into()) {
            owner.name_hash = entry.name_hash;
        }
        if let Some(old_code) = self.sampled.remove(&entry.offset)
            && let Some(owner) = self.find_owner(start, u64::MAX)
            && let Some(code) = self.get_code(owner, memory, frames)
        {
            old_code
                .list_frames()
                .for_each(|(offset, frame)| code.adopt_frame(offset, frame, frames));
        }
        true
    }

    fn apply(&mut self, change: Change, arrival: u64, frames: &mut FrameQueue) -> Option<()> {
        let (time, start) = (change.time.unwrap_or(arrival), change.start);
        let mut entry = match change.source {
            Source::New(entry) => entry,
            Source::MovedFrom(old) => {
                let entry = self.history.find_latest(old).filter(|span| span.origin == old)?.owner;
                let range = old..old + entry.size.into();
                self.history.remove(&range, time, |code_entry| code_entry.offset == entry.offset);
                entry
            }
        };
        if change.time.is_some()
            && self.history.find_latest(start).is_some_and(|span| span.since > time)
        {
            return None;
        }
        entry.is_timed = change.time.is_some();
        let range = start..start + entry.size.into();
        self.history.remove(&range, time, |old| {
            let is_other = old.name_hash != entry.name_hash;
            entry.is_ambiguous |= change.time.is_none() && (is_other || old.is_ambiguous);
            // The writer may have held this back while the old name was given to the new code.
            if let Some(code) = self.sampled.get_mut(&old.offset)
                && is_other
                && change.time.is_none_or(|time| time <= code.last_sampled)
            {
                code.mark_ambiguous(frames);
                self.has_address_reuse = true;
            }
            true
        });
        self.history.insert(range, time, entry);
        Some(())
    }

    /// Neither format says when code dies.
    fn prune(&mut self, memory: &dyn Memory) {
        let mappings = memory.list_mappings().into_iter().filter(|mapping| mapping.is_executable);
        let executable: Vec<_> = mappings.map(|mapping| mapping.range).collect();
        let is_alive = |range: &Range<Address>| {
            let next = executable
                .get(executable.partition_point(|executable| executable.end <= range.start));
            next.is_some_and(|other_range| other_range.start < range.end)
        };
        // A process that has ended lists no mappings, and its last samples still need names.
        self.history.retain(|span| executable.is_empty() || is_alive(&span.range));
        if self.history.len() > MAX_CODE_ENTRIES {
            let mut offsets =
                Vec::from_iter(self.history.list_spans().map(|span| span.owner.offset));
            let middle = offsets.len() / 2;
            let (_, &mut oldest_kept, _) = offsets.select_nth_unstable(middle);
            self.history.retain(|span| span.owner.offset > oldest_kept);
            self.has_overflowed = true;
        }
        let len = self.history.len();
        self.prune_at = (2 * len).min(MAX_CODE_ENTRIES).max(len + FEW_PIECES);
    }

    pub fn contains_address(&self, address: Address) -> bool {
        self.history.find_latest(address).is_some()
    }

    pub fn find_owner(&self, address: Address, time: u64) -> Option<Owner> {
        let latest = self.history.find_latest(address);
        // Code may well have run before a line that has no time was written.
        let span =
            self.history.find_at(address, time).or(latest.filter(|span| !span.owner.is_timed))?;
        let is_replaced_untimed = |code_entry: &CodeEntry| {
            code_entry.is_ambiguous && code_entry.offset != span.owner.offset
        };
        let is_ambiguous =
            span.owner.is_ambiguous || latest.is_some_and(|span| is_replaced_untimed(&span.owner));
        Some(Owner {
            entry: CodeEntry { is_ambiguous, ..span.owner },
            start: span.origin,
            is_latest: latest.is_some_and(|latest| latest.owner.offset == span.owner.offset),
        })
    }

    /// `None` if the file no longer says what it did.
    pub fn get_code(
        &mut self,
        Owner { mut entry, start, is_latest }: Owner,
        memory: &dyn Memory,
        frames: &mut FrameQueue,
    ) -> Option<&mut Code> {
        let code = match self.sampled.entry(entry.offset) {
            hash_map::Entry::Occupied(known) => known.into_mut(),
            hash_map::Entry::Vacant(_) if self.foreign_entries.contains(&entry.offset) => {
                return None;
            }
            hash_map::Entry::Vacant(place) => {
                // The ancestor may have listed this code after the fork.
                match self
                    .ancestor_memory
                    .as_ref()
                    .map(|ancestor| has_same_code(&**ancestor, memory, start, entry.size))
                {
                    Some(Some(false)) => {
                        self.foreign_entries.insert(entry.offset);
                        return None;
                    }
                    Some(None) => entry.is_ambiguous = true,
                    Some(Some(true)) | None => {}
                }
                let name = self.format.read_symbol_name(&self.file, &entry);
                let name = name.filter(|name| hash(name) == entry.name_hash)?;
                let mut extras = JitDebugInfo::default();
                if self.kept_bytes < MAX_KEPT_BYTES {
                    extras = self.format.read_debug_info(&self.file, &entry);
                    if extras.machine_code.is_none() && is_latest && entry.size <= MAX_COPIED_BYTES
                    {
                        extras.machine_code = memory.read_bytes(start, entry.size.into());
                    }
                    self.kept_bytes += name.len() + extras.read_bytes();
                }
                let label = names::parse_symbol(&String::from_utf8_lossy(&name), self.literals);
                extras.file =
                    extras.file.map(|file| self.literals.format_location(&file).into_owned());
                place.insert(Code::new(label, start, entry.size, extras))
            }
        };
        if entry.is_ambiguous {
            code.mark_ambiguous(frames);
            self.has_address_reuse = true;
        }
        Some(code)
    }
}

/// Returns whether two processes have the same code at `start`, but for a few patched bytes, or
/// `None` if either cannot be read.
fn has_same_code(
    first: &dyn Memory,
    second: &dyn Memory,
    start: Address,
    size: u32,
) -> Option<bool> {
    const MAX_DIFFERENT_FRACTION: usize = 16;
    let len = size.min(MAX_COPIED_BYTES).into();
    let (first, second) = (first.read_bytes(start, len)?, second.read_bytes(start, len)?);
    let different_count = first.iter().zip(&second).filter(|(one, other)| one != other).count();
    Some(different_count <= first.len() / MAX_DIFFERENT_FRACTION)
}
