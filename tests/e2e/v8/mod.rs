//! V8, in each node of `VMPROF_TEST_NODES`.

mod code_log;
mod identities;
mod mixed_stacks;
mod oracle;
mod shapes;
mod shares;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use vmprof_tests::{Workload, source};

use crate::support::{Capture, fault_injection, run, vmprof, wait_until};

pub struct Node {
    pub program: PathBuf,
    pub release: u32,
}

fn given(name: &str) -> OsString {
    std::env::var_os(name).unwrap_or_else(|| panic!("{name} is not set; use `cargo xtask test`"))
}

pub fn nodes() -> impl Iterator<Item = Node> {
    let programs: Vec<_> = std::env::split_paths(&given("VMPROF_TEST_NODES")).collect();
    programs.into_iter().map(|program| {
        let version = run(Command::new(&program).arg("--version"));
        println!("{} is node {version}", program.display());
        Node { program, release: version[1..3].parse().unwrap() }
    })
}

impl Node {
    /// `words` are any flags, the workload's file, and its arguments.
    pub fn command(&self, words: &str) -> Command {
        println!("node {words}");
        let mut command = Command::new(&self.program);
        command.args(words.split_whitespace().map(|word| match word {
            "TYPESCRIPT" => given("VMPROF_TEST_TYPESCRIPT"),
            _ if word.ends_with(".js") => source("node").join(word).into(),
            _ => word.into(),
        }));
        command
    }

    pub fn start(&self, words: &str) -> Workload {
        Workload::start(&mut self.command(words)).unwrap()
    }

    /// By its own disassembly.
    fn maglev_lacks_positions(&self) -> bool {
        if self.release < 24 {
            return false;
        }
        let script = "function f(x) { return x + 1 } %PrepareFunctionForOptimization(f); f(1); \
                      %OptimizeMaglevOnNextCall(f); f(2)";
        let code =
            run(self.command("--allow-natives-syntax --print-maglev-code --eval").arg(script));
        assert!(code.contains("kind = MAGLEV"), "{code}");
        !code.contains("Source positions:")
    }

    /// For tests of lines and inlined frames: turns off a Maglev that keeps neither.
    fn start_with_positions(&self, words: &str) -> Workload {
        let flag = if self.maglev_lacks_positions() { "--no-maglev" } else { "" };
        self.start(&format!("{flag} {words}"))
    }

    fn attach(&self, words: &str, seconds: f64) -> Capture {
        Capture::attach(&self.start(words), seconds)
    }
}

#[test]
fn corrupted_reads_do_not_panic_or_hang() {
    for node in nodes() {
        fault_injection::assert_survives_corrupted_reads(&node.start("phases.js"));
        let blocked = node.start("--allow-natives-syntax blocked.js");
        let (syscall, futex) = (format!("/proc/{}/syscall", blocked.pid()), "202 ");
        wait_until(|| std::fs::read_to_string(&syscall).unwrap().starts_with(futex));
        let counts = fault_injection::unwind_v8_frames_with_faults(&blocked);
        println!("{counts:?}");
        for tier in ["ignition", "sparkplug", "turbofan"] {
            assert!(counts.get(tier).is_some_and(|&count| count >= 20), "{tier}: {counts:?}");
        }
        fault_injection::assert_shapes_survive_corrupted_reads(&blocked);
    }
}

#[test]
fn the_report_says_when_maglev_keeps_no_positions() {
    for node in nodes().filter(|node| node.release >= 24) {
        let capture = node.attach("--no-turbofan phases.js", 1.0);
        let function = capture.report.symbol("threeLoops");
        assert!(function.tiers["maglev"] > 100);
        let is_noted = capture.get_normalized_text().contains("keeps no positions for Maglev code");
        assert_eq!([is_noted, function.ranges.is_empty()], [node.maglev_lacks_positions(); 2]);
    }
}

#[test]
fn a_stripped_node_gets_a_message_and_no_guess() {
    let (node, directory) = (nodes().next().unwrap(), tempfile::TempDir::new().unwrap());
    let stripped = Node { program: directory.path().join("server"), ..node };
    run(Command::new("strip").arg(&node.program).arg("-o").arg(&stripped.program));
    let workload = stripped.start("phases.js");
    let capture = Capture::attach(&workload, 0.5);
    assert!(capture.get_normalized_text().contains("V8 was found, but its binary is stripped"));
    assert!(capture.report.symbols.iter().all(|symbol| symbol.kind != "method"));
    let zone = vmprof(&format!("zone --pid {}", workload.pid())).output().unwrap();
    assert!(String::from_utf8_lossy(&zone.stderr).contains("use an unstripped node"));
}
