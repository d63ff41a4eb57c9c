//! A constituent in the profile's terms: its function, its code and its positions.

use std::cell::RefMut;
use std::sync::Arc;

use foldhash::HashMap;
use vmprof_export::{Kind as Exported, MapEntry};

use super::symbolized_code::SymbolizedCode;
use super::zone::{Zone, ZoneEntry, get_method_key};
use crate::arch::{Address, CopiedMemory};
use crate::profile::{
    Bytecode, BytecodeIndex, CodeCategory, Constituent, Function, FunctionKind, FunctionTag,
    Instruction, PicCase,
};
use crate::runtime::frames::{CodeInfo, FunctionInfo};
use crate::runtime::literals::LiteralPolicy;
use crate::runtime::support::intern_static;

/// How many samples try to copy code that keeps being moved.
const COPY_ATTEMPTS: u8 = 8;
pub const INTERPRETER: &str = "interpreter";

impl SymbolizedCode {
    pub fn get_or_create<'a>(entry: &'a ZoneEntry, zone: &mut Zone) -> RefMut<'a, Self> {
        let attempts = entry.symbolized.borrow().as_ref().map(|named| named.attempts);
        let retry = attempts.is_none_or(|attempts| attempts < COPY_ATTEMPTS);
        let copy = (retry && entry.size > 0).then(|| zone.copy(entry)).flatten();
        let fresh = (copy.is_some() || attempts.is_none()).then(|| Self::new(entry, copy, zone));
        RefMut::map(entry.symbolized.borrow_mut(), |named| {
            let named = match (fresh, named) {
                (Some(fresh), named) => named.insert(fresh),
                (None, named) => named.get_or_insert_with(|| Self::new(entry, None, zone)),
            };
            named.attempts = named.attempts.saturating_add(1);
            named
        })
    }

    fn new(entry: &ZoneEntry, copy: Option<CopiedMemory>, zone: &mut Zone) -> Self {
        let (described, copy) = (entry.parse_description(), copy.map(Arc::new));
        let map = described.map();
        let function = match entry.kind {
            Exported::Bytecode => {
                let listing = copy.as_ref().map(|copy| create_listing(&copy.bytes, &map, zone));
                FunctionInfo::new(create_function(entry), Some(Box::new(move || listing.clone())))
            }
            // Sharing its bytecode's function gives it the listing.
            Exported::Method => {
                match zone.replayed.bytecodes.get(&get_method_key(entry)).cloned() {
                    Some(bytecode) => Self::get_or_create(&bytecode, zone).code.function.clone(),
                    None => FunctionInfo::new(create_function(entry), None),
                }
            }
            _ => FunctionInfo::new(create_function(entry), None),
        };
        let inline = |(name, file): (String, String)| {
            let function = Function::new(name, FunctionKind::Method, CodeCategory::Generated);
            FunctionInfo::new(
                Function { file: Some(file).filter(|text| !text.is_empty()), ..function },
                None,
            )
        };
        let bytes = copy.clone();
        Self {
            code: Arc::new(CodeInfo {
                function,
                tier: get_tier(entry).and_then(|tier| intern_static(&tier)),
                start: copy
                    .as_ref()
                    .map(|memory| memory.start)
                    .or(entry.start.get())
                    .unwrap_or_default(),
                size: entry.size,
                machine_code: Box::new(move || Some(bytes.as_ref()?.bytes.clone())),
            }),
            attempts: if copy.is_some() { COPY_ATTEMPTS } else { 0 },
            copy,
            rules: described.parse_rules(),
            frames: HashMap::default(),
            steps: HashMap::default(),
            kind: entry.kind,
            map,
            inlined: described.parse_pairs().into_iter().map(inline).collect(),
        }
    }
}

