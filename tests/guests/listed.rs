//! Code that is named by a perf map or a jitdump.

#[allow(dead_code, reason = "the guests need only some of it")]
#[path = "../e2e/listed/blank_jit.rs"]
mod blank_jit;
#[allow(dead_code, reason = "the guests need only some of it")]
#[path = "../../vmprof-user/src/runtime/jit_symbols/tests/records.rs"]
mod records;

use vmprof::process::monotonic_nanos;

use self::blank_jit::{BlankJit, append, capture};
use crate::support::{Capture, assert_near};

/// Each function ran for so many milliseconds of CPU time, under `main`.
fn assert_times(capture: &Capture, functions: &[(&str, f64)]) {
    for &(name, millis) in functions {
        let total = capture.report.symbol(name).total;
        assert_near(name, total as f64, millis, 15.0 + millis / 10.0);
        assert_eq!(
            capture
                .count(|capture| capture.windows(3).any(|values| values == ["main", "run", name])),
            total
        );
    }
}

#[test]
fn a_perf_map_names_leaf_functions_and_their_callers_are_found() {
    let mut jit = BlankJit::start();
    jit.list(jit.line(0, "first") + &jit.line(1, "second"));
    let capture = capture(&[jit.pid], |_| {
        jit.run(0, 100);
        jit.run(1, 200);
    });
    assert_times(&capture, &[("first", 100.0), ("second", 200.0)]);
}

#[test]
fn a_jitdump_gives_names_lines_and_unwind_tables() {
    let mut jit = BlankJit::start();
    let dump = jit.start_dump(0);
    let capture = capture(&[jit.pid], |_| {
        let lines =
            records::lines(jit.slot(255), &[(0, 11, "a.my"), (4, 12, "a.my"), (12, 13, "a.my")]);
        let loads =
            [jit.load(monotonic_nanos(), 255, "opaque"), jit.load(monotonic_nanos(), 0, "plain")]
                .concat();
        append(&dump, &[lines, records::unwind(), loads].concat());
        jit.run(255, 200);
        jit.run(0, 100);
    });
    assert_times(&capture, &[("opaque", 200.0), ("plain", 100.0)]);
    let opaque = capture.report.symbol("opaque");
    assert!(opaque.samples_on(&[12]) * 100 > opaque.own * 95, "{opaque:?}");
}
