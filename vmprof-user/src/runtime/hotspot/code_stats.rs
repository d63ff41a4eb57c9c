//! What the code cache holds: methods and bytes by tier, and call sites by their state.

use std::collections::BTreeMap;

use super::arch;
use super::blob::{Blob, NATIVE_WRAPPER, NOT_ENTRANT, Nmethod};
use super::code_heaps::CodeHeaps;
use super::stubs::{INLINE_CACHE_BUFFER, VTABLE_CHUNK};
use super::vm::Vm;
use crate::arch::{Address, Flow, HostInstruction, Instruction, Memory};
use crate::runtime::counters::{CodeStats, CounterValue};

/// Of a direct call, on any CPU.
const CALL_BYTES: usize = 5;
/// On arm64, a trampoline is two instructions and then its target.
const TRAMPOLINE_TARGET: u64 = 8;
const MAX_RELOCATION_BYTES: u64 = 1 << 20;

const VIRTUAL_CALL: u16 = 2;
const OPTIMISED_VIRTUAL_CALL: u16 = 3;
const STATIC_CALL: u16 = 4;
const DATA_PREFIX: u16 = 15;

/// `None` if the code cache changed too much while it was read.
pub fn take(vm: &Vm, heaps: &CodeHeaps) -> Option<Vec<CounterValue>> {
    let mut code_stats = CodeStats::new(
        &["c1", "c2", NATIVE_WRAPPER, NOT_ENTRANT],
        &["statically bound", "unlinked", "monomorphic", "megamorphic"],
    );
    let (mut targets, mut states) = (BTreeMap::<Address, u64>::new(), Vec::new());
    heaps.for_each_blob(vm, |blob, memory| {
        let size = blob.code.end - blob.code.start;
        let Some(nmethod) = &blob.nmethod else {
            states.extend(classify_call_target(&blob.name).map(|state| (blob.code, state)));
            return;
        };
        match nmethod.state {
            "in use" => code_stats.add_method(nmethod.tier, size),
            NOT_ENTRANT => return code_stats.add_method(NOT_ENTRANT, size),
            _ => return,
        }
        // A wrapper has no bytecodes, and so no call sites of the program's.
        let calls = (nmethod.tier != NATIVE_WRAPPER).then(|| list_calls(vm, nmethod, memory));
        for (kind, site) in calls.flatten().unwrap_or_default() {
            match (kind, read_call_target(&blob, nmethod, site, memory)) {
                (VIRTUAL_CALL, Some(target)) => *targets.entry(target).or_default() += 1,
                (_, Some(_)) => code_stats.add_sites("statically bound", 1),
                _ => {}
            }
        }
    })?;
    for (code, state) in states {
        code_stats
            .add_sites(state, targets.extract_if(code, |_, _| true).map(|(_, value)| value).sum());
    }
    // The rest go to one method, or to its adapter if it is interpreted.
    code_stats.add_sites("monomorphic", targets.into_values().sum());
    Some(code_stats.into_measurements())
}

fn classify_call_target(blob: &str) -> Option<&'static str> {
    match blob {
        VTABLE_CHUNK => Some("megamorphic"),
        INLINE_CACHE_BUFFER => Some("changing"),
        _ => blob.contains("resolve_").then_some("unlinked"),
    }
}

fn read_call_target(
    blob: &Blob,
    nmethod: &Nmethod,
    site: Address,
    memory: &dyn Memory,
) -> Option<Address> {
    let code = memory.read_value::<[u8; CALL_BYTES]>(site).filter(|_| blob.code.contains(&site))?;
    let Flow::Call(Some(target)) = HostInstruction::decode(&code, site).next()?.flow() else {
        return None;
    };
    match arch::HAS_TRAMPOLINES && (nmethod.stubs..blob.code.end).contains(&target) {
        true => memory.read_pointer(target + TRAMPOLINE_TARGET),
        false => Some(target),
    }
}

/// The kind and address of each call of a Java method.
pub fn list_calls(vm: &Vm, nmethod: &Nmethod, memory: &dyn Memory) -> Option<Vec<(u16, Address)>> {
    let table = &nmethod.relocations;
    let table =
        memory.read_bytes(table.start, (table.end - table.start).min(MAX_RELOCATION_BYTES))?;
    let calls = parse_relocations(&table, vm.layout.release)
        .filter(|(kind, _)| [VIRTUAL_CALL, OPTIMISED_VIRTUAL_CALL, STATIC_CALL].contains(kind));
    Some(
        calls
            .map(|(kind, offset)| (kind, nmethod.content + offset * arch::RELOCATION_UNIT))
            .collect(),
    )
}

/// Each has 16 bits: its kind, its format, and the distance from the last one. A prefix has
/// data for the next instead, or the number of data words that follow.
pub fn parse_relocations(table: &[u8], release: u32) -> impl Iterator<Item = (u16, u64)> {
    let kind_shift = if release >= 19 { 11 } else { 12 };
    let distance_bits = kind_shift - arch::get_relocation_format_bits(release);
    let (has_words, mut offset) = (1 << (kind_shift - 1), 0);
    let mut words = table.as_chunks().0.iter().map(|&word| u16::from_le_bytes(word));
    std::iter::from_fn(move || {
        loop {
            let word = words.next()?;
            if word >> kind_shift != DATA_PREFIX {
                offset += u64::from(word & ((1 << distance_bits) - 1));
                return Some((word >> kind_shift, offset));
            }
            if word & has_words != 0 {
                words.by_ref().take((word & (has_words - 1)).into()).for_each(drop);
            }
        }
    })
}
