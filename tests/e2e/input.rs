//! Options and files as people type them.

use std::fs::File;

use crate::support::{Native, Report, assert_near, assert_refused, run, vmprof};

#[test]
fn bare_seconds_rate_units_and_pgrep_output_are_accepted() {
    let native = Native::build();
    let workloads = [native.start("idle"), native.start("idle")];
    let [first, second] = workloads.each_ref().map(|workload| workload.pid().to_string());
    for pids in [vec![format!("{first}\n{second}\n")], vec![first.clone(), second.clone()]] {
        let mut command = vmprof("--format json --pid");
        let capture =
            Report::parse(&run(command.args(pids).args(["-d", "0.3", "-F", "1k"]))).capture;
        assert_eq!((capture.processes.len(), capture.rate), (2, 1000));
        assert_near("seconds", capture.seconds, 0.3, 0.1);
    }
}

#[test]
fn capture_is_read_from_standard_input() {
    let capture = Native::build().attach("busy", 0.2);
    for (before, after) in [("report", ""), ("annotate", "mix")] {
        let from_file = run(vmprof(before).arg(&capture.file).args(after.split_whitespace()));
        let mut piped = vmprof(&format!("{before} - {after} -o -"));
        assert_eq!(run(piped.stdin(File::open(&capture.file).unwrap())), from_file);
    }
}

#[test]
fn usage_errors_suggest_right_command() {
    for (words, expected) in [
        ("1234", "`vmprof --pid 1234`"),
        ("-d 10 1234", "`vmprof -d 10 --pid 1234`"),
        ("record 1234 -o a.vmprof", "`vmprof record --pid 1234 -o a.vmprof`"),
        ("shapes 1234", "`vmprof shapes --pid 1234`"),
        ("x.vmprof --details", "`vmprof report x.vmprof --details`"),
        ("sh -c true", "`vmprof -- sh -c true`"),
        ("-d 5 ./server --port 80", "`vmprof -d 5 -- ./server --port 80`"),
        ("record -o a.vmprof sh x", "`vmprof record -o a.vmprof -- sh x`"),
        ("reprot x", "`vmprof report x`"),
        ("--pid java", "use --name"),
        ("--pid 1 -d 1M", "ambiguous"),
    ] {
        let output = vmprof(words).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(2) && message.contains(expected),
            "{words}: {message}"
        );
    }
}

#[test]
fn misleading_output_extension_is_refused_before_capture() {
    let directory = tempfile::tempdir().unwrap();
    for (words, cause, fix) in [
        ("record -o x.html", "name for a report", "`vmprof TARGET -o x.html`"),
        ("record --every 1s -o x-{n}.json", "name for a report", ".vmprof"),
        ("--save x.pb.gz", "name for a report", ".vmprof"),
        ("record -o x.jfr", "no .jfr file", ".vmprof"),
        ("record -o x.vmprof.gz", "already compressed", "leave .gz out"),
        ("-o x.JFR", "no .jfr file", ".pprof"),
        ("-o x.png", "no .png file", ".html"),
        ("-o x.csv", "no .csv file", ".json"),
        ("-o x.speedscope.json", "no .speedscope.json file", ".folded"),
    ] {
        let mut command = vmprof(&format!("{words} -- sleep 60"));
        assert_refused(command.current_dir(&directory), cause, fix);
    }
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
}
