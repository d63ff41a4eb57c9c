//! The decoded bytecode of the hot functions.

use std::ops;

use foldhash::HashMap;

use crate::analysis::summary::SourceLocation;
use crate::profile::{BytecodeIndex, Function, Id, Instruction, Profile};

pub struct Listings<'a>(HashMap<Id<Function>, &'a [Instruction]>);

impl<'a> Listings<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        Self(
            profile
                .bytecodes
                .iter()
                .map(|(function, bytecode)| (*function, &*bytecode.instructions))
                .collect(),
        )
    }

    /// Empty if it was not kept.
    pub fn get_for_function(&self, function: Id<Function>) -> &'a [Instruction] {
        self.0.get(&function).copied().unwrap_or_default()
    }

    pub fn list_in_range(
        &self,
        function: Id<Function>,
        range: ops::Range<BytecodeIndex>,
    ) -> &'a [Instruction] {
        let all = self.get_for_function(function);
        let rest = &all[all.partition_point(|instruction| instruction.index < range.start)..];
        &rest[..rest.partition_point(|instruction| instruction.index < range.end)]
    }

    pub fn find_instruction(
        &self,
        function: Id<Function>,
        index: BytecodeIndex,
    ) -> Option<&'a str> {
        Some(
            &self
                .get_for_function(function)
                .iter()
                .find(|instruction| instruction.index == index)?
                .text,
        )
    }

    /// What a range holds: its instructions or, where there is source, its lines.
    pub fn describe(&self, function: Id<Function>, range: &SourceLocation) -> Vec<String> {
        let bytecodes = range.from.zip(range.to);
        let covered =
            bytecodes.map(|(from, to)| self.list_in_range(function, from..to)).unwrap_or_default();
        if range.line.is_none() || covered.len() <= 1 {
            return covered.iter().map(|instruction| instruction.text.clone()).collect();
        }
        let lines = covered.iter().filter_map(|instruction| instruction.line);
        let lines = lines.clone().min().zip(lines.max()).filter(|(first, last)| first != last);
        let lines = lines.map(|(first, last)| format!(", lines {first}-{last}"));
        vec![format!("{} bytecodes{}", covered.len(), lines.unwrap_or_default())]
    }
}
