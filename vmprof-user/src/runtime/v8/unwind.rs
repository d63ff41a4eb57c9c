//! How to get from a PC in V8's code to its caller.
//!
//! All its frames are linked by the frame pointer, but builtins often have none, and any code has
//! none while it is being entered or left. What the code will do next says which is the case.

use std::ops::Range;

use crate::arch::emulation::{self, ExecutionPath, FrameChange, PathEnd};
use crate::arch::{Address, Memory, Register, Registers, StackCopy};

pub enum UnwindRule {
    Framed,
    /// At the end of the path, this many bytes lie on top of the return address.
    Frameless(ExecutionPath, u64),
}

/// Where code calls only once it has a frame, a call settles the question.
#[derive(Clone, Copy, PartialEq)]
pub enum CallSemantics {
    NeedFrame,
    Unknown,
    /// Sparkplug's first call builds its frame, which lasts until it jumps to a builtin.
    BuildFrame,
}

impl UnwindRule {
    pub fn find(
        memory: &dyn Memory,
        pc: Address,
        code: Range<Address>,
        calls: CallSemantics,
    ) -> Self {
        if calls == CallSemantics::BuildFrame {
            let mut has_passed = false;
            emulation::find_path(memory, code.start, code.clone(), |visit| {
                has_passed |= visit.start == pc;
                has_passed || visit.is_call
            });
            return if has_passed {
                Self::Frameless(emulation::find_path(memory, pc, code, |_| true), 0)
            } else {
                Self::Framed
            };
        }
        let mut change = None;
        let path = emulation::find_path_past_jumps(memory, pc, code, |visit| {
            change = visit.get_frame_change();
            change.is_some() || visit.is_call && calls == CallSemantics::NeedFrame
        });
        match (path.end, change) {
            (PathEnd::Stopped, Some(FrameChange::Build)) => Self::Frameless(path, 8),
            (PathEnd::Stopped | PathEnd::Lost, _) => Self::Framed,
            _ => Self::Frameless(path, 0),
        }
    }

    /// Moves `registers` to the caller.
    pub fn unwind(
        &self,
        registers: &mut Registers,
        stack: &StackCopy,
        mut is_return_address: impl FnMut(Address) -> bool,
    ) -> Option<()> {
        let (sp, fp) = (registers.sp()?, registers.fp()?);
        if let Self::Frameless(path, above) = self {
            let ahead = path.run(registers, stack);
            let slot = ahead.registers.sp().map(|sp| sp + *above);
            // Code that drops a varying number of arguments holds its return address in a register.
            let held = (0..Register::COUNT)
                .map(|byte| registers.get(Register(byte)))
                .filter(|_| slot.is_none());
            let mut candidates = [slot.and_then(|slot| ahead.read_word(slot)), stack.read_word(sp)]
                .into_iter()
                .chain(held)
                .flatten();
            if let Some(pc) = candidates.find(|&pc| is_return_address(pc)) {
                registers.return_to(pc, slot.unwrap_or(sp).max(sp) + 8, Some(fp));
                return Some(());
            }
        }
        if fp < sp {
            return None;
        }
        registers.return_to(stack.read_word(fp + 8)?, fp + 16, stack.read_word(fp));
        Some(())
    }
}
