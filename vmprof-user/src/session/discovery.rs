//! Which processes are targets: those that were named, or those that match as they come and go.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use foldhash::HashSet;

use crate::process::usage::CGROUPS;
use crate::process::{list_pids, monotonic_nanos, read_command, read_parent_pid};
use crate::profile::Pattern;

/// Where a path from `/proc/PID/cgroup` may be: in version 2, beside version 1, or in version 1.
const HIERARCHIES: [&str; 4] = ["", "unified", "systemd", "cpu"];
const MEMBERS: &str = "cgroup.procs";
/// A process can change its title or its cgroup with no `exec`, so all are scanned periodically,
/// for one part in this many of the time.
const SCAN_SHARE: u64 = 1000;
/// Likewise when an `exec` calls for a look at a cgroup.
const HURRIED_SCAN_SHARE: u64 = 50;
const SCAN_NANOS: std::ops::RangeInclusive<u64> = 100_000_000..=5_000_000_000;

pub enum Target {
    Pids(Vec<u32>),
    Name(Pattern),
    Cgroup(PathBuf),
    Command { words: Vec<OsString>, output_to_stderr: bool },
}

enum Criterion {
    Name(Pattern),
    Cgroup(PathBuf),
}

/// Finds the processes that match.
pub struct ProcessMatcher {
    criterion: Criterion,
    /// vmprof and, because their command lines hold the pattern, those that started it.
    excluded_pids: HashSet<u32>,
    found: HashSet<u32>,
    next_scan: u64,
    earliest_scan: u64,
}

impl ProcessMatcher {
    /// `None` for a target that takes no search.
    pub fn new(target: &Target) -> Result<Option<Self>> {
        let own = std::process::id();
        let (criterion, excluded_pids) = match target {
            Target::Name(pattern) => (
                Criterion::Name(pattern.clone()),
                std::iter::successors(Some(own), |&pid| read_parent_pid(pid)).collect(),
            ),
            Target::Cgroup(path) => {
                (Criterion::Cgroup(find_cgroup(path)?), [own].into_iter().collect())
            }
            Target::Pids(_) | Target::Command { .. } => return Ok(None),
        };
        Ok(Some(Self {
            criterion,
            excluded_pids,
            found: HashSet::default(),
            next_scan: 0,
            earliest_scan: 0,
        }))
    }

    /// What is the case while nothing has been found.
    pub fn describe_absence(&self) -> String {
        match &self.criterion {
            Criterion::Name(pattern) => format!("no command line matches {pattern}"),
            Criterion::Cgroup(path) => format!("no process is in {}", path.display()),
        }
    }

    /// Those that are new, some perhaps twice. `untracked_execs` have called `exec` since the last call.
    pub fn poll(&mut self, untracked_execs: Vec<u32>) -> Vec<u32> {
        let (started, is_excluded) =
            (monotonic_nanos(), |pid: &u32| self.excluded_pids.contains(pid));
        let mut new = Vec::new();
        match &self.criterion {
            Criterion::Name(pattern) => {
                new.extend(untracked_execs.into_iter().filter(|untracked_exec| {
                    !is_excluded(untracked_exec) && has_name(*untracked_exec, pattern)
                }))
            }
            Criterion::Cgroup(_) if untracked_execs.is_empty() => {}
            Criterion::Cgroup(_) => self.next_scan = self.next_scan.min(self.earliest_scan),
        }
        if started < self.next_scan {
            return new;
        }
        let matches: Vec<_> = match &self.criterion {
            Criterion::Name(pattern) => list_pids().filter(|&pid| has_name(pid, pattern)).collect(),
            Criterion::Cgroup(path) => list_members(path),
        };
        let cost = monotonic_nanos() - started;
        self.earliest_scan = started + cost * HURRIED_SCAN_SHARE;
        self.next_scan =
            started + (cost * SCAN_SHARE).clamp(*SCAN_NANOS.start(), *SCAN_NANOS.end());
        new.extend(
            matches.iter().filter(|value| !is_excluded(value) && !self.found.contains(value)),
        );
        self.found = matches.into_iter().collect();
        new
    }
}

/// Another vmprof is never meant, though its command line may well hold the pattern.
fn has_name(pid: u32, pattern: &Pattern) -> bool {
    read_command(pid).is_some_and(|command| {
        let program = command.split(' ').next().map(Path::new).and_then(Path::file_name);
        pattern.matches(&command) && program.is_some_and(|name| name != "vmprof")
    })
}

/// By its directory, or by its path as `/proc/PID/cgroup` and systemd give it.
fn find_cgroup(path: &Path) -> Result<PathBuf> {
    let within = path.strip_prefix("/").unwrap_or(path);
    let mounted = HIERARCHIES.map(|hierarchy| Path::new(CGROUPS).join(hierarchy).join(within));
    match [path.to_owned()].into_iter().chain(mounted).find(|path| path.join(MEMBERS).exists()) {
        Some(directory) => Ok(directory),
        None => bail!(
            "there is no cgroup {}; give its directory under {CGROUPS}, or the path in /proc/PID/cgroup",
            path.display()
        ),
    }
}

/// With those of the groups below it. The directory may be gone while its service restarts.
fn list_members(cgroup: &Path) -> Vec<u32> {
    let (mut groups, mut pids) = (vec![cgroup.to_owned()], Vec::new());
    while let Some(group) = groups.pop() {
        let listing = fs::read_to_string(group.join(MEMBERS)).unwrap_or_default();
        // A process outside vmprof's PID namespace is listed as zero.
        pids.extend(
            listing.lines().filter_map(|line| line.parse::<u32>().ok()).filter(|&value| value != 0),
        );
        let entries = fs::read_dir(group).into_iter().flatten().flatten();
        let is_group =
            |entry: &fs::DirEntry| entry.file_type().is_ok_and(|file_type| file_type.is_dir());
        groups.extend(entries.filter(is_group).map(|entry| entry.path()));
    }
    pids
}
