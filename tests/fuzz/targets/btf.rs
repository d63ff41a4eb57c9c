#![no_main]

use vmprof_fuzz_parsers::BTF;

libfuzzer_sys::fuzz_target!(init: BTF.write_seeds(), |bytes: &[u8]| {
    (BTF.read)(bytes);
});
