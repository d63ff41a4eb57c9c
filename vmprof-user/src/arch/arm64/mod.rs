//! arm64 instructions. Their fields are at fixed bit positions, so the few classes that matter are told
//! apart by masks. The tests check that against `yaxpeax-arm`, which does not say what an
//! instruction writes.

mod effects;
mod fields;
#[cfg(test)]
mod tests;

use std::ops::{Range, RangeInclusive};

use object::elf;

pub use self::fields::Arm64;
use self::fields::SP;
use super::address::Address;
use super::instruction::{Effect, Flow, Instruction, MemoryAccess, PltCode};
use super::memory::Memory;
use super::registers::{Register, Registers};
use super::stack_copy::StackCopy;

const BTI_C: u32 = 0xd503_245f;
const BR_X17: u32 = 0xd61f_0220;
/// With a landing pad and the authentication of its slot.
const LONGEST_PLT_ENTRY: usize = 6;

impl Instruction for Arm64 {
    const MAX_LENGTH: usize = 4;
    const CALL_LENGTHS: RangeInclusive<usize> = 4..=4;
    const ELF_MACHINES: &[elf::Machine] = &[elf::EM_AARCH64];
    const PLT_RELOCATIONS: [elf::RelocationType; 3] =
        [elf::R_AARCH64_JUMP_SLOT, elf::R_AARCH64_GLOB_DAT, elf::R_AARCH64_IRELATIVE];

    fn decode(code: &[u8], start: Address) -> impl Iterator<Item = Self> {
        let code = if start.0.is_multiple_of(4) { code } else { &[] };
        code.as_chunks().0.iter().zip(0..).map(move |(&bytes, index)| Self {
            start: start + 4 * index,
            word: u32::from_le_bytes(bytes),
        })
    }

    fn start(&self) -> Address {
        self.start
    }

    fn end(&self) -> Address {
        self.start + 4
    }

    fn flow(&self) -> Flow {
        let target =
            |lowest, len| self.start.offset(i64::from(self.get_signed_field(lowest, len)) * 4);
        match () {
            _ if self.is(0xfc00_0000, 0x1400_0000) => Flow::Jump(target(0, 26)),
            _ if self.is(0xfc00_0000, 0x9400_0000) => Flow::Call(Some(target(0, 26))),
            // b.al and b.nv
            _ if self.is(0xff00_000e, 0x5400_000e) => Flow::Jump(target(5, 19)),
            // b.cond, cbz and cbnz
            _ if self.is(0xff00_0000, 0x5400_0000) || self.is(0x7e00_0000, 0x3400_0000) => {
                Flow::Branch(target(5, 19))
            }
            // tbz and tbnz
            _ if self.is(0x7e00_0000, 0x3600_0000) => Flow::Branch(target(5, 14)),
            // br, blr and ret, each also with authentication
            _ if self.is(0xfeff_f000, 0xd61f_0000) => Flow::ComputedJump(self.get_register(5)),
            _ if self.is(0xfeff_f000, 0xd63f_0000) => Flow::Call(None),
            _ if self.is(0xffff_f000, 0xd65f_0000) || self.is(0xffc0_001f, 0x5500_001f) => {
                Flow::Return
            }
            // svc
            _ if self.is(0xffe0_001f, 0xd400_0001) => Flow::Next,
            // brk, hlt and dcps
            _ if self.is(0xff00_0000, 0xd400_0000) => Flow::Trap,
            _ if self.is(0xffff_0000, 0) || self.is(0xfe00_0000, 0xd600_0000) => Flow::Undefined,
            _ => Flow::Next,
        }
    }

    fn append_effects(&self, effects: &mut Vec<Effect>) {
        effects::append(*self, effects);
    }

    /// `ldr wzr, [xN]`
    fn is_safepoint_poll(&self) -> bool {
        self.is(0xffff_fc1f, 0xb940_001f)
    }

