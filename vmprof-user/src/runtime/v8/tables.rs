//! The compressed tables that map code to source positions, and Sparkplug's code to bytecodes.
//!
//! They are kept as they are stored, because only a few places in each are ever looked up.

use std::cell::OnceCell;
use std::iter::successors;

const ENTRIES_PER_MARK: usize = 64;

/// A character in a script, in a function that may have been inlined.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SourcePosition(pub u64);

impl SourcePosition {
    pub fn get_script_offset(self) -> Option<u32> {
        let is_external = self.0 & 1 == 1;
        ((self.0 >> 1) as u32 & 0x3fff_ffff).checked_sub(1).filter(|_| !is_external)
    }

    pub fn get_inlining(self) -> Option<usize> {
        ((self.0 >> 31) as usize & 0xffff).checked_sub(1)
    }
}

/// Seven bits in each byte, the lowest first. It comes with the index of the byte after it.
fn read_number(bytes: &[u8], index: usize) -> Option<(u64, usize)> {
    let bytes = bytes.get(index..)?;
    let len = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
    let number = bytes[..len].iter().rev().fold(0, |high, byte| high << 7 | u64::from(byte & 0x7f));
    Some((number, index + len))
}

fn read_signed(zigzag: u64) -> i64 {
    (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
}

#[derive(Clone, Copy, Default)]
struct PositionEntry {
    /// In the code.
    start: i64,
    value: u64,
    /// In the table.
    next: usize,
}

/// Entries from which decoding can go on, so that a look-up takes no longer in a long table.
#[derive(Default)]
struct Marks(OnceCell<Vec<PositionEntry>>);

impl Marks {
    /// The last entry that starts at or before `offset`.
    fn find(
        &self,
        first: Option<PositionEntry>,
        after: impl Fn(&PositionEntry) -> Option<PositionEntry>,
        offset: u32,
    ) -> Option<PositionEntry> {
        let has_begun = |entry: &PositionEntry| entry.start <= offset.into();
        let marks =
            self.0.get_or_init(|| successors(first, &after).step_by(ENTRIES_PER_MARK).collect());
        let mark = marks[..marks.partition_point(has_begun)].last().copied();
        successors(mark, after).take_while(has_begun).last()
    }
}

pub struct Positions {
    pub bytes: Vec<u8>,
    /// From V8 14 on, two flags lie below each step in the code. Before, one is its sign.
    has_low_flags: bool,
    marks: Marks,
}

impl Positions {
    pub fn new(bytes: Vec<u8>, has_low_flags: bool) -> Self {
        Self { bytes, has_low_flags, marks: Marks::default() }
    }

    /// Each offset in the code with the position that begins there. The function's entry is at -1.
    pub fn list_entries(&self) -> impl Iterator<Item = (i64, SourcePosition)> {
        successors(self.find_first(), |entry| self.find_after(entry))
            .map(|entry| (entry.start, SourcePosition(entry.value)))
    }

    pub fn find_at(&self, offset: u32) -> Option<SourcePosition> {
        Some(SourcePosition(
            self.marks.find(self.find_first(), |entry| self.find_after(entry), offset)?.value,
        ))
    }

    fn find_first(&self) -> Option<PositionEntry> {
        self.find_after(&PositionEntry { start: -1, ..PositionEntry::default() })
    }

    fn find_after(&self, entry: &PositionEntry) -> Option<PositionEntry> {
        let (step, next) = read_number(&self.bytes, entry.next)?;
        let (change, next) = read_number(&self.bytes, next)?;
        let step = step >> if self.has_low_flags { 2 } else { 1 };
        let value = entry.value.wrapping_add_signed(read_signed(change));
        Some(PositionEntry { start: entry.start.saturating_add_unsigned(step), value, next })
    }
}

/// The length of Sparkplug's prologue, and then that of its code for each bytecode.
pub struct Lengths {
    bytes: Vec<u8>,
    marks: Marks,
}

impl Lengths {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { bytes, marks: Marks::default() }
    }

    /// The index of the bytecode whose machine code holds `offset`. `None` in the prologue.
    pub fn find_bytecode(&self, offset: u32) -> Option<usize> {
        let after = |entry: &PositionEntry| {
            let (len, next) = read_number(&self.bytes, entry.next)?;
            let start = entry.start.saturating_add_unsigned(len);
            Some(PositionEntry { start, value: entry.value + 1, next })
        };
        let part = self.marks.find(Some(PositionEntry::default()), after, offset)?;
        after(&part).and((part.value as usize).checked_sub(1))
    }
}
