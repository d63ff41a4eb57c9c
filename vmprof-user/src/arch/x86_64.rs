//! x86-64 instructions, decoded by `iced-x86`.

use std::ops::{Range, RangeInclusive};

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind};
use object::elf;

use super::address::Address;
use super::instruction::{Effect, Flow, MemoryAccess, PltCode, RegisterOffset};
use super::registers::Register;

const FP: Register = Register(6);
const SP: Register = Register(7);

#[derive(Clone, Copy)]
pub struct X86_64(pub Instruction);

impl super::instruction::Instruction for X86_64 {
    const MAX_LENGTH: usize = 15;
    const CALL_LENGTHS: RangeInclusive<usize> = 2..=7;
    const ELF_MACHINES: &[elf::Machine] = &[elf::EM_X86_64, elf::EM_386];
    const PLT_RELOCATIONS: [elf::RelocationType; 3] =
        [elf::R_X86_64_JUMP_SLOT, elf::R_X86_64_GLOB_DAT, elf::R_X86_64_IRELATIVE];

    fn decode(code: &[u8], start: Address) -> impl Iterator<Item = Self> {
        let mut decoder = Decoder::with_ip(64, code, start.0, DecoderOptions::NONE);
        std::iter::from_fn(move || decoder.can_decode().then(|| Self(decoder.decode())))
    }

    fn start(&self) -> Address {
        Address(self.0.ip())
    }

    fn end(&self) -> Address {
        Address(self.0.next_ip())
    }

    #[inline]
    fn flow(&self) -> Flow {
        let target = || Address(self.0.near_branch_target());
        match self.0.flow_control() {
            FlowControl::Next if self.0.code() == Code::Hlt => Flow::Trap,
            FlowControl::Next | FlowControl::XbeginXabortXend => Flow::Next,
            FlowControl::Call => Flow::Call(self.0.is_call_near().then(target)),
            FlowControl::IndirectCall => Flow::Call(None),
            FlowControl::UnconditionalBranch => Flow::Jump(target()),
            FlowControl::ConditionalBranch => Flow::Branch(target()),
            FlowControl::IndirectBranch => Flow::ComputedJump(to_full_register(&self.0, 0)),
            FlowControl::Return => Flow::Return,
            FlowControl::Interrupt => Flow::Trap,
            FlowControl::Exception => Flow::Undefined,
        }
    }

    fn append_effects(&self, effects: &mut Vec<Effect>) {
        append_effects(&self.0, effects);
    }

    fn is_safepoint_poll(&self) -> bool {
        self.0.code() == Code::Test_rm32_r32 && self.0.op0_kind() == OpKind::Memory
    }

    fn get_u32_field_offset(&self) -> Option<u64> {
        let is_field = self.0.memory_base().is_gpr64() && self.0.memory_size().size() == 4;
        is_field.then(|| self.0.memory_displacement64())
    }

    fn get_memory_access(&self) -> Option<MemoryAccess> {
        let instruction = &self.0;
        let operand = instruction.op_kinds().position(|kind| kind == OpKind::Memory)?;
        let base = to_general_register(instruction.memory_base());
        let computes_address = matches!(instruction.mnemonic(), Mnemonic::Lea | Mnemonic::Nop);
        if computes_address || base == Some(SP) || instruction.is_ip_rel_memory_operand() {
            return None;
        }
        let is_comparison = matches!(instruction.mnemonic(), Mnemonic::Cmp | Mnemonic::Test);
        Some(MemoryAccess {
            base,
            has_index: instruction.memory_index() != iced_x86::Register::None,
            displacement: instruction.memory_displacement64() as i64,
            size: instruction.memory_size().size() as u8,
            is_store: operand == 0 && !is_comparison,
        })
    }

    fn decode_plt_entry(table: &PltCode, offset: usize) -> Option<(Range<usize>, Address)> {
        let size = if table.entry_size == 8 { 8 } else { 16 };
        let first = offset / size * size;
        let code = table.bytes.get(first..)?.get(..size)?;
        let jump = Self::decode(code, table.start + first as u64).find(|instruction| {
            instruction.0.is_jmp_near_indirect() && instruction.0.is_ip_rel_memory_operand()
        })?;
        Some((first..first + size, Address(jump.0.ip_rel_memory_address())))
    }
}