fn create_function(entry: &ZoneEntry) -> Function {
    let [name, signature, file, state] = entry.parse_description().parse_strings();
    let kind = match entry.kind {
        Exported::Method | Exported::Bytecode => FunctionKind::Method,
        Exported::Pic => FunctionKind::Pic,
        Exported::Trampoline => FunctionKind::Stub,
        Exported::Handler => FunctionKind::Interpreter,
    };
    let role = (kind == FunctionKind::Pic)
        .then(|| FunctionTag::Dispatch(state.unwrap_or_else(|| "polymorphic".to_owned())));
    let name = name.unwrap_or_else(|| "(anonymous)".to_owned());
    Function { signature, file, tag: role, ..Function::new(name, kind, CodeCategory::Generated) }
}

fn get_tier(entry: &ZoneEntry) -> Option<String> {
    let [.., tier] = entry.parse_description().parse_strings();
    match entry.kind {
        Exported::Method => tier.or_else(|| Some("jit".to_owned())),
        Exported::Handler | Exported::Bytecode => Some(INTERPRETER.to_owned()),
        Exported::Pic | Exported::Trampoline => None,
    }
}

/// Each entry of the map is shown as one instruction: its opcode's name, then its other bytes.
fn create_listing(bytes: &[u8], map: &[MapEntry], zone: &Zone) -> Bytecode {
    const MAX_SHOWN_OPERAND_BYTES: usize = 15;
    /// Longer operands are not a number or an index, so they may be an inline string.
    const MAX_NUMERIC_OPERAND_BYTES: usize = 8;
    let keeps_literals = zone.options.literals == LiteralPolicy::Keep;
    let mut stored_bytes = if keeps_literals { bytes.to_vec() } else { vec![0; bytes.len()] };
    let ends = map.iter().skip(1).map(|next| next.offset as usize).chain([bytes.len()]);
    let decode_instruction = |(entry, end): (&MapEntry, usize)| {
        let range = entry.offset as usize..end;
        let (opcode, operands) = bytes.get(range.clone())?.split_first()?;
        let name = zone.replayed.handlers.get(opcode).map(|handler| create_function(handler).name);
        let mut text =
            name.map_or_else(|| opcode.to_string(), |name| name.chars().take(64).collect());
        if keeps_literals || operands.len() <= MAX_NUMERIC_OPERAND_BYTES {
            stored_bytes[range.clone()].copy_from_slice(&bytes[range]);
            text.extend(
                operands.iter().take(MAX_SHOWN_OPERAND_BYTES).map(|byte| format!(" {byte}")),
            );
        } else {
            stored_bytes[range.start] = *opcode;
            text += &format!(" <{} bytes>", operands.len());
        }
        let line = Some(entry.line).filter(|&line| line > 0);
        Some(Instruction { index: BytecodeIndex(entry.from), line, text })
    };
    let instructions = map.iter().zip(ends).filter_map(decode_instruction).collect();
    Bytecode { bytes: stored_bytes, instructions }
}

/// `None` for what is not machine code.
pub fn create_constituent(entry: &ZoneEntry) -> Option<Constituent> {
    let start = entry.start.get().filter(|_| entry.size > 0 && entry.kind != Exported::Bytecode)?;
    let described = entry.parse_description();
    let mapped = described
        .map()
        .into_iter()
        .filter(|map_entry| map_entry.method == 0 && map_entry.from < map_entry.to);
    let mut constituent = Constituent {
        tier: get_tier(entry),
        id: Some(entry.id),
        map: mapped
            .map(|map_entry| ((start + map_entry.offset.into()).0, map_entry.from))
            .collect(),
        ..Constituent::new(
            create_function(entry),
            start.0..Address::offset(start, entry.size.into()).0,
        )
    };
    if entry.kind == Exported::Pic {
        let case = |(class, target)| PicCase { class: Some(class), target };
        constituent.cases = described.parse_pairs().into_iter().map(case).collect();
        [.., constituent.state] = described.parse_strings();
    }
    Some(constituent)
}
