//! The example VM, against its own record of what it ran when.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;
use vmprof::profile::{FunctionKind, Profile, Sample};
use vmprof_tests::Workload;

use super::{built, source};
use crate::support::{Capture, Counters, Shapes, assert_near, run, signal, vmprof, wait_until};

/// How far the capture's clock may be from the VM's. A drawing takes about 100 µs.
const CLOCK_MICROS: u64 = 10;

fn tiny_vm(words: &str) -> Command {
    let mut command = Command::new(built("examples/tiny_vm"));
    command.args(words.split_whitespace());
    command
}

/// A line of `scene.tiny`.
struct Line {
    method: String,
    bytecodes: Range<u32>,
    text: String,
}

fn lines() -> BTreeMap<u32, Line> {
    let (mut lines, mut method, mut next) = (BTreeMap::new(), "", 0);
    let text = fs::read_to_string(source("examples/tiny_vm/scene.tiny")).unwrap();
    for (line, number) in text.lines().zip(1..) {
        if let Some(name) = line.strip_prefix("method ") {
            (method, next) = (name, 0);
        } else if !line.is_empty() && !line.starts_with('#') {
            let bytecodes = next..next + 2 * line.split(',').count() as u32;
            next = bytecodes.end;
            lines.insert(
                number,
                Line { method: method.to_owned(), bytecodes, text: line.to_owned() },
            );
        }
    }
    lines
}

/// Whether the guest frames of a sample are what the program does to draw such an object.
fn fits(profile: &Profile, sample: &Sample, lines: &BTreeMap<u32, Line>, drawn: &str) -> bool {
    let (class, style) = drawn.split_once(' ').unwrap();
    let other_style = if style == "filled" { "# outline" } else { "# filled" };
    let mut callee: Option<&str> = None;
    profile.walk(sample.stack).all(|frame| {
        let (scope, function) = (frame.innermost(), &profile.functions[frame.innermost().function]);
        let name = &*function.name;
        let is_expected = match name.split_once('.') {
            Some((owner, "draw")) => owner == class,
            Some((_, "area")) => class == "Group",
            _ => (name != "fib" || class == "Tree") && (name != "PIC area" || class == "Group"),
        };
        if function.kind != FunctionKind::Method {
            return is_expected;
        }
        let call = callee.replace(name).map(|replace| match replace.split_once('.') {
            Some((_, selector)) => format!("send {selector}"),
            None => format!("call {replace}"),
        });
        let Some(position) = scope.position else { return is_expected && call.is_none() };
        let (line, range) = (&lines[&position.line.unwrap()], position.bytecodes.unwrap());
        let instruction =
            || line.text.split(',').nth((range.from.0 - line.bytecodes.start) as usize / 2);
        is_expected
            && line.method == name
            && (line.bytecodes.start <= range.from.0 && range.to.0 <= line.bytecodes.end)
            && !line.text.contains(other_style)
            && call.is_none_or(|call| {
                instruction().is_some_and(|instruction| instruction.contains(&call))
            })
    })
}

fn assert_every_sample_fits(capture: &Capture, record: &Path) {
    let (profile, lines) = (vmprof::profile::file::open(&capture.file).unwrap(), lines());
    let record = fs::read_to_string(record).unwrap();
    let drawings = record.lines().filter_map(|line| line.split_once(' '));
    let drawings: Vec<(u64, _)> =
        drawings.map(|(time, text)| (time.parse().unwrap(), text)).collect();
    let mut unambiguous = 0;
    for sample in &profile.samples {
        let time = profile.start.unix_micros + sample.micros;
        let [first, last] = [time - CLOCK_MICROS, time + CLOCK_MICROS]
            .map(|time| drawings.partition_point(|&(start, _)| start <= time).saturating_sub(1));
        unambiguous += usize::from(first == last);
        let candidates = &drawings[first..=last];
        assert!(
            candidates.iter().any(|(_, drawn)| fits(&profile, sample, &lines, drawn)),
            "at {time}, while drawing {candidates:?}: {:?}",
            Vec::from_iter(
                profile
                    .walk(sample.stack)
                    .map(|frame| frame.innermost())
                    .map(|scope| { (&profile.functions[scope.function].name, scope.position) })
            )
        );
    }
    println!("{} samples fit; {unambiguous} had one drawing to fit", profile.samples.len());
    assert!(unambiguous * 2 > profile.samples.len());
}

