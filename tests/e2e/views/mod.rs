//! The views of a capture.

mod annotate;
mod caveats;
mod diff;
mod exports;
mod filters;
mod html;
mod identity;
mod names;
mod off_cpu;
mod shell;
mod terminal;
mod top;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use serde_json::Value;
use vmprof_tests::{Jdk, Workload};

use crate::support::{Capture, run, vmprof};

fn from_xtask(variable: &str) -> PathBuf {
    let value = std::env::var_os(variable);
    value.unwrap_or_else(|| panic!("{variable} is not set; use `cargo xtask test`")).into()
}

/// Views know no VM, so one JDK is enough.
fn jdk() -> Jdk {
    let homes = from_xtask("VMPROF_TEST_JDKS");
    Jdk::at(&std::env::split_paths(&homes).next().unwrap()).unwrap()
}

/// A JVM from its start, so with every tier and several threads. It is captured only once.
fn shop() -> Capture {
    static FILE: OnceLock<Vec<u8>> = OnceLock::new();
    let bytes = FILE.get_or_init(|| {
        let jdk = jdk();
        // With a large heap, its first seconds would go to page faults.
        let java = jdk.java("-Xmx48m -XX:CompileCommand=dontinline,Shop::* -Dwarmup=-1 Shop");
        let capture = Capture::record(|command| {
            run(command
                .args(["-d", "4500ms", "-F", "3000", "--"])
                .arg(java.get_program())
                .args(java.get_args()))
        });
        fs::read(&capture.file).unwrap()
    });
    capture_of(bytes)
}

fn capture_of(bytes: &[u8]) -> Capture {
    Capture::record(|command| {
        fs::write(command.get_args().last().unwrap(), bytes).unwrap();
        String::new()
    })
}

fn start_java(jdk: &Jdk, words: &str) -> Workload {
    Workload::start(&mut jdk.java(words)).unwrap()
}

/// Writes a report beside the capture, in the format that `name` picks.
fn export(capture: &Capture, name: &str, options: &str) -> PathBuf {
    let path = capture.file.with_file_name(name);
    run(vmprof(&format!("report {options}")).arg(&capture.file).arg("-o").arg(&path));
    path
}

fn json_of(command: &mut Command) -> Value {
    serde_json::from_str(&run(command)).unwrap()
}

/// Runs a script under `tests/viewers`.
fn node(script: &str) -> Command {
    let mut command = Command::new(from_xtask("VMPROF_TEST_VIEWER_NODE"));
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("viewers").join(script));
    command
}

fn pprof(words: &str, file: &Path) -> String {
    let mut command = Command::new(from_xtask("VMPROF_TEST_PPROF"));
    run(command.args(words.split(' ')).args(["-sample_index=samples", "-nodefraction=0"]).arg(file))
}

/// A number as reports print it.
fn number(text: &str) -> u64 {
    text.trim().replace(',', "").parse().unwrap_or_else(|_| panic!("{text:?} is no number"))
}
