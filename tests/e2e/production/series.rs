//! `record --every`, `--keep` and `--when-cpu`, and what a failure leaves behind.

use std::fs;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;
use vmprof::profile::file;
use vmprof_tests::Workload;

use super::{files_in, report_on, script, stage};
use crate::hotspot::jdks;
use crate::support::{
    Native, assert_near, assert_refused, run, signal, vmprof, wait_for_cpu_time, wait_until,
};

fn series_of(native: &Native) -> Vec<PathBuf> {
    let files = files_in(native.directory.path()).into_iter();
    files.filter(|file| file.extension().is_some_and(|extension| extension == "vmprof")).collect()
}

#[test]
fn its_files_have_no_gap_and_each_is_whole_and_stands_alone() {
    let (native, jdk) = (Native::build(), jdks().next().unwrap());
    let workload =
        Workload::start(&mut jdk.java("-XX:CompileCommand=dontinline,Steady::* Steady")).unwrap();
    let mut command =
        vmprof(&format!("record --pid {} --off-cpu --every 1s --count 4 -o", workload.pid()));
    let mut child = command.arg(native.path("app-{pid}-{time}.vmprof")).spawn().unwrap();
    while child.try_wait().unwrap().is_none() {
        assert!(series_of(&native).iter().all(|path| file::open(path).unwrap().progress.finished));
        sleep(Duration::from_millis(100));
    }
    let files = series_of(&native);
    assert_eq!((files.len(), files_in(native.directory.path()).len()), (4, 5));
    let mut end = None;
    for path in &files {
        let (profile, report) = (file::open(path).unwrap(), report_on(path, ""));
        let (start, span) = (profile.start.unix_micros, profile.progress.micros);
        assert_eq!(end.replace(start + span).unwrap_or(start), start);
        let time = report.capture.started.replace(['-', ':'], "");
        assert!(path.ends_with(format!("app-{}-{time}.vmprof", workload.pid())), "{path:?}");
        assert_near("seconds", report.capture.seconds, 1.0, 0.05);
        assert_near("rate", report.capture.achieved_rate, 997.0, 40.0);
        assert!(
            profile.samples[0].micros < 20_000
                && profile.samples.iter().all(|sample| sample.micros <= span)
        );
        assert!(report.percent_symbolized() > 99.0 && report.threads[0].name == "main");
        assert!(run(vmprof("annotate").arg(path).arg("Steady.parse")).contains("lmul"));
        let waits = report.off_cpu.unwrap();
        let idle = waits.threads.iter().find(|thread| thread.name == "harness").unwrap();
        assert_near("an idle thread's samples", idle.samples as f64, 997.0, 50.0);
    }
}

#[test]
fn it_keeps_the_newest_files_of_its_own_series_and_no_others() {
    let native = Native::build();
    let workload = native.start("busy");
    let record = |options: &str| {
        run(vmprof(&format!("record --pid {} {options}", workload.pid()))
            .current_dir(&native.directory))
    };
    record("-d 100ms -o app-outage.vmprof");
    fs::write(native.path("app-20200101T000000Z.vmprof"), "not a capture").unwrap();
    record("-d 100ms -o app-20200102T000000Z.vmprof");
    record("--every 1s -d 2500ms --keep 2 -o app.vmprof");
    let files = series_of(&native);
    let [untracked_exec, second, third, outage] = &files[..] else { panic!("{files:?}") };
    assert!(
        untracked_exec.ends_with("app-20200101T000000Z.vmprof")
            && outage.ends_with("app-outage.vmprof")
    );
    assert_near("second", report_on(second, "").capture.seconds, 1.0, 0.05);
    assert_near("third", report_on(third, "").capture.seconds, 0.5, 0.05);
}

#[test]
fn a_name_that_is_taken_gets_a_number() {
    let native = Native::build();
    let record = || {
        vmprof("record -o {n}.vmprof -- sleep 0.3").current_dir(&native.directory).spawn().unwrap()
    };
    assert!([record(), record()].map(|mut child| child.wait().unwrap().success()) == [true; 2]);
    assert_eq!(
        series_of(&native),
        ["000001.2.vmprof", "000001.vmprof"].map(|name| native.path(name))
    );
}

