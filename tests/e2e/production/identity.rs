//! Processes that share a PID, and titles and thread names that change.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{report_on, script, stage};
use crate::hotspot::jdks;
use crate::support::{Capture, Report, run, vmprof};
use crate::v8::nodes;

#[test]
fn programs_with_one_pid_stay_apart_when_merged() {
    let directory = stage();
    // Each script has a new PID namespace, in which the same commands get the same PIDs.
    for (file, mode) in [("first", "deep 3"), ("second", "allocate")] {
        let command = format!("SECONDS=0.3 vmprof record --keep-args -o {file} -- native {mode}");
        run(&mut script(&directory, &command));
    }
    let report = |options: &str| {
        run(vmprof(&format!("report first second {options}")).current_dir(&directory.directory))
    };
    let merged = Report::parse(&report("--format json"));
    let [first, second] = &merged.capture.processes[..] else { panic!("{:?}", merged.capture) };
    assert_eq!(first.pid, second.pid);

    let chosen = Report::parse(&report("--format json --process allocate"));
    assert_eq!(chosen.samples.total, second.samples);
    assert!(chosen.capture.cpu_seconds < 0.75 * merged.capture.cpu_seconds);
    let parts = report("--format json --split");
    let totals: BTreeSet<_> = parts.lines().map(|part| Report::parse(part).samples.total).collect();
    assert_eq!(totals, [first.samples, second.samples].into());
    let folded = report("--format folded --split");
    let roots: BTreeSet<_> = folded.lines().map(|line| line.split(';').next()).collect();
    assert_eq!(roots.len(), 2);
    let firefox: Value = serde_json::from_str(&report("--format firefox")).unwrap();
    let tracks = firefox["threads"].as_array().unwrap();
    let count_distinct = |key: &str| {
        tracks.iter().map(|track| track[key].to_string()).collect::<BTreeSet<_>>().len()
    };
    assert_eq!((count_distinct("pid"), count_distinct("tid")), (2, tracks.len()));
}

#[test]
fn reused_pid_is_split_within_one_capture() {
    let directory = stage();
    run(&mut script(
        &directory,
        r#"SECONDS=0.2 vmprof record -o capture -- sh -c '
            for round in 1 2; do echo 499 > /proc/sys/kernel/ns_last_pid; native busy; sleep 0.2; done'"#,
    ));
    let parts =
        run(vmprof("report --split --format json --process 500").arg(directory.path("capture")));
    let totals: Vec<_> = parts.lines().map(|part| Report::parse(part).samples.total).collect();
    assert!(totals.len() == 2 && totals.iter().all(|&total| total > 20), "{totals:?}");
}

/// Asserts that `filter` passes the samples of `function` and not those of `other`, each to within
/// `tolerance`.
#[track_caller]
fn assert_filter_selects(
    capture: &Capture,
    filter: &str,
    [function, other]: [&str; 2],
    tolerance: u64,
) {
    let (filtered, expected) =
        (report_on(&capture.file, filter), capture.report.symbol(function).total);
    let selected = filtered.symbol(function).total;
    let wrong = filtered.symbols.iter().find(|symbol| symbol.name == other);
    let missing = expected - selected;
    assert!(expected > 50 && missing <= tolerance, "{filter}: {selected} of {expected}");
    assert!(wrong.is_none_or(|symbol| symbol.total <= tolerance), "{filter}: {wrong:?}");
}

#[test]
fn process_title_applies_from_its_change() {
    let node = nodes().next().unwrap();
    let capture = Capture::launch(&node.command("--jitless --no-warnings titles.js"));
    // A title is read every 20 ms, after a drain that comes within 15 ms.
    assert_filter_selects(&capture, "--process warming", ["warmUp", "serve"], 70);
    assert_filter_selects(&capture, "--process worker", ["serve", "warmUp"], 70);
    let titles: Vec<_> =
        capture.report.capture.processes.iter().map(|process| &*process.command).collect();
    assert!(titles.ends_with(&["shop: warming up", "shop: worker 1"]), "{titles:?}");
    assert_eq!(run(vmprof("report --split --format json").arg(&capture.file)).lines().count(), 1);
}

#[test]
fn java_thread_name_applies_from_its_change() {
    for jdk in jdks() {
        for prefix in ["job-", "longer-than-the-kernel-keeps-"] {
            let capture = Capture::launch(&jdk.java(&format!("Renamed {prefix}")));
            // Without a change of the kernel's name, each of two renames is noticed within 35 ms.
            let tolerance = if prefix == "job-" && jdk.release > 8 { 3 } else { 70 };
            for (job, other) in [("export", "ping"), ("ping", "export")] {
                let methods = [job, other].map(|name| format!("Renamed.{name}"));
                let filter = format!("--thread {prefix}{job}");
                assert_filter_selects(&capture, &filter, [&methods[0], &methods[1]], tolerance);
            }
        }
    }
}
