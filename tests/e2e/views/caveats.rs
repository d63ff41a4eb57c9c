//! Dropped samples, approximate positions and a failed command reach every format.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use vmprof::profile::{Id, Position, Record, file};

use super::{export, jdk, json_of, pprof};
use crate::support::{Capture, Native, run, vmprof};

/// Returns a real capture of a failing command, with dropped samples and inexact positions added.
fn create_doubtful_capture() -> Capture {
    let native = Native::build();
    let mut shell = Command::new("sh");
    let capture =
        Capture::launch(shell.args(["-c", "SECONDS=0.2 $0 busy; exit 7"]).arg(&native.program));
    let mut profile = file::open(&capture.file).unwrap();
    profile.progress.lost = profile.samples.len() as u64;
    for index in 0..profile.frames.len() {
        let mut frame = profile.frames[Id::at(index)].clone();
        for scope in &mut frame.scopes {
            scope.position = scope.position.map(|position| Position { exact: false, ..position });
        }
        profile.apply(Record::Renamed(Id::at(index), frame)).unwrap();
    }
    file::write(&profile, File::create(&capture.file).unwrap()).unwrap();
    capture
}

#[test]
fn caveats_are_in_every_format() {
    let capture = create_doubtful_capture();
    let firefox = json_of(vmprof("report --format firefox").arg(&capture.file));
    let folded = vmprof("report --format folded").arg(&capture.file).output().unwrap();
    let diff =
        |format: &str| run(vmprof(&format!("diff --format {format}")).args([&capture.file; 2]));
    for (format, text) in [
        ("pprof", pprof("-comments", &export(&capture, "a.pb.gz", ""))),
        ("firefox", firefox["meta"]["extra"].to_string()),
        ("folded", String::from_utf8(folded.stderr).unwrap()),
        ("diff", diff("text")),
        ("diff as JSON", diff("json")),
    ] {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        for caveat in ["50.00% of the samples were lost", "approximate position", "exit status: 7"]
        {
            assert!(text.contains(caveat), "{format} lacks `{caveat}`: {text}");
        }
    }
}

#[test]
fn header_counts_unresolved_callers() {
    // The time is in the C library, below the stripped program's own frames.
    let capture = Native::build_with("-s").attach("syscalls", 0.3);
    let samples = &json_of(vmprof("report --format json").arg(&capture.file))["samples"];
    assert!(capture.report.percent_symbolized() > 80.0);
    assert_eq!(samples["partly_unresolved"], samples["total"]);
    assert!(capture.get_normalized_text().contains("with an unresolved frame (100.00%)"));
}

#[test]
fn jvm_launched_through_wrapper_has_exact_positions() {
    let (jdk, directory) = (jdk(), tempfile::tempdir().unwrap());
    let wrapper = directory.path().join("start");
    fs::write(&wrapper, "#!/bin/sh\necho \"$JAVA_TOOL_OPTIONS\"\n\"$@\"\n").unwrap();
    fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755)).unwrap();
    for (user_option, is_exact) in [("-Dkept=1", true), ("-XX:-DebugNonSafepoints", false)] {
        let (java, mut command) = (jdk.java("Renamed job-"), Command::new(&wrapper));
        command.env("JAVA_TOOL_OPTIONS", user_option).arg(java.get_program()).args(java.get_args());
        let capture = Capture::launch(&command);
        assert!(capture.output.trim_end().ends_with(user_option));
        let text = capture.get_normalized_text();
        assert_eq!(
            text.contains("vmprof added -XX:+UnlockDiagnosticVMOptions"),
            is_exact,
            "{text}"
        );
        assert_eq!(text.contains("For exact ones, start the JVM"), !is_exact, "{text}");
    }
}
