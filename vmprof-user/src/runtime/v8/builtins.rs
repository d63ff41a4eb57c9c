//! The code that is built into the binary: bytecode handlers, inline caches and library functions.

use std::ops::Range;

use foldhash::HashMap;

use super::layout::{BUILTIN_PREFIX, BUILTIN_TABLE, BYTECODE_SIZES, Symbols};
use crate::arch::{Address, Memory, read_at};
use crate::profile::{CodeCategory, Function, FunctionKind, FunctionTag};

const ROW_BYTES: usize = 24;
const ROW_KIND: u64 = 8;
const ROW_OPCODE: u64 = 16;
const OPERAND_SCALES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BuiltinKind {
    /// Of the opcode, at any width of operands.
    Handler(u8),
    /// It builds an interpreted frame, and the handlers return to it.
    InterpreterEntry,
    /// C++ calls JavaScript through it.
    Entry,
    /// JavaScript calls C++ through it.
    Exit,
    Other,
}

pub struct Builtin {
    /// From the start of all of them, of which an isolate may have a copy.
    pub offset: u32,
    pub size: u32,
    pub name: Box<str>,
    pub job: BuiltinKind,
}

#[derive(Default)]
pub struct Builtins {
    pub code: Range<Address>,
    /// In address order.
    pub all: Vec<Builtin>,
    pub opcodes: Opcodes,
}

#[derive(Default)]
pub struct Opcodes {
    pub names: Vec<String>,
    /// All opcodes' lengths, for each scale of operands in turn.
    pub lengths: Vec<u8>,
}

impl Builtins {
    pub fn read(symbols: &Symbols, memory: &dyn Memory) -> Option<Self> {
        let extents = || symbols.with_prefix(BUILTIN_PREFIX).map(|(_, extent)| extent);
        let code =
            extents().map(|range| range.start).min()?..extents().map(|range| range.end).max()?;
        let lengths = symbols.read_content(BYTECODE_SIZES, memory)?;
        let table = BUILTIN_TABLE.iter().find_map(|name| symbols.read_content(name, memory))?;
        let (handlers, names) = list_handlers(&table, memory)?;
        if names.len() * OPERAND_SCALES != lengths.len() {
            return None;
        }

        let builtin = |(name, extent): (&str, &Range<Address>)| Builtin {
            offset: (extent.start - code.start) as u32,
            size: (extent.end - extent.start) as u32,
            name: name.into(),
            job: match name {
                "JSEntry" | "JSConstructEntry" | "JSRunMicrotasksEntry" => BuiltinKind::Entry,
                _ if name.starts_with("InterpreterEntryTrampoline") => {
                    BuiltinKind::InterpreterEntry
                }
                _ if name.starts_with("CEntry") => BuiltinKind::Exit,
                _ => handlers
                    .get(name)
                    .map_or(BuiltinKind::Other, |&opcode| BuiltinKind::Handler(opcode)),
            },
        };
        let mut all: Vec<_> = symbols.with_prefix(BUILTIN_PREFIX).map(builtin).collect();
        all.sort_by_key(|builtin| builtin.offset);
        Some(Self { code, all, opcodes: Opcodes { names, lengths } })
    }

    pub fn len(&self) -> u64 {
        self.code.end - self.code.start
    }

    pub fn find_index(&self, offset: u64) -> Option<usize> {
        let index = self
            .all
            .partition_point(|builtin| u64::from(builtin.offset) <= offset)
            .checked_sub(1)?;
        let builtin = &self.all[index];
        (offset - u64::from(builtin.offset) < builtin.size.into()).then_some(index)
    }

    /// What it is reported as, and its tier.
    pub fn describe(&self, builtin: &Builtin) -> (Function, Option<&'static str>) {
        let function = |name: &str, kind| Function::new(name, kind, CodeCategory::Generated);
        let name = &*builtin.name;
        match builtin.job {
            BuiltinKind::Handler(opcode) => {
                (function(self.opcodes.name(opcode), FunctionKind::Interpreter), Some("ignition"))
            }
            BuiltinKind::InterpreterEntry => {
                (function("(entry)", FunctionKind::Interpreter), Some("ignition"))
            }
            // `URIComponent` is none.
            _ if name.contains("IC") && !name.contains("ICo") => {
                let state = match name {
                    _ if name.contains("Megamorphic") => "megamorphic",
                    _ if name.contains("Polymorphic") => "polymorphic",
                    _ if name.contains("NoFeedback") => "no feedback",
                    // It serves sites in any state.
                    _ => "not known",
                };
                (
                    function(name, FunctionKind::Pic)
                        .with_role(FunctionTag::Dispatch(state.to_owned())),
                    None,
                )
            }
            _ => (function(name, FunctionKind::Stub), Some("builtin")),
        }
    }
}

impl Opcodes {
    pub fn name(&self, opcode: u8) -> &str {
        self.names.get(usize::from(opcode)).map_or("unknown", |name| name)
    }

    /// `Star1` to `Star15` share the handler of `Star0`.
    pub fn is_run_by(&self, opcode: u8, handler: u8) -> bool {
        opcode == handler || self.name(handler) == "Star0" && self.name(opcode).starts_with("Star")
    }
}

/// Each handler's opcode, and each opcode's name. Handlers come last in the table of builtins.
fn list_handlers(table: &[u8], memory: &dyn Memory) -> Option<(HashMap<String, u8>, Vec<String>)> {
    let kind = |row: &[u8]| read_at::<u32>(row, ROW_KIND);
    let handler_kind = kind(table.rchunks(ROW_BYTES).next()?);
    let (mut handlers, mut names) = (HashMap::default(), vec![None; 256]);
    for row in table.rchunks(ROW_BYTES).take_while(|row| kind(row) == handler_kind) {
        let (name, [opcode, scale]) =
            (memory.read_c_string(read_at(row, 0)?)?, read_at::<[u8; 2]>(row, ROW_OPCODE)?);
        if scale == 1 {
            names[usize::from(opcode)] =
                Some(name.strip_suffix("Handler")?.replace("ShortStar", "Star0"));
        }
        handlers.insert(name, opcode);
    }
    // Those with no handler of their own count down to `Star0`.
    let star = names.iter().position(|name| name.as_deref() == Some("Star0"))?;
    names.truncate(names.iter().rposition(Option::is_some)? + 1);
    let name = |(opcode, name): (usize, Option<String>)| {
        name.or_else(|| Some(format!("Star{}", star.checked_sub(opcode)?)))
    };
    Some((handlers, names.into_iter().enumerate().map(name).collect::<Option<_>>()?))
}
