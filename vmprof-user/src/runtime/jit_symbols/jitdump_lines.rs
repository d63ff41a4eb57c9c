//! A jitdump's debug records, which map code offsets to source lines.

use std::ops::RangeInclusive;
use std::path::Path;

use zerocopy::FromBytes;

use crate::arch::{Address, read_at};

/// In the padding of the file header: `PerfJitHeader::reserved_` in V8's `perf-jit.cc`.
const V8_MARKER: u32 = 0xdead_beef;
/// In the name of the dump's directory: `PerfJITEventListener.cpp` and `JITLoaderPerf.cpp`.
const LLVM_DIRECTORY_MARKER: &str = "llvm-IR-jit";
/// V8 and LLVM add the size of the ELF header that `perf inject` puts before the code.
const ELF_HEADER_BYTES: u64 = 0x40;
/// Node 18 to 25 write a script's name after freeing it, so the allocator has overwritten its start.
const OVERWRITTEN_NAME_BYTES: usize = 16;
const SAME_FILE: &[u8] = b"\xff";

/// The writers whose debug records deviate from `perf`'s specification.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Dialect {
    #[default]
    Standard,
    Llvm,
    V8,
}

impl Dialect {
    /// Recognises a writer by the `path` of its dump.
    pub fn from_path(path: &Path) -> Self {
        if path.to_string_lossy().contains(LLVM_DIRECTORY_MARKER) {
            Self::Llvm
        } else {
            Self::Standard
        }
    }

    /// Recognises a writer by the `padding` in its file header, or else keeps `self`.
    pub fn with_header_padding(self, padding: u32) -> Self {
        if padding == V8_MARKER { Self::V8 } else { self }
    }
}

/// Its entries follow.
#[derive(FromBytes)]
#[repr(C)]
pub struct DebugRecord {
    _header: [u64; 2],
    pub start: Address,
    entry_count: u64,
}

/// Its file's name follows, with a NUL after it.
#[derive(FromBytes)]
#[repr(C)]
struct DebugEntry {
    address: u64,
    line: u32,
    _discriminator: u32,
}

/// From each code offset on, the line in the function's own file, if the code is from there.
type Lines = Vec<(u32, Option<u32>)>;

/// Returns the file and the lines of `code_size` bytes of code. The first entry's file is taken to
/// be the function's own. It is empty if its name is unreliable.
pub fn parse_lines(record: &[u8], code_size: u32, dialect: Dialect) -> Option<(String, Lines)> {
    let (debug, mut rest) = DebugRecord::read_from_prefix(record).ok()?;
    let bias = if dialect == Dialect::Standard { 0 } else { ELF_HEADER_BYTES };
    let start = debug.start.0.checked_add(bias)?;
    let addresses = start..=start.saturating_add(code_size.into());
    let (mut lines, mut own_file, mut is_own) = (Lines::new(), None, true);
    while (lines.len() as u64) < debug.entry_count
        && let Ok((entry, text)) = DebugEntry::read_from_prefix(rest)
        && let Some(name_len) = find_name_end(text, dialect, &addresses)
    {
        let file = &text[..name_len];
        rest = &text[name_len + 1..];
        if file != SAME_FILE {
            is_own = is_same_file(file, own_file.get_or_insert(file), dialect);
        }
        // Erlang's first entry lies before the code.
        let offset = entry.address.saturating_sub(start).try_into().unwrap_or(u32::MAX);
        lines.push((offset, Some(entry.line).filter(|&line| is_own && line > 0)));
    }
    lines.sort_by_key(|&(offset, _)| offset);
    let file = own_file.map(|name| if dialect == Dialect::V8 { &[] } else { name })?;
    Some((String::from_utf8_lossy(file).into_owned(), lines))
}

/// An overwritten name may hold NULs, so V8's ends where the next entry's address follows.
fn find_name_end(text: &[u8], dialect: Dialect, addresses: &RangeInclusive<u64>) -> Option<usize> {
    let mut terminators = memchr::memchr_iter(0, text);
    if dialect != Dialect::V8 {
        return terminators.next();
    }
    terminators.find(|&index| {
        // Only padding follows the last entry.
        let is_last =
            index >= OVERWRITTEN_NAME_BYTES || text[index..].iter().all(|&byte| byte == 0);
        let next_address = read_at::<u64>(text, index as u64 + 1);
        is_last || next_address.is_some_and(|address| addresses.contains(&address))
    })
}

fn is_same_file(name: &[u8], other: &[u8], dialect: Dialect) -> bool {
    if dialect == Dialect::V8 {
        name.len() == other.len()
            && name.get(OVERWRITTEN_NAME_BYTES..) == other.get(OVERWRITTEN_NAME_BYTES..)
    } else {
        name == other
    }
}
