//! The jitdump format of Linux `perf`.
//!
//! It is read here rather than by `linux-perf-data`, which buffers each record whole, at whatever
//! size the file claims. This skips the machine code, and comes back for what is sampled.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Result, ensure};
use zerocopy::FromBytes;

use super::format::{Change, CodeEntry, Format, JitDebugInfo, MAX_NAME_BYTES, Source, read_up_to};
use super::jitdump_lines::{DebugRecord, Dialect, parse_lines};
use crate::arch::{Address, read_at};
use crate::process::monotonic_nanos;

const MAGIC: &[u8; 4] = b"DTiJ";
/// A file flag: the times are the CPU's own counter's.
const ARCH_TIMESTAMP: u64 = 1;
/// Larger machine code, debug records and unwind records are not used.
const MAX_PART_BYTES: usize = 1 << 20;

const LOAD: u32 = 0;
const MOVE: u32 = 1;
const DEBUG: u32 = 2;
const UNWIND: u32 = 4;

#[derive(FromBytes)]
#[repr(C)]
struct FileHeader {
    _magic_and_version: [u32; 2],
    bytes: u32,
    _machine: u32,
    padding: u32,
    _pid_and_time: [u32; 3],
    flags: u64,
}

#[derive(FromBytes)]
#[repr(C)]
struct RecordHeader {
    kind: u32,
    bytes: u32,
    time: u64,
}

/// Its name and its machine code follow.
#[derive(FromBytes)]
#[repr(C)]
struct Load {
    _header_to_vma: [u64; 4],
    start: Address,
    size: u64,
    _index: u64,
}

#[derive(FromBytes)]
#[repr(C)]
struct Move {
    _header_to_vma: [u64; 4],
    from: Address,
    to: Address,
}

/// An `.eh_frame` follows, then its index.
#[derive(FromBytes)]
#[repr(C)]
struct Unwind {
    _header: RecordHeader,
    bytes: u64,
    index_bytes: u64,
    _mapped_bytes: u64,
}

pub fn is_jitdump(file: &File) -> Option<bool> {
    let mut magic = [0; 4];
    file.read_exact_at(&mut magic, 0).ok().map(|()| magic == *MAGIC)
}

#[derive(Default)]
pub struct Jitdump {
    /// The nanoseconds by which the writer's clock is ahead of the sample clock.
    clock_offset: i64,
    dialect: Dialect,
    is_timed: bool,
    /// Where the records for the next load are; and what code the first is about.
    debug: Option<(u64, Address)>,
    unwind: Option<u64>,
}

impl Format for Jitdump {
    fn format_name(&self) -> &'static str {
        "jitdump"
    }

    fn parse_records(
        &mut self,
        bytes: &[u8],
        offset: u64,
        changes: &mut Vec<Change>,
    ) -> Result<u64> {
        if offset == 0 {
            let Some(header) = read_at::<FileHeader>(bytes, 0) else { return Ok(0) };
            ensure!(header.bytes as usize >= size_of::<FileHeader>(), "its header is too short");
            *self = Self {
                is_timed: header.flags & ARCH_TIMESTAMP == 0,
                clock_offset: self.clock_offset,
                dialect: self.dialect.with_header_padding(header.padding),
                ..Self::default()
            };
            return Ok(header.bytes.into());
        }
        let (mut position, present) = (0, monotonic_nanos());
        while let Some(RecordHeader { kind, bytes: len, time }) = read_at(bytes, position) {
            let (rest, len, place) = (&bytes[position as usize..], len as usize, offset + position);
            if len < size_of::<RecordHeader>() {
                // The good records before it are applied first.
                ensure!(position > 0, "its record at byte {place} has a length of {len}");
                break;
            }
            let record = rest.get(..len).unwrap_or(rest);
            let is_readable = match kind {
                LOAD => load(record).is_some(),
                _ => record.len() >= size_of::<Move>(),
            };
            if !is_readable && record.len() < len {
                break;
            }
            // A time in the future is on some other clock.
            let time = time
                .checked_add_signed(-self.clock_offset)
                .filter(|&time| self.is_timed && time <= present);
            let change = self.parse_record(kind, record, place);
            changes.extend(change.map(|(start, source)| Change { time, start, source }));
            position += len as u64;
        }
        Ok(position)
    }

    fn read_symbol_name(&self, file: &File, entry: &CodeEntry) -> Option<Vec<u8>> {
        let record = read_up_to(file, entry.offset, size_of::<Load>() + MAX_NAME_BYTES)?;
        Some(load(&record)?.1.to_vec())
    }

    fn read_debug_info(&self, file: &File, entry: &CodeEntry) -> JitDebugInfo {
        let before = |bytes: u32| read_record(file, entry.offset - u64::from(bytes), bytes > 0);
        let (file_name, lines) = before(entry.lines_before)
            .and_then(|record| parse_lines(&record, entry.size, self.dialect))
            .unzip();
        JitDebugInfo {
            machine_code: read_record(file, entry.offset, true)
                .and_then(|bytes| read_machine_code(&bytes)),
            lines: lines.unwrap_or_default(),
            file: file_name.filter(|name| !name.is_empty()),
            eh_frame: before(entry.unwind_before).and_then(|record| read_eh_frame(&record)),
        }
    }
}

