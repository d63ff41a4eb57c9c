//! What perf maps and jitdumps have in common.

use std::fs::File;
use std::hash::BuildHasher;
use std::os::unix::fs::FileExt;

use anyhow::Result;

use crate::arch::Address;

/// A longer name is cut.
pub const MAX_NAME_BYTES: usize = 4096;

pub trait Format {
    fn format_name(&self) -> &'static str;

    /// Appends the changes in `bytes`, which lie at `offset` in the file. It gives how far to move
    /// on: zero if it needs more, and past their end if there is something to skip.
    fn parse_records(
        &mut self,
        bytes: &[u8],
        offset: u64,
        changes: &mut Vec<Change>,
    ) -> Result<u64>;

    /// Parses the bytes at the end of the file that `scan` left, if they can stand as they are.
    fn parse_tail(&self, _bytes: &[u8], _offset: u64) -> Option<Change> {
        None
    }

    fn read_symbol_name(&self, file: &File, entry: &CodeEntry) -> Option<Vec<u8>>;

    fn read_debug_info(&self, _file: &File, _entry: &CodeEntry) -> JitDebugInfo {
        JitDebugInfo::default()
    }
}

/// Where the file describes one code region. Little else is kept, since most is never sampled.
#[derive(Clone, Copy, Debug, Default)]
pub struct CodeEntry {
    pub offset: u64,
    pub size: u32,
    /// It tells a new owner from a repeated one, and whether the file has been rewritten.
    pub name_hash: u32,
    /// How far before `offset` its debug and unwind records are, or zero.
    pub lines_before: u32,
    pub unwind_before: u32,
    pub is_timed: bool,
    /// Whether it replaced other code at a time that is not known.
    pub is_ambiguous: bool,
}

impl CodeEntry {
    /// `None` for a size that no code has.
    pub fn new(offset: u64, start: Address, size: u64, name: &[u8]) -> Option<Self> {
        start.0.checked_add(size)?;
        let size = size.try_into().ok().filter(|&size| size > 0)?;
        Some(Self { offset, size, name_hash: hash(name), ..Self::default() })
    }
}

pub fn hash(name: &[u8]) -> u32 {
    foldhash::quality::FixedState::default().hash_one(name) as u32
}

#[derive(Debug)]
pub struct Change {
    pub time: Option<u64>,
    pub start: Address,
    pub source: Source,
}

#[derive(Debug)]
pub enum Source {
    New(CodeEntry),
    MovedFrom(Address),
}

#[derive(Default)]
pub struct JitDebugInfo {
    pub machine_code: Option<Vec<u8>>,
    /// From each offset into the code on, in order: the line of `file`, if that is where it is from.
    pub lines: Vec<(u32, Option<u32>)>,
    pub file: Option<String>,
    pub eh_frame: Option<Vec<u8>>,
}

impl JitDebugInfo {
    pub fn read_bytes(&self) -> usize {
        let tables = [&self.machine_code, &self.eh_frame].into_iter().flatten().map(Vec::len);
        tables.sum::<usize>() + size_of_val(&self.lines[..])
    }
}

/// `len` bytes, or those up to the end.
pub fn read_up_to(file: &File, offset: u64, len: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; len];
    let len = file.read_at(&mut bytes, offset).ok()?;
    bytes.truncate(len);
    Some(bytes)
}
