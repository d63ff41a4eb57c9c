//! What an arm64 instruction does to the general registers and the stack.

use super::fields::{Arm64, LR, SP};
use crate::arch::instruction::Effect::*;
use crate::arch::instruction::{Effect, Flow, Instruction, RegisterOffset};
use crate::arch::registers::Register;

pub fn append(instruction: Arm64, effects: &mut Vec<Effect>) {
    match instruction.get_unsigned_field(25, 4) {
        0b1000 | 0b1001 => with_constant(instruction, effects),
        0b1010 | 0b1011 => effects.extend(append_control_effects(instruction)),
        0b0101 | 0b1101 => effects.extend(append_register_effects(instruction)),
        0b0100 | 0b0110 | 0b1100 | 0b1110 => append_memory_effects(instruction, effects),
        0b0111 | 0b1111 => effects.extend(append_vector_effects(instruction)),
        // SVE's addvl and addpl
        0b0010 if instruction.is(0xffa0_f800, 0x0420_5000) => {
            effects.push(Forget(instruction.get_register_or_sp(0)))
        }
        _ => {}
    }
}

fn with_constant(instruction: Arm64, effects: &mut Vec<Effect>) {
    let is_wide = instruction.get_bit(31);
    if instruction.is(0x1f00_0000, 0x1100_0000) {
        // add and sub. The forms that set flags cannot write sp.
        let to = if instruction.get_bit(29) {
            instruction.get_register(0)
        } else {
            Some(instruction.get_register_or_sp(0))
        };
        let size = (instruction.get_unsigned_field(10, 12)
            << if instruction.get_bit(22) { 12 } else { 0 }) as i32;
        let sum = RegisterOffset(
            instruction.get_register_or_sp(5),
            if instruction.get_bit(30) { -size } else { size },
        );
        effects.extend(
            to.map(
                |to| if is_wide && !instruction.get_bit(23) { Set(to, sum) } else { Forget(to) },
            ),
        );
    } else if instruction.is(0x1f80_0000, 0x1200_0000)
        && instruction.get_unsigned_field(29, 2) != 0b11
    {
        let to = instruction.get_register_or_sp(0);
        match instruction.get_register(5).zip(compute_alignment_mask(instruction)) {
            Some((from, mask)) => effects.extend([Set(to, RegisterOffset(from, 0)), And(to, mask)]),
            None => effects.push(Forget(to)),
        }
    } else {
        effects.extend(instruction.get_register(0).map(Forget));
    }
}

/// Of an `and` that clears only the lowest bits.
fn compute_alignment_mask(instruction: Arm64) -> Option<i32> {
    let (cleared, rotation) =
        (63 - instruction.get_unsigned_field(10, 6), instruction.get_unsigned_field(16, 6));
    (instruction.is(0xffc0_0000, 0x9240_0000) && cleared < 31 && cleared + rotation == 64)
        .then(|| -1 << cleared)
}

fn append_control_effects(instruction: Arm64) -> Option<Effect> {
    match instruction.flow() {
        Flow::Call(_) => Some(Call),
        // A return through another register is made to look like the usual one.
        Flow::Return if instruction.is(0xffff_fc1f, 0xd65f_0000) => instruction
            .get_register(5)
            .filter(|&from| from != LR)
            .map(|from| Set(LR, RegisterOffset(from, 0))),
        // svc
        Flow::Next if instruction.is(0xff00_0000, 0xd400_0000) => Some(Forget(Register(0))),
        // mrs and sysl
        _ if instruction.is(0xffe0_0000, 0xd520_0000) => instruction.get_register(0).map(Forget),
        // The hints that sign and authenticate leave the address bits as they are.
        _ => None,
    }
}

fn append_register_effects(instruction: Arm64) -> Option<Effect> {
    match () {
        // mov
        _ if instruction.is(0xffe0_ffe0, 0xaa00_03e0) => {
            let to = instruction.get_register(0)?;
            Some(
                instruction
                    .get_register(16)
                    .map_or(Forget(to), |from| Set(to, RegisterOffset(from, 0))),
            )
        }
        // add and sub with an extended register
        _ if instruction.is(0x3f20_0000, 0x0b20_0000) => {
            Some(Forget(instruction.get_register_or_sp(0)))
        }
        // ccmp and ccmn, then rmif and setf: they write only flags
        _ if instruction.is(0x1fe0_0000, 0x1a40_0000) => None,
        _ if instruction.is(0x1fe0_0000, 0x1a00_0000)
            && instruction.get_unsigned_field(10, 6) != 0 =>
        {
            None
        }
        _ => instruction.get_register(0).map(Forget),
    }
}

/// Moves and conversions to a general register.
fn append_vector_effects(instruction: Arm64) -> Option<Effect> {
    let is_conversion =
        instruction.is(0x5f20_fc00, 0x1e20_0000) || instruction.is(0x5f20_0000, 0x1e00_0000);
    let is_to_vector = matches!(instruction.get_unsigned_field(16, 3), 0b010 | 0b011 | 0b111);
    let is_element = instruction.is(0xbfe0_ec00, 0x0e00_2c00);
    instruction.get_register(0).filter(|_| is_conversion && !is_to_vector || is_element).map(Forget)
}

