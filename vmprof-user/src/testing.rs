//! What the property tests share.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::arch::{Registers, StackCopy};
use crate::process::{RawSample, monotonic_nanos};

/// The same cases on every run.
pub fn create_seeded_config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// `original` with a few bytes overwritten, often by extreme values.
pub fn generate_damaged(original: Vec<u8>, most: usize) -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![any::<u8>(), Just(0), Just(0x7f), Just(0xff)];
    vec((0..original.len(), byte), 1..=most).prop_map(move |changes| {
        let mut bytes = original.clone();
        changes.into_iter().for_each(|(index, byte)| bytes[index] = byte);
        bytes
    })
}

/// One capture for each format version, written by the release that brought it. Never replace one.
pub const RELEASED_CAPTURES: [&[u8]; 3] = [
    include_bytes!("../tests/captures/version-1.vmprof"),
    include_bytes!("../tests/captures/version-2.vmprof"),
    include_bytes!("../tests/captures/version-3.vmprof"),
];

impl<'a> RawSample<'a> {
    /// A sample that was taken just now, in user code.
    pub fn of(registers: Registers, stack: StackCopy<'a>) -> Self {
        let (time, image) = (monotonic_nanos(), Default::default());
        Self {
            time,
            pid: 1,
            tid: 1,
            comm: b"",
            image,
            executable_pages: 0,
            registers,
            stack,
            captured_words: &[],
            kernel: &[],
        }
    }
}
