//! The cached function, code and frames of one constituent.

use std::sync::Arc;

use foldhash::HashMap;
use vmprof_export::{FrameRule, Kind as Exported, MapEntry};

use crate::arch::CopiedMemory;
use crate::profile::{BytecodeIndex, BytecodeRange, Frame, Id, Position};
use crate::runtime::frames::{CodeInfo, FunctionInfo};
use crate::runtime::support::UnwindRule;

const MAX_INLINING: usize = 64;

pub type Scopes = Vec<(Arc<FunctionInfo>, Option<Position>)>;

pub struct SymbolizedCode {
    /// One version stands for all the addresses that it is moved to, which keeps profiles small.
    pub code: Arc<CodeInfo>,
    pub copy: Option<Arc<CopiedMemory>>,
    pub rules: Vec<FrameRule>,
    /// By offset; and in a bytecode, also by the id of the handler and the offset into that.
    pub frames: HashMap<(u32, u64, u32), Id<Frame>>,
    /// By the offset of the pc, where there are no rules.
    pub steps: HashMap<u32, UnwindRule>,
    pub kind: Exported,
    pub map: Vec<MapEntry>,
    pub inlined: Vec<Arc<FunctionInfo>>,
    pub attempts: u8,
}

impl SymbolizedCode {
    pub fn find_rule(&self, offset: u32) -> Option<FrameRule> {
        let after = self.rules.partition_point(|rule| rule.offset <= offset);
        self.rules.get(after.checked_sub(1)?).copied()
    }

    /// Never empty.
    pub fn find_scopes(&self, offset: u32) -> Scopes {
        let before = &self.map[..self.map.partition_point(|entry| entry.offset <= offset)];
        let start = before.last().map(|last| last.offset);
        let entries = &before[before.partition_point(|entry| Some(entry.offset) < start)..];
        // An entry of the method itself starts the chain again: those before it made no code.
        let outermost = entries.iter().rposition(|entry| entry.method == 0);
        let own = outermost.map(|index| &entries[index]);
        let own = match own {
            None if self.kind == Exported::Bytecode && self.map.is_empty() => {
                to_position(&MapEntry::new(0, offset..offset.saturating_add(1), 0))
            }
            _ => own.and_then(to_position),
        };
        let inlined = entries[outermost.map_or(0, |index| index + 1)..].iter().map_while(|entry| {
            Some((
                self.inlined.get(entry.method.checked_sub(1)? as usize)?.clone(),
                to_position(entry),
            ))
        });
        [(self.code.function.clone(), own)].into_iter().chain(inlined.take(MAX_INLINING)).collect()
    }
}

pub fn to_position(entry: &MapEntry) -> Option<Position> {
    let bytecodes = (entry.from < entry.to)
        .then_some(BytecodeRange { from: BytecodeIndex(entry.from), to: BytecodeIndex(entry.to) });
    let line = Some(entry.line).filter(|&line| line > 0);
    (bytecodes.is_some() || line.is_some()).then_some(Position {
        bytecodes,
        line,
        column: None,
        exact: true,
    })
}