fn append_memory_effects(instruction: Arm64, effects: &mut Vec<Effect>) {
    if let Some(transfer) = decode_pair(instruction).or_else(|| decode_single(instruction)) {
        return transfer.append(instruction.get_register_or_sp(5), effects);
    }
    let (first, second, status) =
        (instruction.get_register(0), instruction.get_register(10), instruction.get_register(16));
    let next_status =
        status.map(|register| Register(register.0 + 1)).filter(|&register| register != SP);
    let written = match () {
        // Vector structures, which may step their base.
        _ if instruction.is(0x3e80_0000, 0x0c80_0000) => {
            [Some(instruction.get_register_or_sp(5)), None]
        }
        _ if instruction.get_bit(26) => [None, None],
        // casp, then cas
        _ if instruction.is(0xbfa0_0000, 0x0820_0000) => [status, next_status],
        _ if instruction.is(0x3fa0_0000, 0x08a0_0000) => [status, None],
        // Exclusive and ordered loads, then stores.
        _ if instruction.is(0x3f40_0000, 0x0840_0000) => {
            [first, second.filter(|_| instruction.get_bit(21))]
        }
        _ if instruction.is(0x3f40_0000, 0x0800_0000) => {
            [status.filter(|_| !instruction.get_bit(23)), None]
        }
        // A literal, unless it is only prefetched.
        _ if instruction.is(0x3b00_0000, 0x1800_0000) => {
            [first.filter(|_| instruction.get_unsigned_field(30, 2) != 3), None]
        }
        // With an index register, or ordered with an offset.
        _ if instruction.is(0x3b20_0c00, 0x3820_0800)
            || instruction.is(0x3f20_0c00, 0x1900_0000) =>
        {
            [first.filter(|_| is_load(instruction)), None]
        }
        // Memory tags: stores that step their base, then loads.
        _ if instruction.is(0xff20_0400, 0xd920_0400) => {
            [Some(instruction.get_register_or_sp(5)), None]
        }
        _ if instruction.is(0xff60_0c00, 0xd960_0000) => [first, None],
        // ldraa and ldrab
        _ if instruction.is(0xff20_0400, 0xf820_0400) => {
            [first, instruction.get_bit(11).then(|| instruction.get_register_or_sp(5))]
        }
        // Atomic operations.
        _ if instruction.is(0x3b20_0c00, 0x3820_0000) => [first, None],
        _ => [None, None],
    };
    effects.extend(written.into_iter().flatten().map(Forget));
}

/// Of one general register.
fn is_load(instruction: Arm64) -> bool {
    let is_prefetch = instruction.get_unsigned_field(30, 2) == 3 && instruction.get_bit(23);
    instruction.get_unsigned_field(22, 2) != 0 && !is_prefetch
}

/// A load or a store at a constant distance from its base.
struct Transfer {
    is_load: bool,
    /// Whether each register is a general one of 64 bits.
    is_tracked: bool,
    /// `None` for a vector register, or the zero register.
    registers: [Option<Register>; 2],
    len: usize,
    offset: i32,
    /// What is added to the base afterwards.
    step: i32,
}

fn decode_pair(instruction: Arm64) -> Option<Transfer> {
    if !instruction.is(0x3a00_0000, 0x2800_0000) {
        return None;
    }
    let (is_vector, size) = (instruction.get_bit(26), instruction.get_unsigned_field(30, 2));
    let distance =
        instruction.get_signed_field(15, 7) << (2 + if is_vector { size } else { size >> 1 });
    let is_stepped = instruction.get_bit(23);
    Some(Transfer {
        is_load: instruction.get_bit(22),
        is_tracked: !is_vector && size == 2,
        registers: [0, 10].map(|lowest| instruction.get_register(lowest).filter(|_| !is_vector)),
        len: 2,
        offset: if is_stepped && !instruction.get_bit(24) { 0 } else { distance },
        step: if is_stepped { distance } else { 0 },
    })
}

fn decode_single(instruction: Arm64) -> Option<Transfer> {
    let (is_vector, size) = (instruction.get_bit(26), instruction.get_unsigned_field(30, 2));
    let (offset, step) =
        match (instruction.get_unsigned_field(10, 2), instruction.get_signed_field(12, 9)) {
            _ if instruction.is(0x3b00_0000, 0x3900_0000) => {
                ((instruction.get_unsigned_field(10, 12) << size) as i32, 0)
            }
            _ if !instruction.is(0x3b20_0000, 0x3800_0000) => return None,
            (0b01, distance) => (0, distance),
            (0b11, distance) => (distance, distance),
            (_, distance) => (distance, 0),
        };
    Some(Transfer {
        is_load: is_load(instruction),
        is_tracked: !is_vector && size == 3 && !instruction.get_bit(23),
        registers: [instruction.get_register(0).filter(|_| !is_vector), None],
        len: 1,
        offset,
        step,
    })
}

impl Transfer {
    fn append(&self, base: Register, effects: &mut Vec<Effect>) {
        let mut slots = [0, 1].map(|value| {
            (self.registers[value], RegisterOffset(base, self.offset + 8 * value as i32))
        });
        // The base must still hold its value for the other load.
        if self.len == 2 && slots[0].0 == Some(base) {
            slots.reverse();
        }
        for &(register, place) in &slots[..self.len] {
            effects.extend(match (self.is_load, self.is_tracked) {
                (true, true) => register.map(|register| Load(register, place)),
                (true, false) => register.map(Forget),
                (false, true) => Some(Store(place, register)),
                (false, false) => None,
            });
        }
        effects.extend((self.step != 0).then_some(Set(base, RegisterOffset(base, self.step))));
    }
}
