#![no_main]

use vmprof_fuzz_parsers::ELF;

libfuzzer_sys::fuzz_target!(init: ELF.write_seeds(), |bytes: &[u8]| {
    (ELF.read)(bytes);
});
