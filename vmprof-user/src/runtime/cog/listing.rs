//! Bytecodes in readable form, much as the image's own `symbolic` prints them.

use super::bytecode::{BytecodeSet, DecodedInstruction};
use super::heap::{self, Heap};
use crate::arch::Address;
use crate::profile::BytecodeIndex;

const MAX_LITERAL_CHARS: usize = 80;
const SPECIAL_SELECTORS: u64 = 23;

/// The image counts from one.
pub fn describe_literal(pc: u32) -> BytecodeIndex {
    BytecodeIndex(pc.saturating_add(1))
}

enum Operand {
    None,
    Text(&'static str),
    Number(i64),
    Literal(u32),
    SpecialSelector(u8),
}

pub fn format_text(
    step: &DecodedInstruction,
    set: BytecodeSet,
    method: &[u8],
    literal: impl Fn(u32) -> Option<Address>,
    heap: &Heap,
) -> String {
    let bytes = method.get(step.pc as usize..step.bytes.end as usize).unwrap_or_default();
    let (name, operand) = match set {
        BytecodeSet::V3PlusClosures => decode_v3(bytes),
        BytecodeSet::SistaV1 => decode_sista(bytes, step.extensions),
    };
    let operand = match operand {
        Operand::None => {
            step.jump.or(step.block_end).map(|target| describe_literal(target).0.to_string())
        }
        Operand::Text(text) => Some(text.to_owned()),
        Operand::Number(number) => Some(number.to_string()),
        Operand::Literal(index) => {
            literal(index).and_then(|oop| describe(oop, heap)).or(Some(format!("literal {index}")))
        }
        Operand::SpecialSelector(index) => heap
            .read_special_object(SPECIAL_SELECTORS)
            .and_then(|all| heap.read_text(heap.read_slot(all, 2 * u64::from(index))?)),
    };
    operand.map_or_else(|| name.to_owned(), |operand| format!("{name} {operand}"))
}

/// A number, a symbol, or a string as the literal policy has it; for a variable's binding its name; otherwise the class.
fn describe(oop: Address, heap: &Heap) -> Option<String> {
    if oop.0 & 7 != 0 {
        return Some(
            heap::decode_small_integer(oop)
                .map_or_else(|| "an immediate".to_owned(), |value| value.to_string()),
        );
    }
    let object = heap.read_object(oop, MAX_LITERAL_CHARS as u64)?;
    let class = heap.read_class_name(heap.read_class(object.get_class_index())?)?;
    let text = match &*class {
        name if name.ends_with("String") => object.get_byte_len().and_then(|char_count| {
            heap.vm.literals.format_string(char_count, || object.read_text())
        }),
        name if name.ends_with("Symbol") => object.read_text(),
        name if ["Association", "Binding", "Variable", "Global"]
            .iter()
            .any(|text| name.ends_with(text)) =>
        {
            heap.read_text(object.read_slot(0)?)
        }
        _ => None,
    };
    Some(text.unwrap_or_else(|| format!("a {class}")))
}

const CONSTANTS: [&str; 8] = ["self", "true", "false", "nil", "-1", "0", "1", "2"];

fn format_constant(index: u8) -> Operand {
    Operand::Text(CONSTANTS[usize::from(index & 7)])
}

fn format_number(byte: u8) -> Operand {
    Operand::Number(byte.into())
}

fn format_literal(byte: u8) -> Operand {
    Operand::Literal(byte.into())
}

fn decode_v3(bytes: &[u8]) -> (&'static str, Operand) {
    let variable = |names: [&'static str; 4], descriptor: u8| {
        (
            names[usize::from(descriptor >> 6)],
            if descriptor < 128 {
                format_number(descriptor & 63)
            } else {
                format_literal(descriptor & 63)
            },
        )
    };
    match *bytes {
        [opcode @ 0..=15] => ("pushRcvr:", format_number(opcode)),
        [opcode @ 16..=31] => ("pushTemp:", format_number(opcode & 15)),
        [opcode @ 32..=63] => ("pushConstant:", format_literal(opcode & 31)),
        [opcode @ 64..=95] => ("pushLit:", format_literal(opcode & 31)),
        [opcode @ 96..=103] => ("popIntoRcvr:", format_number(opcode & 7)),
        [opcode @ 104..=111] => ("popIntoTemp:", format_number(opcode & 7)),
        [112] => ("self", Operand::None),
        [opcode @ 113..=119] => ("pushConstant:", format_constant(opcode)),
        [opcode @ 120..=123] => ("return:", format_constant(opcode)),
        [124] => ("returnTop", Operand::None),
        [125] => ("blockReturn", Operand::None),
        [128, byte] => variable(["pushRcvr:", "pushTemp:", "pushConstant:", "pushLit:"], byte),
        [129, other_byte] => variable(
            ["storeIntoRcvr:", "storeIntoTemp:", "storeIntoLit:", "storeIntoLit:"],
            other_byte,
        ),
        [130, value] => {
            variable(["popIntoRcvr:", "popIntoTemp:", "popIntoLit:", "popIntoLit:"], value)
        }
        [131, element] => ("send:", format_literal(element & 31)),
        [132, kind, index] => {
            let names = [
                "send:",
                "superSend:",
                "pushRcvr:",
                "pushConstant:",
                "pushLit:",
                "storeIntoRcvr:",
                "popIntoRcvr:",
                "storeIntoLit:",
            ];
            (
                names[usize::from(kind >> 5)],
                if matches!(kind >> 5, 2 | 5 | 6) {
                    format_number(index)
                } else {
                    format_literal(index)
                },
            )
        }
        [133, item] => ("superSend:", format_literal(item & 31)),
        [134, entry] => ("send:", format_literal(entry & 63)),
        [135] => ("pop", Operand::None),
        [136] => ("dup", Operand::None),
        [137] => ("pushThisContext", Operand::None),
        [138, size] => ("pushNewArray:", format_number(size & 127)),
        [139, low, high] => {
            ("callPrimitive:", Operand::Number(u16::from_le_bytes([low, high]).into()))
        }
        [opcode @ 140..=142, index, _] => decode_remote(opcode - 140, index),
        [143, ..] => ("pushClosureUpTo:", Operand::None),
        [144..=151] | [160..=167, _] => ("jumpTo:", Operand::None),
        [168..=171, _] => ("jumpTrue:", Operand::None),
        [152..=159] | [172..=175, _] => ("jumpFalse:", Operand::None),
        [opcode @ 176..=207] => ("send:", Operand::SpecialSelector(opcode - 176)),
        [opcode @ 208..=255] => ("send:", format_literal(opcode & 15)),
        _ => ("unknown", Operand::None),
    }
}

fn decode_sista(bytes: &[u8], (a, b): (u32, i32)) -> (&'static str, Operand) {
    let extended = |low: u8| a << 8 | u32::from(low);
    match *bytes {
        [opcode @ 0..=15] => ("pushRcvr:", format_number(opcode)),
        [opcode @ 16..=31] => ("pushLit:", format_literal(opcode & 15)),
        [opcode @ 32..=63] => ("pushConstant:", format_literal(opcode & 31)),
        [opcode @ 64..=75] => ("pushTemp:", format_number(opcode - 64)),
        [76] => ("self", Operand::None),
        [opcode @ 77..=79] => ("pushConstant:", format_constant(opcode - 76)),
        [opcode @ 80..=81] => ("pushConstant:", format_number(opcode - 80)),
        [82] => (if b == 0 { "pushThisContext" } else { "pushThisProcess" }, Operand::None),
        [83] => ("dup", Operand::None),
        [opcode @ 88..=91] => ("return:", format_constant(opcode)),
        [92] => ("returnTop", Operand::None),
        [93] => ("blockReturn:", Operand::Text("nil")),
        [94] => ("blockReturn", Operand::None),
        [95] => ("nop", Operand::None),
        [opcode @ 96..=127] => ("send:", Operand::SpecialSelector(opcode - 96)),
        [opcode @ 128..=175] => ("send:", format_literal(opcode & 15)),
        [176..=183] | [237, _] => ("jumpTo:", Operand::None),
        [184..=191] | [238, _] => ("jumpTrue:", Operand::None),
        [192..=199] | [239, _] => ("jumpFalse:", Operand::None),
        [opcode @ 200..=207] => ("popIntoRcvr:", format_number(opcode & 7)),
        [opcode @ 208..=215] => ("popIntoTemp:", format_number(opcode & 7)),
        [216] => ("pop", Operand::None),
        [226, index] => ("pushRcvr:", Operand::Number(extended(index).into())),
        [227, index] => ("pushLit:", Operand::Literal(extended(index))),
        [228, index] => ("pushConstant:", Operand::Literal(extended(index))),
        [229, index] => ("pushTemp:", format_number(index)),
        [231, size] => ("pushNewArray:", format_number(size & 127)),
        [232, low] => ("pushConstant:", Operand::Number(i64::from(b) << 8 | i64::from(low))),
        [233, low] => ("pushCharacter:", Operand::Number(extended(low).into())),
        [234, byte] => ("send:", Operand::Literal(a << 5 | u32::from(byte >> 3))),
        [235, other_byte] => ("superSend:", Operand::Literal(a << 5 | u32::from(other_byte >> 3))),
        [240, index] => ("popIntoRcvr:", Operand::Number(extended(index).into())),
        [241, index] => ("popIntoLit:", Operand::Literal(extended(index))),
        [242, index] => ("popIntoTemp:", format_number(index)),
        [243, index] => ("storeIntoRcvr:", Operand::Number(extended(index).into())),
        [244, index] => ("storeIntoLit:", Operand::Literal(extended(index))),
        [245, index] => ("storeIntoTemp:", format_number(index)),
        [248, low, high] => {
            ("callPrimitive:", Operand::Number(u16::from_le_bytes([low, high]).into()))
        }
        [249, ..] => ("pushFullClosure", Operand::None),
        [250, ..] => ("pushClosureUpTo:", Operand::None),
        [opcode @ 251..=253, index, _] => decode_remote(opcode - 251, index),
        _ => ("unknown", Operand::None),
    }
}

fn decode_remote(kind: u8, index: u8) -> (&'static str, Operand) {
    (
        ["pushRemoteTemp:", "storeIntoRemoteTemp:", "popIntoRemoteTemp:"][usize::from(kind)],
        format_number(index),
    )
}