impl Jitdump {
    pub fn new(clock_offset: i64, path: &Path) -> Self {
        Self { clock_offset, dialect: Dialect::from_path(path), ..Self::default() }
    }

    fn parse_record(&mut self, kind: u32, record: &[u8], offset: u64) -> Option<(Address, Source)> {
        match kind {
            LOAD => {
                let (debug, unwind) = (self.debug.take(), self.unwind.take());
                let (Load { start, size, .. }, name) = load(record)?;
                let before = |other: Option<u64>| u32::try_from(offset - other?).ok();
                let debug = debug.filter(|&(_, about)| about == start).map(|(place, _)| place);
                let entry = CodeEntry {
                    lines_before: before(debug).unwrap_or(0),
                    unwind_before: before(unwind).unwrap_or(0),
                    ..CodeEntry::new(offset, start, size, name)?
                };
                return Some((start, Source::New(entry)));
            }
            MOVE => {
                return read_at(record, 0)
                    .map(|value: Move| (value.to, Source::MovedFrom(value.from)));
            }
            DEBUG => {
                self.debug =
                    read_at(record, 0).map(|debug_record: DebugRecord| (offset, debug_record.start))
            }
            UNWIND => self.unwind = Some(offset),
            _ => {}
        }
        None
    }
}

/// `None` until all of its name is there.
fn load(record: &[u8]) -> Option<(Load, &[u8])> {
    let (load, rest) = Load::read_from_prefix(record).ok()?;
    let len = memchr::memchr(0, rest).unwrap_or(usize::MAX).min(MAX_NAME_BYTES);
    Some((load, rest.get(..len)?))
}

fn read_record(file: &File, offset: u64, exists: bool) -> Option<Vec<u8>> {
    if !exists {
        return None;
    }
    let header: RecordHeader = read_at(&read_up_to(file, offset, size_of::<RecordHeader>())?, 0)?;
    read_up_to(file, offset, Some(header.bytes as usize).filter(|&value| value <= MAX_PART_BYTES)?)
}

fn read_machine_code(record: &[u8]) -> Option<Vec<u8>> {
    let (load, rest) = Load::read_from_prefix(record).ok()?;
    Some(rest[memchr::memchr(0, rest)? + 1..].get(..load.size as usize)?.to_vec())
}

fn read_eh_frame(record: &[u8]) -> Option<Vec<u8>> {
    let (unwind, rest) = Unwind::read_from_prefix(record).ok()?;
    Some(rest.get(..unwind.bytes.checked_sub(unwind.index_bytes)? as usize)?.to_vec())
}
