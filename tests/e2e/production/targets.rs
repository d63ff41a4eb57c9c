//! Processes by PID, name and cgroup, with their children and their restarts.

use std::fs;

use vmprof_tests::Workload;

use super::{Cgroup, report_on, script, stage};
use crate::support::{Capture, Native, Report, assert_near, assert_refused, run, vmprof};
use crate::{hotspot, v8};

fn commands(report: &Report) -> Vec<&str> {
    let busy = report.capture.processes.iter().filter(|process| process.samples > 50);
    busy.map(|process| &*process.command).collect()
}

#[test]
fn children_are_followed_whether_they_come_before_or_after_and_unless_that_is_turned_off() {
    let stage = stage();
    run(&mut script(
        &stage,
        r#"(busy 9 deep 1 & await all; await alone; (busy 0.5 deep 2 &); wait) &
        parent=$!
        busy 9 deep 3 &
        sleep 0.2
        vmprof record --pid $parent -d 1500ms --no-children -o alone &
        vmprof record --pid $parent -d 1500ms --keep-args -o all
        wait $!"#,
    ));
    assert_eq!(commands(&report_on(&stage.path("all"), "")), ["native deep 1", "native deep 2"]);
    assert_eq!(report_on(&stage.path("alone"), "").capture.processes.len(), 1);
}

#[test]
fn two_hundred_short_lived_processes_are_sampled_and_symbolized() {
    let parent = Native::of("c/fork_children.c");
    for (children, micros, min_symbolized) in [(200, 10_000, 99.0), (2000, 0, 50.0)] {
        let capture = Capture::launch(&parent.command(&format!("{children} {micros}")));
        let (report, nanos) =
            (&capture.report, capture.output.trim().strip_prefix("cpu=").unwrap());
        let seconds = nanos.parse::<f64>().unwrap() / 1e9;
        println!("{children} children: {:?}", report.samples);
        assert!(report.percent_symbolized() > min_symbolized);
        assert_near("stated rate", report.capture.achieved_rate, 997.0, 997.0 * 0.08);
        if micros > 0 {
            assert_eq!(report.capture.processes.len(), children + 1);
            assert_near("rate", report.samples.total as f64 / seconds, 997.0, 50.0);
            assert_near("toil", report.symbol("toil").total as f64, 2000.0, 100.0);
        }
    }
}

#[test]
fn a_name_finds_processes_as_they_start_and_restart_but_never_vmprof() {
    let stage = stage();
    let output = script(
        &stage,
        r#"busy 9 deep 7 &
        timeout 20 vmprof record --name 'native deep [45]' --keep-args -o capture 2> log &
        until [ -s log ]; do sleep 0.02; done; cat log >&2
        busy 0.5 deep 4
        busy 0.5 deep 4
        kill $!
        wait $!
        timeout 20 vmprof --name 'native deep 7' -d 500ms --keep-args --format json"#,
    )
    .output()
    .unwrap();
    let stderr_text = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success()
            && stderr_text.contains("no command line matches native deep [45] yet"),
        "{stderr_text}"
    );
    let restarted = report_on(&stage.path("capture"), "");
    assert_eq!(commands(&restarted), ["native deep 4"; 2]);
    assert_eq!(restarted.capture.processes.len(), 2);
    let running = Report::parse(&String::from_utf8_lossy(&output.stdout));
    assert_eq!((commands(&running), running.capture.processes.len()), (vec!["native deep 7"], 1));
}

#[test]
fn a_name_that_never_matches_is_an_error_and_costs_no_earlier_capture() {
    let stage = stage();
    fs::write(stage.path("capture"), "earlier").unwrap();
    let text = "vmprof record --name absent -d 200ms -o capture";
    let output = script(&stage, text).output().unwrap();
    let stderr_text = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(1) && stderr_text.contains("nothing was captured"),
        "{stderr_text}"
    );
    assert_eq!(fs::read(stage.path("capture")).unwrap(), b"earlier");
    assert!(!stage.path("capture.partial").exists());
}

