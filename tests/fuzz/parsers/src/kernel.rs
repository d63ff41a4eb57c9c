//! What the kernel says of itself and of a process's mappings.

use std::fs;

use vmprof::bpf::btf::Btf;
use vmprof::process::maps;
use zerocopy::IntoBytes;

use crate::Parser;

pub const MAPS: Parser = Parser {
    seeds: || vec![fs::read("/proc/self/maps").unwrap()],
    read: |bytes| {
        let lines = bytes.split(|&byte| byte == b'\n').count();
        let mappings = maps::parse(bytes)
            .inspect(|mapping| _ = vmprof::runtime::is_marker_mapping(mapping))
            .count();
        assert!(mappings <= lines);
        mappings > 0
    },
};

pub const BTF: Parser = Parser {
    seeds: || vec![types()],
    read: |bytes| Btf::parse(bytes).and_then(|btf| btf.find_offset("task.inner.last")).is_some(),
};

/// `struct task { int first; union { struct { int last; } inner; }; }`, since a kernel's own types
/// take megabytes.
fn types() -> Vec<u8> {
    const STRINGS: &str = "\0task\0first\0inner\0last\0";
    let name = |name| STRINGS.find(name).unwrap() as u32;
    let [int, structure, union] = [1u32, 4, 5].map(|kind| kind << 24);
    let types = [
        &[0, int, 4, 32][..],
        &[name("task"), structure | 2, 8, name("first"), 1, 0, 0, 3, 32],
        &[0, union | 1, 4, name("inner"), 4, 0],
        &[0, structure | 1, 4, name("last"), 1, 0],
    ];
    let types = types.concat();
    let len = types.as_bytes().len() as u32;
    let header = [0x1_eb9f, 24, 0, len, len, STRINGS.len() as u32];
    [header.as_bytes(), types.as_bytes(), STRINGS.as_bytes()].concat()
}
