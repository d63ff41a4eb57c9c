//! HotSpot's interpreter, compilers, stubs and transitions.

use std::fs;
use std::process::Command;

use tempfile::TempDir;
use vmprof_tests::Workload;

use crate::support::timed::Timed;
use crate::support::{
    Capture, Counters, assert_symbolized_and_complete, commonest, lines_marked, run, vmprof,
    workload,
};

const DEBUG_NON_SAFEPOINTS: &str = "-XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints";

fn java(words: &str) -> Command {
    println!("java {words}");
    let mut java = Command::new("/usr/lib/jvm/java-17-openjdk-arm64/bin/java");
    // With one CPU it would choose the serial collector, which has no barriers to speak of.
    java.args(["-XX:+UseG1GC", "-cp"]).arg(workload("classes")).args(words.split_whitespace());
    java
}

fn start(words: &str) -> Workload {
    Workload::start(&mut java(words)).unwrap()
}

#[test]
fn javac_is_symbolized_with_complete_stacks() {
    let classes = TempDir::new().unwrap();
    let mut javac = java("-m jdk.compiler/com.sun.tools.javac.Main -d");
    javac.arg(classes.path());
    javac.args(fs::read_dir(workload("java")).unwrap().map(|entry| entry.unwrap().path()));
    // vmprof shares one CPU of 250 MHz with it, and could not keep up with the usual rate.
    let capture = Capture::record(|command| {
        run(command.args(["-F", "249", "--"]).arg(javac.get_program()).args(javac.get_args()))
    });
    assert!(classes.path().join("Shop.class").exists() && capture.report.samples.total > 2000);
    assert_symbolized_and_complete(&capture);
    println!("{:?}", capture.report.activities);
    for activity in ["interpreter", "c1", "c2", "pic", "stub", "gc", "compiler", "vm", "kernel"] {
        assert!(capture.report.activities.contains_key(activity), "no {activity}");
    }
    // A frame skipped or made up on the way would break this chain.
    let chain = ["Main.main", "Main.compile", "main.Main.compile"]
        .map(|text| format!("com.sun.tools.javac.{text}"));
    let is_broken = |stack: &[String]| {
        stack[0] != "[truncated]"
            && stack.iter().any(|stack| stack.starts_with("com.sun.tools.javac.comp.Attr."))
            && !stack.windows(3).any(|frames| frames == chain)
    };
    assert_eq!(commonest(&capture, is_broken), "");
}

#[test]
fn methods_and_loops_match_their_own_clocks_in_each_tier() {
    const LOOPS: &[&str] = &["first", "second", "third"];
    for (flags, tier) in [
        (&*format!("-Dsize=40000 {DEBUG_NON_SAFEPOINTS}"), "c2"),
        ("-Dsize=40000", "c2"),
        ("-Dsize=40000 -XX:TieredStopAtLevel=1", "c1"),
        ("-Dsize=4000 -Xint", "interpreter"),
    ] {
        let timed = Timed::attach(start(&format!("{flags} Phases")), 3.0);
        let methods = [
            ("Phases.hash", &["hash"][..]),
            ("Phases.collatz", &["collatz"]),
            ("Phases.threeLoops", LOOPS),
        ];
        timed.assert_method_shares("Phases.main", &methods);
        timed.assert_loop_shares("Phases.threeLoops", "java/Phases.java", LOOPS);
        let method = timed.capture.report.symbol("Phases.threeLoops");
        assert!(method.tiers[tier] * 10 > method.own * 8, "{:?}", method.tiers);
    }
}

#[test]
fn a_stack_of_700_java_frames_is_complete() {
    for flags in ["", "-Xint"] {
        let workload = start(&format!("{flags} Deep 700"));
        // At the usual rate, stacks of this size would fill the ring faster than this CPU drains it.
        let pid = workload.pid().to_string();
        let capture =
            Capture::record(|command| run(command.args(["-F", "49", "-d", "3s", "--pid", &pid])));
        let has = |stack: &[String], name| stack.iter().filter(|frame| *frame == name).count();
        let spinning = capture.count(|stack| has(stack, "Deep.spin") == 1);
        let whole = capture.count(|capture| {
            ["Deep.spin", "Deep.descend", "start_thread"].map(|name| has(capture, name))
                == [1, 700, 1]
        });
        assert!(spinning > 50 && whole == spinning, "{whole} of {spinning}");
    }
}

/// Its methods are tiny, so most samples are in a prologue, an epilogue, a stub or an adapter.
#[test]
fn calls_between_tiers_and_into_the_kernel_keep_their_callers() {
    let interpreted = |methods: &[&str]| {
        let commands = methods.iter().map(|method| format!(" -XX:CompileCommand=exclude,{method}"));
        format!("-Dwarmup=30 -XX:CompileCommand=quiet{}", String::from_iter(commands))
    };
    for flags in [
        "-Dwarmup=100",
        "-Dwarmup=30 -XX:TieredStopAtLevel=1",
        // Interpreted code calls compiled and native code, and compiled code calls it.
        &interpreted(&["Shop::total", "Shop$*::weight", "java.io.FileOutputStream::*"]),
    ] {
        let capture = Capture::attach(&start(&format!("{flags} Shop")), 2.0);
        assert_symbolized_and_complete(&capture);
        let is_misplaced = |stack: &[String]| {
            stack.windows(2).any(|pair| match (&*pair[0], &*pair[1]) {
                ("[truncated]", _) => false,
                (caller, "Shop.total" | "Shop.weigh" | "Shop.print") => caller != "Shop.main",
                (caller, callee) if callee.ends_with(".weight") => caller != "Shop.weigh",
                ("Shop.main", callee) => callee.ends_with(".price"),
                _ => false,
            })
        };
        assert_eq!(commonest(&capture, is_misplaced), "");
        let write = [
            "start_thread",
            "JavaCalls::call_helper",
            "Shop.print",
            "java.io.FileOutputStream.writeBytes",
            "write",
            "ksys_write",
        ];
        assert!(capture.percent_through(&write) > 0.0);
    }
}

#[test]
fn dispatch_stubs_are_attributed_to_their_call_sites_and_annotate_shows_the_call() {
    let capture = Capture::attach(&start("-Dwarmup=100 Shop"), 1.0);
    for (method, mark) in [("Shop.total", "// interface call"), ("Shop.weigh", "// virtual call")] {
        let site = capture.report.sites.iter().find(|site| site.method == method).unwrap();
        let line = lines_marked("java/Shop.java", mark)[0];
        assert_eq!((site.line, &*site.state), (Some(line), "megamorphic"));
    }
    let text = run(vmprof("annotate").arg(&capture.file).arg("Shop.total"));
    assert!(
        text.lines().any(|line| line.contains(" bl ") && line.contains("itable stub")),
        "{text}"
    );
}

#[test]
fn call_sites_are_counted_by_their_state() {
    let only = "-XX:CompileCommand=quiet -XX:CompileCommand=compileonly,Sites::calls";
    let workload = start(&format!("-Xbatch -XX:TieredStopAtLevel=1 -XX:-Inline {only} Sites"));
    let counters = Counters::of(&workload, 1);
    let states = ["statically bound", "monomorphic", "megamorphic", "unlinked"];
    assert_eq!(states.map(|state| counters.value("call sites", state)), [1, 3, 1, 1]);
}

#[test]
fn threads_have_their_full_java_names() {
    let report = Capture::attach(&start("Threads"), 0.3).report;
    let names: Vec<_> = report.threads.iter().map(|thread| &*thread.name).collect();
    assert!(names.contains(&"order-processing-pool-7-worker-12"), "{names:?}");
}
