//! Finding the interpreter's handlers and their names in a stripped binary.
//!
//! The opcode map has the handler of each opcode, then the helpers. After those come the same for
//! 16-bit operands, and for 32-bit ones. The table of names is in the same order.

use foldhash::HashSet;
use iced_x86::{Decoder, DecoderOptions, FlowControl};
use memchr::memmem;

use crate::arch::{Address, CopiedMemory, Memory};

/// Room for three maps of any release so far.
pub const MAP_WORDS: usize = 2048;
const MAX_HANDLER_BYTES: u64 = 64 << 10;
const FIRST_HELPER: &[u8] = b"llint_program_prologue\0";
/// Bounds the search in a forged binary.
const MAX_CANDIDATES: usize = 8;

pub struct Handler {
    pub name: String,
    pub is_opcode: bool,
    /// With its wide variants, which follow it.
    pub code: CopiedMemory,
}

/// `None` until the VM has filled it in.
pub fn read_map(memory: &dyn Memory, address: Address) -> Option<Vec<Address>> {
    let map: [Address; MAP_WORDS] = memory.read_value(address)?;
    map[0].non_null().map(|_| map.to_vec())
}

/// In address order. The table of names is in `constants`, or in `relocated` if the binary can move.
pub fn find(
    memory: &dyn Memory,
    map: &[Address],
    constants: &CopiedMemory,
    relocated: Option<&CopiedMemory>,
) -> Option<Vec<Handler>> {
    // The four bytes before each opcode's handler are its number.
    let is_numbered =
        |&(id, handler): &(u32, &Address)| memory.read_value(handler.offset(-4)) == Some(id);
    let opcodes = (0..).zip(map).take_while(is_numbered).count();
    let names = relocated
        .into_iter()
        .chain([constants])
        .find_map(|memory| read_names(memory, constants, opcodes))?;
    // The others mark places inside a handler.
    let is_complete =
        |name: &str| !name.ends_with("_return_location") && !name.contains("_trampoline_");
    let mut labels = Vec::from_iter(
        map.iter()
            .zip(&names)
            .enumerate()
            .filter(|(_, (_, name))| is_complete(name))
            .map(|(id, (&start, _))| (start, id)),
    );
    labels.sort_unstable();
    labels.dedup_by_key(|&mut (start, _)| start);
    let limit = |start: Address| {
        let next = labels.get(labels.partition_point(|&(other, _)| other <= start));
        next.map_or(MAX_HANDLER_BYTES, |&(next, _)| (next - start).min(MAX_HANDLER_BYTES))
    };
    let (first, first_limit) = (map[0], limit(map[0]));
    let stride =
        (names.len()..map.len()).find(|&value| (1..first_limit).contains(&(map[value] - first)))?;

    let handler = |&(start, id): &(Address, usize)| {
        let mut bytes = memory.read_up_to(start, limit(start))?;
        let variants = map.iter().skip(id).step_by(stride).take(3).map(|&entry| entry - start);
        bytes.truncate(find_reachable(&bytes, variants.collect()));
        let code = CopiedMemory { start, bytes };
        Some(Handler { name: names[id].clone(), is_opcode: id < opcodes, code })
    };
    Some(labels.iter().filter_map(handler).collect())
}

/// The opcodes' names, then the helpers'. The first helper's is the one to search for.
fn read_names(
    tables: &CopiedMemory,
    constants: &CopiedMemory,
    opcodes: usize,
) -> Option<Vec<String>> {
    let table_memory: &dyn Memory = tables;
    let name = |slot: Address| {
        let text =
            constants.bytes.get((table_memory.read_pointer(slot)? - constants.start) as usize..)?;
        let is_letter = |byte: &&u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
        let len = text.iter().take(128).take_while(is_letter).count();
        (len > 0 && text.get(len) == Some(&0))
            .then(|| String::from_utf8_lossy(&text[..len]).into_owned())
    };
    let table_at = |helpers: Address| {
        // Newer releases keep each name's length behind its address.
        let has_lengths = table_memory.read_value(helpers + 8) == Some(FIRST_HELPER.len() as u64);
        let step = if has_lengths { 16 } else { 8 };
        let start = helpers.offset(-(step * opcodes as i64));
        let slots = (0..MAP_WORDS as i64 / 3).map(|index| start.offset(step * index));
        let names: Vec<_> = slots.map_while(name).collect();
        let all_are_opcodes = names.get(..opcodes)?.iter().all(|name| name.starts_with("op_"));
        (opcodes > 0 && all_are_opcodes).then_some(names)
    };
    memmem::find_iter(&constants.bytes, FIRST_HELPER).take(MAX_CANDIDATES).find_map(|text| {
        let pointer = (constants.start + text as u64).0.to_le_bytes();
        let slots = memmem::find_iter(&tables.bytes, &pointer).take(MAX_CANDIDATES);
        slots.into_iter().find_map(|slot| table_at(tables.start + slot as u64))
    })
}

/// How much of `code` can run from the given offsets. What lies between that and the next label,
/// such as the WebAssembly interpreter, is something else.
fn find_reachable(code: &[u8], mut open: Vec<u64>) -> usize {
    let (mut seen, mut end) = (HashSet::default(), 0);
    while let Some(offset) = open.pop() {
        let Some(rest) = code.get(offset as usize..).filter(|_| seen.insert(offset)) else {
            continue;
        };
        let instruction = Decoder::with_ip(64, rest, offset, DecoderOptions::NONE).decode();
        let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
        match instruction.flow_control() {
            _ if instruction.is_invalid() => continue,
            FlowControl::ConditionalBranch => open.extend([next, target]),
            FlowControl::UnconditionalBranch => open.push(target),
            FlowControl::Next | FlowControl::Call | FlowControl::IndirectCall => open.push(next),
            _ => {}
        }
        end = end.max(next as usize);
    }
    end
}