fn append_effects(instruction: &Instruction, effects: &mut Vec<Effect>) {
    use Effect::*;
    let move_sp = |bytes| Set(SP, RegisterOffset(SP, bytes));
    let first = to_full_register(instruction, 0);
    match instruction.mnemonic() {
        Mnemonic::Push | Mnemonic::Pushfq => {
            effects.extend([Store(RegisterOffset(SP, -8), first), move_sp(-8)])
        }
        Mnemonic::Pop | Mnemonic::Popfq => {
            effects.push(move_sp(8));
            effects.extend(first.map(|register| Load(register, RegisterOffset(SP, -8))));
        }
        Mnemonic::Leave => {
            effects.extend([Set(SP, RegisterOffset(FP, 8)), Load(FP, RegisterOffset(SP, -8))])
        }
        Mnemonic::Call => effects.push(Call),
        Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Bt | Mnemonic::Jmp | Mnemonic::Nop => {}
        _ => effects.extend(decode_tracked_effect(instruction).or_else(|| {
            let written =
                (instruction.op0_kind() == OpKind::Register).then(|| instruction.op0_register());
            to_general_register(written?.full_register()).map(Forget)
        })),
    }
}

fn decode_tracked_effect(instruction: &Instruction) -> Option<Effect> {
    let (first, second) = (to_full_register(instruction, 0), to_full_register(instruction, 1));
    let constant = || i32::try_from(instruction.try_immediate(1).ok()? as i64).ok();
    Some(match (instruction.mnemonic(), first, second) {
        (Mnemonic::Mov, Some(to), Some(from)) => Effect::Set(to, RegisterOffset(from, 0)),
        (Mnemonic::Mov, Some(to), None) => Effect::Load(to, decode_memory_operand(instruction, 1)?),
        (Mnemonic::Mov, None, Some(_)) => {
            Effect::Store(decode_memory_operand(instruction, 0)?, second)
        }
        (Mnemonic::Lea, Some(to), _) => Effect::Set(to, decode_memory_operand(instruction, 1)?),
        (Mnemonic::Add, Some(to), _) => Effect::Set(to, RegisterOffset(to, constant()?)),
        (Mnemonic::Sub, Some(to), _) => {
            Effect::Set(to, RegisterOffset(to, constant()?.checked_neg()?))
        }
        (Mnemonic::And, Some(to), _) => Effect::And(to, constant()?),
        _ => return None,
    })
}

fn to_full_register(instruction: &Instruction, operand: u32) -> Option<Register> {
    (operand < instruction.op_count() && instruction.op_kind(operand) == OpKind::Register)
        .then(|| to_general_register(instruction.op_register(operand)))?
}

fn decode_memory_operand(instruction: &Instruction, operand: u32) -> Option<RegisterOffset> {
    let simple = instruction.op_kind(operand) == OpKind::Memory
        && instruction.memory_index() == iced_x86::Register::None;
    let base = to_general_register(instruction.memory_base()).filter(|_| simple)?;
    Some(RegisterOffset(base, instruction.memory_displacement64() as i32))
}

fn to_general_register(register: iced_x86::Register) -> Option<Register> {
    /// DWARF numbers, in the order of the instruction encoding.
    const NUMBERS: [u8; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    register.is_gpr64().then(|| NUMBERS.get(register.number()).copied().map(Register))?
}

#[cfg(test)]
mod tests {
    use super::super::instruction::Instruction as _;
    use super::*;

    #[test]
    fn loads_and_stores_give_their_memory_access() {
        let access = |has_index, displacement, size, is_store| {
            Some(MemoryAccess { base: Some(Register(3)), has_index, displacement, size, is_store })
        };
        let cases: [(&[u8], _, _); 6] = [
            (&[0x8b, 0x43, 12], "mov eax, [rbx+12]", access(false, 12, 4, false)),
            (&[0x88, 0x44, 0x0b, 16], "mov [rbx+rcx+16], al", access(true, 16, 1, true)),
            (&[0x48, 0x39, 0x43, 8], "cmp [rbx+8], rax", access(false, 8, 8, false)),
            (&[0x8d, 0x43, 12], "lea eax, [rbx+12]", None),
            (&[0x8b, 0x44, 0x24, 12], "mov eax, [rsp+12]", None),
            (&[0x89, 0xd8], "mov eax, ebx", None),
        ];
        for (code, text, expected) in cases {
            let instruction = X86_64::decode(code, Address(0)).next().unwrap();
            assert_eq!(instruction.get_memory_access(), expected, "{text}");
        }
    }
}
