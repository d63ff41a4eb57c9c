#![no_main]

use vmprof_fuzz_parsers::RECORDS;

libfuzzer_sys::fuzz_target!(init: RECORDS.write_seeds(), |bytes: &[u8]| {
    (RECORDS.read)(bytes);
});
