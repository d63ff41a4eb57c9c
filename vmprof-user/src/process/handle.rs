//! One process, held by descriptors, so that a PID that is used again is never taken for it.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow, bail};
use procfs::FromRead;
use procfs::process::Status;
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags};
use rustix::time::{ClockId, clock_gettime};
use vmprof_common::ImageId;

use super::clock::read_clock_offset;
use super::directory::ProcDirectory;
use super::live_memory::{Bytes, LiveMemory};
use super::maps;
use super::root::{Root, open_regular};
use crate::arch::{Mapping, Memory};

/// A JVM's main class comes after a class path that may be very long.
const MAX_ARGUMENT_BYTES: u64 = 1 << 20;
const TITLE_PREFIX_BYTES: u64 = 256;
const KERNEL_THREAD: u32 = 0x0020_0000;

pub struct Process {
    pid: u32,
    pidfd: OwnedFd,
    pub(super) leader: ProcDirectory,
    /// A thread that still has the address space. The leader has none once it has exited.
    living: RefCell<ProcDirectory>,
}

/// What tells a process's own files from those of others.
#[derive(Clone, Copy)]
pub struct ProcessCredentials {
    /// In its own PID namespace.
    pub namespace_pid: u32,
    /// Its real, effective and saved ids.
    pub users: [u32; 3],
    pub started: SystemTime,
}

impl Process {
    /// A thread's id stands for its process.
    pub fn open(id: u32) -> Result<Self> {
        Self::open_leader_of(id).map_err(|error| explain_error(id, &error))
    }

    /// Like `open`, but refuses a process of which nothing could be read.
    pub fn open_readable(id: u32) -> Result<Self> {
        let process = Self::open(id)?;
        if process.leader.read_stat().is_some_and(|stat| stat.flags & KERNEL_THREAD != 0) {
            bail!("process {id} is a kernel thread; choose a program");
        }
        process.read_image();
        process
            .open_root()
            .and(process.open_memory())
            .map_err(|error| explain_error(id, &error))?;
        Ok(process)
    }

    fn open_leader_of(id: u32) -> io::Result<Self> {
        let status = ProcDirectory::open(id)?.read("status")?;
        let pid = String::from_utf8_lossy(&status)
            .lines()
            .find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok())
            .and_then(Pid::from_raw)
            .ok_or(io::ErrorKind::NotFound)?;
        let pidfd = rustix::process::pidfd_open(pid, PidfdFlags::empty())?;
        let pid = pid.as_raw_pid() as u32;
        let leader = ProcDirectory::open(pid)?;
        Ok(Self { pid, pidfd, living: leader.try_clone()?.into(), leader })
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Readable once all its threads have exited.
    pub fn get_exit_signal(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }

    /// The program that it runs now. `None` between two programs, and once it is gone.
    pub fn read_image(&self) -> Option<ImageId> {
        let known = self.living.borrow().read_image();
        known.or_else(|| {
            // Unlike `task/TID`, `/proc/TID` has `map_files`.
            self.leader.list_threads().find_map(|tid| {
                let thread = ProcDirectory::open(tid).ok()?;
                let image = thread.read_image().filter(|_| self.has_thread(tid))?;
                self.living.replace(thread);
                Some(image)
            })
        })
    }

    pub fn read_credentials(&self) -> Option<ProcessCredentials> {
        let text = self.leader.read("status").ok()?;
        let status = Status::from_read(String::from_utf8_lossy(&text).as_bytes()).ok()?;
        let ticks = self.leader.read_stat()?.starttime as f64 / procfs::ticks_per_second() as f64;
        let uptime = Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?;
        Some(ProcessCredentials {
            namespace_pid: status
                .nspid
                .and_then(|nspid| nspid.last().copied())
                .unwrap_or(status.pid) as u32,
            users: [status.ruid, status.euid, status.suid],
            started: SystemTime::now() - uptime.saturating_sub(Duration::from_secs_f64(ticks)),
        })
    }

    /// Returns a number that differs between processes with this PID, on this or any other machine.
    pub fn read_instance(&self) -> Option<u64> {
        static NAMESPACE_HASH: LazyLock<u32> = LazyLock::new(|| {
            let mut identity = std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
            let namespace = std::fs::metadata("/proc/self/ns/pid").map_or(0, |stat| stat.ino());
            identity.extend(namespace.to_le_bytes());
            crc32fast::hash(&identity)
        });
        Some(u64::from(*NAMESPACE_HASH) << 32 ^ self.leader.read_stat()?.starttime)
    }

    /// Reads the start of `argv`, which is enough to notice a new title.
    pub fn read_title_prefix(&self) -> Option<Vec<String>> {
        self.living.borrow().read_arguments(TITLE_PREFIX_BYTES).filter(|words| !words.is_empty())
    }

    /// Reads `argv`, or returns `None` once the process has exited. It may hold secrets.
    pub fn read_arguments(&self) -> Option<Vec<String>> {
        let arguments = self.living.borrow().read_arguments(MAX_ARGUMENT_BYTES);
        arguments.filter(|arguments| !arguments.is_empty())
    }

    pub fn read_executable(&self) -> Option<String> {
        let path = rustix::fs::readlinkat(&self.living.borrow().0, "exe", Vec::new()).ok()?;
        Some(path.to_string_lossy().trim_end_matches(" (deleted)").to_owned())
    }