fn start_recording(words: &str) -> (TempDir, PathBuf, Workload) {
    let directory = TempDir::new().unwrap();
    let record = directory.path().join("record");
    let workload = Workload::start(tiny_vm(words).arg("--record").arg(&record)).unwrap();
    (directory, record, workload)
}

#[test]
fn a_thousand_compactions_a_second_leave_every_name_and_range_right() {
    let (_directory, record, mut workload) = start_recording("60 --compactions 1000");
    let arguments = format!("--pid {} -d 4s -F 4999", workload.pid());
    let capture = Capture::record(|command| run(command.args(arguments.split(' '))));
    workload.measurements().unwrap();
    assert_every_sample_fits(&capture, &record);

    let report = &capture.report;
    println!("{:.3}% named, {:.3}% whole", report.percent_symbolized(), capture.percent_complete());
    assert!(
        report.samples.total > 3000 && report.percent_symbolized() >= 99.9,
        "{}",
        capture.text()
    );
    assert!(capture.percent_complete() >= 99.9, "{}", capture.text());
    let rate = report.counter("compactions").value as f64 / report.capture.seconds;
    assert_near("compactions a second", rate, 1000.0, 100.0);
    let tiers = ["interpreter", "baseline", "optimized", "pic"];
    assert!(
        tiers.iter().all(|&tier| report.activities.contains_key(tier)),
        "{:?}",
        report.activities
    );
    assert!(
        report.sites.iter().any(|site| site.method == "Group.draw" && site.state == "polymorphic")
    );
    assert_eq!(
        capture.bytecodes("fib")[..2],
        [(0, "load 0".to_owned()), (2, "push 254".to_owned())]
    );
}

#[test]
fn falling_behind_counts_as_code_moved_and_mends_itself() {
    let (_directory, record, mut workload) =
        start_recording("60 --compactions 1000 --log-bytes 131072");
    let capture = Capture::record(|command| {
        let file = PathBuf::from(command.get_args().last().unwrap());
        let mut child = command.args(["--pid", &workload.pid().to_string()]).spawn().unwrap();
        wait_until(|| file.exists());
        for (millis, next) in [(200, Signal::STOP), (800, Signal::CONT), (1000, Signal::INT)] {
            std::thread::sleep(Duration::from_millis(millis));
            signal(&child, next);
        }
        assert!(child.wait().unwrap().success());
        String::new()
    });
    workload.measurements().unwrap();
    assert_every_sample_fits(&capture, &record);
    assert!(capture.report.samples.missed["code moved"] > 50, "{}", capture.text());

    let profile = vmprof::profile::file::open(&capture.file).unwrap();
    let last = &profile.samples[profile.samples.len() - 100..];
    let leaves = last.iter().filter_map(|sample| profile.walk(sample.stack).next());
    assert!(
        leaves
            .filter(
                |frame| profile.functions[frame.innermost().function].kind == FunctionKind::Unknown
            )
            .count()
            <= 1
    );
}

#[test]
fn a_launched_and_stripped_vm_that_only_interprets_shows_methods_and_opcodes() {
    let directory = TempDir::new().unwrap();
    let (program, record) = (directory.path().join("renamed"), directory.path().join("record"));
    run(Command::new("strip").arg(built("examples/tiny_vm")).arg("-o").arg(&program));
    let capture = Capture::launch(
        Command::new(program).args(["1.5", "--promote-from-stdin", "--record"]).arg(&record),
    );
    assert_every_sample_fits(&capture, &record);
    let report = &capture.report;
    assert!(report.percent(report.activities["interpreter"]) > 85.0, "{}", capture.text());
    assert!(
        ["fib", "Circle.draw", "Group.draw"]
            .iter()
            .all(|text| report.percent(report.symbol(text).own) > 5.0)
    );
    assert!(
        ["load", "store"]
            .iter()
            .all(|&name| report.opcodes.iter().any(|opcode| opcode.name == name))
    );
}

