//! A function's bytecode: its instructions, their positions and their readable form.

use super::builtins::Opcodes;
use super::heap::{self, Object};
use super::script::Script;
use super::tables::Positions;
use super::vm::Vm;
use crate::arch::Address;
use crate::profile::{Bytecode, BytecodeIndex, BytecodeRange, Instruction, Position};

/// Which operand of these opcodes indexes the constant pool. All their operands have one size.
const CONSTANT_OPERANDS: [(&str, usize); 9] = [
    ("GetNamedProperty", 1),
    ("GetNamedPropertyFromSuper", 1),
    ("SetNamedProperty", 1),
    ("DefineNamedOwnProperty", 1),
    ("LdaConstant", 0),
    ("LdaGlobal", 0),
    ("LdaGlobalInsideTypeof", 0),
    ("StaGlobal", 0),
    ("ThrowReferenceErrorIfHole", 0),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DecodedInstruction {
    /// Of its prefix, if it has one.
    pub start: u32,
    pub len: u8,
    pub opcode: u8,
    /// The size of its operands.
    scale: u8,
}

pub struct Body {
    bytes: Vec<u8>,
    pub steps: Vec<DecodedInstruction>,
    /// Empty until V8 needs it, for a stack trace or to optimise the function.
    pub positions: Positions,
}

impl Body {
    pub fn read(vm: &Vm, array: &Object) -> Option<Self> {
        let bytes = vm.read_body(array, vm.layout.bytecode_data, array.len()?)?;
        let positions = vm.decode_positions(array.get(vm.layout.bytecode_positions)?);
        Some(Self { steps: decode(&bytes, &vm.builtins.opcodes), bytes, positions })
    }

    /// Whether other bytecode lies at `array` now.
    pub fn is_displaced(&self, vm: &Vm, array: Address) -> bool {
        let now = vm
            .read_object(array, vm.layout.types.bytecode_array)
            .and_then(|object| Self::read(vm, &object));
        now.is_some_and(|body| {
            (&body.bytes, &body.positions.bytes) != (&self.bytes, &self.positions.bytes)
        })
    }

    /// The index of the step that holds this byte.
    pub fn decode_instruction(&self, offset: u64) -> Option<usize> {
        let after = self.steps.partition_point(|step| u64::from(step.start) <= offset);
        after.checked_sub(1).filter(|_| offset < self.bytes.len() as u64)
    }

    /// Returns the offset that the `JumpLoop` in `step` jumps back to.
    pub fn find_loop_header(&self, step: &DecodedInstruction) -> Option<u32> {
        // The distance is from the opcode, not from its prefix.
        let opcode_offset = step.start + u32::from(step.scale > 1);
        let operand = self.bytes.get(opcode_offset as usize + 1..)?.get(..step.scale.into())?;
        opcode_offset
            .checked_sub(operand.iter().rev().fold(0, |high, &byte| high << 8 | u32::from(byte)))
    }

    pub fn get_position(&self, step: usize, script: &Script) -> Option<Position> {
        let &DecodedInstruction { start, len, .. } = self.steps.get(step)?;
        let source = self
            .positions
            .find_at(start)
            .and_then(|position| script.locate(position.get_script_offset()?));
        let (line, column) = source.unzip();
        let bytecodes =
            BytecodeRange { from: BytecodeIndex(start), to: BytecodeIndex(start + u32::from(len)) };
        Some(Position { bytecodes: Some(bytecodes), line, column, exact: true })
    }

    pub fn create_listing(self, vm: &Vm, array: &Object, script: &Script) -> Bytecode {
        let constants =
            array.get(vm.layout.bytecode_constants).and_then(|array| vm.read_any_object(array));
        let (mut entries, mut line) = (self.positions.list_entries().peekable(), None);
        let instruction = |step: &DecodedInstruction| {
            while let Some((_, position)) =
                entries.next_if(|&(start, _)| start <= step.start.into())
            {
                line = position
                    .get_script_offset()
                    .and_then(|script_offset| script.locate(script_offset))
                    .map(|(line, _)| line);
            }
            let name = vm.builtins.opcodes.name(step.opcode);
            let whole = &self.bytes[step.start as usize..][..step.len.into()];
            let operands = whole.get(if step.scale > 1 { 2 } else { 1 }..).unwrap_or_default();
            let constant = || {
                let &(_, operand) = CONSTANT_OPERANDS.iter().find(|(text, _)| *text == name)?;
                let index = operands.chunks(step.scale.into()).nth(operand)?;
                let index = index.iter().rev().fold(0, |high, &byte| high << 8 | u64::from(byte));
                let constant = vm.read_element(constants.as_ref()?, index)?;
                if let Some(number) = heap::decode_smi(constant) {
                    return Some(number.to_string());
                }
                if name == "LdaConstant" {
                    let char_count = vm.read_any_object(constant)?.get_string_len()?;
                    return vm.literals.format_string(char_count, || vm.read_text(constant));
                }
                vm.read_property_name(constant)
            };
            let text = match constant() {
                Some(constant) => format!("{name} {constant:.80}"),
                None => {
                    operands.iter().fold(name.to_owned(), |text, byte| format!("{text} {byte:02x}"))
                }
            };
            Instruction { index: BytecodeIndex(step.start), line, text }
        };
        let instructions = self.steps.iter().map(instruction).collect();
        drop(entries);
        Bytecode { bytes: self.bytes, instructions }
    }
}

/// The first two opcodes are prefixes, which widen the operands of the next.
pub fn decode(bytes: &[u8], opcodes: &Opcodes) -> Vec<DecodedInstruction> {
    let step_at = |start: u32| {
        let (widening, opcode) = match *bytes.get(start as usize..)? {
            [prefix @ (0 | 1), opcode, ..] => (prefix + 1, opcode),
            [opcode, ..] => (0, opcode),
            [] => return None,
        };
        let count = opcodes.names.len();
        let len = opcodes
            .lengths
            .get(usize::from(widening) * count..)?
            .get(..count)?
            .get(usize::from(opcode))?;
        let len = len.checked_add((widening > 0).into()).filter(|&len| len > 0)?;
        let step = DecodedInstruction { start, len, opcode, scale: 1 << widening };
        (start as usize + usize::from(len) <= bytes.len()).then_some(step)
    };
    std::iter::successors(step_at(0), |step| step_at(step.start + u32::from(step.len))).collect()
}

impl Vm {
    /// Empty if there is no table.
    pub fn decode_positions(&self, table: Address) -> Positions {
        Positions::new(self.read_byte_array(table).unwrap_or_default(), self.layout.major >= 14)
    }
}
