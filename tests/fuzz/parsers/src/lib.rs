//! How the fuzzer reaches each of vmprof's parsers, and what it starts from.

mod binaries;
mod captures;
mod export;
mod kernel;
mod listed;
mod sample;

use std::fs;
use std::path::PathBuf;

pub use binaries::ELF;
pub use captures::{CAPTURE, RECORDS};
pub use export::EXPORT;
pub use kernel::{BTF, MAPS};
pub use listed::{JITDUMP, PERF_MAP};

pub struct Parser {
    /// Good inputs.
    seeds: fn() -> Vec<Vec<u8>>,
    /// Uses the bytes as vmprof would, and returns whether anything came of them.
    pub read: fn(&[u8]) -> bool,
}

impl Parser {
    /// Into the directory that `VMPROF_FUZZ_CORPUS` names, if it is set.
    pub fn write_seeds(&self) {
        let Some(corpus) = std::env::var_os("VMPROF_FUZZ_CORPUS").map(PathBuf::from) else {
            return;
        };
        for (index, seed) in (self.seeds)().iter().enumerate() {
            fs::write(corpus.join(format!("seed-{index}")), seed).unwrap();
        }
    }
}

#[test]
fn each_seed_gets_through_its_parser_and_noise_does_not() {
    let parsers = [BTF, CAPTURE, ELF, EXPORT, JITDUMP, MAPS, PERF_MAP, RECORDS];
    for (index, parser) in parsers.iter().enumerate() {
        let seeds = (parser.seeds)();
        assert!(
            !seeds.is_empty() && seeds.iter().all(|bytes| (parser.read)(bytes)),
            "parser {index}"
        );
        assert!(!(parser.read)(&[0xa5; 200]), "parser {index}");
    }
}
