//! CPUs that come and go, and a rate limit that falls. These change the whole machine, so it must be a guest.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::{Pid, Signal};
use rustix::thread::{CpuSet, sched_setaffinity};
use vmprof_tests::Workload;

use crate::support::{Capture, Report, native, run, signal, vmprof};

const CPU: usize = 1;

fn assert_guest() {
    let options = fs::read_to_string("/proc/cmdline").unwrap();
    assert!(options.contains("vmprof.guest"), "this is no guest; use `cargo xtask test-guests`");
}

fn set_online(is_online: bool) {
    assert_guest();
    let switch = format!("/sys/devices/system/cpu/cpu{CPU}/online");
    fs::write(switch, if is_online { "1" } else { "0" }).unwrap();
}

fn move_to_cpu(workload: &Workload, cpu: usize) {
    let mut only = CpuSet::new();
    only.set(cpu);
    sched_setaffinity(Pid::from_raw(workload.pid() as i32), &only).unwrap();
}

/// Captures `workloads` until `action` returns.
fn capture_during(workloads: &[Workload], action: impl FnOnce()) -> Capture {
    Capture::record(|command| {
        let file = Path::new(command.get_args().last().unwrap()).to_owned();
        let pids = workloads.iter().map(|workload| workload.pid().to_string());
        let mut child = command.arg("--pid").args(pids).spawn().unwrap();
        // This guest's clock is the host's, so a busy host can make the start take any time.
        while !file.exists() {
            assert!(child.try_wait().unwrap().is_none());
            sleep(Duration::from_millis(50));
        }
        sleep(Duration::from_millis(200));
        action();
        signal(&child, Signal::INT);
        assert!(child.wait().unwrap().success());
        String::new()
    })
}

/// After `change`, one workload runs for five seconds on the CPU that has come online. Timers skip
/// periods while the host runs other work, so its rate is compared with that of a control on CPU 0.
fn assert_sampled_after(change: impl FnOnce()) {
    let program = native("");
    let workloads = [program.start("busy"), program.start("busy")];
    move_to_cpu(&workloads[0], 0);
    let capture = capture_during(&workloads, || {
        change();
        move_to_cpu(&workloads[1], CPU);
        sleep(Duration::from_secs(5));
    });
    let from = capture.report.capture.seconds - 3.5;
    let [control_rate, rate] = workloads.map(|workload| {
        let words = format!("report --format json --from {from} --process {}", workload.pid());
        Report::parse(&run(vmprof(&words).arg(&capture.file))).capture.achieved_rate
    });
    println!("{rate:.0} Hz on the new CPU, {control_rate:.0} Hz on the other");
    assert!(control_rate > 100.0 && rate > 0.8 * control_rate);
}

#[test]
fn rate_limit_that_falls_during_capture_is_reported() {
    const LIMIT: &str = "/proc/sys/kernel/perf_event_max_sample_rate";
    assert_guest();
    let original_limit = fs::read(LIMIT).unwrap();
    let capture = capture_during(&[native("").start("busy")], || {
        fs::write(LIMIT, "100").unwrap();
        sleep(Duration::from_secs(4));
    });
    fs::write(LIMIT, original_limit).unwrap();
    let notes = capture.report.notes.concat();
    assert!(notes.contains("perf_event_max_sample_rate fell to 100"), "{notes}");
}

#[test]
fn a_cpu_that_is_offline_at_the_start_is_sampled_once_it_is_online() {
    set_online(false);
    assert_sampled_after(|| set_online(true));
}

#[test]
fn a_cpu_that_goes_offline_is_sampled_again_when_it_returns() {
    for away in [Duration::ZERO, Duration::from_millis(500)] {
        assert_sampled_after(|| {
            set_online(false);
            sleep(away);
            set_online(true);
        });
    }
}
