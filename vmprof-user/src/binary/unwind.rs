//! One step up a native stack.

use std::sync::Arc;

use super::cfi::{CfiRule, Offsets};
use super::module::{LoadedModule, Module};
use crate::arch::emulation::{self, ExecutionPath, PathEnd};
use crate::arch::{
    Address, FileAddress, Memory, Register, Registers, StackCopy, is_signal_return,
    unwind_signal_frame,
};
use crate::process::RawSample;

/// How to leave the frames at one address. Worked out once, and applied to each sample.
pub enum NativeUnwindRule {
    Root,
    Offsets(Offsets),
    Expressions(Arc<Module>, FileAddress),
    /// There are no unwind tables, but the code can be followed to its return.
    Traced(ExecutionPath),
    /// A signal handler returns here, and no table says so.
    SignalReturn,
    /// Nothing is known, so the frame pointer is the only lead.
    FramePointer,
    /// Likewise in a 32-bit program.
    NarrowFramePointer,
}

#[derive(Debug, PartialEq)]
pub enum UnwindResult {
    /// The registers are now the caller's.
    Caller,
    /// Likewise, but by a guess: the new `pc` must be checked to be a return address.
    GuessedCaller,
    Root,
    Failed,
}

/// Threads begin in these, and some C libraries give them no unwind tables.
const THREAD_ENTRIES: [&str; 4] = ["clone", "__clone", "clone3", "__clone3"];
/// How far below its initial stack pointer the first frame of a program may lie.
const FIRST_FRAME_BYTES: u64 = 64;

impl NativeUnwindRule {
    pub fn find(loaded: &LoadedModule, memory: &dyn Memory, registers: &Registers) -> Self {
        let (module, address) =
            (&loaded.module, loaded.to_file_address(registers.get_lookup_address()));
        match module.get_cfi().and_then(|cfi| cfi.find_rule(address)) {
            _ if module.is_32_bit() => Self::NarrowFramePointer,
            Some(CfiRule::Root) => Self::Root,
            Some(CfiRule::Offsets(offsets)) => Self::Offsets(offsets),
            Some(CfiRule::Expressions) => Self::Expressions(module.clone(), address),
            None if is_signal_return(memory, registers.pc) => Self::SignalReturn,
            None => {
                let function = module.find_function(address);
                let name = function.as_ref().and_then(|function| function.name.as_ref());
                if !registers.interrupted
                    && name.is_some_and(|name| THREAD_ENTRIES.contains(&&*name.name))
                {
                    return Self::Root;
                }
                let everywhere = Address(0)..Address(u64::MAX);
                let bounds = function.map_or(everywhere, |function| {
                    loaded.to_process_address(function.range.start)
                        ..loaded.to_process_address(function.range.end)
                });
                let path = emulation::find_path(memory, registers.pc, bounds, |_| false);
                match path.end {
                    PathEnd::Return | PathEnd::Leaves => Self::Traced(path),
                    // Any other such jump may be a `switch`, inside a frame.
                    PathEnd::Jump(_) if Register::LINK.is_some() && module.is_in_plt(address) => {
                        Self::Traced(path)
                    }
                    _ => Self::FramePointer,
                }
            }
        }
    }

    pub fn unwind(&self, registers: &mut Registers, sample: &RawSample) -> UnwindResult {
        let stack = &sample.stack;
        let above = registers.sp().map(|sp| Address(sample.image.start_stack) - sp);
        let (caller, unwind_result) = match self {
            Self::Root => return UnwindResult::Root,
            Self::Offsets(offsets) => {
                return offsets
                    .unwind(registers, stack)
                    .map_or(UnwindResult::Failed, |()| UnwindResult::Caller);
            }
            Self::Expressions(module, address) => (
                module.get_cfi().and_then(|cfi| cfi.evaluate(*address, registers, stack)),
                UnwindResult::Caller,
            ),
            Self::SignalReturn => (unwind_signal_frame(registers, stack), UnwindResult::Caller),
            _ if above.is_some_and(|bytes| bytes <= FIRST_FRAME_BYTES) => {
                return UnwindResult::Root;
            }
            Self::NarrowFramePointer => {
                (find_caller_by_narrow_frame_pointer(registers, stack), UnwindResult::GuessedCaller)
            }
            Self::Traced(path) => (path.find_caller(registers, stack), UnwindResult::GuessedCaller),
            Self::FramePointer => (
                emulation::find_caller_by_frame_pointer(registers, stack),
                UnwindResult::GuessedCaller,
            ),
        };
        caller.map_or(UnwindResult::Failed, |caller| {
            *registers = caller;
            unwind_result
        })
    }
}

fn find_caller_by_narrow_frame_pointer(
    registers: &Registers,
    stack: &StackCopy,
) -> Option<Registers> {
    let fp = registers.fp().filter(|&fp| Some(fp) >= registers.sp())?;
    let (mut caller, Address(both)) = (registers.clone(), stack.read_word(fp)?);
    caller.return_to(Address(both >> 32), fp + 8, Some(Address(both & 0xffff_ffff)));
    Some(caller)
}
