//! The bytecode, and the assembler that makes it from `scene.tiny`.

use std::collections::HashMap;

use vmprof_export::MapEntry;

pub const FILE: &str = "scene.tiny";
/// An instruction is an opcode and an operand.
pub const INSTRUCTION_BYTES: usize = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum Op {
    Push,
    Load,
    Store,
    Add,
    Sub,
    Mul,
    And,
    Xor,
    /// Its operand counts instructions from itself.
    Jump,
    JumpIfZero,
    Call,
    /// Its operand is the number of its site.
    Send,
    Return,
    /// Replaces a number by the object of the scene that it picks.
    Object,
    Field,
    Tick,
}

pub const OPS: [(Op, &str); 16] = [
    (Op::Push, "push"),
    (Op::Load, "load"),
    (Op::Store, "store"),
    (Op::Add, "add"),
    (Op::Sub, "sub"),
    (Op::Mul, "mul"),
    (Op::And, "and"),
    (Op::Xor, "xor"),
    (Op::Jump, "jump"),
    (Op::JumpIfZero, "jump_if_zero"),
    (Op::Call, "call"),
    (Op::Send, "send"),
    (Op::Return, "return"),
    (Op::Object, "object"),
    (Op::Field, "field"),
    (Op::Tick, "tick"),
];

pub struct Method {
    pub name: &'static str,
    pub bytecode: Vec<u8>,
    /// By instruction.
    pub lines: Vec<u32>,
}

impl Method {
    pub fn instruction(&self, index: usize) -> Option<(Op, u8)> {
        let &[opcode, operand] = self.bytecode.get(index * INSTRUCTION_BYTES..)?.first_chunk()?;
        Some((OPS[usize::from(opcode)].0, operand))
    }

    /// For `count` instructions from `index` on, whose code is at `offset`.
    pub fn map_entry(&self, offset: usize, index: usize, count: usize) -> MapEntry {
        let [from, to] = [index, index + count].map(|value| (value * INSTRUCTION_BYTES) as u32);
        MapEntry::new(offset, from..to, self.lines[index])
    }
}

pub struct Program {
    /// The first is where it starts.
    pub methods: Vec<Method>,
    /// By site.
    pub selectors: Vec<&'static str>,
}

#[derive(Default)]
struct Source {
    name: &'static str,
    labels: HashMap<&'static str, usize>,
    instructions: Vec<(&'static str, u32)>,
}

impl Program {
    pub fn assemble() -> Self {
        let sources = parse(include_str!("scene.tiny"));
        let mut selectors = Vec::new();
        let mut assemble = |source: &Source| {
            let mut bytecode = Vec::new();
            for (index, (text, _)) in source.instructions.iter().enumerate() {
                let (name, operand) = text.split_once(' ').unwrap_or((text, "0"));
                let (op, _) = OPS.into_iter().find(|pair| pair.1 == name).expect("a known opcode");
                let operand = match op {
                    Op::Jump | Op::JumpIfZero => source.labels[operand].wrapping_sub(index),
                    Op::Call => {
                        sources.iter().position(|source| source.name == operand).expect("a method")
                    }
                    Op::Send => {
                        selectors.push(operand);
                        selectors.len() - 1
                    }
                    _ => operand.parse().expect("a number"),
                };
                bytecode.extend([op as u8, operand as u8]);
            }
            let lines = source.instructions.iter().map(|&(_, line)| line).collect();
            Method { name: source.name, bytecode, lines }
        };
        Self { methods: sources.iter().map(&mut assemble).collect(), selectors }
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.methods.iter().position(|method| method.name == name)
    }
}

fn parse(text: &'static str) -> Vec<Source> {
    let mut sources: Vec<Source> = Vec::new();
    for (line, number) in text.lines().zip(1..) {
        let mut line = line.split('#').next().unwrap_or_default().trim();
        if let Some(name) = line.strip_prefix("method ") {
            sources.push(Source { name, ..Source::default() });
        } else if let Some(source) = sources.last_mut().filter(|_| !line.is_empty()) {
            if let Some((label, rest)) = line.split_once(':') {
                source.labels.insert(label, source.instructions.len());
                line = rest;
            }
            source.instructions.extend(line.split(',').map(|text| (text.trim(), number)));
        }
    }
    sources
}