#[test]
fn a_series_that_cannot_be_written_is_refused_at_once() {
    let workload = Native::build().start("idle");
    for (options, cause, fix) in [
        ("--every 1m -o /no/such/{n}", "cannot write /no/such/{n}", "create its directory"),
        ("--every 1m -o {time}/a", "only the file's name", "directory that exists"),
        ("--every 1m -o -", "a file for each interval", "{time}"),
        ("--keep 3 -o /dev/null", "needs a series", "--every"),
        ("--count 3 -o /dev/null", "needs intervals", "--every"),
    ] {
        assert_refused(
            &mut vmprof(&format!("record --pid {} {options}", workload.pid())),
            cause,
            fix,
        );
    }
}

#[test]
fn when_cpu_records_only_while_the_target_or_a_child_is_busy() {
    let stage = stage();
    run(&mut script(
        &stage,
        r#"vmprof record --keep-args --when-cpu 70% --every 1s -o '{n}.vmprof' -- sh -c '
            SECONDS=1.5 native idle; SECONDS=1.5 native deep 1; sleep 2.5; SECONDS=1.5 native deep 2'"#,
    ));
    let reports: Vec<_> = series_of(&stage).iter().map(|file| report_on(file, "")).collect();
    let busiest = |report: &crate::support::Report| {
        report
            .capture
            .processes
            .iter()
            .max_by_key(|process| process.samples)
            .unwrap()
            .command
            .clone()
    };
    assert_eq!(
        [&reports[0], &reports[reports.len() - 1]].map(busiest),
        ["native deep 1", "native deep 2"]
    );
    let seconds: f64 = reports.iter().map(|report| report.capture.seconds).sum();
    assert!((1.0..3.2).contains(&seconds), "{seconds}");
    assert_near("rate", reports[0].capture.achieved_rate, 997.0, 50.0);

    let mut never = vmprof("record --when-cpu 300% -o");
    assert_refused(
        never.arg(stage.path("never")).args(["--", "sleep", "0.2"]),
        "never used 300%",
        "lower --when-cpu",
    );
    assert!(!stage.path("never").exists());
}

#[test]
fn a_full_disk_leaves_the_earlier_files_and_the_readable_part_of_the_last() {
    let stage = stage();
    let output = script(
        &stage,
        r#"mkdir small kept; mount -t tmpfs -o size=1m tmpfs small
        busy 30 allocate &
        vmprof record --name native -F 9000 --every 2s -o 'small/{n}.vmprof' &
        await small/000002.vmprof.partial
        sleep 0.9
        cat /dev/zero > small/filler 2>/dev/null || true
        wait $! || echo status $?
        cp -r small/*vmprof* kept; ls -A small"#,
    )
    .output()
    .unwrap();
    let [stderr_text, listed] =
        [output.stderr, output.stdout].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(listed, "status 1\n000001.vmprof\n000002.vmprof.partial\nfiller\n", "{stderr_text}");
    assert!(
        stderr_text.contains("No space left")
            && stderr_text.contains("written is in small/000002.vmprof.partial"),
        "{stderr_text}"
    );
    let reports: Vec<_> =
        files_in(&stage.path("kept")).iter().map(|path| report_on(path, "")).collect();
    assert!(
        reports[0].capture.finished
            && !reports[1].capture.finished
            && reports[1].samples.total > 3000
    );
}

#[test]
fn a_capture_that_is_killed_leaves_the_earlier_one_and_its_own_part() {
    let native = Native::build();
    let (workload, earlier) = (native.start("busy"), native.attach("deep 3", 0.2));
    let (before, partial) =
        (fs::read(&earlier.file).unwrap(), earlier.file.with_extension("vmprof.partial"));
    let record = |options: &str| {
        let mut command = vmprof(&format!("record --pid {} {options} -o", workload.pid()));
        command.arg(&earlier.file);
        command
    };
    let mut child = record("").spawn().unwrap();
    wait_until(|| partial.exists());
    wait_for_cpu_time(workload.pid(), Duration::from_secs(1));
    signal(&child, Signal::KILL);
    child.wait().unwrap();
    assert_eq!(fs::read(&earlier.file).unwrap(), before);

    run(&mut record("-d 200ms"));
    assert!(
        fs::read(&earlier.file).unwrap() != before
            && report_on(&partial, "").symbol("mix").own > 500
    );
    assert_eq!(files_in(partial.parent().unwrap()).len(), 2);
}
