//! The sampler loads, and native stacks reach their roots.

use crate::support::{Capture, assert_near, native, run};

const NO_TABLES: &str = "-fno-asynchronous-unwind-tables -fno-unwind-tables";

/// Of the samples in `spin`: the share with `main` and exactly 20 frames of `recurse` below.
fn percent_at_depth(flags: &str) -> f64 {
    let capture = native(flags).attach("deep 20", 1.5);
    let spinning = capture.report.symbol("spin").total;
    // Its `main` never returns, and on x86-64 only a return or a table tells how large a frame is.
    let ends_at_main = flags == NO_TABLES && cfg!(target_arch = "x86_64");
    let whole = capture.count(|stack| {
        let depth = |name| stack.iter().filter(|frame| *frame == name).count();
        (depth("main"), depth("recurse"), depth("spin")) == (1, 20, 1)
            && match ends_at_main {
                true => stack[..2] == ["[truncated]", "main"],
                false => stack[0] != "[truncated]",
            }
    });
    assert!(spinning > 300, "{:?}", capture.report.samples);
    100.0 * whole as f64 / spinning as f64
}

#[test]
fn samples_match_the_workloads_own_clock() {
    let capture = Capture::launch(native("").command("busy").env("SECONDS", "2"));
    let nanos: f64 = capture.output.split_once("cpu=").unwrap().1.trim().parse().unwrap();
    assert_near("rate", capture.report.samples.total as f64 / (nanos / 1e9), 997.0, 30.0);
    assert!(capture.percent_through(&["_start", "main", "spin"]) > 98.0, "{:?}", capture.stacks);
}

#[test]
fn recursions_reach_main_with_and_without_unwind_tables() {
    for flags in ["", "-static", NO_TABLES] {
        assert_eq!(percent_at_depth(flags), 100.0, "{flags}");
    }
}

#[test]
#[cfg(target_arch = "aarch64")]
fn signed_return_addresses_are_followed() {
    assert!(std::fs::read_to_string("/proc/cpuinfo").unwrap().contains(" paca"));
    let signed = "-mbranch-protection=standard";
    for flags in [signed, &format!("{signed} {NO_TABLES}")] {
        assert_eq!(percent_at_depth(flags), 100.0, "{flags}");
    }
}

#[test]
fn frames_of_64_kib_are_complete_even_with_absent_pages() {
    let capture = native("").attach("wide 3 0", 0.5);
    let chain = ["_start", "main", "wide_frame", "wide_frame", "wide_frame", "spin"];
    assert!(capture.percent_through(&chain) > 90.0, "{:?}", capture.stacks);
}

#[test]
fn threads_reach_their_first_frame() {
    let capture = native("").attach("short-threads", 1.0);
    assert!(capture.percent_through(&["start_thread", "spin"]) > 50.0, "{:?}", capture.stacks);
    assert!(capture.report.percent(capture.report.samples.truncated) < 1.0, "{:?}", capture.stacks);
}

#[test]
fn kernel_frames_follow_the_complete_user_stack() {
    let capture = native("").attach("syscalls", 1.0);
    let chain = ["_start", "main", "read_zeros", "read", "vfs_read"];
    assert!(capture.percent_through(&chain) > 50.0, "{:?}", capture.stacks);
    assert!(capture.percent_through(&["_start", "main"]) > 99.5, "{:?}", capture.stacks);
    assert_eq!(capture.report.symbol("vfs_read").kind, "kernel");
}

#[test]
fn a_signal_handler_follows_what_it_interrupted() {
    let capture = native("").attach("signalled", 0.5);
    let chain = ["_start", "signalled", "raise", "on_signal", "spin"];
    assert!(capture.percent_through(&chain) > 95.0, "{:?}", capture.stacks);
}

#[test]
fn the_plt_and_the_vdso_are_symbolized_and_unwound() {
    let capture = native("").attach("periodic 100 0", 3.0);
    let report = &capture.report;
    assert_near("first part", report.percent(report.symbol("first_part").total), 30.0, 3.0);
    // The vDSO is stripped, so only what it exports has a name.
    let inner = capture.count(|stack| stack[stack.len() - 1].starts_with("[vdso]+"));
    assert_eq!(report.samples.missed.values().sum::<u64>(), inner, "{:?}", capture.stacks);
    assert_eq!(capture.percent_through(&["_start", "main"]), 100.0, "{:?}", capture.stacks);

    let in_plt = capture.count(|stack| stack.iter().any(|stack| stack == "clock_gettime@plt"));
    let from_caller = capture
        .count(|capture| capture.windows(2).any(|values| values == ["nanos", "clock_gettime@plt"]));
    assert!(in_plt > 0 && from_caller == in_plt, "{:?}", capture.stacks);
    let profile = vmprof::profile::file::open(&capture.file).unwrap();
    let is_vdso =
        |function: &&vmprof::profile::Function| function.module.as_deref() == Some("[vdso]");
    let in_vdso: Vec<_> =
        profile.functions.values().filter(is_vdso).map(|function| &function.name).collect();
    assert!(in_vdso.iter().any(|name| name.ends_with("clock_gettime")), "{in_vdso:?}");
}

#[test]
fn annotate_shows_the_hot_loop_in_this_cpus_instructions() {
    let capture = native("").attach("busy", 0.5);
    let text = run(crate::support::vmprof("annotate").arg(&capture.file).arg("spin"));
    let multiply = if cfg!(target_arch = "aarch64") { " madd " } else { " imul " };
    let mut from_loop = text.lines().skip_while(|line| !line.contains("jumped back to"));
    assert!(from_loop.any(|line| line.contains(multiply)) && text.contains("-> block"), "{text}");
}
