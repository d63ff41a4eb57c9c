//! The layout in which a VM exports its code zone. An input is the VM's memory.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use vmprof::arch::{Address, CopiedMemory, Memory};
use vmprof::runtime::{FrameQueue, StackBuilder, attach_by_marker};
use vmprof_export::layout::{Header, MAPPING};
use vmprof_export::{Constituent, Counter, Export, FrameRule, Kind, Location, MapEntry};
use zerocopy::IntoBytes;

use crate::Parser;
use crate::sample::{self, CODE};

pub const EXPORT: Parser = Parser { seeds: || vec![image()], read };

/// A pointer to the header, the header and its log, as the real writer leaves them.
fn image() -> Vec<u8> {
    static VALUE: AtomicU64 = AtomicU64::new(0);
    let mut export = Export::new("seed", 4096);
    let map = [MapEntry::new(0, 0..2, 1), MapEntry { method: 1, ..MapEntry::new(0, 2..4, 2) }];
    let bytecode = Location::stack(6, 16);
    let frames = [FrameRule::FRAMELESS, FrameRule { bytecode, ..FrameRule::FRAME_POINTER.at(4) }];
    let at = |kind, offset| Constituent::new(kind, "name", CODE.0 as usize + offset, 16);
    let pairs = [["inner", "file"]];
    let method = Constituent { map: &map, frames: &frames, pairs: &pairs, ..at(Kind::Method, 64) };
    let moved = export.add(&method).unwrap();
    let freed = export.add(&at(Kind::Method, 96)).unwrap();
    export.add(&Constituent { map: &map, ..at(Kind::Bytecode, 128) });
    export.add(&Constituent { pairs: &pairs, ..at(Kind::Pic, 16) });
    export.counter(&Counter::events("group", "name"), &VALUE);
    export.moved(moved, CODE.0 as usize);
    export.free(freed);

    let memory = sample::process().open_memory().unwrap();
    let mut header: Header = memory.read_value(Address(export.header_address())).unwrap();
    let log = memory.read_bytes(Address(header.log), *header.head.get_mut()).unwrap();
    let header_at = CODE.0 + size_of::<u64>() as u64;
    header.log = header_at + size_of::<Header>() as u64;
    [header_at.as_bytes(), header.as_mut_bytes(), &log].concat()
}

fn read(bytes: &[u8]) -> bool {
    let memory: Arc<dyn Memory> = Arc::new(CopiedMemory { start: CODE, bytes: bytes.to_vec() });
    let anchor = sample::mapping(bytes.len(), 1, &format!("/memfd:{MAPPING}"));
    let Ok(mut runtime) = attach_by_marker(&anchor, &memory, Default::default()).unwrap().1 else {
        return false;
    };
    runtime.get_info();
    runtime.read_counters();
    let (mut frames, mut is_named) = (FrameQueue::default(), false);
    for pc in (0..48).step_by(3).map(|offset| CODE + offset) {
        let sample = sample::at(pc, u64::MAX, bytes);
        let mut builder =
            StackBuilder { frames: &mut frames, stack: &mut Vec::new(), native_addresses: &[] };
        runtime.begin_sample(&sample);
        if runtime.owns_pc(pc) {
            runtime.unwind_frame(&sample, &mut sample.registers.clone(), &mut builder);
            is_named = true;
        }
        let stack = sample.stack.start;
        runtime.expand_interpreter_frames(&sample, stack..stack + 256, &mut builder);
    }
    // Otherwise these wait half a second for the VM to settle.
    if is_named && runtime.list_warnings().is_empty() {
        let _ = (runtime.list_code_zone(), runtime.walk_heap(&mut |_, _| {}));
    }
    is_named
}
