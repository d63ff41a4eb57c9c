//! Inlined methods in code that has no descriptors, or wrong ones.

use vmprof::profile::file;
use vmprof_tests::Jdk;

use super::{DEBUG_NON_SAFEPOINTS, attach, jdks, start};
use crate::support::timed::Timed;
use crate::support::{Capture, run, vmprof};

/// Compiles synchronously, so that a short warm-up is enough on a busy machine.
const COMPILER_OPTIONS: &str = "-Xbatch -XX:CompileCommand=quiet \
    -XX:CompileCommand=dontinline,*::run* -XX:CompileCommand=dontinline,Unflagged::doNothing";
const COLLECTORS: [&str; 2] = ["-XX:+UseSerialGC", "-XX:+UseG1GC"];

fn attach_timed(jdk: &Jdk, arguments: &str) -> Timed {
    Timed::attach(start(jdk, &format!("{COMPILER_OPTIONS} {arguments}")), 4.0)
}

/// Asserts that most of the samples of `method` are in a copy that is inlined into another method.
fn assert_is_inlined(capture: &Capture, method: &str) {
    let profile = file::open(&capture.file).unwrap();
    let leaves = profile.samples.iter().filter_map(|sample| profile.walk(sample.stack).next());
    let inlined =
        leaves.filter(|leaf| leaf.scopes.len() > 1 && profile.get_function(leaf).name == method);
    assert!(2 * inlined.count() as u64 > capture.report.symbol(method).own, "{method} is called");
}

#[test]
fn adjacent_loops_without_safepoints_go_to_their_own_methods() {
    for jdk in jdks() {
        let [serial, g1] = COLLECTORS;
        for (collector, mode) in [(serial, "loops"), (serial, "polled"), (g1, "loops")] {
            let timed = attach_timed(&jdk, &format!("{collector} Unflagged {mode}"));
            let methods =
                [("Unflagged.checksum", &["first"][..]), ("Unflagged.parity", &["second"])];
            timed.assert_method_shares("Unflagged.main", &methods);
            assert_is_inlined(&timed.capture, "Unflagged.checksum");
        }
    }
}

#[test]
fn inseparable_methods_are_named_together_below_their_caller() {
    const CALLER: &str = "Unflagged.runArithmetic";
    const NAME: &str = "Unflagged.runArithmetic (+ inlined mix, scramble)";
    for jdk in jdks() {
        for collector in COLLECTORS {
            let timed = attach_timed(&jdk, &format!("{collector} Unflagged arithmetic"));
            let capture = &timed.capture;
            timed.assert_method_shares("Unflagged.main", &[(NAME, &["first"])]);
            let samples = capture.report.symbol(NAME).own;
            assert_eq!(
                capture.count(|stack| stack.ends_with(&[CALLER, NAME].map(String::from))),
                samples
            );
            assert!(capture.report.symbol(CALLER).total >= samples);
            assert!(capture.bytecodes(NAME).iter().any(|(_, text)| text.ends_with("Mixer.mix")));

            let json = run(vmprof("report --format json").arg(&capture.file));
            let report: serde_json::Value = serde_json::from_str(&json).unwrap();
            let expected = serde_json::json!(["Unflagged$Multiplier.mix", "Unflagged.scramble"]);
            assert_eq!(report["symbols"][0]["inlines"], expected);
        }
    }
}

#[test]
fn a_stub_is_under_its_true_caller_at_an_inexact_position() {
    for jdk in jdks() {
        let capture = attach(&jdk, &format!("{COMPILER_OPTIONS} Unflagged stub"), 1.0);
        let is_under = |callers: &'static [&str]| {
            move |stack: &[String]| match stack {
                [.., caller, leaf] => leaf.contains("arraycopy") && callers.contains(&&**caller),
                _ => false,
            }
        };
        assert!(capture.percent(is_under(&["Unflagged.runStub", "Unflagged.copy"])) > 90.0);
        assert_eq!(capture.count(is_under(&["Unflagged.copyNothing"])), 0);
        let ranges = &capture.report.symbol("Unflagged.runStub").ranges;
        assert!(!ranges.iter().max_by_key(|range| range.total).unwrap().exact);
    }
}

#[test]
fn a_position_that_boxing_left_on_other_code_is_rejected() {
    for jdk in jdks() {
        let timed = attach_timed(&jdk, &format!("-XX:+UseSerialGC {DEBUG_NON_SAFEPOINTS} Boxed"));
        timed.assert_method_shares("Boxed.main", &[("Boxed.checksum", &["checksum"])]);
        assert_is_inlined(&timed.capture, "Boxed.checksum");
    }
}
