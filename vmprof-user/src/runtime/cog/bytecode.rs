//! The two bytecode sets, as far as the shape of a method goes.

use std::ops::Range;

use super::layout::Symbols;
use crate::arch::{Memory, read_at};

const ROW_BYTES: u64 = 32;
const LENGTH: u64 = 26;
const FLAGS: u64 = 27;

pub const RETURN: u8 = 4;
const MAKES_BLOCK: u8 = 8;
pub const MAPPED: u8 = 16;
pub const MAPPED_IN_BLOCK: u8 = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BytecodeSet {
    V3PlusClosures,
    SistaV1,
}

const EXTEND_A: u8 = 224;
const EXTEND_B: u8 = 225;

/// The JIT's own table of each bytecode's length and flags. Which stores get a map entry depends on
/// how the VM was built.
pub struct Descriptors(Vec<(u8, u8)>);

/// An instruction, with any extension bytes before it.
#[derive(Clone, Debug, PartialEq)]
pub struct DecodedInstruction {
    /// In the VM's numbering, which counts the method's header and literals and starts at zero.
    pub bytes: Range<u32>,
    /// Of the bytecode proper.
    pub pc: u32,
    pub flags: u8,
    pub extensions: (u32, i32),
    pub jump: Option<u32>,
    /// The end of the embedded block that it creates, whose body follows it.
    pub block_end: Option<u32>,
}

impl Descriptors {
    pub fn read(symbols: &dyn Symbols, memory: &dyn Memory) -> Option<Self> {
        let table = symbols.list_symbol_ranges("generatorTable").into_iter().next()?;
        let size = Some(table.end - table.start)
            .filter(|size| [256 * ROW_BYTES, 512 * ROW_BYTES].contains(size))?;
        let table = memory.read_bytes(table.start, size)?;
        let mut rows: Vec<(u8, u8)> = table
            .chunks(ROW_BYTES as usize)
            .filter_map(|row| read_at(row, LENGTH).zip(read_at(row, FLAGS)))
            .collect();
        // Pharo 10 dropped embedded blocks and their flag, which moved the later ones down. Row 131 is a
        // send in both sets.
        if rows.get(131).is_some_and(|(_, flags)| flags & MAKES_BLOCK != 0) {
            rows.iter_mut().for_each(|(_, flags)| *flags = *flags & 7 | (*flags & !7) << 1);
        }
        rows.iter().all(|(len, _)| (1..=4).contains(len)).then_some(Self(rows))
    }

    /// A VM with only one set uses it whatever a method's header says.
    fn get_rows(&self, alternate: bool) -> &[(u8, u8)] {
        self.0.get(256..).filter(|rest| alternate && !rest.is_empty()).unwrap_or(&self.0)
    }

    pub fn set(&self, alternate: bool) -> BytecodeSet {
        match self.get_rows(alternate).get(usize::from(EXTEND_A)) {
            Some((2, _)) => BytecodeSet::SistaV1,
            _ => BytecodeSet::V3PlusClosures,
        }
    }

    /// The instructions from `start` to the last return. A pointer to the source may follow them.
    pub fn decode(&self, method: &[u8], start: u32, alternate: bool) -> Vec<DecodedInstruction> {
        let (mut steps, mut next, mut furthest) = (Vec::new(), start, start);
        while let Some(step) = self.decode_instruction(method, next, alternate) {
            furthest = furthest.max(step.jump.or(step.block_end).unwrap_or(0));
            let is_last = step.flags & RETURN != 0 && step.pc >= furthest;
            next = step.bytes.end;
            steps.push(step);
            if is_last {
                break;
            }
        }
        steps
    }

    fn decode_instruction(
        &self,
        method: &[u8],
        start: u32,
        alternate: bool,
    ) -> Option<DecodedInstruction> {
        let set = self.set(alternate);
        let byte = |pc: u32| method.get(pc as usize).copied();
        let (mut pc, mut a, mut b, mut has_b) = (start, 0u32, 0i32, false);
        while set == BytecodeSet::SistaV1 && matches!(byte(pc)?, EXTEND_A | EXTEND_B) {
            match (byte(pc)?, byte(pc + 1)?) {
                (EXTEND_A, more) => a = a << 8 | u32::from(more),
                (_, first) if !std::mem::replace(&mut has_b, true) => b = (first as i8).into(),
                (_, more) => b = b << 8 | i32::from(more),
            }
            pc += 2;
        }
        let &(len, flags) = self.get_rows(alternate).get(usize::from(byte(pc)?))?;
        let end = pc + u32::from(len);
        let instruction = method.get(pc as usize..end as usize)?;
        let distance = match (set, instruction) {
            (BytecodeSet::V3PlusClosures, &[opcode @ 144..=159])
            | (BytecodeSet::SistaV1, &[opcode @ 176..=199]) => Some(i32::from(opcode & 7) + 1),
            (BytecodeSet::V3PlusClosures, &[opcode @ 160..=167, low]) => {
                Some((i32::from(opcode & 7) - 4) << 8 | i32::from(low))
            }
            (BytecodeSet::V3PlusClosures, &[opcode @ 168..=175, low]) => {
                Some(i32::from(opcode & 3) << 8 | i32::from(low))
            }
            (BytecodeSet::V3PlusClosures, &[143, _, high, low]) => {
                Some(i32::from(high) << 8 | i32::from(low))
            }
            (BytecodeSet::SistaV1, &[237..=239, low] | &[250, _, low]) => {
                Some(b << 8 | i32::from(low))
            }
            _ => None,
        };
        let target = distance.and_then(|distance| end.checked_add_signed(distance));
        let (jump, block_end) =
            if flags & MAKES_BLOCK == 0 { (target, None) } else { (None, target) };
        Some(DecodedInstruction {
            bytes: start..end,
            pc,
            flags,
            extensions: (a, b),
            jump,
            block_end,
        })
    }
}
