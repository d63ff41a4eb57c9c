//! Perf maps and jitdumps, as they grow and are sampled.

#[path = "../../../../vmprof-user/src/runtime/jit_symbols/tests/records.rs"]
mod records;

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use vmprof::arch::{Address, CopiedMemory};
use vmprof::process::monotonic_nanos;
use vmprof::runtime::jit_symbols::JitSymbolSource;
use vmprof::runtime::{FrameQueue, StackBuilder};

use crate::Parser;
use crate::sample::{self, CODE};

/// A name in the manner of each writer, because each is taken apart in its own way.
const NAMES: [&str; 10] = [
    "py::Cart.total:/shop/cart.py",
    "JS:*total /shop/cart.js:12:7",
    "BytecodeHandler:Ldar",
    "JSC-FTL: total#AbCdEf:[0x1->0x2, FTLFunctionCall, 9]",
    "$cart:total/1",
    "int32 [Shop] Shop.Cart::Total(int32)[OptimizedTier1]",
    "stub<1> AllocateTemporaryEntryPoints<PRECODE_FIXUP>",
    "[JIT] total@/shop/cart.rb:3",
    "wasm[0]::function[1]::total",
    "_ZN4shop5totalEv",
];

pub const PERF_MAP: Parser = Parser {
    seeds: || NAMES.map(|name| format!("1000 17 {name}\n0x1010 0x20 other\n").into()).into(),
    read: |bytes| follow(&format!("tmp/perf-{}.map", std::process::id()), bytes),
};

pub const JITDUMP: Parser =
    Parser { seeds: || NAMES.map(jitdump).into(), read: |bytes| follow("tmp/jit.dump", bytes) };

fn jitdump(name: &str) -> Vec<u8> {
    let records = [
        records::header(0),
        records::lines(CODE.0, &[(4, 7, "a.js"), (9, 3, "b.js")]),
        records::unwind(),
        records::load(20, CODE.0, name, &[0x90; 23]),
        records::moved(40, CODE.0, CODE.0 + 32, 23),
        records::load(60, CODE.0 + 8, "other", b"\x55\x48\x89\xe5\x5d\xc3"),
    ];
    records.concat()
}

fn follow(path: &str, bytes: &[u8]) -> bool {
    let (directory, root) = sample::empty_root();
    fs::create_dir(directory.path().join("tmp")).unwrap();
    let mut file = File::create(directory.path().join(path)).unwrap();
    let mapping = sample::mapping(1, file.metadata().unwrap().ino(), &format!("/{path}"));
    let mut listed = JitSymbolSource::new(
        Arc::new(CopiedMemory { start: CODE, bytes: bytes.to_vec() }),
        Default::default(),
    );
    let (mut frames, mut is_named) = (FrameQueue::default(), false);
    for part in bytes.chunks(bytes.len() / 2 + 1) {
        file.write_all(part).unwrap();
        listed.search([&mapping].into_iter(), &sample::process(), &root);
        listed.read_new_entries(monotonic_nanos(), &mut frames);
        let places =
            (0..64).step_by(5).map(|value| CODE + value).chain([0, u64::MAX - 1].map(Address));
        for sample in places.flat_map(|pc| [30, 70].map(|time| sample::at(pc, time, bytes))) {
            let mut builder =
                StackBuilder { frames: &mut frames, stack: &mut Vec::new(), native_addresses: &[] };
            let mut registers = sample.registers.clone();
            match listed.unwind_frame(&sample, &mut registers, &mut builder) {
                Some(_) => is_named = true,
                None => {
                    _ = listed.unwind_unsymbolized_frame(
                        &sample,
                        &mut registers,
                        CODE..CODE + 64,
                        &mut builder,
                    )
                }
            }
            assert_eq!(builder.stack.len(), 1);
        }
    }
    listed.list_warnings().for_each(drop);
    is_named
}
