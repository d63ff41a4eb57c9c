//! The maps in which user space and the sampler share their state.

use std::os::fd::AsFd;

use anyhow::{Result, anyhow};
use aya::maps::{HashMap, MapData};
use vmprof_common::{CaptureSpec, MAX_TARGETS, MAX_WAITERS, OffCpuInterval, OffCpuThreadState};
use zerocopy::transmute;

/// As types that aya knows to be plain data.
type CaptureSpecWords = [u64; size_of::<CaptureSpec>() / 8];
type OffCpuStateWords = [u64; size_of::<OffCpuThreadState>() / 8];

pub struct Targets(pub(super) HashMap<MapData, u32, CaptureSpecWords>);

impl Targets {
    pub fn set(&mut self, pid: u32, capture_spec: CaptureSpec) -> Result<()> {
        let words: CaptureSpecWords = transmute!(capture_spec);
        self.0.insert(pid, words, 0).map_err(|_| {
            anyhow!(
                "the sampler has no room for process {pid}; choose at most {MAX_TARGETS} processes"
            )
        })
    }

    pub fn remove(&mut self, pid: u32) {
        // It fails only if the process is not there.
        let _ = self.0.remove(&pid);
    }

    /// With the children that the sampler has added by itself.
    pub fn list_pids(&self) -> Vec<u32> {
        self.0.keys().map_while(Result::ok).take(2 * MAX_TARGETS as usize).collect()
    }

    /// A second handle on the same map.
    pub fn duplicate(&self) -> Result<Self> {
        use aya::maps::IterableMap;
        let descriptor = self.0.map().fd().as_fd().try_clone_to_owned()?;
        Ok(Self(aya::maps::Map::HashMap(MapData::from_fd(descriptor)?).try_into()?))
    }
}

/// The threads whose waits the sampler times.
pub struct OffCpuThreadMap(pub(super) HashMap<MapData, u32, OffCpuStateWords>);

impl OffCpuThreadMap {
    /// `None` once the thread has ended.
    pub fn read_open_interval(&self, waiter: u32) -> Option<OffCpuInterval> {
        let waiter: OffCpuThreadState = transmute!(self.0.get(&waiter, 0).ok()?);
        Some(waiter.wait)
    }

    /// The next sweep then announces every thread that is blocked.
    pub fn clear(&mut self) {
        let keys: Vec<_> = self.0.keys().map_while(Result::ok).take(MAX_WAITERS as usize).collect();
        keys.iter().for_each(|key| _ = self.0.remove(key));
    }
}
