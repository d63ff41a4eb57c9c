//! Output files that are removed during a capture, and series with a damaged file.

use std::fs;

use super::{files_in, report_on, script, stage};
use crate::support::{Native, Report, assert_near, assert_refused, run, vmprof};

/// Runs `vmprof OPTIONS` for 1.2 s, and `interference` once `out/AWAITED` exists. Returns the
/// directory, and vmprof's standard error followed by its exit status.
fn run_with_interference(options: &str, awaited: &str, interference: &str) -> (Native, String) {
    let directory = stage();
    let text = format!(
        "mkdir out rescued
        busy 9 &
        TMPDIR=$PWD/rescued vmprof {options} --pid $! -d 1200ms 2>&1 &
        await out/{awaited}
        {interference}
        wait $! && echo status 0 || echo status $?"
    );
    let output = run(&mut script(&directory, &text));
    (directory, output)
}

#[track_caller]
fn assert_complete(directory: &Native, file: &str, seconds: f64) {
    let report = report_on(&directory.path(file), "");
    assert!(report.capture.finished);
    assert_near("seconds", report.capture.seconds, seconds, 0.1);
    assert_near("rate", report.capture.achieved_rate, 997.0, 50.0);
}

#[test]
fn unlinked_capture_is_written_again() {
    for interference in ["rm out/a", "sleep 0.9; rm out/a", "rm -r out; mkdir out"] {
        let (directory, output) = run_with_interference("record -o out/a", "a", interference);
        assert!(output.contains("out/a was removed") && output.ends_with("status 0\n"), "{output}");
        assert_complete(&directory, "out/a", 1.2);
        assert_eq!(files_in(&directory.path("out")).len(), 1);
    }
}

#[test]
fn file_that_took_output_name_is_not_replaced() {
    let (directory, _) =
        run_with_interference("record -o out/a", "a", "echo other > b; mv b out/a");
    assert_eq!(fs::read(directory.path("out/a")).unwrap(), b"other\n");
    assert_complete(&directory, "out/a.2", 1.2);
}

#[test]
fn series_survives_removal_of_partial_file() {
    let options = "record --every 1s -o 'out/{n}'";
    let (directory, output) = run_with_interference(options, "000001.partial", "rm out/*");
    assert!(output.ends_with("status 0\n"), "{output}");
    assert_complete(&directory, "out/000001", 1.0);
    assert_eq!(files_in(&directory.path("out")).len(), 2);
}

#[test]
fn removed_directory_fails_with_true_cause_and_data_is_rescued() {
    let (directory, output) = run_with_interference("record -o out/a", "a", "rm -r out");
    assert!(
        output.contains("its directory was removed") && output.contains("rescued/a\nstatus 1"),
        "{output}"
    );
    assert_complete(&directory, "rescued/a", 1.2);

    let (directory, output) = run_with_interference("--save out/a -o out/b.json", "a", "rm -r out");
    assert!(output.ends_with("rescued/b.json\nstatus 1\n"), "{output}");
    let report = Report::parse(&fs::read_to_string(directory.path("rescued/b.json")).unwrap());
    assert_eq!(report.samples.total, report_on(&directory.path("rescued/a"), "").samples.total);
}

#[test]
fn damaged_file_is_skipped_and_named_in_merge() {
    let native = Native::build();
    let capture = native.attach("busy", 0.2);
    let mut bytes = fs::read(&capture.file).unwrap();
    bytes[40] ^= 0xff;
    fs::write(native.path("damaged"), bytes).unwrap();
    fs::write(native.path("empty"), "").unwrap();
    let (damaged, empty) = (native.path("damaged"), native.path("empty"));
    let files = [&damaged, &capture.file, &empty, &capture.file];
    let output = vmprof("report --format json").args(files).output().unwrap();
    let report = Report::parse(&String::from_utf8(output.stdout).unwrap());
    assert_eq!(report.samples.total, 2 * capture.report.samples.total);
    for text in [report.notes.concat(), String::from_utf8(output.stderr).unwrap()] {
        assert!(text.contains("/damaged: it is damaged") && text.contains("/empty:"), "{text}");
    }
    assert_refused(vmprof("report").args([&damaged, &empty]), "damaged", "copy it again");
    assert_refused(
        vmprof("report no-such-file").arg(&capture.file),
        "no-such-file",
        "check the path",
    );
}
