//! Lists that are reused, messy, huge, late or someone else's.

use std::fs;
use std::os::unix::fs::{chown, symlink};
use std::process::Command;
use std::time::{Duration, SystemTime};

use vmprof::process::monotonic_nanos;

use super::blank_jit::{BlankJit, append, capture};
use super::records;
use crate::support::{Capture, assert_near, read_proc_field, run};

/// Each function ran for so many milliseconds of CPU time, under `main`.
fn assert_times(capture: &Capture, functions: &[(&str, f64)]) {
    for &(name, millis) in functions {
        let total = capture.report.symbol(name).total;
        assert_near(name, total as f64, millis, 15.0 + millis / 10.0);
        let whole = capture
            .count(|capture| capture.windows(3).any(|values| values == ["main", "run", name]));
        assert!(whole * 100 >= total * 99, "{whole} of {total} stacks are whole");
    }
}

fn approximate_samples(capture: &Capture, name: &str) -> u64 {
    capture
        .report
        .symbol(name)
        .ranges
        .iter()
        .filter(|range| !range.exact)
        .map(|range| range.samples)
        .sum()
}

#[test]
fn two_functions_at_one_address_keep_their_own_samples() {
    for is_timed in [true, false] {
        let mut jit = BlankJit::start();
        let dump = is_timed.then(|| jit.start_dump(0));
        let functions = [("first", 200.0), ("second", 400.0), ("elsewhere", 100.0)];
        let capture = capture(&[jit.pid], |_| {
            for ((name, millis), slot) in functions.into_iter().zip([0, 0, 1]) {
                match &dump {
                    Some(dump) => append(dump, &jit.load(monotonic_nanos(), slot, name)),
                    None => jit.list(jit.line(slot, name)),
                }
                jit.run(slot, millis as u32);
            }
        });
        assert_times(&capture, &functions);
        for (name, is_reused) in [("first", true), ("second", true), ("elsewhere", false)] {
            let expected = if is_reused && !is_timed { capture.report.symbol(name).own } else { 0 };
            assert_eq!(approximate_samples(&capture, name), expected, "{name}");
        }
        assert_eq!(
            capture.get_normalized_text().contains("names there are approximate"),
            !is_timed
        );
    }
}

#[test]
fn every_good_line_of_a_messy_map_is_used_even_if_it_comes_late() {
    let mut jit = BlankJit::start();
    let [a, b, c, d] = [0, 1, 2, 3].map(|slot| jit.slot(slot));
    jit.list(format!("\u{feff}0x{a:x} 0x40 a name with spaces\n{a:x} 0 empty\n{b:x} 40 bad "));
    jit.list(b"\xff\n");
    jit.list(format!("{a:x} ffffffffffffffff wraps\nnonsense\n{c:x} 40 half"));
    let capture = capture(&[jit.pid], |_| {
        (0..5).for_each(|slot| jit.run(slot, 100));
        jit.list(format!("-written\n{d:x} 40 no newline"));
    });
    let names =
        ["a name with spaces", "bad \u{fffd}", "half-written", "no newline", "[unknown code]"];
    assert_times(&capture, &names.map(|name| (name, 100.0)));
    assert!(
        capture.get_normalized_text().contains("no name; its perf map leaves that out"),
        "{}",
        capture.text()
    );
}

#[test]
fn a_map_that_grows_by_millions_of_lines_is_read_once_in_flat_memory() {
    const LINES: u64 = 100_000;
    let mut jit = BlankJit::start();
    let (mut written, mut figures) = (0, Vec::new());
    let capture = capture(&[jit.pid], |vmprof| {
        for round in 0..20 {
            // Half are at addresses that are reused, and half in memory that is gone.
            let line = |index: u64| match index % 2 {
                0 => jit.line(1 + index / 2 % 200, &format!("reused_{index}")),
                _ => format!("{:x} 40 unmapped_{index}\n", 0x1000_0000 + index * 64),
            };
            let lines: String = (round * LINES..(round + 1) * LINES).map(line).collect();
            written += lines.len() as u64;
            jit.list(lines + &jit.line(0, "steady"));
            jit.run(0, 60);
            figures.push((
                written,
                read_proc_field(vmprof, "io", "rchar:"),
                read_proc_field(vmprof, "status", "VmRSS:"),
            ));
        }
    });
    assert_times(&capture, &[("steady", 1200.0)]);
    let ((early, early_read, early_kib), (late, late_read, late_kib)) = (figures[5], figures[19]);
    println!(
        "{early_kib} KiB, then {late_kib}; read {} of {}",
        late_read - early_read,
        late - early
    );
    assert!(late_kib < early_kib + 16_384 && late_read - early_read < late * 11 / 10);
}

