//! VMs that list their code in a perf map or a jitdump.

pub mod blank_jit;
mod faults;
mod javascriptcore;
#[path = "../../../vmprof-user/src/runtime/jit_symbols/tests/records.rs"]
mod records;
mod writers;

use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

/// A program that xtask installed. The files that it writes where it can choose go into `directory`.
fn installed(program: &str, directory: &TempDir) -> Command {
    let root = std::env::var_os("VMPROF_TEST_WRITERS");
    let root = root.expect("VMPROF_TEST_WRITERS is not set; use `cargo xtask test`");
    let mut command = Command::new(Path::new(&root).join(program));
    command.current_dir(directory).env("PYTHONDONTWRITEBYTECODE", "1");
    command
}

/// Writers leave their files in `/tmp`.
fn remove_lists(pid: u32) {
    for name in [format!("perf-{pid}.map"), format!("jit-{pid}.dump")] {
        let _ = std::fs::remove_file(Path::new("/tmp").join(name));
    }
}
