//! A stand-in for a sampled process.

use tempfile::TempDir;
use vmprof::arch::{Address, Mapping, Register, Registers, StackCopy};
use vmprof::process::{Process, RawSample, Root, maps};

/// Where the seeds put their code.
pub const CODE: Address = Address(0x1000);
const STACK: Address = Address(0x9000);

pub fn process() -> Process {
    Process::open(std::process::id()).unwrap()
}

/// A root with nothing in it, so that no path in an input leads to a real file.
pub fn empty_root() -> (TempDir, Root) {
    let directory = TempDir::new().unwrap();
    let root = Root::open(directory.path()).unwrap();
    (directory, root)
}

pub fn mapping(len: usize, inode: u64, name: &str) -> Mapping {
    let line = format!("{:x}-{:x} r-xp 0 00:00 {inode} {name}", CODE.0, CODE.0 + len as u64);
    maps::parse(line.as_bytes()).next().unwrap()
}

/// All its registers point into `stack`.
pub fn at(pc: Address, time: u64, stack: &[u8]) -> RawSample<'_> {
    let mut registers = Registers::at(pc);
    (0..16).for_each(|number| registers.set(Register(number), Some(STACK + 64)));
    registers.set(Register::SP, Some(STACK + 32));
    let (stack, image) =
        (StackCopy { start: STACK, bytes: stack, segments: &[] }, Default::default());
    RawSample {
        time,
        pid: 1,
        tid: 1,
        comm: b"",
        image,
        executable_pages: 0,
        registers,
        stack,
        captured_words: &[],
        kernel: &[],
    }
}
