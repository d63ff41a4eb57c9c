#![no_main]

use vmprof_fuzz_parsers::EXPORT;

libfuzzer_sys::fuzz_target!(init: EXPORT.write_seeds(), |bytes: &[u8]| {
    (EXPORT.read)(bytes);
});