#[test]
#[cfg_attr(feature = "no-cgroups", ignore = "needs a writable cgroup hierarchy")]
fn a_cgroup_gives_its_members_and_those_below_it_even_after_it_is_made_anew() {
    let (stage, cgroup) = (stage(), Cgroup::create());
    let id = "0123456789abcdef".repeat(4);
    let text = format!(
        r#"unit={}/shop.service
        within() {{ sh -c 'echo $$ > $0/cgroup.procs; exec env SECONDS=0.5 native deep $1' "$@" >/dev/null; }}
        mkdir -p $unit/docker-{id}.scope
        busy 9 deep 9 &
        vmprof record --cgroup $unit --keep-args -o capture 2> log &
        until [ -s log ]; do sleep 0.02; done
        within $unit/docker-{id}.scope 1
        rmdir $unit/*.scope $unit
        sleep 0.2
        mkdir $unit
        within $unit 2
        kill $!
        wait $!"#,
        cgroup.0.display()
    );
    run(&mut script(&stage, &text));
    let report = report_on(&stage.path("capture"), "");
    assert_eq!(commands(&report), ["native deep 1", "native deep 2"]);
    let origins = report
        .capture
        .processes
        .iter()
        .map(|process| (process.container.as_deref(), process.service.as_deref()));
    assert_eq!(origins.collect::<Vec<_>>(), [(Some(&*id), None), (None, Some("shop"))]);
    assert_refused(
        &mut vmprof("--cgroup no/such.service"),
        "no cgroup no/such.service",
        "/proc/PID/cgroup",
    );
}

#[test]
fn a_thread_id_stands_for_its_process() {
    let workload = Native::build().start("busy");
    let threads = fs::read_dir(format!("/proc/{}/task", workload.pid())).unwrap();
    let mut ids = threads.map(|thread| thread.unwrap().file_name().into_string().unwrap());
    let tid = ids.find(|id| *id != workload.pid().to_string()).unwrap();
    let both = format!("{tid},{}", workload.pid());
    let report =
        Capture::record(|command| run(command.args(["--pid", &both, "-d", "300ms"]))).report;
    assert_eq!(
        report.capture.processes.iter().map(|process| process.pid).collect::<Vec<_>>(),
        [workload.pid()]
    );
    assert!(report.percent(report.symbol("mix").own) > 90.0);
}

#[test]
fn each_process_has_its_own_runtime_and_reports_merge_or_split_them() {
    let (jdk, node) = (hotspot::jdks().next().unwrap(), v8::nodes().next().unwrap());
    let java = Workload::start(&mut jdk.java("Steady")).unwrap();
    let script = node.start("phases.js");
    let pids = format!("{},{}", java.pid(), script.pid());
    let capture = Capture::record(|command| run(command.args(["--pid", &pids, "-d", "1s"])));
    let merged = &capture.report;
    let runtimes: Vec<_> =
        merged.capture.processes.iter().map(|process| &*process.runtime).collect();
    assert_eq!(runtimes, ["hotspot", "v8"]);

    let split =
        |format| run(vmprof(&format!("report --split --format {format}")).arg(&capture.file));
    let (parts, folded) = (split("json"), split("folded"));
    assert_eq!((parts.lines().count(), split("text").matches("\nHottest  ").count()), (2, 2));
    for part in parts.lines().map(Report::parse) {
        let [process] = &part.capture.processes[..] else { panic!("{:?}", part.capture) };
        let chosen = report_on(&capture.file, &format!("--process {}", process.pid));
        assert_eq!((part.samples.total, chosen.samples.total), (process.samples, process.samples));
        assert_near("rate", part.capture.achieved_rate, 997.0, 60.0);
        let has_java = part.symbols.iter().any(|symbol| symbol.name == "Steady.parse");
        assert_eq!(has_java, process.pid == java.pid());
        let lines = folded.lines().filter(|line| {
            line.split(';').next().unwrap().ends_with(&format!("(pid {})", process.pid))
        });
        let counts = lines.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap());
        assert_eq!(counts.sum::<u64>(), process.samples);
    }
    assert_eq!(
        report_on(&capture.file, "--process Steady").symbol("Steady.parse").own,
        merged.symbol("Steady.parse").own
    );
}
