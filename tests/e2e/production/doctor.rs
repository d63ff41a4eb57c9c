//! What `vmprof doctor` says, held against what a capture then does.

use std::process::Command;

use serde_json::Value;
use vmprof_tests::Workload;

use super::{as_nobody, script, stage};
use crate::hotspot::jdks;
use crate::support::{Native, run, vmprof};

/// Whether it passed, and a line of status, name and detail for each check.
fn findings(command: &mut Command) -> (bool, String) {
    let output = command.output().unwrap();
    let findings: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(output.status.code(), Some((findings["ok"] != true).into()));
    let line = |check: &Value| {
        ["status", "name", "detail"].map(|key| check[key].as_str().unwrap()).join("|") + "\n"
    };
    (output.status.success(), findings["checks"].as_array().unwrap().iter().map(line).collect())
}

fn of(workload: &Workload) -> String {
    let (is_ok, lines) =
        findings(&mut vmprof(&format!("doctor --format json --pid {}", workload.pid())));
    assert!(is_ok, "{lines}");
    lines
}

#[test]
fn it_says_what_detail_a_target_gives_and_how_to_get_more() {
    let jdk = jdks().next().unwrap();
    let java = |flags| of(&Workload::start(&mut jdk.java(&format!("{flags} Blocking"))).unwrap());
    let (plain, sharp) = (java(""), java("-XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints"));
    assert!(plain.contains(&format!("ok|runtime|HotSpot, JDK {}", jdk.release)), "{plain}");
    assert!(plain.contains("limited|positions|") && plain.contains("-XX:+DebugNonSafepoints"));
    assert!(!sharp.contains("|positions|"), "{sharp}");

    let stripped = of(&Native::build_with("-s").start("idle"));
    assert!(
        stripped.contains("expect native code only") && stripped.contains("named in native;"),
        "{stripped}"
    );
    let whole = Native::build().start("idle");
    assert!(!of(&whole).contains("limited"));
    assert!(
        run(&mut vmprof(&format!("doctor --pid {}", whole.pid()))).contains("\nok       target ")
    );
}

#[test]
fn it_fails_with_the_fix_where_a_capture_would() {
    let stage = stage();
    let lacking = |held| {
        findings(&mut script(
            &stage,
            &format!("{} vmprof doctor --format json --pid 1", as_nobody(held)),
        ))
    };
    let (is_ok, lines) = lacking("bpf");
    assert!(
        !is_ok
            && lines.contains("give it CAP_PERFMON\n")
            && lines.contains("failed|target|no permission"),
        "{lines}"
    );
    assert!(lacking("bpf perfmon sys_ptrace").0);
    let (is_ok, lines) = findings(&mut vmprof("doctor --format json --pid 4194305"));
    assert!(
        !is_ok
            && lines.contains("ok|sampler|")
            && lines.contains("failed|target|there is no process")
    );
}
