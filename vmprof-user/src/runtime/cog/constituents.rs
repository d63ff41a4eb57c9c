//! The code zone as primitive 253 lists it.

use std::sync::Arc;

use foldhash::HashMap;

use super::bytecode::MAPPED;
use super::entry::{self, EntryKind};
use super::heap::Heap;
use super::method::Methods;
use super::symbolized_code::{SymbolizedCode, TIER};
use super::vm::Vm;
use super::zone::ZoneSnapshot;
use crate::arch::Address;
use crate::profile::{Constituent, PicCase};
use crate::runtime::frames::CodeInfo;

/// `None` if a compaction or collection got in the way.
pub fn list(vm: &Vm, trampolines: &[Arc<CodeInfo>]) -> Option<Vec<Constituent>> {
    let (layout, mut methods) = (&vm.layout, Methods::default());
    let copy = ZoneSnapshot::read(vm, layout.first_entry, None, true)?;
    let epoch = copy.heap?;
    // Young objects first, before a scavenge can move them.
    let mut entries: Vec<_> = entry::list_entries(&copy.bytes, 0)
        .filter(|(_, header)| header.kind != EntryKind::Free)
        .collect();
    entries.sort_by_key(|(_, header)| {
        if header.kind == EntryKind::Method { header.method } else { header.selector }
    });
    let read = |(offset, header): (u32, entry::Header)| {
        let bytes = copy.bytes.get(offset as usize..(offset + header.size) as usize)?;
        Some((
            header,
            bytes,
            SymbolizedCode::read(
                vm,
                &mut methods,
                layout.first_entry + offset.into(),
                bytes,
                &header,
                epoch,
            )?,
        ))
    };
    let entries: Vec<_> = entries.into_iter().map(read).collect::<Option<_>>()?;

    let mut first_classes = HashMap::default();
    let mut names = HashMap::default();
    for (_, bytes, named) in &entries {
        names.insert(named.code.start + layout.unchecked_entry, &named.code.function.function.name);
        for (send, _) in named
            .regions
            .iter()
            .flat_map(|region| &region.pairs)
            .filter(|(mapped, _)| mapped.is_send)
        {
            first_classes.extend(
                entry::read_call_target(bytes, named.code.start, send.offset.into())
                    .zip(entry::read_class_at_send(bytes, send.offset)),
            );
        }
    }

    let constituent = |code: &CodeInfo| {
        Constituent::new(code.function.function.clone(), code.start.0..code.end().0)
    };
    let mut all: Vec<_> = trampolines.iter().map(|code| constituent(code)).collect();
    for (header, bytes, named) in &entries {
        let start = named.code.start;
        let case = |(class, target): (Option<u32>, Address)| {
            let class = class.or(first_classes.get(&(start + layout.checked_entry)).copied());
            PicCase {
                class: class.and_then(|index| {
                    Heap::read(vm, layout.nil, epoch, |heap| {
                        heap.read_class_name(heap.read_class(index)?)
                    })
                }),
                // Any other target is the PIC's own call of the VM, which has no machine code to go to.
                target: names
                    .get(&target)
                    .map_or("(interpreted, or not understood)", |name| name)
                    .to_owned(),
            }
        };
        let cases = (header.kind == EntryKind::ClosedPic)
            .then(|| entry::read_pic_cases(bytes, start, header.stack_check, layout));
        all.push(Constituent {
            tier: named.method.is_some().then(|| TIER.to_owned()),
            map: list_pc_map_pairs(named).unwrap_or_default(),
            cases: cases.into_iter().flatten().map(case).collect(),
            ..constituent(&named.code)
        });
    }
    Some(all)
}

/// The primitive leaves out embedded blocks, and puts a backward jump at its first extension.
fn list_pc_map_pairs(named: &SymbolizedCode) -> Option<Vec<(u64, u32)>> {
    let (part, region) = (named.method.as_ref()?.parts.first()?, named.regions.first()?);
    let pairs = region.pairs.iter().filter_map(|(mapped, step)| {
        let step = part.steps.get(*step).filter(|step| step.flags & MAPPED != 0)?;
        let is_backward = step.jump.is_some_and(|target| target < step.bytes.end);
        Some((
            (named.code.start + mapped.offset.into()).0,
            if is_backward { step.bytes.start } else { step.pc },
        ))
    });
    Some(pairs.collect())
}
