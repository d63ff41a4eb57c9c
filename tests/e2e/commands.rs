//! How the commands end, and what they say when they cannot work.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::Signal;
use vmprof_tests::Workload;

use crate::support::{
    Capture, Native, Report, assert_refused, run, signal, vmprof, vmprof_path, wait_for_cpu_time,
    wait_until,
};

const NOBODY: u32 = 65534;

#[test]
fn a_missing_process_or_command_is_refused() {
    assert_refused(&mut vmprof("--pid 4194305"), "no process 4194305", "pgrep");
    assert_refused(&mut vmprof("zone --pid 0"), "no process 0", "pgrep");
    assert_refused(&mut vmprof("-- /no/such/program"), "cannot run /no/such/program", "PATH");
    let workload = Native::build().start("idle");
    assert_refused(&mut vmprof(&format!("zone --pid {}", workload.pid())), "runs no VM", "HotSpot");
}

#[test]
fn missing_permission_is_refused() {
    let native = Native::build();
    fs::set_permissions(&native.directory, fs::Permissions::from_mode(0o755)).unwrap();
    fs::copy(vmprof_path(), native.path("vmprof")).unwrap();
    let as_nobody = |workload: &Workload| {
        let mut command = Command::new(native.path("vmprof"));
        command.uid(NOBODY).gid(NOBODY).args(["--pid", &workload.pid().to_string()]);
        command
    };
    assert_refused(&mut as_nobody(&native.start("idle")), "no permission to read process", "sudo");
    let own = Workload::start(native.command("idle").uid(NOBODY).gid(NOBODY)).unwrap();
    assert_refused(
        &mut as_nobody(&own),
        "no permission to load the sampler",
        "CAP_BPF and CAP_PERFMON",
    );
}

#[test]
fn an_unwritable_output_is_refused_before_the_capture() {
    let workload = Native::build().start("idle");
    let with = |words: &str| vmprof(&format!("{words} --pid {} -d 1m", workload.pid()));
    for option in ["-o", "--save", "record -o"] {
        assert_refused(
            &mut with(&format!("{option} /no/such/file")),
            "cannot write /no/such/file",
            "create its directory",
        );
        assert_refused(&mut with(&format!("{option} /usr")), "cannot write /usr", "name a file");
    }
    assert_refused(&mut with("record -o /dev/full"), "No space left", "free some space");
}

#[test]
fn a_failed_command_leaves_the_earlier_capture() {
    let capture = Native::build().attach("busy", 0.2);
    let before = fs::read(&capture.file).unwrap();
    assert_refused(vmprof("record --pid 4194305 -o").arg(&capture.file), "no process", "pgrep");
    assert_refused(
        vmprof("report").arg(&capture.file).arg("-o").arg(&capture.file),
        "would overwrite",
        "another file",
    );
    assert_eq!(fs::read(&capture.file).unwrap(), before);
    assert_eq!(fs::read_dir(capture.file.parent().unwrap()).unwrap().count(), 1);
}

#[test]
fn a_damaged_or_newer_file_is_refused() {
    let capture = Native::build().attach("busy", 0.2);
    let good = fs::read(&capture.file).unwrap();
    let changed =
        |index: usize| [&good[..index], &[good[index] ^ 0x40], &good[index + 1..]].concat();
    for (bytes, cause, fix) in [
        (changed(good.len() - 20), "damaged", "copy it again"),
        (changed(8), "format version", "upgrade vmprof"),
        (good[..20].to_vec(), "cut off", "copy it again"),
        (b"PERFILE2 and so on".to_vec(), "not a vmprof capture", "vmprof record"),
    ] {
        fs::write(&capture.file, bytes).unwrap();
        assert_refused(vmprof("report").arg(&capture.file), cause, fix);
    }
    assert_refused(
        &mut vmprof("report /no/such/file"),
        "cannot read /no/such/file",
        "check the path",
    );
}

#[test]
fn wrong_usage_exits_with_2() {
    for words in [
        "",
        "-d 1s",
        "--pid x",
        "--pid 1 -F 0",
        "--pid 1 -d 0s",
        "--pid 1 -d soon",
        "--pid 1 -- true",
        "record --pid 1",
        "report",
    ] {
        assert_eq!(vmprof(words).output().unwrap().status.code(), Some(2), "{words}");
    }
}

#[test]
fn a_signal_or_the_targets_exit_gives_a_complete_report() {
    let native = Native::build();
    for ending in [Some(Signal::INT), Some(Signal::TERM), None] {
        let (workload, file) = (native.start("busy"), native.path(&format!("{ending:?}")));
        let mut command = vmprof(&format!("--pid {} --format json --save", workload.pid()));
        let child = command.arg(&file).stdout(Stdio::piped()).spawn().unwrap();
        wait_until(|| file.exists());
        wait_for_cpu_time(workload.pid(), Duration::from_millis(500));
        match ending {
            Some(ending) => signal(&child, ending),
            None => drop(workload),
        }
        let output = child.wait_with_output().unwrap();
        let report = Report::parse(&String::from_utf8(output.stdout).unwrap());
        assert!(output.status.success() && report.capture.finished);
        assert!(
            report.symbol("mix").own > 400 && report.percent_symbolized() > 99.0,
            "{:?}",
            report.samples
        );
    }
}

#[test]
fn a_launched_command_does_not_mix_with_json_and_does_not_outlive_the_capture() {
    let mut command = vmprof("--format json -d 300ms --");
    let native = Native::build();
    let output = command.arg(&native.program).arg("busy").env("SECONDS", "60").output().unwrap();
    let report = Report::parse(&String::from_utf8(output.stdout).unwrap());
    assert_eq!(String::from_utf8(output.stderr).unwrap(), "ready\n");
    assert!(!Path::new(&format!("/proc/{}", report.capture.processes[0].pid)).exists());
}

#[test]
fn a_command_that_ends_at_once_gives_a_report() {
    assert!(
        Capture::launch(&Command::new("false"))
            .get_normalized_text()
            .contains("The command ended with exit status: 1")
    );
    assert!(run(&mut vmprof("-- true")).contains("Samples"));
}
