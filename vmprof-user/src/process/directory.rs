//! A thread's directory in `/proc`, held open.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;

use anyhow::Result;
use procfs::FromRead;
use procfs::process::Stat;
use rustix::fs::{Mode, OFlags};
use vmprof_common::ImageId;

use super::root::LOOK;

/// With the thread's id.
pub(super) struct ProcDirectory(pub OwnedFd, pub u32);

impl ProcDirectory {
    pub fn open(id: u32) -> io::Result<Self> {
        Ok(Self(rustix::fs::open(format!("/proc/{id}"), LOOK, Mode::empty())?, id))
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self(self.0.try_clone()?, self.1))
    }

    pub fn with_directory(&self, name: &str) -> io::Result<OwnedFd> {
        Ok(rustix::fs::openat(&self.0, name, LOOK, Mode::empty())?)
    }

    pub fn has(&self, name: &str) -> bool {
        rustix::fs::statat(&self.0, name, rustix::fs::AtFlags::SYMLINK_NOFOLLOW).is_ok()
    }

    pub fn open_file(&self, name: &str) -> io::Result<File> {
        Ok(rustix::fs::openat(&self.0, name, OFlags::CLOEXEC, Mode::empty())?.into())
    }

    pub fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        self.read_up_to(name, u64::MAX)
    }

    pub fn read_up_to(&self, name: &str, limit: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(4096);
        self.open_file(name)?.take(limit).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Reads the first `limit` bytes of `argv`. It is empty for a process that has exited.
    pub fn read_arguments(&self, limit: u64) -> Option<Vec<String>> {
        let bytes = self.read_up_to("cmdline", limit).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        // A process title is padded with NULs or spaces.
        Some(text.trim_end_matches(['\0', ' ']).split_terminator('\0').map(str::to_owned).collect())
    }

    pub fn list_threads(&self) -> impl Iterator<Item = u32> + use<> {
        let entries = self.open_file("task").ok().and_then(|file| rustix::fs::Dir::new(file).ok());
        let entries = entries.into_iter().flatten().map_while(Result::ok);
        entries.filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok())
    }

    pub fn read_stat(&self) -> Option<Stat> {
        Stat::from_read(self.open_file("stat").ok()?).ok()
    }

    pub fn read_image(&self) -> Option<ImageId> {
        let stat = self.read_stat().filter(|stat| stat.endcode != 0 && stat.startstack != 0)?;
        Some(ImageId { start_stack: stat.startstack, end_code: stat.endcode })
    }
}
