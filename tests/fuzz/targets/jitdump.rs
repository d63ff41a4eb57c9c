#![no_main]

use vmprof_fuzz_parsers::JITDUMP;

libfuzzer_sys::fuzz_target!(init: JITDUMP.write_seeds(), |bytes: &[u8]| {
    (JITDUMP.read)(bytes);
});
