//! Runs a program, and says what it cost.
#![expect(unsafe_code, reason = "system calls that have no safe wrapper")]

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal};

const RING_MAP: u64 = 27;

#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub cpu_seconds: f64,
    pub megabytes: f64,
}

impl Cost {
    pub fn then(self, next: Self) -> Self {
        Self {
            cpu_seconds: self.cpu_seconds + next.cpu_seconds,
            megabytes: self.megabytes.max(next.megabytes),
        }
    }
}

pub struct Metered {
    child: Child,
    line: String,
    complaints: fs::File,
}

impl Metered {
    pub fn start(command: &mut Command, directory: &Path) -> Result<Self> {
        // A child starts with the peak memory of its parent.
        fs::write("/proc/self/clear_refs", "5")?;
        let (line, complaints) = (format!("{command:?}"), tempfile::tempfile()?);
        command.current_dir(directory).stdout(Stdio::null()).stderr(complaints.try_clone()?);
        let child = command.spawn().with_context(|| format!("cannot run {line}"))?;
        Ok(Self { child, line, complaints })
    }

    pub fn interrupt(self) -> Result<Cost> {
        let maps = self.unmapped_bpf_bytes()? as f64 / 1e6;
        rustix::process::kill_process(Pid::from_child(&self.child), Signal::INT)?;
        self.wait().map(|cost| Cost { megabytes: cost.megabytes + maps, ..cost })
    }

    pub fn wait(mut self) -> Result<Cost> {
        let mut status = -1;
        // SAFETY: all zeroes are a valid `rusage`, and both pointers outlive the call.
        let usage = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::wait4(self.child.id() as i32, &raw mut status, 0, &raw mut usage);
            usage
        };
        std::io::Seek::rewind(&mut self.complaints)?;
        // perf ends itself with the signal that stopped it.
        ensure!(
            status == 0 || status == libc::SIGINT,
            "{} failed: {}",
            self.line,
            std::io::read_to_string(self.complaints)?
        );
        let times = [usage.ru_utime, usage.ru_stime];
        Ok(Cost {
            cpu_seconds: times
                .iter()
                .map(|timeval| timeval.tv_sec as f64 + timeval.tv_usec as f64 / 1e6)
                .sum(),
            megabytes: usage.ru_maxrss as f64 * 1024.0 / 1e6,
        })
    }

    /// So far: that of all its threads, and that of the busiest one.
    pub fn cpu_seconds(&self) -> Result<[f64; 2]> {
        let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
        // SAFETY: each call writes only to the variable that it is given.
        let was_read = unsafe {
            libc::clock_getcpuclockid(self.child.id() as i32, &raw mut clock) == 0
                && libc::clock_gettime(clock, &raw mut time) == 0
        };
        ensure!(was_read, "{} has ended", self.line);
        let threads = fs::read_dir(format!("/proc/{}/task", self.child.id()))?.flatten();
        let nanos = threads.filter_map(|thread| {
            let line = fs::read_to_string(thread.path().join("schedstat")).ok()?;
            line.split(' ').next()?.parse::<u64>().ok()
        });
        let all = time.tv_sec as f64 + time.tv_nsec as f64 / 1e9;
        Ok([all, nanos.max().unwrap_or(0) as f64 / 1e9])
    }

    /// Rings are left out: they are mapped, and so are in the resident size, in fact twice.
    fn unmapped_bpf_bytes(&self) -> Result<u64> {
        let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", self.child.id()))?.flatten();
        let maps = descriptors.filter_map(|descriptor| {
            let text = fs::read_to_string(descriptor.path()).ok()?;
            let number =
                |name| text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok());
            (number("map_type:")? != RING_MAP).then_some((number("map_id:")?, number("memlock:")?))
        });
        Ok(maps.collect::<BTreeMap<u64, u64>>().values().sum())
    }
}

pub fn cost_of(mut steps: Vec<Command>, directory: &Path) -> Result<Cost> {
    let add = |sum: Cost, step| Ok(sum.then(Metered::start(step, directory)?.wait()?));
    steps.iter_mut().try_fold(Cost::default(), add)
}
