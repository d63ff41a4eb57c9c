//! Stepping over generated code of which only the extent is known.

use std::ops::Range;

use crate::arch::emulation::{self, EmulatedState, ExecutionPath, PathEnd};
use crate::arch::{Address, CopiedMemory, Memory, Register, Registers, StackCopy};
use crate::binary::{Offsets, UnwindResult};

/// Worked out once for an address, and applied to each sample.
pub enum UnwindRule {
    /// The VM gave an unwind table.
    Table(Offsets),
    /// At the end of the path, the return address is where the call left it.
    Returns(ExecutionPath),
    /// At the end of the path, any prologue has run.
    FramePointer(ExecutionPath),
}

impl UnwindRule {
    pub fn find(memory: &dyn Memory, code: Range<Address>, pc: Address) -> Self {
        let path = emulation::find_path(memory, pc, code.clone(), |_| false);
        match path.end {
            PathEnd::Return => Self::Returns(path),
            PathEnd::Jump(_) | PathEnd::Leaves if path.pops_frame() => Self::Returns(path),
            _ => Self::FramePointer(emulation::find_path(memory, pc, code, |instruction| {
                instruction.is_call || instruction.is_branch
            })),
        }
    }

    /// In a copy, which outlives the code and the process.
    pub fn find_in(code: &CopiedMemory, pc: Address) -> Self {
        Self::find(&PaddedMemory(code), code.range(), pc)
    }

    /// Whether nothing is left but an epilogue.
    pub fn returns_at_once(&self) -> bool {
        matches!(self, Self::Returns(path) if path.len <= 3)
    }

    /// A stub that jumps on may have no frame, and then the frame pointer would skip its caller.
    pub fn unwind_stub(
        &self,
        registers: &mut Registers,
        stack: &StackCopy,
        (memory, code): (&dyn Memory, Range<Address>),
    ) -> UnwindResult {
        if let Self::FramePointer(path) = self
            && registers.interrupted
            && !path.writes_register(Register::FP)
            && let Some(caller) = EmulatedState::new(registers, stack).find_caller()
            && emulation::follows_call(memory, caller.pc)
            && !is_spent_link(caller.pc, &code, registers, stack)
        {
            *registers = caller;
            return UnwindResult::GuessedCaller;
        }
        self.unwind(registers, stack)
    }

    pub fn unwind(&self, registers: &mut Registers, stack: &StackCopy) -> UnwindResult {
        let caller = match self {
            Self::Table(offsets) => {
                let mut caller = registers.clone();
                offsets.unwind(&mut caller, stack).map(|()| caller)
            }
            Self::Returns(path) => path.run(registers, stack).find_caller(),
            Self::FramePointer(path) => path.run(registers, stack).find_caller_by_frame_pointer(),
        };
        caller.or_else(|| emulation::find_caller_by_frame_pointer(registers, stack)).map_or(
            UnwindResult::Failed,
            |caller| {
                *registers = caller;
                UnwindResult::GuessedCaller
            },
        )
    }
}

/// A link register still holds a return address once a frame is built, or a callee has returned.
fn is_spent_link(
    link: Address,
    code: &Range<Address>,
    registers: &Registers,
    stack: &StackCopy,
) -> bool {
    let saved =
        || emulation::find_caller_by_frame_pointer(registers, stack).map(|caller| caller.pc);
    Register::LINK.is_some() && (code.contains(&link.offset(-1)) || saved() == Some(link))
}

/// The search reads ahead, past the end of the code.
struct PaddedMemory<'a>(&'a CopiedMemory);

impl Memory for PaddedMemory<'_> {
    fn read(&self, address: Address, buffer: &mut [u8]) -> Option<()> {
        const INT3: u8 = 0xcc;
        let rest = self.0.bytes.get((address - self.0.start) as usize..)?;
        let (known, unknown) = buffer.split_at_mut(rest.len().min(buffer.len()));
        known.copy_from_slice(&rest[..known.len()]);
        unknown.fill(INT3);
        Some(())
    }
}