    /// Empty if it cannot be read. It holds secrets.
    pub(super) fn read_environment(&self) -> Vec<u8> {
        self.living.borrow().read_up_to("environ", MAX_ARGUMENT_BYTES).unwrap_or_default()
    }

    pub fn has_thread(&self, tid: u32) -> bool {
        self.leader.has(&format!("task/{tid}"))
    }

    /// Returns the nanoseconds by which the process's `CLOCK_MONOTONIC` is ahead of the sample clock.
    pub fn read_clock_offset(&self) -> i64 {
        read_clock_offset(&self.living.borrow())
    }

    pub fn list_children(&self) -> Vec<u32> {
        // The per-thread lists exist only with CONFIG_PROC_CHILDREN.
        if !self.leader.has(&format!("task/{}/children", self.pid)) {
            return list_pids().filter(|&pid| read_parent_pid(pid) == Some(self.pid)).collect();
        }
        let of_thread = |tid| self.leader.read(&format!("task/{tid}/children")).unwrap_or_default();
        let listing: Vec<u8> = self.leader.list_threads().flat_map(of_thread).collect();
        String::from_utf8_lossy(&listing).split(' ').filter_map(|text| text.parse().ok()).collect()
    }

    pub fn is_forbidden(&self) -> bool {
        self.open_root().is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
    }

    pub fn open_memory(&self) -> io::Result<Arc<dyn Memory>> {
        let living = self.living.borrow();
        let maps = living.open_file("maps")?;
        let bytes = match living.open_file("mem") {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                Bytes::Remote(living.1)
            }
            file => Bytes::File(file?),
        };
        Ok(Arc::new(LiveMemory { bytes, maps }))
    }

    pub fn open_root(&self) -> io::Result<Root> {
        self.living.borrow().with_directory("root").map(Root)
    }

    /// In address order. `None` unless it ran `image` all the while.
    pub fn list_mappings(
        &self,
        image: ImageId,
        keep: fn(&Mapping) -> bool,
    ) -> Option<Vec<Mapping>> {
        if self.read_image()? != image {
            return None;
        }
        let living = self.living.borrow();
        let listing = living.read("maps").ok().filter(|_| living.read_image() == Some(image))?;
        Some(maps::parse(&listing).filter(keep).collect())
    }

    /// One look-up, where listing the mappings takes a time that grows with their number. `None` if
    /// it is not allowed: for another user's process it takes CAP_DAC_READ_SEARCH.
    pub fn still_maps(&self, mapping: &Mapping) -> Option<bool> {
        match rustix::fs::readlinkat(
            &self.living.borrow().0,
            format_map_files_path(mapping),
            Vec::new(),
        ) {
            Err(Errno::ACCESS | Errno::PERM) => None,
            name => Some(name.is_ok_and(|name| name.as_bytes() == mapping.name)),
        }
    }

    /// The very file that is mapped, even if it has been deleted or replaced.
    pub fn open_mapped_file(&self, mapping: &Mapping, root: &Root) -> Option<File> {
        let linked =
            |name: &str| self.living.borrow().with_directory(name).and_then(open_regular).ok();
        let is_mapped =
            |file: &File| file.metadata().is_ok_and(|metadata| metadata.ino() == mapping.inode);
        // Following the first link takes CAP_CHECKPOINT_RESTORE, and a process that is still there.
        linked(&format_map_files_path(mapping))
            .or_else(|| root.open_file(mapping.path()).ok().filter(is_mapped))
            .or_else(|| linked("exe").filter(is_mapped))
    }
}

/// Returns the unredacted command line, for a pattern to match.
pub fn read_command(pid: u32) -> Option<String> {
    Some(ProcDirectory::open(pid).ok()?.read_arguments(MAX_ARGUMENT_BYTES)?.join(" "))
}

/// Lists the processes in vmprof's PID namespace.
pub fn list_pids() -> impl Iterator<Item = u32> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn read_parent_pid(pid: u32) -> Option<u32> {
    Some(ProcDirectory::open(pid).ok()?.read_stat()?.ppid as u32)
}

fn format_map_files_path(mapping: &Mapping) -> String {
    format!("map_files/{:x}-{:x}", mapping.range.start.0, mapping.range.end.0)
}

fn explain_error(id: u32, error: &io::Error) -> anyhow::Error {
    let fix = "run vmprof with sudo, or give it CAP_SYS_PTRACE";
    let is_absent =
        error.kind() == io::ErrorKind::NotFound || error.raw_os_error() == Some(libc::ESRCH);
    let pid = i32::try_from(id).ok().and_then(Pid::from_raw);
    let is_hidden = || {
        ProcDirectory::open(id).and_then(|directory| directory.read("status")).is_err()
            && pid.is_some_and(|pid| rustix::process::pidfd_open(pid, PidfdFlags::empty()).is_ok())
    };
    match error.kind() {
        io::ErrorKind::PermissionDenied => anyhow!("no permission to read process {id}; {fix}"),
        _ if is_absent && is_hidden() => anyhow!("/proc hides process {id} (hidepid); {fix}"),
        _ if is_absent => anyhow!("there is no process {id}; find the right id with pgrep or ps"),
        _ if error.raw_os_error() == Some(libc::EMFILE) => {
            anyhow!("no file descriptor is left for process {id}; raise the limit with ulimit -n")
        }
        _ => anyhow!("cannot read process {id}: {error}; check that /proc is mounted"),
    }
}
