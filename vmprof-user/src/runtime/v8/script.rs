//! Scripts: their names, their classes, and where their lines begin, which V8 computes only on demand.

use super::classes::Classes;
use super::heap::{Object, StringChunk};
use super::lexer::narrow_code_unit;
use super::vm::Vm;

/// Fields of `Script`, in `objects/script.tq`.
pub const ID: u64 = 64;
const SOURCE: u64 = 8;
const NAME: u64 = 16;
const FIRST_LINE: u64 = 24;
const FIRST_COLUMN: u64 = 32;
const SOURCE_URL: u64 = 112;
const MAX_SOURCE_CHARS: u64 = 256 << 20;
/// A longer script is not copied, so its methods have no class.
const MAX_SCANNED_CHARS: u64 = 64 << 20;
const MAX_LINES: usize = 4 << 20;
/// FNV-1a, which gives the same hash in every run and release.
const HASH_BASIS: u32 = 0x811c_9dc5;
const HASH_PRIME: u32 = 0x0100_0193;

pub struct Script {
    /// Its `sourceURL`, or else its path.
    pub name: String,
    /// The short form of `name`.
    pub label: String,
    pub source_hash: u32,
    /// Where it lies in some larger file.
    origin: (i32, i32),
    lines: Lines,
    classes: Classes,
}

impl Script {
    /// It fails while a collection is moving the strings, so that no gap is kept for good.
    pub fn read(vm: &Vm, script: &Object) -> Option<Self> {
        let read_length = |reference| Some(vm.read_any_object(reference)?.get_string_len());
        let read_name = |offset| {
            let reference = vm.read_word(script, offset)?;
            read_length(reference)?.map_or(Some(String::new()), |_| vm.read_text(reference))
        };
        let (path, source_url) = (read_name(NAME)?, read_name(SOURCE_URL)?);
        let is_file = ["/", "node:", "file://"].iter().any(|prefix| path.starts_with(prefix));
        let name = [&*source_url, &path].into_iter().find(|name| !name.is_empty());
        let name = vm.literals.format_location(name.unwrap_or("(eval)"));
        let name = name.strip_prefix("file://").unwrap_or(&name).to_owned();

        let (mut lines, mut source_hash, mut text) = (Lines::default(), HASH_BASIS, Vec::new());
        let source = script.get(SOURCE)?;
        if let Some(length) = read_length(source)? {
            let is_scanned = length <= MAX_SCANNED_CHARS;
            vm.read_string(source, 0..MAX_SOURCE_CHARS, |chunk| {
                let mut add_unit = |unit: u16| {
                    source_hash = (source_hash ^ u32::from(unit)).wrapping_mul(HASH_PRIME);
                    narrow_code_unit(unit)
                };
                match chunk {
                    StringChunk::Latin1(bytes) => {
                        text.extend(bytes.iter().map(|&byte| add_unit(byte.into())))
                    }
                    StringChunk::Utf16(units) => {
                        text.extend(units.iter().map(|&unit| add_unit(unit)))
                    }
                }
                if !is_scanned {
                    text.clear();
                }
                lines.add(chunk);
            })?;
        }
        Some(Self {
            label: format_script_label(&name, is_file, source_hash),
            name,
            source_hash,
            origin: (script.decode_smi(FIRST_LINE)?, script.decode_smi(FIRST_COLUMN)?),
            lines,
            classes: Classes::scan(&text),
        })
    }

    /// Reads the name of the class of the function at `offset`, which is empty if it has none.
    /// `object` is this script in the heap.
    pub fn read_class_name(&self, vm: &Vm, object: &Object, offset: u32) -> Option<String> {
        let Some(name) = self.classes.find_class(offset) else { return Some(String::new()) };
        vm.read_substring(object.get(SOURCE)?, name.start.into()..name.end.into())
    }

    /// The line and column of a character, both counted from one.
    pub fn locate(&self, offset: u32) -> Option<(u32, u32)> {
        let (line, column) = self.lines.locate(offset)?;
        let first_column = if line == 0 { self.origin.1 } else { 0 };
        (line + 1)
            .checked_add_signed(self.origin.0)
            .zip((column + 1).checked_add_signed(first_column))
    }
}

#[derive(Default)]
pub struct Lines {
    /// Of each line but the first.
    starts: Vec<u32>,
    len: u32,
    /// The offset after the last carriage return.
    after_return: Option<u32>,
}

impl Lines {
    pub fn add(&mut self, chunk: StringChunk) {
        let len = match chunk {
            StringChunk::Latin1(bytes) => {
                let ends = memchr::memchr2_iter(b'\n', b'\r', bytes);
                ends.for_each(|index| self.end_line(index, bytes[index].into()));
                bytes.len()
            }
            StringChunk::Utf16(units) => {
                let ends = units
                    .iter()
                    .enumerate()
                    .filter(|(_, value)| matches!(value, 10 | 13 | 0x2028 | 0x2029));
                ends.for_each(|(index, &unit)| self.end_line(index, unit));
                units.len()
            }
        };
        self.len = self.len.saturating_add(len as u32);
    }

    fn end_line(&mut self, index: usize, unit: u16) {
        let offset = self.len.saturating_add(index as u32);
        if unit == u16::from(b'\n') && self.after_return == Some(offset) {
            self.starts.pop();
        }
        let start = offset.saturating_add(1);
        self.after_return = (unit == u16::from(b'\r')).then_some(start);
        if self.starts.len() < MAX_LINES {
            self.starts.push(start);
        }
    }

    /// Both counted from zero.
    pub fn locate(&self, offset: u32) -> Option<(u32, u32)> {
        let line = self.starts.partition_point(|&start| start <= offset);
        let start = line.checked_sub(1).map_or(0, |previous| self.starts[previous]);
        (offset <= self.len && line < MAX_LINES).then_some((line as u32, offset - start))
    }
}

/// Returns the short form of the script `name` that a function's location has.
///
/// A script that is not a file also gets `source_hash`, because any number of them can share a name.
pub fn format_script_label(name: &str, is_file: bool, source_hash: u32) -> String {
    let mut separators = name.rmatch_indices('/').map(|(index, _)| index + 1);
    let file_start = separators.next().unwrap_or(0);
    let label = match name.rsplit_once("/node_modules/") {
        Some((_, package_path)) => package_path,
        None if name.starts_with("node:") => name,
        None if name[file_start..].starts_with("index.") => &name[separators.next().unwrap_or(0)..],
        None => &name[file_start..],
    };
    if is_file { label.to_owned() } else { format!("{label}#{source_hash:08x}") }
}
