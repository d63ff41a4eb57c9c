//! The C example, and a writer that has only the specification and breaks it.

use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;
use vmprof_tests::Workload;

use super::{built, source};
use crate::support::{Capture, compile, run, vmprof, wait_until};

#[test]
fn the_c_example_shows_its_interpreted_and_compiled_methods() {
    let directory = TempDir::new().unwrap();
    let program = directory.path().join("stack_vm");
    run(Command::new("cc")
        .args("-O2 -Wall -Wextra -Werror -I".split(' '))
        .args([source("include"), source("examples/stack_vm.c"), built("libvmprof_export.a")])
        .args(["-Wl,--gc-sections", "-o"])
        .arg(&program));
    let capture = Capture::launch(Command::new(&program).arg("1.5"));
    let report = &capture.report;
    assert_eq!(report.capture.processes[0].runtime, "export");
    assert!(
        report.percent_symbolized() > 99.0 && capture.percent_complete() > 99.0,
        "{}",
        capture.text()
    );

    let (fib, scramble) = (report.symbol("fib"), report.symbol("scramble"));
    assert!(report.percent(fib.own) > 30.0 && fib.tiers["interpreter"] == fib.own);
    assert!((1..=4).all(|line| fib.samples_on(&[line]) > 0), "{fib:?}");
    assert!(report.percent(scramble.own) > 5.0 && scramble.tiers["compiled"] == scramble.own);
    assert!(scramble.samples_on(&[8]) * 100 >= scramble.own * 98, "{scramble:?}");
    // `frame` calls it from its third instruction, and nothing else does.
    let call = report.symbol("frame").ranges.iter().find(|range| range.from == Some(4)).unwrap();
    assert_eq!(call.total - call.samples, scramble.total);
    assert!(capture.percent_through(&["main", "frame", "fib", "fib", "fib", "fib"]) > 25.0);
    assert!(
        report.opcodes.iter().any(|opcode| opcode.name == "skip_if_below" && opcode.samples > 0)
    );
    assert!(report.counter("calls").value > 100_000);
}

fn raw_writer(mode: &str) -> (TempDir, Workload) {
    let directory = TempDir::new().unwrap();
    let program: PathBuf = directory.path().join("raw_export");
    compile("c/raw_export.c", "", &program);
    (directory, Workload::start(Command::new(program).arg(mode)).unwrap())
}

fn warnings(capture: &Capture) -> usize {
    capture.get_normalized_text().matches("Process ").count()
}

#[test]
fn the_specification_is_enough_to_write_it() {
    let (_directory, mut workload) = raw_writer("sound");
    let (capture, _) = Capture::during(&mut workload);
    assert!(capture.percent_through(&["main", "countdown"]) > 95.0, "{}", capture.text());
    assert!(capture.percent_complete() > 99.0 && warnings(&capture) == 0);
}

#[test]
fn garbage_costs_a_warning_and_the_names_after_it() {
    let (_directory, mut workload) = raw_writer("garbage");
    let (capture, _) = Capture::during(&mut workload);
    let report = &capture.report;
    assert!(
        capture.get_normalized_text().contains("its export held garbage")
            && warnings(&capture) == 1
    );
    assert!(
        report.symbol("countdown").own > 100 && report.samples.missed["unreadable VM data"] > 200
    );
    assert_eq!(report.symbols.iter().filter(|symbol| symbol.section == "generated").count(), 1);
}

#[test]
fn dying_in_the_middle_of_an_update_costs_a_warning() {
    let (_directory, mut workload) = raw_writer("dies");
    let capture = Capture::record(|command| {
        let file = PathBuf::from(command.get_args().last().unwrap());
        let mut child = command.args(["--pid", &workload.pid().to_string()]).spawn().unwrap();
        wait_until(|| file.exists());
        assert!(workload.measurements().is_err() && child.wait().unwrap().success());
        String::new()
    });
    let report = &capture.report;
    assert!(
        capture.get_normalized_text().contains("ended while it was moving code")
            && warnings(&capture) == 1
    );
    assert!(report.capture.finished && report.symbol("countdown").own > 100);
    assert!(report.samples.missed["code moved"] > 100);
}

#[test]
fn an_unreadable_header_is_explained() {
    for (mode, cause) in [("future", "its layout is version 2"), ("no-header", "header is garbage")]
    {
        let (_directory, workload) = raw_writer(mode);
        let capture = Capture::attach(&workload, 0.3);
        assert!(
            capture.get_normalized_text().contains(cause) && warnings(&capture) == 1,
            "{}",
            capture.text()
        );
        let zone = vmprof(&format!("zone --pid {}", workload.pid())).output().unwrap();
        assert!(String::from_utf8_lossy(&zone.stderr).contains(cause) && !zone.status.success());
    }
}
