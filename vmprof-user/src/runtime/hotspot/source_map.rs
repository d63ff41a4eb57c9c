//! Kotlin's source maps (JSR 45), for the lines of inlined functions.
//!
//! The Kotlin compiler numbers inlined code past the end of the class's file. HotSpot discards the
//! `SourceDebugExtension` attribute unless an agent asks for it, but since Kotlin 1.8 an annotation
//! keeps a copy in the constant pool.

use std::ops::Range;

use foldhash::HashMap;

use super::constant_pool::ConstantPool;
use super::vm::Vm;
use crate::arch::Address;
use crate::process::CachedMemory;
use crate::profile::Function;

/// One entry of a line section: `output_lines` come from `input_line` and the lines after it.
struct LineRange {
    output_lines: Range<u32>,
    input_line: u32,
    /// Output lines per input line.
    increment: u32,
}

impl LineRange {
    /// Parses `input[#file][,repeat]:output[,increment]`, and sets `file_id` if it has one.
    fn parse<'a>(entry: &'a str, file_id: &mut &'a str) -> Option<Self> {
        let split_count = |text: &'a str| match text.split_once(',') {
            Some((start, count)) => Some((start, count.parse::<u32>().ok()?)),
            None => Some((text, 1)),
        };
        let (input, output) = entry.split_once(':')?;
        let ((input, repeat), (output, increment)) = (split_count(input)?, split_count(output)?);
        let (input, file) = input.split_once('#').unwrap_or((input, file_id));
        *file_id = file;
        let start: u32 = output.parse().ok()?;
        let output_lines = start..start.checked_add(repeat.checked_mul(increment)?)?;
        Some(Self { output_lines, input_line: input.parse().ok()?, increment })
    }
}

/// Maps the line numbers of a class's methods to lines of the class's own file.
#[derive(Default)]
pub struct SourceMap {
    own_lines: Vec<LineRange>,
    /// For inlined code, the line of the outermost call.
    call_sites: Vec<LineRange>,
}

impl SourceMap {
    pub fn parse(text: &str, own_file: &str) -> Option<Self> {
        let mut map = Self::default();
        let (mut stratum, mut section, mut file_id, mut own_ids) = ("", "", "0", Vec::new());
        for line in text.lines() {
            if let Some(name) = line.strip_prefix("*S ") {
                (stratum, own_ids) = (name, Vec::new());
            } else if line.starts_with('*') {
                section = line;
            } else if section == "*F" {
                let file = line.strip_prefix("+ ").and_then(|entry| entry.split_once(' '));
                own_ids.extend(file.filter(|&(_, name)| name == own_file).map(|(id, _)| id));
            } else if section == "*L"
                && let Some(range) = LineRange::parse(line, &mut file_id)
                && own_ids.contains(&file_id)
            {
                match stratum {
                    "Kotlin" => map.own_lines.push(range),
                    "KotlinDebug" => map.call_sites.push(range),
                    _ => {}
                }
            }
        }
        (!map.own_lines.is_empty()).then_some(map)
    }

    /// Returns the line itself for a function of the same file, and that of the call for a function
    /// of another file. Code that the compiler made up has none.
    pub fn map_line(&self, line: u32) -> Option<u32> {
        let contains_line = |range: &&LineRange| range.output_lines.contains(&line);
        match self.own_lines.iter().find(contains_line) {
            Some(range) => {
                range.input_line.checked_add((line - range.output_lines.start) / range.increment)
            }
            None => self.call_sites.iter().find(contains_line).map(|range| range.input_line),
        }
    }
}

/// By constant pool and source file.
#[derive(Default)]
pub struct SourceMaps(HashMap<(Address, String), Option<SourceMap>>);

impl SourceMaps {
    pub fn find(&mut self, vm: &Vm, pool: Address, function: &Function) -> Option<&SourceMap> {
        let is_kotlin = |file: &&String| file.ends_with(".kt") || file.ends_with(".kts");
        let file = function.file.as_ref().filter(is_kotlin)?;
        let read = || {
            let memory = CachedMemory::new(&*vm.memory);
            SourceMap::parse(&ConstantPool::read(vm, &memory, pool)?.find_text("SMAP\n")?, file)
        };
        self.0.entry((pool, file.clone())).or_insert_with(read).as_ref()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::SourceMap;
    use crate::testing::create_seeded_config;

    #[test]
    fn inlined_lines_map_to_own_file_or_call_site() {
        let text = "SMAP\nA.kt\nKotlin\n*S Kotlin\n*F\n+ 1 A.kt\nAKt\n+ 2 B.kt\nBKt\n+ 3 fake.kt\nF\n\
            *L\n1#1,20:1\n5#1,2:21\n700#2,3:23\n1#3:26\n\
            *S KotlinDebug\n*F\n+ 1 A.kt\nAKt\n*L\n12#1:21,2\n15#1:23,3\n*E\n";
        let map = SourceMap::parse(text, "A.kt").unwrap();
        let lines = [7, 20, 21, 22, 23, 25, 26].map(|line| map.map_line(line));
        assert_eq!(lines, [Some(7), Some(20), Some(5), Some(6), Some(15), Some(15), None]);
    }

    proptest! {
        #![proptest_config(create_seeded_config(128))]

        #[test]
        fn malformed_entries_leave_valid_ones_intact(
            entries in "([0-9]{1,10}(#[12])?(,[0-9]{1,10})?:[0-9]{1,10}(,[0-9]{1,10})?\n|.{0,5}\n){0,6}",
            line: u32,
        ) {
            let text = format!("*S Kotlin\n*F\n+ 1 A.kt\nAKt\n*L\n1#1,9:1\n{entries}");
            let map = SourceMap::parse(&text, "A.kt").unwrap();
            map.map_line(line);
            prop_assert_eq!(map.map_line(9), Some(9));
        }
    }
}
