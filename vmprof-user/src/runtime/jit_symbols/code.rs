//! One code region from a perf map or jitdump that has been sampled: its frames, and how to step over them.

use std::sync::Arc;

use foldhash::HashMap;

use super::format::JitDebugInfo;
use super::names::{FrameRole, ParsedSymbol};
use crate::arch::{Address, CopiedMemory, FileAddress, Memory, Registers, StackCopy};
use crate::binary::{Cfi, CfiRule, UnwindResult};
use crate::profile::{Frame, Function, FunctionKind, Id, Position};
use crate::runtime::frames::{CodeInfo, FrameInfo, FrameQueue, FunctionInfo, GeneratedFrame};
use crate::runtime::support::UnwindRule;

pub struct Code {
    pub last_sampled: u64,
    pub part: FrameRole,
    /// One version stands for all the addresses that it is moved to.
    info: Arc<CodeInfo>,
    copy: Option<Arc<CopiedMemory>>,
    lines: Vec<(u32, Option<u32>)>,
    cfi: Option<Cfi>,
    is_ambiguous: bool,
    /// By offset.
    frames: HashMap<u32, Id<Frame>>,
    /// Those that it took over, with their offsets.
    adopted: Vec<(u32, Id<Frame>)>,
    /// By offset, and whether it is interrupted.
    steps: HashMap<(u32, bool), UnwindRule>,
}

impl Code {
    pub fn new(label: ParsedSymbol, start: Address, size: u32, extras: JitDebugInfo) -> Self {
        let ParsedSymbol { function, tier, part } = label;
        let function = Function { file: function.file.or(extras.file), ..function };
        let copy = extras.machine_code.map(|bytes| Arc::new(CopiedMemory { start, bytes }));
        let kept = copy.clone();
        // `perf inject` puts the table right behind the code, and writers count on that.
        let table = FileAddress(u64::from(size).next_multiple_of(8));
        Self {
            last_sampled: 0,
            part,
            info: Arc::new(CodeInfo {
                function: FunctionInfo::new(function, None),
                tier,
                start,
                size,
                machine_code: Box::new(move || Some(kept.as_ref()?.bytes.clone())),
            }),
            copy,
            lines: extras.lines,
            cfi: extras.eh_frame.map(|bytes| Cfi::new(bytes, table)),
            is_ambiguous: false,
            frames: HashMap::default(),
            adopted: Vec::new(),
            steps: HashMap::default(),
        }
    }

    fn describe(&self, offset: u32) -> GeneratedFrame {
        let before = &self.lines[..self.lines.partition_point(|&(from, _)| from <= offset)];
        let (line, exact) = (before.last().and_then(|&(_, line)| line), !self.is_ambiguous);
        let position = Position { bytecodes: None, line, column: None, exact };
        let position = (line.is_some() || !exact).then_some(position);
        let (code, scopes) = (self.info.clone(), vec![(self.info.function.clone(), position)]);
        GeneratedFrame { code, lookup_address: self.info.start + offset.into(), scopes }
    }

    pub fn get_frame(&mut self, offset: u32, frames: &mut FrameQueue) -> Id<Frame> {
        if let Some(&frame) = self.frames.get(&offset) {
            return frame;
        }
        let frame = frames.add(FrameInfo::Generated(self.describe(offset)));
        *self.frames.entry(offset).or_insert(frame)
    }

    /// Names a frame that was sampled before this code was listed.
    pub fn adopt_frame(&mut self, offset: u32, frame: Id<Frame>, frames: &mut FrameQueue) {
        frames.rename(frame, self.describe(offset));
        self.adopted.push((offset, frame));
    }

    /// Lists each frame that has this code's name, with its offset.
    pub fn list_frames(&self) -> impl Iterator<Item = (u32, Id<Frame>)> {
        let created = self.frames.iter().map(|(&offset, &frame)| (offset, frame));
        created.chain(self.adopted.iter().copied())
    }

    /// Marks all its samples as approximate, the earlier ones too.
    pub fn mark_ambiguous(&mut self, frames: &mut FrameQueue) {
        if !std::mem::replace(&mut self.is_ambiguous, true) {
            for (offset, frame) in self.list_frames() {
                frames.rename(frame, self.describe(offset));
            }
        }
    }

    /// `start` is where the code was when the sample was taken.
    pub fn unwind(
        &mut self,
        start: Address,
        registers: &mut Registers,
        stack: &StackCopy,
        memory: &dyn Memory,
    ) -> UnwindResult {
        let (offset, code) =
            (registers.get_lookup_address() - start, start..start + self.info.size.into());
        let find = || match (
            self.cfi.as_ref().and_then(|cfi| cfi.find_rule(FileAddress(offset))),
            &self.copy,
        ) {
            (Some(CfiRule::Offsets(offsets)), _) => UnwindRule::Table(offsets),
            (_, Some(copy)) => UnwindRule::find_in(copy, copy.start + (registers.pc - start)),
            (_, None) => UnwindRule::find(memory, code.clone(), registers.pc),
        };
        let step = self.steps.entry((offset as u32, registers.interrupted)).or_insert_with(find);
        match self.info.function.function.kind {
            FunctionKind::Pic | FunctionKind::Stub => {
                step.unwind_stub(registers, stack, (memory, code))
            }
            _ => step.unwind(registers, stack),
        }
    }
}
