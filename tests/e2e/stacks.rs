//! A stack reaches its root, or says that it does not.

use crate::support::{Capture, Native};

fn depth_of(stack: &[String], name: &str) -> usize {
    stack.iter().filter(|frame| *frame == name).count()
}

/// The share of samples that have the root and exactly `depth` frames of `name`.
fn percent_at_depth(capture: &Capture, name: &str, depth: usize) -> f64 {
    capture.percent(|stack| stack[0] == "_start" && depth_of(stack, name) == depth)
}

#[test]
fn deep_recursions_are_complete() {
    let native = Native::build();
    for depth in [100, 1000, 10_000] {
        let capture = native.attach(&format!("deep {depth}"), 0.5);
        assert!(
            percent_at_depth(&capture, "recurse", depth) > 80.0,
            "{depth}: {:?}",
            capture.report.samples
        );
        assert_eq!(capture.report.samples.lost, 0);
        assert_eq!(capture.count(|stack| stack[0] != "_start" && stack[0] != "[truncated]"), 0);
    }
}

#[test]
fn a_stack_past_the_limit_is_marked_and_keeps_its_top() {
    let native = Native::build();
    for words in ["deep 30000", "wide 6 1"] {
        let capture = native.attach(words, 0.5);
        assert!(capture.percent_through(&["[truncated]", "spin"]) > 50.0, "{words}");
        assert_eq!(
            capture.count(|stack| stack[0] == "[truncated]"),
            capture.report.samples.truncated
        );
        assert_eq!(capture.count(|stack| stack[0] != "_start"), capture.report.samples.truncated);
    }
}

#[test]
fn frames_of_64_kib_are_complete_even_with_absent_pages() {
    let native = Native::build();
    for cached_blob in [1, 0] {
        let capture = native.attach(&format!("wide 3 {cached_blob}"), 0.5);
        assert!(percent_at_depth(&capture, "wide_frame", 3) > 90.0, "{:?}", capture.report.samples);
    }
}

#[test]
fn a_signal_handler_follows_what_it_interrupted() {
    let capture = Native::build().attach("signalled", 0.5);
    assert!(capture.percent_through(&["_start", "signalled", "raise", "on_signal", "spin"]) > 95.0);
}

#[test]
fn code_without_unwind_tables_is_followed() {
    let capture = Native::build_with("-fno-asynchronous-unwind-tables").attach("deep 20", 0.5);
    assert!(
        capture.percent(|stack| depth_of(stack, "recurse") == 20 && depth_of(stack, "main") == 1)
            > 95.0
    );
}

#[test]
fn a_static_binary_is_complete() {
    assert!(
        percent_at_depth(&Native::build_with("-static").attach("deep 20", 0.5), "recurse", 20)
            > 95.0
    );
}
