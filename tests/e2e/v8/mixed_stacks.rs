//! Stacks are whole through JavaScript, builtins, C++ and the kernel, on every thread.

use super::nodes;
use crate::support::{Capture, run};

#[track_caller]
fn assert_symbolized_and_complete(capture: &Capture) {
    let (named, whole) = (capture.report.percent_symbolized(), capture.percent_complete());
    println!("{named:.2}% named, {whole:.2}% whole");
    assert!(named >= 99.9 && whole >= 99.7, "{}", capture.text());
    assert_eq!(capture.report.samples.lost, 0);
}

#[test]
fn the_typescript_compiler_is_symbolized_with_complete_stacks() {
    for node in nodes() {
        let capture = Capture::during(&mut node.start_with_positions("compiler.js TYPESCRIPT")).0;
        assert_symbolized_and_complete(&capture);
        // A stack that skipped frames would lack the ones that the program is known to have.
        let checking = capture.percent_through(&["checkSourceElementWorker"]);
        let called =
            ["node::Start", "again", "compile", "checkSourceFile", "checkSourceElementWorker"];
        assert!(checking > 1.0 && capture.percent_through(&called) > 0.98 * checking);
        for activity in ["ignition", "sparkplug", "turbofan", "pic", "builtin", "gc", "compiler"] {
            assert!(capture.report.activities[activity] > 10, "{:?}", capture.report.activities);
        }
        let mut sites = capture.report.sites.iter().filter(|site| site.state == "megamorphic");
        assert!(sites.by_ref().take(20).filter(|site| site.line.is_some()).count() >= 18);
    }
}

#[test]
fn stacks_cross_builtins_regular_expressions_webassembly_and_the_kernel() {
    for node in nodes() {
        for (kind, frames, percent) in [
            ("read", &["read", "readSync", "node::fs::Read", "vfs_read"][..], 50.0),
            ("match", &["match", "(regular expression)"], 80.0),
            ("sort", &["sort", "ArrayTimSort", "compare"], 5.0),
            ("parse", &["parse", "v8::internal::Builtin_JsonParse", "revive"], 5.0),
            ("wasm", &["wasm", "(WebAssembly)"], 80.0),
        ] {
            let words = format!("--no-turbo-inlining mixed.js {kind}");
            let capture = Capture::attach(&node.start_with_positions(&words), 1.0);
            assert_symbolized_and_complete(&capture);
            let through = capture.percent_through(&[&["node::Start", "again"], frames].concat());
            assert!(through > percent, "{through}%: {}", capture.text());
        }
    }
}

/// node 22 has its PLT in a mapping of its own, which is not V8's generated code.
#[test]
fn the_plt_is_not_unknown_code() {
    for node in nodes() {
        let workload = node.start("mixed.js parse");
        let capture = Capture::record(|command| {
            run(command.args(["-F", "10000", "-d", "2s", "--pid", &workload.pid().to_string()]))
        });
        assert_eq!(capture.report.samples.missed.get("unknown code"), None);
        assert!(capture.report.samples.total > 5000);
    }
}

#[test]
fn a_deep_recursion_has_each_of_its_frames() {
    for node in nodes() {
        let capture = Capture::attach(&node.start_with_positions("mixed.js deep"), 1.0);
        let depth = |stack: &[String]| stack.iter().filter(|frame| *frame == "descend").count();
        let spinning = capture.percent_through(&["spin"]);
        let whole = capture.percent(|stack| depth(stack) == 701);
        assert!(spinning > 50.0 && whole >= spinning - 0.5, "{whole}% of {spinning}%");
        assert_symbolized_and_complete(&capture);
    }
}

#[test]
fn collections_are_their_own_activity_and_are_counted() {
    for node in nodes() {
        let capture = node.attach("mixed.js allocate", 2.0);
        let report = &capture.report;
        let in_user_mode = report.samples.total - report.activities["kernel"];
        assert!(3 * report.activities["gc"] > in_user_mode, "{:?}", report.activities);
        assert!(report.counter("scavenges").value > 2);
        assert_symbolized_and_complete(&capture);
    }
}

#[test]
fn each_short_lived_worker_keeps_its_own_functions() {
    for node in nodes() {
        let capture = node.attach("--no-turbo-inlining mixed.js workers", 3.0);
        assert!(capture.percent_through(&["evenWorker", "spin"]) > 20.0);
        assert!(capture.percent_through(&["oddWorker", "sort"]) > 20.0);
        assert_eq!(capture.percent_through(&["evenWorker", "sort"]), 0.0);
        assert_eq!(capture.percent_through(&["oddWorker", "spin"]), 0.0);
        assert!(capture.report.percent_symbolized() > 95.0 && capture.percent_complete() > 95.0);
    }
}

#[test]
fn a_launched_node_is_read_from_its_start() {
    for node in nodes() {
        let mut command = node.command("--eval");
        let script = "function count() { for (let i = 0; i < 1e9; i++); } count()";
        let capture = Capture::launch(command.arg(script));
        assert!(capture.percent_through(&["node::Start", "count"]) > 50.0, "{}", capture.text());
    }
}

#[test]
fn code_of_several_pages_is_symbolized_wherever_it_is_first_met() {
    for node in nodes() {
        let capture = node.attach("--always-sparkplug --no-maglev --no-turbofan vast.js", 0.5);
        assert_symbolized_and_complete(&capture);
        assert!(capture.percent_through(&["vast"]) > 90.0);
        let profile = vmprof::profile::file::open(&capture.file).unwrap();
        let mut codes = profile.codes.values();
        assert!(
            codes
                .any(|code| profile.functions[code.function].name == "vast" && code.size > 2 << 20)
        );
    }
}
