//! A method's bytecode as it lies in memory, where the VM has rewritten some opcodes to faster ones.

use std::ops::Range;

use super::constant_pool::ConstantPool;
use super::opcodes::{BREAKPOINT, Opcodes};
use crate::arch::read_at;
use crate::profile::{Bytecode, BytecodeIndex, BytecodeRange, Instruction, Position};

const IINC: u8 = 132;
const TABLESWITCH: u8 = 170;
const LOOKUPSWITCH: u8 = 171;
const WIDE: u8 = 196;
#[derive(Clone, Copy, Debug, PartialEq)]
struct DecodedInstruction {
    start: u16,
    end: u16,
    /// The standard opcode; under `wide`, the one that it modifies.
    opcode: u8,
}

/// One bytecode instruction.
#[derive(Clone, Copy)]
pub struct Operation {
    pub bci: u32,
    /// The opcode in the class file.
    pub opcode: u8,
    /// For an invoke or a field access, the index of its entry in the constant pool cache.
    pub cache_index: u16,
}

impl Operation {
    /// Whether it is a conditional jump or a switch.
    pub fn is_branch(&self) -> bool {
        matches!(self.opcode, 153..=166 | TABLESWITCH | LOOKUPSWITCH | 198 | 199)
    }

    /// Whether it is any of the five invokes.
    pub fn is_invoke(&self) -> bool {
        matches!(self.opcode, 182..=186)
    }
}

#[derive(Debug, PartialEq)]
pub struct Body {
    bytes: Vec<u8>,
    steps: Vec<DecodedInstruction>,
    /// The bytecode index at which each line begins, in order.
    lines: Vec<(u16, u32)>,
}

impl Body {
    /// Decodes up to the first opcode that makes no sense, such as a debugger's breakpoint.
    pub fn new(bytes: Vec<u8>, mut lines: Vec<(u16, u32)>, opcodes: &Opcodes) -> Self {
        let step_at = |start: u16| {
            let opcode = opcodes.to_standard(*bytes.get(usize::from(start))?);
            let end = usize::from(start).checked_add(length(opcode, &bytes, start.into())?)?;
            let opcode = if opcode == WIDE { *bytes.get(usize::from(start) + 1)? } else { opcode };
            (end <= bytes.len()).then_some(DecodedInstruction {
                start,
                end: end.try_into().ok()?,
                opcode,
            })
        };
        let steps = std::iter::successors(step_at(0), |step| step_at(step.end)).collect();
        lines.sort_by_key(|&(start, _)| start);
        Self { bytes, steps, lines }
    }

    pub fn len(&self) -> u64 {
        self.bytes.len() as u64
    }

    fn find_index(&self, bci: u32) -> Option<usize> {
        self.steps.binary_search_by_key(&bci, |step| step.start.into()).ok()
    }

    fn find_line(&self, bci: u16) -> Option<u32> {
        let after = self.lines.partition_point(|&(start, _)| start <= bci);
        Some(self.lines.get(after.checked_sub(1)?)?.1)
    }

    fn create_position(&self, from: u16, to: u16, line_of: u16, exact: bool) -> Position {
        let bytecodes =
            BytecodeRange { from: BytecodeIndex(from.into()), to: BytecodeIndex(to.into()) };
        Position { bytecodes: Some(bytecodes), line: self.find_line(line_of), column: None, exact }
    }

    /// The one instruction at `bci`.
    pub fn get_position(&self, bci: u32, exact: bool) -> Option<Position> {
        let step = self.steps.get(self.find_index(bci)?)?;
        Some(self.create_position(step.start, step.end, step.start, exact))
    }

    /// The inexact position of the instructions that start within `bcis`. Its line is that of the
    /// last one, which for a loop is the line of its closing jump.
    pub fn within(&self, bcis: Range<u32>) -> Option<Position> {
        let index_from = |bci| self.steps.partition_point(|step| u32::from(step.start) < bci);
        let steps = self.steps.get(index_from(bcis.start)..index_from(bcis.end))?;
        let (first, last) = (steps.first()?, steps.last()?);
        Some(self.create_position(first.start, last.end, last.start, false))
    }

    /// The loop that one of two instructions closes, if the other is in it.
    pub fn find_enclosing_loop(&self, one: u32, other: u32) -> Option<Range<u32>> {
        [(one, other), (other, one)].into_iter().find_map(|(jump, inside)| {
            let jump = self.steps.get(self.find_index(jump)?)?;
            Some(self.get_loop_start(jump)?.into()..jump.end.into())
                .filter(|body| body.contains(&inside))
        })
    }

    /// The instruction that a handler of `opcode` is running while its bytecode pointer is at
    /// `bci`. Handlers move the pointer on before they end, so it may be the one that led there.
    pub fn find_running_instruction(&self, opcode: u8, bci: u32) -> Option<Position> {
        let index = self.find_index(bci)?;
        let back = |count| {
            self.steps
                .get(index.checked_sub(count)?)
                .filter(|instruction| instruction.opcode == opcode)
        };
        let only_jump = || {
            let leads_here = |instruction: &&DecodedInstruction| {
                instruction.opcode == opcode
                    && self.get_jump_target(instruction).map(u32::from) == Some(bci)
            };
            let mut jumps = self.steps.iter().filter(leads_here);
            jumps.next().filter(|_| jumps.next().is_none())
        };
        // Two back, because some handlers run a pair of instructions.
        let step = back(0).or_else(|| back(1)).or_else(only_jump).or_else(|| back(2))?;
        Some(self.create_position(step.start, step.end, step.start, true))
    }

