//! Filters, and formats by the name of the output.

use std::fs;

use super::{export, shop};
use crate::support::{Capture, Report, assert_near, run, vmprof};

fn filtered(capture: &Capture, options: &str) -> Report {
    Report::parse(&run(vmprof(&format!("report --format json {options}")).arg(&capture.file)))
}

#[test]
fn filters_keep_exactly_the_samples_that_pass() {
    let capture = shop();
    let (all, total) = (&capture.report, |options| filtered(&capture, options).samples.total);
    let main = all.threads.iter().find(|thread| thread.name == "main").unwrap();
    assert_eq!(total("--thread ^main$"), main.samples);
    let has = |stack: &[String], part| stack.iter().any(|name| name.contains(part));
    assert_eq!(total("--match Shop$Book"), capture.count(|stack| has(stack, "Shop$Book")));
    assert_eq!(
        total(r"--match Shop\.(total|weigh) --exclude table"),
        capture.count(|capture| (has(capture, "Shop.total") || has(capture, "Shop.weigh"))
            && !has(capture, "table"))
    );

    let parts = ["--to 1s", "--from 1s --to 2s", "--from 2s"].map(|text| filtered(&capture, text));
    assert_eq!(parts.iter().map(|part| part.samples.total).sum::<u64>(), all.samples.total);
    assert_eq!(parts[1].capture.seconds, 1.0);
    let cpu = parts.iter().map(|part| part.capture.cpu_seconds).sum();
    assert_near("CPU time", cpu, all.capture.cpu_seconds, 0.001);
}

#[test]
fn a_filter_that_leaves_nothing_is_refused() {
    let capture = shop();
    for (options, cause) in [
        ("--thread nobody", "no thread matches"),
        ("--from 1m", "no sample was taken in that time"),
        ("--from 2s --to 1s", "--from is not before --to"),
        ("--match no.such.method", "no sample passes"),
    ] {
        let output = vmprof(&format!("report {options}")).arg(&capture.file).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), message.lines().count()), (Some(1), 1), "{message}");
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn the_extension_picks_the_format_unless_one_is_given() {
    let capture = shop();
    for (name, format) in [
        ("a.txt", "text"),
        ("a.JSON", "json"),
        ("a.folded", "folded"),
        ("a.html", "html"),
        ("a.pprof", "pprof"),
        ("a.firefox.json", "firefox"),
    ] {
        let asked = export(&capture, "b.json", &format!("--format {format}"));
        assert!(
            fs::read(export(&capture, name, "")).unwrap() == fs::read(asked).unwrap(),
            "{name}"
        );
    }
    let picture = capture.file.with_file_name("flame.svg");
    let output = vmprof("report").arg(&capture.file).arg("-o").arg(&picture).output().unwrap();
    assert!(String::from_utf8(output.stderr).unwrap().contains("writes no .svg file"));
    assert!(!picture.exists());
}
