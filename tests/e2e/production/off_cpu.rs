//! Time spent blocked, against the clocks of workloads that time their own waits.

use vmprof_tests::Workload;

use super::report_on;
use crate::support::{Capture, Native, assert_near, assert_refused, run, vmprof};
use crate::{cog, hotspot, v8};

/// Each name's waits are within 5% of what the workload measured.
fn capture_and_check(workload: &mut Workload) -> Capture {
    let (capture, nanos) = Capture::during_with("--off-cpu", workload);
    let waits = report_on(&capture.file, "--only off-cpu");
    for (name, nanos) in &nanos {
        let millis = waits.symbol(name).total as f64 * 1000.0 / 997.0;
        assert_near(name, millis, nanos / 1e6, nanos / 1e6 * 0.05);
    }
    capture
}

#[test]
fn sleeping_locking_and_reading_a_pipe_each_get_their_time_and_none_of_it_is_cpu_time() {
    let capture = capture_and_check(&mut Native::of("c/waits.c").start("known"));
    let (report, waits) = (&capture.report, capture.report.off_cpu.as_ref().unwrap());
    assert_near("compute", report.symbol("compute").total as f64, 200.0, 40.0);
    // The waiting calls run for about 4 ms in all, so they may have no sample.
    let running = capture
        .count(|capture| capture[0] != "[off-cpu]" && capture.iter().any(|text| text == "timed"));
    assert!(running < 60 && waits.samples.truncated == 0);
    assert!(!waits.symbols.iter().any(|symbol| symbol.name.contains("bpf_")));
    assert!(
        capture.count(|capture| capture[0] == "[off-cpu]"
            && capture.iter().any(|text| text.contains("futex")))
            > 250
    );

    let stuck = waits.threads.iter().find(|thread| thread.name == "stuck").unwrap();
    assert_near("blocked throughout", stuck.samples as f64 / 997.0, report.capture.seconds, 0.05);
    let text = capture.text();
    let (working, idle) = text.split_once("idle or stuck").unwrap();
    assert!(
        working.contains(" < nap < timed") && idle.contains(" < stuck < start_thread"),
        "{text}"
    );

    let part = report_on(&capture.file, "--only off-cpu --thread stuck --from 300ms --to 1300ms");
    assert_near("one second of it", part.samples.total as f64, 997.0, 3.0);
}

#[test]
fn long_waits_among_many_short_ones_at_the_same_site_keep_their_own_stack() {
    let capture = capture_and_check(&mut Native::of("c/waits.c").start("bursty"));
    assert!(capture.report.off_cpu.unwrap().samples.missed.is_empty());
}

#[test]
fn waits_in_a_jvm_have_mixed_stacks_and_thread_names() {
    for jdk in hotspot::jdks() {
        let capture = capture_and_check(&mut Workload::start(&mut jdk.java("Blocking")).unwrap());
        let waits = report_on(&capture.file, "--only off-cpu --thread latch-that-never");
        assert_near(
            "parked",
            waits.symbol("Blocking.stuck").total as f64 / 997.0,
            waits.capture.seconds,
            0.05,
        );
        assert_eq!(
            (waits.symbol("Parker::park").total, waits.samples.truncated),
            (waits.samples.total, 0)
        );
        assert!(
            run(vmprof("annotate --only off-cpu").arg(&capture.file).arg("Blocking.enter"))
                .contains("Blocking.java")
        );
    }
}

/// From before the capture to its end.
fn assert_blocked_in(function: &str, workload: &Workload) {
    std::thread::sleep(std::time::Duration::from_millis(200));
    let pid = workload.pid().to_string();
    let capture =
        Capture::record(|command| run(command.args(["--off-cpu", "-d", "500ms", "--pid", &pid])));
    let waits = report_on(&capture.file, "--only off-cpu");
    assert_near(function, waits.symbol(function).total as f64, 498.0, 25.0);
    assert_eq!(waits.samples.truncated, 0);
}

#[test]
fn a_node_that_was_already_blocked_shows_its_javascript() {
    for node in v8::nodes() {
        let code = "(function stall(){console.log('ready');Atomics.wait(new Int32Array(new SharedArrayBuffer(4)),0,0)})()";
        let workload =
            Workload::start(std::process::Command::new(&node.program).args(["-e", code])).unwrap();
        assert_blocked_in("stall", &workload);
    }
}

#[test]
#[cfg_attr(not(feature = "cog"), ignore = "needs VMPROF_COG_VM and VMPROF_COG_IMAGE")]
fn a_cog_that_was_already_blocked_shows_its_smalltalk() {
    for cog in cog::cogs() {
        assert_blocked_in("Load>>serve:shapes:", &cog.start("phases"));
    }
}

#[test]
fn off_cpu_time_that_was_not_captured_is_refused() {
    let capture = Native::build().attach("idle", 0.1);
    assert_refused(
        vmprof("report --only off-cpu").arg(&capture.file),
        "no off-CPU time",
        "--off-cpu",
    );
    assert_refused(&mut vmprof("--only off-cpu -- true"), "would leave nothing", "--off-cpu");
}
