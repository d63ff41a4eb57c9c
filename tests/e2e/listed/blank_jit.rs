//! Drives `blank_jit.c`, for which the tests write the lists.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Lines, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use rustix::process::Signal;
use tempfile::TempDir;

use super::records;
use crate::support::{Capture, compile, signal, wait_until};

pub const SLOT_BYTES: u64 = 64;

/// It is process 1 of its own namespace, and has a private `/tmp`.
pub struct BlankJit {
    pub pid: u32,
    pub directory: TempDir,
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
    code: u64,
}

impl BlankJit {
    pub fn start() -> Self {
        Self::start_with_namespaces(&[])
    }

    /// `options` are further options of `unshare`.
    pub fn start_with_namespaces(options: &[&str]) -> Self {
        let directory = TempDir::new_in("/var/tmp").unwrap();
        let program = directory.path().join("blank_jit");
        compile("c/blank_jit.c", "", &program);
        let mut command = Command::new("unshare");
        command.args(options).args(["--pid", "--kill-child", "--mount", "sh", "-c"]);
        command.arg("mount -t tmpfs tmpfs /tmp && exec $0").arg(program);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap()).lines();
        let code = output.next().unwrap().unwrap().parse().unwrap();
        let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", child.id()));
        Self { pid: children.unwrap().trim().parse().unwrap(), directory, child, output, code }
    }

    pub fn slot(&self, slot: u64) -> u64 {
        self.code + slot * SLOT_BYTES
    }

    pub fn map_path(&self) -> PathBuf {
        format!("/proc/{}/root/tmp/perf-1.map", self.pid).into()
    }

    pub fn line(&self, slot: u64, name: &str) -> String {
        format!("{:x} {SLOT_BYTES:x} {name}\n", self.slot(slot))
    }

    pub fn list(&self, text: impl AsRef<[u8]>) {
        append(&self.map_path(), text.as_ref());
    }

    /// Outside `/tmp`, and under a name of its own.
    pub fn start_dump(&mut self, flags: u64) -> PathBuf {
        let path = self.directory.path().join("code");
        append(&path, &records::header(flags));
        self.obey(&format!("map {}", path.display()));
        path
    }

    /// A record with the slot's real machine code.
    pub fn load(&self, time: u64, slot: u64, name: &str) -> Vec<u8> {
        let (memory, mut code) = (File::open(format!("/proc/{}/mem", self.pid)).unwrap(), [0; 23]);
        std::os::unix::fs::FileExt::read_exact_at(&memory, &mut code, self.slot(slot)).unwrap();
        records::load(time, self.slot(slot), name, &code)
    }

    pub fn run(&mut self, slot: u64, milliseconds: u32) {
        self.obey(&format!("run {slot} {milliseconds}"));
    }

    pub fn obey(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
        assert_eq!(self.output.next().unwrap().unwrap(), "done");
    }

    pub fn exit(&mut self) {
        self.child.stdin.take();
        self.child.wait().unwrap();
    }
}

impl Drop for BlankJit {
    fn drop(&mut self) {
        self.exit();
    }
}

pub fn append(path: &Path, bytes: &[u8]) {
    File::options().create(true).append(true).open(path).unwrap().write_all(bytes).unwrap();
}

/// `work` gets vmprof's own process id.
pub fn capture(pids: &[u32], work: impl FnOnce(u32)) -> Capture {
    let pids = Vec::from_iter(pids.iter().map(u32::to_string)).join(",");
    Capture::record(|command| {
        let file = PathBuf::from(command.get_args().last().unwrap());
        let mut child = command.args(["--pid", &pids]).spawn().unwrap();
        wait_until(|| file.exists());
        work(child.id());
        signal(&child, Signal::INT);
        assert!(child.wait().unwrap().success());
        String::new()
    })
}