    fn get_loop_start(&self, step: &DecodedInstruction) -> Option<u16> {
        self.get_jump_target(step).filter(|&target| target <= step.start)
    }

    fn get_jump_target(&self, step: &DecodedInstruction) -> Option<u16> {
        let operand = u64::from(step.start) + 1;
        let distance = match step.opcode {
            153..=168 | 198 | 199 => i16::from_be_bytes(read_at(&self.bytes, operand)?).into(),
            200 | 201 => i32::from_be_bytes(read_at(&self.bytes, operand)?),
            _ => return None,
        };
        i32::from(step.start).checked_add(distance)?.try_into().ok()
    }

    /// Returns the instructions that start within `bcis`.
    pub fn get_operations(&self, bcis: Range<u32>) -> impl Iterator<Item = Operation> {
        let first = self.steps.partition_point(|step| u32::from(step.start) < bcis.start);
        let steps = self.steps[first..].iter();
        steps.take_while(move |step| u32::from(step.start) < bcis.end).map(|step| Operation {
            bci: step.start.into(),
            opcode: step.opcode,
            cache_index: read_at(&self.bytes, u64::from(step.start) + 1).unwrap_or_default(),
        })
    }

    /// Returns each loop from its head to the end of its last backward jump, shortest first.
    pub fn find_loops(&self) -> Vec<Range<u32>> {
        let closed_loop =
            |step: &DecodedInstruction| Some(self.get_loop_start(step)?.into()..step.end.into());
        let mut loops: Vec<Range<u32>> = self.steps.iter().rev().filter_map(closed_loop).collect();
        loops.sort_by_key(|body| body.start);
        loops.dedup_by_key(|body| body.start);
        loops.sort_by_key(Range::len);
        loops
    }

    /// Returns the index of the first conditional jump in the loop `body`, unless that closes it.
    /// C2 copies the code up to that test in front of the loop, and puts the predicates after it.
    pub fn find_loop_test(&self, body: &Range<u32>) -> Option<u32> {
        let test = self.get_operations(body.clone()).find(Operation::is_branch)?;
        self.get_operations(test.bci + 1..body.end).next().map(|_| test.bci)
    }

    /// The methods that it calls, in order.
    pub fn list_callees(&self, pool: &ConstantPool) -> impl Iterator<Item = String> {
        self.steps
            .iter()
            .filter(|instruction| matches!(instruction.opcode, 182..=185))
            .filter_map(|instruction| self.format_operand(instruction, pool))
    }

    pub fn create_listing(&self, opcodes: &Opcodes, pool: &ConstantPool) -> Bytecode {
        let instruction = |step: &DecodedInstruction| {
            let name = &opcodes.names[usize::from(step.opcode)];
            let text = self
                .format_operand(step, pool)
                .map_or_else(|| name.clone(), |text| format!("{name} {text}"));
            Instruction {
                index: BytecodeIndex(step.start.into()),
                line: self.find_line(step.start),
                text,
            }
        };
        Bytecode {
            bytes: self.bytes.clone(),
            instructions: self.steps.iter().map(instruction).collect(),
        }
    }

    fn format_operand(&self, step: &DecodedInstruction, pool: &ConstantPool) -> Option<String> {
        let operands = self.bytes.get(usize::from(step.start) + 1..step.end.into())?;
        Some(match (step.opcode, operands) {
            (16, &[value]) => (value as i8).to_string(),
            (17, &[high, low]) => i16::from_be_bytes([high, low]).to_string(),
            (21..=25 | 54..=58, &[local]) => local.to_string(),
            (IINC, &[local, amount]) => format!("{local}, {}", amount as i8),
            // Rewritten to an index into the pool's cache, in native byte order.
            (178..=181, &[low, high]) => pool.resolve_field(u16::from_le_bytes([low, high]))?,
            (182..=185, &[low, high, ..]) => {
                pool.resolve_method(u16::from_le_bytes([low, high]))?
            }
            (187 | 189 | 192 | 193 | 197, &[high, low, ..]) => {
                pool.resolve_class(u16::from_be_bytes([high, low]))?
            }
            _ => self.get_jump_target(step)?.to_string(),
        })
    }
}

/// As in chapter 6 of the JVM specification.
fn length(opcode: u8, bytes: &[u8], start: usize) -> Option<usize> {
    let table = (start + 1).next_multiple_of(4);
    let word = |index: usize| {
        Some(i64::from(i32::from_be_bytes(read_at(bytes, (table + 4 * index) as u64)?)))
    };
    let up_to = |words: i64| Some(table - start + 4 * usize::try_from(words).ok()?);
    Some(match opcode {
        16 | 18 | 21..=25 | 54..=58 | 169 | 188 => 2,
        17 | 19 | 20 | IINC | 153..=168 | 178..=184 | 187 | 189 | 192 | 193 | 198 | 199 => 3,
        197 => 4,
        185 | 186 | 200 | 201 => 5,
        WIDE if *bytes.get(start + 1)? == IINC => 6,
        WIDE => 4,
        TABLESWITCH => up_to(3 + word(2)? - word(1)? + 1)?,
        LOOKUPSWITCH => up_to(2 + 2 * word(1)?)?,
        BREAKPOINT.. => return None,
        _ => 1,
    })
}
