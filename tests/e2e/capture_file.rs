//! What a capture file holds, and what it survives.

use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;
use vmprof::profile::file;

use crate::support::{
    Native, Report, assert_near, bpf_programs_of, run, signal, vmprof, wait_for_cpu_time,
    wait_until,
};

#[test]
fn a_saved_capture_gives_the_same_report_without_the_target_or_its_binary() {
    let (native, elsewhere) = (Native::build(), tempfile::tempdir().unwrap());
    let (workload, file) = (native.start("deep 10"), elsewhere.path().join("saved"));
    let live = run(vmprof(&format!("--pid {} -d 1s --details --save", workload.pid())).arg(&file));
    drop((workload, native));
    assert!(live.contains("mix"));
    assert_eq!(run(vmprof("report --details").arg(&file)), live);
}

#[test]
fn several_captures_are_merged() {
    let native = Native::build();
    let (first, second) = (native.attach("busy", 0.4), native.attach("deep 3", 0.6));
    let merged =
        Report::parse(&run(vmprof("report --format json").args([&first.file, &second.file])));
    assert_eq!(merged.samples.total, first.report.samples.total + second.report.samples.total);
    assert_eq!(
        merged.symbol("mix").own,
        first.report.symbol("mix").own + second.report.symbol("mix").own
    );
    assert_near("seconds", merged.capture.seconds, 1.0, 0.1);
}

#[test]
fn a_killed_vmprof_leaves_a_file_that_opens_and_nothing_in_the_kernel() {
    let native = Native::build();
    let (workload, file) = (native.start("busy"), native.path("killed"));
    let mut child =
        vmprof(&format!("record --pid {} -o", workload.pid())).arg(&file).spawn().unwrap();
    wait_until(|| file.exists());
    let ids = bpf_programs_of(&child);
    let is_loaded = || {
        aya::programs::loaded_programs()
            .flatten()
            .any(|program_info| ids.contains(&program_info.id()))
    };
    assert!(is_loaded());
    wait_for_cpu_time(workload.pid(), Duration::from_millis(2600));
    signal(&child, Signal::KILL);
    child.wait().unwrap();

    wait_until(|| !is_loaded());
    let report = Report::parse(&run(vmprof("report --format json").arg(&file)));
    assert!(!report.capture.finished && report.capture.seconds > 1.6, "{:?}", report.capture);
    assert!(report.symbol("mix").own > 1400);
}

#[test]
fn it_holds_times_and_hot_machine_code_but_no_stack_bytes() {
    let native = Native::build();
    let capture = native.attach("secret", 1.0);
    let profile = file::open(&capture.file).unwrap();
    let micros = |sample: Option<&vmprof::profile::Sample>| sample.unwrap().micros as f64;
    assert_near(
        "span of the samples",
        micros(profile.samples.last()) - micros(profile.samples.first()),
        1e6,
        5e4,
    );

    let is_spin = |code| profile.functions[profile.codes[code].function].name == "spin";
    let (_, kept) = profile.machine_codes.iter().find(|(code, _)| is_spin(*code)).unwrap();
    let listing = run(Command::new("objdump")
        .args(["--disassemble=spin", "--insn-width=15"])
        .arg(&native.program));
    let hex =
        listing.lines().filter_map(|line| line.split('\t').nth(1)).flat_map(str::split_whitespace);
    assert_eq!(*kept, hex.map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect::<Vec<_>>());

    let password: Vec<u8> = (0..8).map(|index| b'A' + index * 7 % 26).collect();
    let everything = format!("{profile:?}");
    assert!(!everything.contains(str::from_utf8(&password).unwrap()));
    assert!(!everything.contains(format!("{password:?}").trim_matches(['[', ']'])));
}
