#![no_main]

use vmprof_fuzz_parsers::PERF_MAP;

libfuzzer_sys::fuzz_target!(init: PERF_MAP.write_seeds(), |bytes: &[u8]| {
    (PERF_MAP.read)(bytes);
});
