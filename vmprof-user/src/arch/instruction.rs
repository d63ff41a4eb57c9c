//! Machine instructions, as far as unwinding cares: where they lead, and what they do to the stack.

use std::ops::{Range, RangeInclusive};

use object::elf;

use super::address::Address;
use super::memory::Memory;
use super::registers::Register;

pub trait Instruction: Copy {
    /// In bytes.
    const MAX_LENGTH: usize;
    const CALL_LENGTHS: RangeInclusive<usize>;
    /// Those of the binaries that can be unwound.
    const ELF_MACHINES: &[elf::Machine];
    /// The relocations that fill the slots through which a PLT jumps.
    const PLT_RELOCATIONS: [elf::RelocationType; 3];

    /// One after the other, from the first byte of `code`.
    fn decode(code: &[u8], start: Address) -> impl Iterator<Item = Self>;

    fn start(&self) -> Address;

    fn end(&self) -> Address;

    fn flow(&self) -> Flow;

    fn append_effects(&self, effects: &mut Vec<Effect>);

    /// Whether it reads memory only to fault if that is protected, as a safepoint poll does.
    fn is_safepoint_poll(&self) -> bool;

    /// Returns `offset` if the instruction reads the 32-bit field at `[register + offset]`.
    fn get_u32_field_offset(&self) -> Option<u64>;

    /// Returns the instruction's access to memory, unless it has none or addresses the stack.
    fn get_memory_access(&self) -> Option<MemoryAccess>;

    /// Where a jump through a register goes, if it stands for a direct one that would not reach.
    fn resolve_far_jump(&self, _memory: &dyn Memory) -> Option<Address> {
        None
    }

    /// The offsets of the entry at `offset` in a PLT, and the slot that it jumps through.
    fn decode_plt_entry(table: &PltCode, offset: usize) -> Option<(Range<usize>, Address)>;
}

/// A load or store at `base + index * scale + displacement`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MemoryAccess {
    pub base: Option<Register>,
    pub has_index: bool,
    pub displacement: i64,
    /// In bytes.
    pub size: u8,
    pub is_store: bool,
}

pub struct PltCode<'a> {
    pub bytes: &'a [u8],
    pub start: Address,
    /// As its section says. Linkers often leave it zero.
    pub entry_size: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flow {
    Next,
    /// `None` if the callee is computed.
    Call(Option<Address>),
    Jump(Address),
    /// A conditional jump.
    Branch(Address),
    /// Through a register, or through memory.
    ComputedJump(Option<Register>),
    Return,
    /// A breakpoint or a halt, as used for padding.
    Trap,
    Undefined,
}

impl Flow {
    pub fn is_call(self) -> bool {
        matches!(self, Self::Call(_))
    }

    pub fn target(self) -> Option<Address> {
        match self {
            Self::Call(target) => target,
            Self::Jump(target) | Self::Branch(target) => Some(target),
            _ => None,
        }
    }
}

/// A register plus a constant.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RegisterOffset(pub Register, pub i32);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    Set(Register, RegisterOffset),
    Load(Register, RegisterOffset),
    /// `None` stores a value that is not tracked.
    Store(RegisterOffset, Option<Register>),
    And(Register, i32),
    Forget(Register),
    /// A call to C, which keeps only the callee-saved registers.
    Call,
}

impl Effect {
    pub fn writes_register(self, register: Register) -> bool {
        matches!(
            self,
            Self::Set(other_register, _) | Self::Load(other_register, _) | Self::And(other_register, _) | Self::Forget(other_register) if other_register == register
        )
    }
}
