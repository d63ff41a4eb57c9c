//! `/tmp/perf-PID.map`: a line of `START SIZE NAME` for each code region, with no times.

use std::fs::File;

use anyhow::Result;

use super::format::{Change, CodeEntry, Format, MAX_NAME_BYTES, Source, read_up_to};
use crate::arch::Address;

/// Both numbers, and as much of the name as is used.
const USED_LINE_BYTES: usize = 64 + MAX_NAME_BYTES;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// The buffer sizes of C libraries are multiples of this.
const MIN_WRITE_BUFFER_BYTES: u64 = 1024;

#[derive(Default)]
pub struct PerfMap {
    /// Whether the next bytes are the unused rest of a long line.
    is_skipping: bool,
}

impl Format for PerfMap {
    fn format_name(&self) -> &'static str {
        "perf map"
    }

    fn parse_records(
        &mut self,
        bytes: &[u8],
        offset: u64,
        changes: &mut Vec<Change>,
    ) -> Result<u64> {
        let mut from = 0;
        let mut take = |from: usize, to: usize, is_skipping: bool| {
            changes.extend(
                parse_change(&bytes[from..to], offset + from as u64).filter(|_| !is_skipping),
            );
        };
        for end in memchr::memchr_iter(b'\n', bytes) {
            take(from, end, std::mem::take(&mut self.is_skipping));
            from = end + 1;
        }
        if bytes.len() - from > USED_LINE_BYTES {
            take(from, bytes.len(), std::mem::replace(&mut self.is_skipping, true));
            from = bytes.len();
        }
        Ok(from as u64)
    }

    /// A last line needs no newline, unless a buffered writer has probably cut it.
    fn parse_tail(&self, bytes: &[u8], offset: u64) -> Option<Change> {
        let is_cut = (offset + bytes.len() as u64).is_multiple_of(MIN_WRITE_BUFFER_BYTES);
        parse_change(bytes, offset).filter(|_| !is_cut && !self.is_skipping)
    }

    fn read_symbol_name(&self, file: &File, entry: &CodeEntry) -> Option<Vec<u8>> {
        let bytes = read_up_to(file, entry.offset, USED_LINE_BYTES)?;
        let (.., name) = parse(bytes.split(|&byte| byte == b'\n').next()?)?;
        Some(name.to_vec())
    }
}

fn parse_change(line: &[u8], offset: u64) -> Option<Change> {
    let (start, size, name) = parse(line)?;
    Some(Change {
        time: None,
        start,
        source: Source::New(CodeEntry::new(offset, start, size, name)?),
    })
}

fn parse(line: &[u8]) -> Option<(Address, u64, &[u8])> {
    let line = line.get(..USED_LINE_BYTES).unwrap_or(line);
    let (start, rest) = parse_number(line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line))?;
    let (size, rest) = parse_number(rest)?;
    let name = Some(rest.trim_ascii()).filter(|name| !name.is_empty())?;
    Some((Address(start), size, name))
}

fn parse_number(text: &[u8]) -> Option<(u64, &[u8])> {
    let text = text.trim_ascii_start();
    let (word, rest) = text.split_at(text.iter().position(u8::is_ascii_whitespace)?);
    let digits = word.strip_prefix(b"0x").or(word.strip_prefix(b"0X")).unwrap_or(word);
    Some((u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?, rest))
}
