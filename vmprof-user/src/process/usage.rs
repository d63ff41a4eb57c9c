//! The kernel's accounts of a process: how long it ran, waited for a CPU, and was throttled.
//!
//! All are nanoseconds since it became a target, and keep their last value once it is gone.

use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};

use super::directory::ProcDirectory;
use super::handle::Process;

pub const CGROUPS: &str = "/sys/fs/cgroup";

/// A count that only rises.
#[derive(Clone, Copy, Default)]
struct CpuTimeCounter {
    first: u64,
    latest: u64,
}

impl CpuTimeCounter {
    fn starting_at(first: u64) -> Self {
        Self { first, latest: first }
    }

    fn update(&mut self, reading: Option<u64>) -> u64 {
        self.latest = self.latest.max(reading.unwrap_or(0));
        self.latest - self.first
    }
}

/// By default, all count from the process's own start.
#[derive(Default)]
pub struct Usage {
    cpu: CpuTimeCounter,
    /// By thread.
    waits: HashMap<u32, CpuTimeCounter>,
    waits_of_ended: u64,
    /// The `cpu.stat` of its cgroup and of each one above, any of which may have a limit.
    cpu_stats: Option<Vec<PathBuf>>,
    throttled: u64,
}

/// The last reading of each `cpu.stat`. Of several processes in a cgroup, the first to read it gets the difference.
#[derive(Default)]
pub struct CgroupThrottleCache(HashMap<PathBuf, u64>);

impl CgroupThrottleCache {
    pub fn evict_removed(&mut self) {
        self.0.retain(|path, _| path.exists());
    }

    fn take(&mut self, cpu_stat: &Path) -> Option<u64> {
        let total = parse_throttled_time(cpu_stat)?;
        Some(total.saturating_sub(self.0.insert(cpu_stat.to_owned(), total)?))
    }
}

impl Usage {
    pub fn from_now(process: &Process) -> Self {
        let leader = &process.leader;
        let wait = |tid| Some((tid, CpuTimeCounter::starting_at(run_queue_wait(leader, tid)?)));
        let waits = leader.list_threads().filter_map(wait).collect();
        Self {
            cpu: CpuTimeCounter::starting_at(get_cpu_clock(process).unwrap_or(0)),
            waits,
            ..Self::default()
        }
    }

    pub fn read_cpu_time(&mut self, process: Option<&Process>) -> u64 {
        self.cpu.update(process.and_then(get_cpu_clock))
    }

    /// With the CPU time of its whole life.
    pub fn end(&mut self, cpu_nanos: u64) {
        self.cpu.update(Some(cpu_nanos));
    }

    pub fn add(&mut self, cpu_nanos: u64) {
        self.cpu.latest += cpu_nanos;
    }

    /// Reads only these threads anew, because each takes a file.
    pub fn run_queue_wait(&mut self, process: &Process, threads: impl Iterator<Item = u32>) -> u64 {
        for tid in threads {
            if let Some(wait) = run_queue_wait(&process.leader, tid) {
                self.waits.entry(tid).or_default().update(Some(wait));
            }
        }
        self.waits_of_ended
            + self.waits.values().map(|counter| counter.latest - counter.first).sum::<u64>()
    }

    pub fn read_total_run_queue_wait(&mut self, process: &Process) -> u64 {
        let threads: HashSet<_> = process.leader.list_threads().collect();
        let ended = self.waits.extract_if(|tid, _| !threads.contains(tid));
        self.waits_of_ended +=
            ended.map(|(_, counter)| counter.latest - counter.first).sum::<u64>();
        self.run_queue_wait(process, threads.into_iter())
    }

    pub fn read_throttled_time(
        &mut self,
        process: &Process,
        throttles: &mut CgroupThrottleCache,
    ) -> u64 {
        let files = || open_cpu_stat_files(&process.leader).unwrap_or_default();
        let times =
            self.cpu_stats.get_or_insert_with(files).iter().map(|path| throttles.take(path));
        self.throttled += times.max().flatten().unwrap_or(0);
        self.throttled
    }
}

/// Unlike `/proc/PID/stat`, it is exact to the nanosecond. It includes threads that have ended.
#[expect(unsafe_code, reason = "rustix has no clock of another process")]
fn get_cpu_clock(process: &Process) -> Option<u64> {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each call writes only to the variable that it is given.
    let was_read = unsafe {
        libc::clock_getcpuclockid(process.pid() as i32, &raw mut clock) == 0
            && libc::clock_gettime(clock, &raw mut time) == 0
    };
    // The clock goes by PID, which may be some other process's by now.
    (was_read && process.leader.has("stat"))
        .then(|| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

fn run_queue_wait(leader: &ProcDirectory, tid: u32) -> Option<u64> {
    let line = leader.read(&format!("task/{tid}/schedstat")).ok()?;
    str::from_utf8(&line).ok()?.split(' ').nth(1)?.parse().ok()
}

fn open_cpu_stat_files(leader: &ProcDirectory) -> Option<Vec<PathBuf>> {
    let listing = leader.read("cgroup").ok()?;
    let listing = String::from_utf8_lossy(&listing);
    let groups = || listing.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
    // Version 1 has a hierarchy for the CPU controller, and version 2 one for all.
    let (controllers, group) = groups()
        .find(|(controllers, _)| controllers.split(',').any(|text| text == "cpu"))
        .or_else(|| groups().find(|(controllers, _)| controllers.is_empty()))?;
    let hierarchy = Path::new(CGROUPS).join(controllers);
    Some(Path::new(group).ancestors().map(|path| hierarchy.join(path).join("cpu.stat")).collect())
}

fn parse_throttled_time(cpu_stat: &Path) -> Option<u64> {
    std::fs::read_to_string(cpu_stat).ok()?.lines().find_map(|line| match line.split_once(' ')? {
        ("throttled_time", nanos) => nanos.parse().ok(),
        ("throttled_usec", micros) => micros.parse::<u64>().ok()?.checked_mul(1000),
        _ => None,
    })
}