fn zone(pid: u32) -> Vec<Value> {
    let mut zone: Value =
        serde_json::from_str(&run(&mut vmprof(&format!("zone --format json --pid {pid}"))))
            .unwrap();
    serde_json::from_value(zone["constituents"].take()).unwrap()
}

#[test]
fn a_late_attach_sees_all_living_code_and_the_shapes() {
    let mut workload =
        Workload::start(&mut tiny_vm("60 --compactions 1000 --log-bytes 65536")).unwrap();
    // By then its log has gone round several times.
    wait_until(|| workload.measurements().unwrap()["compactions"] > 1000.0);
    let zone = zone(workload.pid());
    let count = |kind: &str| zone.iter().filter(|value| value["kind"] == kind).count();
    assert_eq!((count("interpreter"), count("stub")), (16, 4));
    // All but `main` are compiled, and one of them may just have been evicted.
    assert!(count("method") >= 9, "{zone:?}");
    let number = |value: &Value| value.as_u64().unwrap();
    assert!(zone.windows(2).all(|values| number(&values[0]["start"]) + number(&values[0]["size"])
        <= number(&values[1]["start"])));
    let cases = zone.iter().filter_map(|value| value["cases"].as_array()).flatten();
    let cases: Vec<_> = cases
        .map(|value| {
            [&value["class"], &value["target"]].map(|other_value| other_value.as_str().unwrap())
        })
        .collect();
    assert!(!cases.is_empty() && cases.iter().all(|[class, target]| target.starts_with(class)));

    let shapes = Shapes::of(&workload, "--top 99");
    let objects = ["Circle", "Square", "Tree", "Group"].map(|name| shapes.named(name).objects);
    assert_eq!((objects, shapes.all.objects), ([1000, 500, 200, 100], 1800));
    let tree = shapes.named("Tree");
    assert_eq!((tree.averages(), tree.bytes / 200), ([[48, 32, 16], [8, 128, 48]], 224));
    let two = Shapes::of(&workload, "--top 2");
    assert_eq!(
        (two.shapes.len(), two.all.bytes, &*two.dead_objects),
        (2, shapes.top.bytes, "up_to_the_vm")
    );
    let text = run(&mut vmprof(&format!("shapes --top 2 --pid {}", workload.pid())));
    assert!(
        ["dead objects", "\ntop 2 ", "\nall 4 "].iter().all(|name| text.contains(name)),
        "{text}"
    );

    let counters = Counters::of(&workload, 300);
    assert!(counters.value("code", "compactions") > 0);
    let has = |kind| counters.counters.iter().any(|counter| counter.kind == kind);
    assert!(has("static") && has("level"));
    assert!(counters.counters.iter().any(|counter| counter.method.is_some() && counter.value > 0));
}

#[test]
fn a_line_of_input_moves_one_method_up_one_tier() {
    let mut command = tiny_vm("20 --promote-from-stdin --compactions 0");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut output = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(output.next().unwrap(), "ready");
    let mut expected = Vec::new();
    for tier in ["baseline", "optimized"] {
        writeln!(child.stdin.as_ref().unwrap(), r#"{{"method":"fib","samples":500}}"#).unwrap();
        assert_eq!(output.next().unwrap(), format!("promoted fib to {tier}"));
        expected.push(format!("\"fib\" \"{tier}\""));
        let methods = zone(child.id()).into_iter().filter(|value| value["kind"] == "method");
        assert_eq!(
            methods.map(|value| format!("{} {}", value["name"], value["tier"])).collect::<Vec<_>>(),
            expected
        );
    }
    child.kill().unwrap();
    child.wait().unwrap();
}
