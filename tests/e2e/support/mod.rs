//! Running vmprof and the native workload.

pub mod fault_injection;
mod inspect;
mod report;
pub mod timed;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

pub use inspect::{Counters, Shapes};
pub use report::{Capture, Report, Site, Symbol};
use rustix::process::{Pid, Signal};
use tempfile::TempDir;
use vmprof_tests::{Workload, output_of, source};

pub fn vmprof_path() -> PathBuf {
    std::env::var_os("VMPROF")
        .expect("VMPROF is not set; run the tests with `cargo xtask test`")
        .into()
}

pub fn vmprof(words: &str) -> Command {
    let mut command = Command::new(vmprof_path());
    command.args(words.split_whitespace());
    command
}

#[track_caller]
pub fn run(command: &mut Command) -> String {
    output_of(command).unwrap()
}

pub fn signal(child: &Child, signal: Signal) {
    rustix::process::kill_process(Pid::from_child(child), signal).unwrap();
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(20);
    while !condition() {
        assert!(Instant::now() < deadline, "waited in vain");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A number in one of a process's files in `/proc`.
pub fn read_proc_field(pid: u32, file: &str, name: &str) -> u64 {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

pub fn bpf_programs_of(child: &Child) -> BTreeSet<u32> {
    let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", child.id())).unwrap();
    let infos: String =
        descriptors.filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok()).collect();
    infos.lines().filter_map(|line| line.strip_prefix("prog_id:")?.trim().parse().ok()).collect()
}

#[track_caller]
pub fn assert_near(what: &str, actual: f64, expected: f64, tolerance: f64) {
    println!("{what}: {actual:.2}, expected {expected:.2}");
    assert!(
        (actual - expected).abs() <= tolerance,
        "{what} is {actual:.2}, not {expected:.2} ± {tolerance}"
    );
}

/// One line with the cause and the fix, exit status 1, and no wait for the capture.
#[track_caller]
pub fn assert_refused(command: &mut Command, cause: &str, fix: &str) {
    let start = Instant::now();
    let output = command.output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), message.lines().count()), (Some(1), 1), "{message}");
    assert!(message.contains(cause) && message.contains(fix), "{message}");
    assert!(output.stdout.is_empty() && start.elapsed() < Duration::from_secs(20));
}

/// The numbers of the lines in a workload's source that contain `mark`.
pub fn lines_marked(file: &str, mark: &str) -> Vec<u32> {
    let text = fs::read_to_string(source(file)).unwrap();
    let lines: Vec<_> = text
        .lines()
        .zip(1..)
        .filter(|(line, _)| line.contains(mark))
        .map(|(_, value)| value)
        .collect();
    assert!(!lines.is_empty(), "{file} has no {mark}");
    lines
}

/// The C workload, optimised and without frame pointers, in a directory of its own.
pub struct Native {
    pub directory: TempDir,
    pub program: PathBuf,
}

impl Native {
    pub fn build() -> Self {
        Self::build_with("")
    }

    pub fn build_with(flags: &str) -> Self {
        Self::compiled("c/native.c", flags)
    }

    /// Another C workload.
    pub fn of(file: &str) -> Self {
        Self::compiled(file, "")
    }

    fn compiled(file: &str, flags: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let program = directory.path().join("native");
        compile(file, flags, &program);
        Self { directory, program }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.args(words.split_whitespace());
        command
    }

    pub fn start(&self, words: &str) -> Workload {
        Workload::start(&mut self.command(words)).unwrap()
    }

    pub fn attach(&self, words: &str, seconds: f64) -> Capture {
        Capture::attach(&self.start(words), seconds)
    }
}

pub fn compile(file: &str, flags: &str, output: &Path) {
    let standard = "-O2 -g -fomit-frame-pointer -pthread -Wall -Wextra -Werror";
    run(Command::new("cc")
        .args(standard.split(' ').chain(flags.split_whitespace()))
        .arg(source(file))
        .arg("-o")
        .arg(output));
}

/// Waits until the main thread of `pid` has run for `duration` more, however busy the machine is.
pub fn wait_for_cpu_time(pid: u32, duration: Duration) {
    let read_cpu_time = || {
        let statistics = std::fs::read_to_string(format!("/proc/{pid}/schedstat")).unwrap();
        Duration::from_nanos(statistics.split(' ').next().unwrap().parse().unwrap())
    };
    let end = read_cpu_time() + duration;
    wait_until(|| read_cpu_time() >= end);
}
