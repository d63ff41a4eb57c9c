//! Samples match CPU time, whatever the target does.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;
use vmprof_tests::Workload;

use crate::support::{Capture, Native, assert_near, run, signal, wait_until};

/// Samples for each CPU-second that the workload itself reported at its end.
fn rate_by_own_clock(capture: &Capture) -> f64 {
    let nanos: f64 = capture.output.split_once("cpu=").unwrap().1.trim().parse().unwrap();
    capture.report.samples.total as f64 / (nanos / 1e9)
}

#[test]
fn the_mean_rate_is_within_two_percent() {
    let native = Native::build();
    for (rate, seconds) in [(99, "6"), (997, "3"), (4999, "2")] {
        let capture = Capture::record(|command| {
            run(command
                .args(["-F", &rate.to_string(), "--"])
                .arg(&native.program)
                .arg("busy")
                .env("SECONDS", seconds))
        });
        let rate = f64::from(rate);
        assert_near("rate by the workload's clock", rate_by_own_clock(&capture), rate, rate * 0.02);
        assert_near("stated rate", capture.report.capture.achieved_rate, rate, rate * 0.02);
    }
}

#[test]
fn threads_shorter_than_a_period_are_sampled() {
    let capture = Capture::launch(Native::build().command("short-threads").env("SECONDS", "4"));
    // Each thread is hit or missed by chance, which adds about 1% of noise.
    assert_near("rate", rate_by_own_clock(&capture), 997.0, 50.0);
    assert!(capture.report.threads.len() > 1000);
    assert!(capture.percent_through(&["start_thread", "spin"]) > 50.0);
}

#[test]
fn the_main_thread_may_exit_first() {
    let native = Native::build();
    for (exit_after_millis, wait_millis) in [(0, 200), (700, 0)] {
        let workload = native.start(&format!("main-exits {exit_after_millis}"));
        sleep(Duration::from_millis(wait_millis));
        let capture = Capture::attach(&workload, 3.0);
        assert_near("seconds", capture.report.capture.seconds, 3.0, 0.1);
        assert_near("rate", capture.report.capture.achieved_rate, 997.0, 50.0);
        assert!(capture.percent_through(&["start_thread", "spin"]) > 50.0);
        assert!(capture.report.percent_symbolized() > 99.0, "{:?}", capture.report.samples);
    }
}

#[test]
fn a_load_in_step_with_the_sampling_period_gets_its_true_shares() {
    let native = Native::build();
    for phase in [0, 35, 80] {
        let report = native.attach(&format!("periodic 997 {phase}"), 4.0).report;
        assert_near("first part", report.percent(report.symbol("first_part").total), 30.0, 3.0);
        assert_near("second part", report.percent(report.symbol("second_part").total), 70.0, 3.0);
    }
}

#[test]
fn kernel_frames_follow_the_complete_user_stack() {
    let capture = Native::build().attach("syscalls", 1.0);
    assert!(capture.percent_through(&["_start", "main", "read_zeros", "read", "vfs_read"]) > 50.0);
    assert!(capture.percent_through(&["_start", "main"]) > 99.5);
    assert_eq!(capture.report.symbol("vfs_read").kind, "kernel");
}

#[test]
fn a_rate_above_the_limit_is_lowered_and_stated() {
    let workload = Native::build().start("busy");
    let capture = Capture::record(|command| {
        run(command.args(["--pid", &workload.pid().to_string(), "-d", "500ms", "-F", "5000000"]))
    });
    let summary = &capture.report.capture;
    assert_eq!(summary.rate, 5_000_000);
    assert!((1000.0..60_000.0).contains(&summary.achieved_rate), "{summary:?}");
    assert!(capture.get_normalized_text().contains("5000000 Hz is above the limit"));
}

