//! The end-to-end tests' support, with workloads that were built before the guest booted.

#[allow(dead_code, unused_imports, reason = "the guests need only some of it")]
#[path = "../e2e/support/mod.rs"]
mod shared;

use std::fs;
use std::path::{Path, PathBuf};

pub use shared::*;
use tempfile::TempDir;

pub fn workload(name: &str) -> PathBuf {
    Path::new("/workloads").join(name)
}

/// `xtask/src/guests/image.rs` lists the flags that there are builds for.
pub fn compile(file: &str, flags: &str, output: &Path) {
    fs::copy(workload(&format!("{file}{flags}.built")), output).unwrap();
}

/// Each with its count, the commonest first.
pub fn commonest(capture: &Capture, matches: impl Fn(&[String]) -> bool) -> String {
    let mut stacks: Vec<_> = capture.stacks.iter().filter(|(stack, _)| matches(stack)).collect();
    stacks.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    let lines =
        stacks.iter().take(12).map(|(stack, count)| format!("{count} {}\n", stack.join(";")));
    lines.collect()
}

/// Judged by the C library's known first frames, not by vmprof's own verdict.
fn is_complete(stack: &[String]) -> bool {
    let second = stack.get(1).map_or("", |text| text);
    let is_rooted = matches!(&*stack[0], "_start" | "clone" | "clone3" | "thread_start")
        || second.starts_with("__libc_start_main");
    // A process that is starting or ending has only kernel frames.
    is_rooted && stack[0] != "[truncated]" || stack[0].starts_with("el0t_64")
}

#[track_caller]
pub fn assert_symbolized_and_complete(capture: &Capture) {
    let (report, whole) = (&capture.report, capture.percent(is_complete));
    println!("{:.2}% named, {whole:.2}% whole, {:?}", report.percent_symbolized(), report.samples);
    print!("{}", commonest(capture, |stack| !is_complete(stack)));
    assert!(report.percent_symbolized() > 99.0 && whole > 99.0 && report.samples.lost == 0);
}

pub fn native(flags: &str) -> Native {
    let directory = TempDir::new().unwrap();
    let program = directory.path().join("native");
    compile("c/native.c", flags, &program);
    Native { directory, program }
}