#[test]
fn a_jitdump_that_appears_200_ms_before_the_exit_gives_lines_moves_stacks_and_code() {
    let mut jit = BlankJit::start();
    let capture = capture(&[jit.pid], |_| {
        jit.run(9, 300);
        let dump = jit.start_dump(0);
        let (opaque, from, to) = (jit.slot(255), jit.slot(0), jit.slot(1));
        let records = [
            records::lines(opaque, &[(0, 11, "a.my"), (4, 12, "a.my"), (9, 13, "a.my")]),
            records::unwind(),
            jit.load(monotonic_nanos(), 255, "opaque"),
            jit.load(monotonic_nanos(), 0, "mover"),
            records::moved(monotonic_nanos(), from, to, 23),
        ];
        append(&dump, &records.concat());
        jit.run(255, 100);
        jit.run(1, 100);
        jit.exit();
    });
    assert_times(&capture, &[("opaque", 100.0), ("mover", 100.0)]);
    let opaque = capture.report.symbol("opaque");
    assert!(
        opaque.samples_on(&[12]) * 100 > opaque.own * 95 && opaque.file.as_deref() == Some("a.my")
    );
    let profile = vmprof::profile::file::open(&capture.file).unwrap();
    assert!(
        profile.machine_codes.iter().any(|(_, code)| code.starts_with(b"\x48\x83\xec\x18\x48\xff"))
    );
}

#[test]
fn new_jitdump_is_found_at_once_even_if_listing_mappings_is_slow() {
    let mut jit = BlankJit::start();
    jit.obey("fragment 10000");
    let capture = capture(&[jit.pid], |_| {
        jit.run(9, 50);
        let dump = jit.start_dump(0);
        append(&dump, &[records::unwind(), jit.load(monotonic_nanos(), 255, "opaque")].concat());
        jit.run(255, 200);
    });
    assert_times(&capture, &[("opaque", 200.0)]);
}

#[test]
fn jitdump_from_time_namespace_keeps_exact_names() {
    const OFFSET_NANOS: u64 = 100_000 * 1_000_000_000;
    let mut jit = BlankJit::start_with_namespaces(&["--time", "--monotonic=100000"]);
    let dump = jit.start_dump(0);
    let capture = capture(&[jit.pid], |_| {
        for name in ["first", "second"] {
            append(&dump, &jit.load(monotonic_nanos() + OFFSET_NANOS, 0, name));
            jit.run(0, 100);
        }
    });
    assert_times(&capture, &[("first", 100.0), ("second", 100.0)]);
    assert_eq!(["first", "second"].map(|name| approximate_samples(&capture, name)), [0, 0]);
}

#[test]
fn forked_child_inherits_only_code_that_it_shares_with_parent() {
    let mut jit = BlankJit::start();
    jit.list(jit.line(0, "inherited") + &jit.line(1, "parent_only"));
    let capture = capture(&[jit.pid], |_| {
        jit.obey("fork 0 200");
        jit.obey("fork 1 200");
    });
    assert_near("inherited", capture.report.symbol("inherited").total as f64, 200.0, 35.0);
    assert_eq!(approximate_samples(&capture, "inherited"), 0);
    assert_eq!(capture.percent_through(&["parent_only"]), 0.0);
    assert!(capture.report.samples.missed["unknown code"] > 150);
}

#[test]
fn odd_stamps_disorder_an_unknown_record_and_a_cut_off_end_still_give_names() {
    for (flags, base) in [(1, 7_000), (0, u64::MAX / 2), (0, monotonic_nanos())] {
        let mut jit = BlankJit::start();
        let cut = jit.load(base + 3, 2, "cut");
        let records = [
            &jit.load(base + 2, 0, "later")[..],
            &records::record(99, 0, &[7; 13]),
            &jit.load(base + 1, 1, "earlier"),
            &cut[..cut.len() - 20],
        ];
        append(&jit.start_dump(flags), &records.concat());
        let capture = capture(&[jit.pid], |_| (0..3).for_each(|slot| jit.run(slot, 60)));
        assert_times(&capture, &["later", "earlier", "cut"].map(|name| (name, 60.0)));
    }
}

#[test]
fn two_containers_whose_processes_are_both_number_one_get_their_own_names() {
    let mut jits = [BlankJit::start(), BlankJit::start()];
    jits.iter().zip(["left", "right"]).for_each(|(jit, name)| jit.list(jit.line(0, name)));
    let capture = capture(&jits.each_ref().map(|jit| jit.pid), |_| {
        jits.iter_mut().zip([100, 200]).for_each(|(jit, millis)| jit.run(0, millis));
    });
    assert_times(&capture, &[("left", 100.0), ("right", 200.0)]);
}

#[test]
fn a_map_that_is_not_the_targets_own_is_not_read() {
    let outside = tempfile::tempdir_in("/tmp").unwrap();
    for case in ["fifo", "link", "other user", "stale"] {
        let mut jit = BlankJit::start();
        let (path, line, secret) =
            (jit.map_path(), jit.line(0, "SECRET"), outside.path().join("map"));
        match case {
            "fifo" => _ = run(Command::new("mkfifo").arg(&path)),
            "link" => fs::write(&secret, line).and_then(|()| symlink(&secret, &path)).unwrap(),
            "other user" => {
                fs::write(&path, line).and_then(|()| chown(&path, Some(4321), None)).unwrap()
            }
            _ => {
                jit.list(line);
                let earlier = SystemTime::now() - Duration::from_secs(60);
                fs::File::open(&path).and_then(|file| file.set_modified(earlier)).unwrap();
            }
        }
        let capture = capture(&[jit.pid], |_| jit.run(0, 60));
        let text = capture.get_normalized_text();
        assert!(capture.report.samples.missed["unknown code"] > 40, "{case}: {text}");
        assert!(
            !text.contains("SECRET") && text.contains("JIT code with no name"),
            "{case}: {text}"
        );
        assert_eq!(text.contains("belongs to another user"), case == "other user");
    }
}
