#![no_main]

use vmprof_fuzz_parsers::MAPS;

libfuzzer_sys::fuzz_target!(init: MAPS.write_seeds(), |bytes: &[u8]| {
    (MAPS.read)(bytes);
});
