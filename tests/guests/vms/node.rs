//! V8 is not read directly on arm64, so it stands for any VM that lists its code.

use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;
use vmprof_tests::Workload;

use crate::support::timed::Timed;
use crate::support::{Capture, commonest, workload};

fn start(flags: &str, directory: &TempDir) -> Workload {
    let mut node = Command::new("node");
    // Long rounds, because its event loop is slow on this CPU.
    node.args(flags.split_whitespace()).arg(workload("node/phases.js")).arg("800000");
    Workload::start(node.current_dir(directory)).unwrap()
}

#[test]
fn v8_is_refused_with_a_warning_that_names_the_way_out() {
    let capture = Capture::attach(&start("", &TempDir::new().unwrap()), 0.5);
    let get_normalized_text = capture.get_normalized_text();
    assert!(
        get_normalized_text.contains("V8 was found, but vmprof reads it only on x86-64"),
        "{get_normalized_text}"
    );
    assert!(get_normalized_text.contains("start V8 with --perf-prof"), "{get_normalized_text}");
    assert!(capture.report.symbols.iter().all(|symbol| symbol.kind != "method"));
}

#[test]
fn its_perf_map_and_its_jitdump_give_the_shares_that_it_measures() {
    for flag in ["--perf-basic-prof", "--perf-prof"] {
        let directory = TempDir::new().unwrap();
        let workload = start(flag, &directory);
        // Its clock counts the compiler's threads too, and on this CPU they take seconds.
        std::thread::sleep(Duration::from_secs(6));
        let mut timed = Timed::attach(workload, 8.0);
        // As its clock does.
        timed.has_callees = true;
        let (capture, samples) = (&timed.capture, &timed.capture.report.samples);
        println!("{samples:?}\n{}", commonest(capture, |stack| stack[0] == "[truncated]"));
        // Debian's V8 is stripped, so its builtins have neither names nor known bounds.
        assert!(samples.missed.keys().all(|reason| reason == "no symbol"));
        for name in ["hash", "threeLoops"] {
            let whole = capture.percent_through(&["node::Start", name]);
            assert!(whole >= 0.99 * capture.percent_through(&[name]), "{name}");
        }
        let loops = ["first", "second", "third", "threeLoops"];
        timed.assert_method_shares("node::Start", &[("hash", &["hash"]), ("threeLoops", &loops)]);
    }
}
