//! The sampler's other programs and settings, which an old verifier may refuse.

use std::process::Command;

use vmprof::profile::file;

use crate::support::{Capture, assert_near, native, run, vmprof_path};

#[test]
fn waits_are_timed_whether_they_begin_during_the_capture_or_before() {
    let workload = native("").start("idle");
    let pid = workload.pid().to_string();
    let capture =
        Capture::record(|command| run(command.args(["--off-cpu", "-d", "2s", "--pid", &pid])));
    let profile = file::open(&capture.file).unwrap();
    // One thread sleeps 20 ms after each millisecond or so, and the other never wakes.
    for (function, seconds) in [("usleep", 1.9), ("await_end", 2.0)] {
        let waits = profile.waits.iter().flatten().filter(|wait| {
            let mut scopes = profile.walk(wait.stack).flat_map(|frame| &frame.scopes);
            scopes.any(|scope| profile.functions[scope.function].name == function)
        });
        assert_near(function, waits.map(|wait| wait.nanos() as f64 / 1e9).sum(), seconds, 0.15);
    }
}

#[test]
fn child_processes_are_followed() {
    let native = native("");
    let line =
        format!("for child in 1 2; do env SECONDS=0.5 {} busy; done", native.program.display());
    let capture = Capture::launch(Command::new("sh").args(["-c", &line]));
    let clocks = capture.output.lines().filter_map(|line| line.strip_prefix("cpu="));
    let seconds: Vec<_> = clocks.map(|nanos| nanos.parse::<f64>().unwrap() / 1e9).collect();
    assert_eq!(seconds.len(), 2);
    let spinning = capture.report.symbol("spin").total as f64;
    assert_near("seconds that were sampled", spinning / 997.0, seconds.iter().sum(), 0.1);
}

#[test]
fn vmprof_may_be_in_a_pid_namespace() {
    let native = native("");
    let capture = Capture::record(|record| {
        let mut contained = Command::new("unshare");
        contained
            .args(["--pid", "--fork", "--mount-proc"])
            .arg(vmprof_path())
            .args(record.get_args());
        run(contained
            .args(["--off-cpu", "--"])
            .arg(&native.program)
            .arg("busy")
            .env("SECONDS", "0.5"))
    });
    assert!(capture.percent_through(&["main", "spin"]) > 90.0, "{:?}", capture.stacks);
}
