#![no_main]

use vmprof_fuzz_parsers::CAPTURE;

libfuzzer_sys::fuzz_target!(init: CAPTURE.write_seeds(), |bytes: &[u8]| {
    (CAPTURE.read)(bytes);
});
