//! Every format tells the same functions apart.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use super::{export, json_of, pprof};
use crate::support::{Capture, run, vmprof};
use crate::v8::nodes;

#[test]
fn javascript_functions_with_one_name_are_distinct_in_every_format() {
    let directory = tempfile::tempdir().unwrap();
    let module = "module.exports = function handle(n) { let h = 0; while (n--) h = h * 31 + n | 0; return h }";
    for package in ["first", "second"] {
        fs::create_dir(directory.path().join(package)).unwrap();
        fs::write(directory.path().join(package).join("index.js"), module).unwrap();
    }
    let main = "const handlers = [require('./first'), require('./second'), function handle(n) { while (n--); }];
        while (process.cpuUsage().user < 5e5) for (const handler of handlers) handler(1e5);";
    fs::write(directory.path().join("main.js"), main).unwrap();
    let mut node = Command::new(nodes().next().unwrap().program);
    let capture = Capture::launch(
        node.args(["--jitless", "--no-warnings"]).arg(directory.path().join("main.js")),
    );

    let frames = capture.stacks.iter().flat_map(|(stack, _)| stack);
    let names: BTreeSet<_> = frames.filter(|frame| frame.starts_with("handle ")).collect();
    assert_eq!(names.len(), 3, "{names:?}");
    let table = pprof("-top", &export(&capture, "a.pb.gz", ""));
    let firefox = json_of(vmprof("report --format firefox").arg(&capture.file));
    for name in names {
        assert!(table.contains(name), "{name}: {table}");
        assert!(
            firefox["shared"]["stringArray"].as_array().unwrap().contains(&name.clone().into())
        );
        assert!(
            run(vmprof("annotate").arg(&capture.file).arg(name)).starts_with("Function  handle ")
        );
    }
}

#[test]
fn go_functions_keep_their_package() {
    let directory = tempfile::tempdir().unwrap();
    let program = directory.path().join("shares");
    let go = super::from_xtask("VMPROF_TEST_GO");
    run(Command::new(go)
        .args(["build", "-o"])
        .arg(&program)
        .arg(vmprof_tests::source("go/shares.go")));
    let report = Capture::launch(&Command::new(program)).report;
    let [heavy, light] =
        ["main.(*counter).runHeavy", "main.runLight"].map(|name| report.symbol(name).own);
    crate::support::assert_near("heavy", 100.0 * heavy as f64 / (heavy + light) as f64, 75.0, 10.0);
}
