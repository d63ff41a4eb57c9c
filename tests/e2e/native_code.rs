//! Names for native code.

use std::fs;
use std::process::Command;

use crate::support::{Capture, Native, compile, lines_marked, run};

#[track_caller]
fn assert_source_is_known(capture: &Capture) {
    let (mix, spin) = (capture.report.symbol("mix"), capture.report.symbol("spin"));
    assert!(capture.percent_through(&["main", "spin", "mix"]) > 95.0);
    assert!(
        capture.report.percent(mix.samples_on(&lines_marked("c/native.c", "/* mixing */"))) > 95.0
    );
    assert!(mix.file.as_ref().unwrap().ends_with("native.c"));
    let call = spin.ranges.iter().max_by_key(|range| range.total).unwrap();
    assert_eq!(call.line, Some(lines_marked("c/native.c", "/* call of mix */")[0]));
}

#[test]
fn dwarf_gives_inlined_frames_and_lines() {
    assert_source_is_known(&Native::build().attach("busy", 0.5));
}

/// Moves the workload's symbols and DWARF to a compressed file beside it.
fn split_debug_file(native: &Native) {
    let objcopy = |words: &str| {
        run(Command::new("objcopy").args(words.split(' ')).current_dir(&native.directory))
    };
    objcopy("--only-keep-debug --compress-debug-sections native native.debug");
    objcopy("--strip-all --add-gnu-debuglink=native.debug native");
}

#[test]
fn a_debug_file_is_found_by_its_link() {
    for build_id in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let native = Native::build_with(build_id);
        split_debug_file(&native);
        assert_source_is_known(&native.attach("busy", 0.5));
    }
}

#[test]
fn the_debug_file_of_another_build_is_not_used() {
    for build_id in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let native = Native::build_with(build_id);
        split_debug_file(&native);
        compile("c/native.c", &format!("{build_id} -Dspin=impostor"), &native.path("native.debug"));
        assert!(native.attach("busy", 0.3).report.symbols[0].name.starts_with("native+0x"));
    }
}

#[test]
fn a_debug_file_is_found_by_its_build_id() {
    // The C library is stripped, and does not export this function.
    assert!(
        Native::build().attach("allocate", 0.5).percent_through(&["allocate", "_int_malloc"]) > 5.0
    );
}

#[test]
fn stripped_code_is_one_row_for_each_function_and_borrows_no_name() {
    // With its other functions exported, there are neighbours whose names it could borrow.
    let native = Native::build_with("-rdynamic");
    let symbols = run(Command::new("nm").arg(&native.program));
    let start = symbols.lines().find_map(|line| line.strip_suffix(" t spin")).unwrap();
    run(Command::new("strip").arg(&native.program));
    let capture = native.attach("busy", 0.5);
    let hottest = &capture.report.symbols[0];
    assert_eq!(
        (&*hottest.name, &*hottest.kind),
        (&*format!("native+0x{}", start.trim_start_matches('0')), "unknown")
    );
    assert!(
        capture.report.percent(hottest.own) > 95.0
            && capture.percent_through(&["_start", "main"]) > 99.0
    );
    assert!(capture.get_normalized_text().contains("install its debug symbols"));
}

#[test]
fn a_replaced_binary_keeps_the_names_of_the_code_that_runs() {
    let native = Native::build();
    let workload = native.start("busy");
    fs::remove_file(&native.program).unwrap();
    compile("c/native.c", "-Dspin=impostor", &native.program);
    assert_source_is_known(&Capture::attach(&workload, 0.5));
}

#[test]
fn the_vdso_is_symbolized_and_unwound() {
    let capture = Native::build().attach("periodic 100 0", 0.5);
    assert!(capture.report.percent_symbolized() > 99.0, "{:?}", capture.report.symbols[0]);
    assert!(capture.percent_through(&["_start", "clock_gettime", "clock_gettime"]) > 50.0);
}

#[test]
fn libraries_that_take_turns_at_one_address_keep_their_own_samples() {
    let native = Native::build();
    let [alpha, omega] = ["alpha", "omega"].map(|name| {
        let library = native.path(&format!("{name}.so"));
        compile("c/plugin.c", &format!("-shared -fPIC -DNAME={name}"), &library);
        library.display().to_string()
    });
    let capture = native.attach(&format!("plugins {alpha} {omega}"), 3.0);
    assert!(capture.percent_through(&["_start", "call_alpha", "alpha"]) > 35.0);
    assert!(capture.percent_through(&["_start", "call_omega", "omega"]) > 35.0);
    assert_eq!(
        capture.percent_through(&["call_alpha", "omega"])
            + capture.percent_through(&["call_omega", "alpha"]),
        0.0
    );
}

#[test]
fn exec_is_followed() {
    // Both programs are loaded at the same address.
    let (first, second) =
        (Native::build_with("-no-pie"), Native::build_with("-no-pie -Drecurse=after_exec"));
    let capture = Capture::launch(
        first.command(&format!("exec {} deep 3", second.program.display())).env("SECONDS", "1"),
    );
    assert!(capture.percent_through(&["_start", "first_part"]) > 25.0);
    assert!(capture.percent_through(&["_start", "after_exec", "spin"]) > 55.0);
    assert_eq!(capture.percent_through(&["recurse"]), 0.0);
}

#[test]
fn a_launched_command_is_sampled_from_its_first_instruction() {
    let native = Native::build();
    let in_loader = (0..3).map(|_| {
        let capture = Capture::record(|command| {
            run(command
                .args(["-F", "20000", "--"])
                .arg(&native.program)
                .arg("busy")
                .env("SECONDS", "0.1"))
        });
        assert_eq!(capture.count(|stack| stack.iter().any(|frame| frame.starts_with("vmprof"))), 0);
        capture.percent_through(&["_dl_start"])
    });
    assert!(in_loader.sum::<f64>() > 0.0);
}