    /// `ldr wM, [xN, offset]`
    fn get_u32_field_offset(&self) -> Option<u64> {
        self.is(0xffc0_0000, 0xb940_0000).then(|| 4 * u64::from(self.get_unsigned_field(10, 12)))
    }

    /// `ldr` and `str` of one general register, with a scaled, unscaled or register offset.
    fn get_memory_access(&self) -> Option<MemoryAccess> {
        let has_index = self.is(0x3f20_0c00, 0x3820_0800);
        let displacement = if self.is(0x3f00_0000, 0x3900_0000) {
            i64::from(self.get_unsigned_field(10, 12)) << self.get_unsigned_field(30, 2)
        } else if self.is(0x3f20_0c00, 0x3800_0000) {
            self.get_signed_field(12, 9).into()
        } else if has_index {
            0
        } else {
            return None;
        };
        let (base, size) = (Some(self.get_register(5)?), 1 << self.get_unsigned_field(30, 2));
        let is_store = self.get_unsigned_field(22, 2) == 0;
        Some(MemoryAccess { base, has_index, displacement, size, is_store })
    }

    /// `adrp xN, page; add xN, xN, offset; br xN`
    fn resolve_far_jump(&self, memory: &dyn Memory) -> Option<Address> {
        let first = self.start.offset(-8);
        let before = memory.read_value::<[u8; 8]>(first)?;
        let mut before = Self::decode(&before, first);
        let (page, add) = (before.next()?, before.next()?);
        let registers = [page.get_register(0), add.get_register(0), add.get_register(5)];
        if !add.is(0xffc0_0000, 0x9100_0000) || registers != [self.get_register(5); 3] {
            return None;
        }
        Some(page.get_page()? + add.get_unsigned_field(10, 12).into())
    }

    /// `[bti c]; adrp x16, page; ldr x17, [x16, offset]; add x16, x16, offset; [autia1716]; br x17`
    fn decode_plt_entry(table: &PltCode, offset: usize) -> Option<(Range<usize>, Address)> {
        let at = |index: usize| {
            Self::decode(table.bytes.get(4 * index..)?, table.start + 4 * index as u64).next()
        };
        let is = |index, word| at(index).is_some_and(|instruction| instruction.word == word);
        let last = (offset / 4..).take(LONGEST_PLT_ENTRY).find(|&value| is(value, BR_X17))?;
        let (index, page) = (last.checked_sub(3)?.saturating_sub(1)..last)
            .find_map(|index| Some((index, at(index)?.get_page()?)))?;
        let load = at(index + 1).filter(|instruction| instruction.is(0xffc0_03ff, 0xf940_0211))?;
        let first = index.checked_sub(1).filter(|&value| is(value, BTI_C)).unwrap_or(index);
        let entry = 4 * first..4 * last + 4;
        entry
            .contains(&offset)
            .then(|| (entry, page + 8 * u64::from(load.get_unsigned_field(10, 12))))
    }
}

/// Whether `pc` is in `mov x8, SYS_rt_sigreturn; svc 0`, to which signal handlers return. The vDSO
/// has no unwind table for it.
pub fn is_signal_return(memory: &dyn Memory, pc: Address) -> bool {
    const CODE: [u32; 2] = [0xd280_1168, 0xd400_0001];
    cfg!(target_arch = "aarch64")
        && [0, -4, -8]
            .iter()
            .any(|&back| memory.read_value::<[u32; 2]>(pc.offset(back)) == Some(CODE))
}

/// What the signal interrupted.
pub fn unwind_signal_frame(registers: &Registers, stack: &StackCopy) -> Option<Registers> {
    /// In `rt_sigframe`: x0 to x30, sp and pc.
    const SAVED: u64 = 312;
    let first = registers.sp()? + SAVED;
    let saved = |index: u8| stack.read_word(first + 8 * u64::from(index));
    let mut caller = Registers::at(saved(SP.0 + 1)?);
    (0..=SP.0).for_each(|index| caller.set(Register(index), saved(index)));
    Some(caller)
}
