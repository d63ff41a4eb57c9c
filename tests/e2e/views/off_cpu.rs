//! Every view keeps time spent blocked apart from CPU time.

use std::process::Command;

use super::exports::Profiler;
use super::terminal::Terminal;
use super::{export, from_xtask, json_of, node};
use crate::support::{Capture, Native, run, vmprof};

#[test]
fn each_format_has_both_kinds_of_time_apart() {
    let (capture, _) =
        Capture::during_with("--off-cpu", &mut Native::of("c/waits.c").start("known"));
    let (ran, waited) =
        (capture.report.samples.total, capture.report.off_cpu.as_ref().unwrap().samples.total);
    assert!(ran > 100 && waited > 10 * ran);
    assert_eq!(capture.count(|stack| stack[0] == "[off-cpu]"), waited);

    let file = export(&capture, "both.pb.gz", "");
    for (options, samples) in [("-top", ran), ("-top -sample_index=off_cpu", waited)] {
        let mut pprof = Command::new(from_xtask("VMPROF_TEST_PPROF"));
        let table = run(pprof.args(options.split(' ')).arg("-unit=ns").arg(&file));
        assert!(
            table.contains(&format!("of {}ns total", samples * (1_000_000_000 / 997))),
            "{table}"
        );
    }

    let profiler = Profiler::load(&export(&capture, "both.json.gz", ""));
    assert!(run(&mut profiler.command("profile info --all")).contains("stuck (off-CPU)"));

    run(node("off_cpu.js")
        .arg(export(&capture, "both.html", ""))
        .args([ran, waited].map(|value| value.to_string())));

    let diff = |options| {
        json_of(vmprof(&format!("diff --format json {options}")).args([&capture.file; 2]))
    };
    assert_eq!(
        [diff(""), diff("--only off-cpu")].map(|value| value["after"]["samples"].clone()),
        [ran, waited]
    );
}

#[test]
fn top_switches_between_them() {
    let (terminal, workload) = (Terminal::open(), Native::build().start("idle"));
    terminal.enter(&format!("vmprof top --off-cpu --pid {}", workload.pid()));
    assert!(!terminal.wait_for("o off-CPU").contains("off-CPU in"));
    terminal.press(&["o", "/", "usleep", "Enter"]);
    terminal.wait_until(|screen| {
        screen.contains("samples off-CPU in") && screen.contains("libc.so.6    usleep")
    });
}
