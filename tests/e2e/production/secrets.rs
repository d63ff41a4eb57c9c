//! Arguments and string literals reach no output by default, and output files are private.

use std::fs;
use std::io::Read;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use flate2::read::GzDecoder;
use vmprof_tests::{Workload, source};

use super::{files_in, script, stage};
use crate::hotspot::jdks;
use crate::support::{Capture, run, vmprof};
use crate::v8::nodes;

/// Every other output is derived from the records of the capture.
fn dump_records(capture: &Capture) -> String {
    format!("{:?}", vmprof::profile::file::open(&capture.file).unwrap())
}

fn capture_secrets(options: &[&str]) -> Capture {
    let node = nodes().next().unwrap();
    Capture::record(|command| {
        command.args(options).arg("--").arg(&node.program).args(["--jitless", "--no-warnings"]);
        run(command
            .arg(source("node/secrets.mjs"))
            .args(["--password=SECRET_IN_OPTION", "SECRET_IN_ARGUMENT"]))
    })
}

#[test]
fn node_arguments_and_literals_are_redacted_by_default() {
    let capture = capture_secrets(&[]);
    assert!(!dump_records(&capture).contains("SECRET"));
    let command = &capture.report.capture.processes[0].command;
    assert!(
        command.contains("node --jitless --no-warnings /") && command.ends_with("secrets.mjs …")
    );
    let annotation = run(vmprof("annotate").arg(&capture.file).arg("sign"));
    for expected in
        ["LdaConstant <40 chars>", "GetNamedProperty <13 chars>", "GetNamedProperty length"]
    {
        assert!(annotation.contains(expected), "{annotation}");
    }
    assert!(capture.report.symbol("mix").file.as_ref().unwrap().starts_with("data:<"));

    let pprof = vmprof("report --format pprof").arg(&capture.file).output().unwrap().stdout;
    let mut bytes = Vec::new();
    GzDecoder::new(&pprof[..]).read_to_end(&mut bytes).unwrap();
    let pprof = String::from_utf8_lossy(&bytes);
    assert!(pprof.contains("secrets.mjs …") && !pprof.contains("SECRET"));
}

#[test]
fn each_keep_option_restores_only_its_own_kind() {
    let arguments = ["SECRET_IN_OPTION", "SECRET_IN_ARGUMENT"];
    let literals = ["SECRET_IN_LITERAL", "SECRET_IN_MODULE", "SECRET-IN-KEY"];
    for (option, expected) in [("--keep-args", &arguments[..]), ("--keep-literals", &literals)] {
        let records = dump_records(&capture_secrets(&[option]));
        for secret in arguments.iter().chain(&literals) {
            assert_eq!(records.contains(secret), expected.contains(secret), "{option} {secret}");
        }
    }
}

#[test]
fn java_main_class_is_kept_after_long_class_path() {
    let jdk = jdks().next().unwrap();
    let class_path = format!("{}{}", jdk.classes.path().display(), ":SECRET.jar".repeat(2000));
    let mut java = jdk.tool("java");
    java.args(["-Xmx64m", "-Ddb.password=SECRET", "-cp", &class_path, "Steady"]);
    let workload = Workload::start(&mut java).unwrap();
    let capture = Capture::attach(&workload, 0.3);
    assert!(capture.report.capture.processes[0].command.ends_with("java -Xmx64m Steady …"));
    assert!(!dump_records(&capture).contains("SECRET"));
    assert!(!run(&mut vmprof(&format!("doctor --pid {}", workload.pid()))).contains("SECRET"));
}

#[test]
fn outputs_are_private_and_replacement_never_widens_mode() {
    let directory = stage();
    fs::create_dir(directory.path("out")).unwrap();
    for (name, mode) in [("out/public.json", 0o644), ("out/read-only.vmprof", 0o400)] {
        fs::write(directory.path(name), "earlier").unwrap();
        fs::set_permissions(directory.path(name), fs::Permissions::from_mode(mode)).unwrap();
    }
    run(&mut script(
        &directory,
        "umask 0; cd out
        vmprof --save a.vmprof -o b.html -- true
        vmprof record --every 1s -o 'c-{n}.vmprof' -- true
        vmprof --save read-only.vmprof -o public.json -- true",
    ));
    let files = files_in(&directory.path("out"));
    let modes: Vec<_> = files.iter().map(|file| file.metadata().unwrap().mode() & 0o777).collect();
    assert_eq!(modes, [0o600, 0o600, 0o600, 0o600, 0o400]);
}
