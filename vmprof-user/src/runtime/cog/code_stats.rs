//! What the code zone holds: methods and PICs, and sends by the state of their inline cache.

use foldhash::HashMap;

use super::entry::{self, EntryKind};
use super::symbolized_code::TIER;
use super::vm::Vm;
use super::zone::ZoneSnapshot;
use crate::runtime::counters::{CodeStats, CounterValue};

const CLOSED_PICS: &str = "closed PICs";
const OPEN_PICS: &str = "open PICs";

/// `None` if a compaction got in the way.
pub fn take(vm: &Vm) -> Option<Vec<CounterValue>> {
    let start = vm.layout.first_entry;
    let zone = ZoneSnapshot::read(vm, start, None, false)?.bytes;
    let mut code_stats =
        CodeStats::new(&[TIER], &["unlinked", "monomorphic", "polymorphic", "megamorphic"]);
    let entries: Vec<_> = entry::list_entries(&zone, 0).collect();
    let checked_entries: HashMap<_, _> = entries
        .iter()
        .map(|(offset, header)| (start + u64::from(*offset) + vm.layout.checked_entry, header.kind))
        .collect();
    code_stats.add_code(CLOSED_PICS, 0);
    code_stats.add_code(OPEN_PICS, 0);
    for (offset, header) in entries {
        let size = header.size.into();
        match header.kind {
            EntryKind::Free => {}
            EntryKind::ClosedPic => code_stats.add_code(CLOSED_PICS, size),
            EntryKind::OpenPic => code_stats.add_code(OPEN_PICS, size),
            EntryKind::Method => {
                code_stats.add_method(TIER, size);
                let code = zone.get(offset as usize..(offset + header.size) as usize)?;
                let sends = entry::map(code, header.stack_check)
                    .into_iter()
                    .filter(|pc_map_entry| pc_map_entry.is_send);
                let target =
                    |end: u32| entry::read_call_target(code, start + offset.into(), end.into());
                for target in sends.filter_map(|send| target(send.offset)) {
                    let state = match checked_entries.get(&target) {
                        Some(EntryKind::ClosedPic) => "polymorphic",
                        Some(EntryKind::OpenPic) => "megamorphic",
                        // The trampolines lie before the entries.
                        _ if target < start => "unlinked",
                        _ => "monomorphic",
                    };
                    code_stats.add_sites(state, 1);
                }
            }
        }
    }
    Some(code_stats.into_measurements())
}
