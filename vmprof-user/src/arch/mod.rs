//! CPU-specific code and the machine state that it works on: addresses, registers, memory,
//! instructions and their emulation.

mod address;
mod arm64;
pub mod emulation;
mod host;
mod instruction;
mod mapping;
mod memory;
mod registers;
mod stack_copy;
mod x86_64;

pub use self::address::{Address, FileAddress};
pub use self::arm64::{Arm64, is_signal_return, unwind_signal_frame};
pub use self::host::{HostInstruction, require_x86_64};
pub use self::instruction::{Flow, Instruction, MemoryAccess, PltCode};
pub use self::mapping::Mapping;
#[cfg(test)]
pub use self::memory::FakeMemory;
pub use self::memory::{CopiedMemory, Memory, PAGE_SIZE, read_at};
pub use self::registers::{Register, Registers};
pub use self::stack_copy::{Segment, StackCopy};
pub use self::x86_64::X86_64;
