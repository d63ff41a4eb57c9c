//! vmprof as a user who is not root.

use super::{NOBODY, as_nobody, report_on, script, stage};
use crate::support::{Report, assert_refused, compile, run};
use crate::{hotspot, v8};

const LEAST: &str = "bpf perfmon sys_ptrace";
const START: &str = "env SECONDS=30 native syscalls >/dev/null & sleep 0.1";

#[test]
fn three_capabilities_are_enough_for_another_users_vms() {
    let (stage, jdk, node) =
        (stage(), hotspot::jdks().next().unwrap(), v8::nodes().next().unwrap());
    // The VMs are mounted where that user may look.
    let text = format!(
        r#"mkdir jdk; touch node
        mount --bind {} jdk; mount --bind {} node
        sleep 60 | jdk/bin/java -cp {} Steady > java.log &
        java=$!
        sleep 60 | node {} > node.log &
        until grep -qs ready java.log && grep -qs ready node.log; do sleep 0.05; done
        {} vmprof record --pid $java,$! -d 1s --off-cpu -o capture"#,
        jdk.home.display(),
        node.program.display(),
        jdk.classes.path().display(),
        vmprof_tests::source("node/phases.js").display(),
        as_nobody(LEAST),
    );
    run(&mut script(&stage, &text));
    for (process, runtime) in [("Steady", "hotspot"), ("phases.js", "v8")] {
        let report = report_on(&stage.path("capture"), &format!("--process {process}"));
        let methods = report.symbols.iter().filter(|symbol| symbol.kind == "method");
        assert_eq!(report.capture.processes[0].runtime, runtime);
        assert!(
            report.percent(methods.map(|symbol| symbol.own).sum()) > 80.0,
            "{:?}",
            report.activities
        );
        assert!(report.percent(report.samples.truncated) < 1.0, "{:?}", report.samples);
        assert!(report.off_cpu.unwrap().seconds > 1.0);
    }
}

#[test]
fn with_those_alone_libraries_at_one_address_keep_their_own_samples() {
    let stage = stage();
    for name in ["alpha", "omega"] {
        compile(
            "c/plugin.c",
            &format!("-shared -fPIC -DNAME={name}"),
            &stage.path(&format!("{name}.so")),
        );
    }
    let text = format!(
        "env SECONDS=30 native plugins ./alpha.so ./omega.so >/dev/null & sleep 0.1
        {} vmprof --pid $! -d 1200ms --format folded",
        as_nobody(LEAST)
    );
    let folded = run(&mut script(&stage, &text));
    let has = |caller: &str, callee: &str| {
        folded.contains(&format!(";call_{caller};run_plugin;{callee}"))
    };
    assert!(has("alpha", "alpha") && has("omega", "omega"), "{folded}");
    assert!(!has("alpha", "omega") && !has("omega", "alpha"), "{folded}");
}

#[test]
fn a_missing_capability_is_named() {
    let stage = stage();
    for missing in LEAST.split(' ') {
        let user = as_nobody(&LEAST.replace(missing, ""));
        let mut command = script(&stage, &format!("{START}; {user} vmprof --pid $! -d 1m"));
        assert_refused(
            &mut command,
            "no permission",
            &format!("give it CAP_{}\n", missing.to_uppercase()),
        );
    }
}

#[test]
fn a_hidden_process_takes_the_capability_to_trace() {
    let stage = stage();
    let hidden = |capabilities| {
        let user = as_nobody(capabilities);
        let text = format!(
            "mount -t proc -o hidepid=2 proc /proc; {START}; {user} vmprof --pid $! -d 300ms"
        );
        script(&stage, &text)
    };
    assert_refused(&mut hidden("bpf perfmon"), "hidepid", "CAP_SYS_PTRACE");
    assert!(run(&mut hidden(LEAST)).contains("read [libc.so.6]"));
}

#[test]
fn it_needs_no_locked_memory_no_tracefs_and_nothing_more_for_kernel_names() {
    let text = format!(
        "for name in tracing debug; do mount -t tmpfs tmpfs /sys/kernel/$name || true; done; {START}
        prlimit --memlock=0:0 {} vmprof --pid $! -d 300ms --off-cpu --format json",
        as_nobody(LEAST)
    );
    let report = Report::parse(&run(&mut script(&stage(), &text)));
    assert!(report.percent(report.symbol("vfs_read").total) > 50.0);
}

#[test]
fn a_launched_command_gets_none_of_its_capabilities() {
    let stage = stage();
    let text = format!(
        "{} vmprof record -o capture -- grep -E '^(Uid|CapEff)' /proc/self/status",
        as_nobody(LEAST)
    );
    let status = run(&mut script(&stage, &text));
    assert!(
        status.contains(&format!("Uid:\t{NOBODY}")) && status.contains("CapEff:\t0000000000000000"),
        "{status}"
    );
}