#[test]
fn samples_lost_while_vmprof_is_paused_are_counted() {
    let workload = Native::build().start("busy");
    let capture = Capture::record(|command| {
        let file = Path::new(command.get_args().last().unwrap()).to_owned();
        // Enough samples to overflow the ring on a machine of any size.
        let mut child = command
            .args(["--pid", &workload.pid().to_string(), "-d", "4s", "-F", "25000"])
            .spawn()
            .unwrap();
        wait_until(|| file.exists());
        signal(&child, Signal::STOP);
        sleep(Duration::from_secs(2));
        signal(&child, Signal::CONT);
        assert!(child.wait().unwrap().success());
        String::new()
    });
    let (samples, summary) = (&capture.report.samples, &capture.report.capture);
    assert!(samples.lost > 0 && summary.achieved_rate < 24_000.0, "{samples:?}");
    assert_near(
        "taken and lost",
        (samples.total + samples.lost) as f64 / summary.cpu_seconds,
        25_000.0,
        1500.0,
    );
    assert!(capture.get_normalized_text().contains("were lost because vmprof fell behind"));
}

#[test]
fn only_the_targets_are_sampled() {
    let native = Native::build();
    let (first, second, _bystander) =
        (native.start("busy"), native.start("deep 5"), native.start("allocate"));
    let capture = Capture::record(|command| {
        run(command.args(["--pid", &format!("{},{}", first.pid(), second.pid()), "-d", "1s"]))
    });
    let pids: Vec<_> = capture.report.capture.processes.iter().map(|process| process.pid).collect();
    assert_eq!(pids, [first.pid(), second.pid()]);
    assert!((10.0..90.0).contains(&capture.percent_through(&["recurse"])));
    assert_eq!(capture.percent_through(&["allocate"]), 0.0);
}

#[test]
fn a_target_that_mostly_sleeps_gets_a_remark() {
    let native = Native::build();
    assert!(
        native
            .attach("idle", 1.0)
            .get_normalized_text()
            .contains("The target was mostly waiting (asleep")
    );
    assert!(!native.attach("busy", 1.0).get_normalized_text().contains("mostly waiting"));
}

#[test]
fn waiting_for_a_cpu_is_measured() {
    let native = Native::build();
    let pinned = || {
        Workload::start(Command::new("taskset").args(["-c", "0"]).arg(&native.program).arg("busy"))
            .unwrap()
    };
    let workloads = [pinned(), pinned(), pinned()];
    let capture = Capture::attach(&workloads[0], 1.5);
    assert_near("run-queue seconds", capture.report.capture.run_queue_seconds, 1.0, 0.2);
    assert!(capture.get_normalized_text().contains("mostly waiting for a CPU"));
}

#[test]
#[cfg_attr(feature = "no-cgroups", ignore = "needs a writable cgroup hierarchy")]
fn throttling_by_a_cgroup_is_measured() {
    let hierarchies = [
        ("/sys/fs/cgroup/cpu", "cpu.cfs_quota_us", "25000"),
        ("/sys/fs/cgroup", "cpu.max", "25000 100000"),
    ];
    let limited = hierarchies.iter().find_map(|(root, file, quota)| {
        if !Path::new(root).join("cgroup.procs").exists() {
            return None;
        }
        let group = Path::new(root).join(format!("vmprof-test-{}", std::process::id()));
        fs::create_dir(&group).ok()?;
        fs::write(group.join(file), quota).inspect_err(|_| fs::remove_dir(&group).unwrap()).ok()?;
        Some(group)
    });
    let group = limited.expect("no cgroup with a CPU limit can be made here");
    let workload = Native::build().start("busy");
    fs::write(group.join("cgroup.procs"), workload.pid().to_string()).unwrap();
    let capture = Capture::attach(&workload, 2.0);
    drop(workload);
    fs::remove_dir(group).unwrap();
    assert_near("throttled seconds", capture.report.capture.throttled_seconds, 1.5, 0.3);
    assert!(capture.get_normalized_text().contains("held back by its cgroup"));
}
