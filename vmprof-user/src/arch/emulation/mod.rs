//! Unwinding code that has no tables, by following it forwards.
//!
//! In a prologue, an epilogue or a stub, the frame is half there. What the code will do next says
//! how much: [`follow`] finds a way from the pc to a point where the frame's shape is known, and
//! [`Path::run`] replays that way's effect on a sample's registers and stack. That needs no list of
//! the instruction patterns that each release of each compiler emits.

mod search;
mod state;
#[cfg(test)]
mod tests;

pub use self::search::{ExecutionPath, FrameChange, PathEnd, find_path, find_path_past_jumps};
pub use self::state::EmulatedState;
use super::address::Address;
use super::host::HostInstruction;
use super::instruction::Instruction;
use super::memory::Memory;
use super::registers::Registers;
use super::stack_copy::StackCopy;

/// Whether a call ends at `address`, as one does at every return address.
pub fn follows_call(memory: &dyn Memory, address: Address) -> bool {
    let mut before = [0; *HostInstruction::CALL_LENGTHS.end()];
    memory.read(address.offset(-(before.len() as i64)), &mut before).is_some()
        && HostInstruction::CALL_LENGTHS.rev().any(|len| {
            let (code, start) = (&before[before.len() - len..], address.offset(-(len as i64)));
            let first = HostInstruction::decode(code, start).next();
            first.is_some_and(|instruction| {
                instruction.end() == address && instruction.flow().is_call()
            })
        })
}

pub fn find_caller_by_frame_pointer(registers: &Registers, stack: &StackCopy) -> Option<Registers> {
    registers.fp().filter(|&fp| Some(fp) >= registers.sp())?;
    state::find_caller_by_frame_record(registers, |address| stack.read_word(address))
}
