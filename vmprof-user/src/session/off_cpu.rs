//! Joins the sampler's off-CPU intervals with their stacks.

use std::rc::Rc;

use foldhash::HashMap;
use vmprof_common::{OffCpuInterval, WAIT_SITES, WakeupRecord};

use super::process_metadata::ThreadKey;
use crate::bpf::OffCpuThreadMap;
use crate::profile::{Frame, Id};

pub struct UnwoundStack {
    pub thread: ThreadKey,
    /// Leaf first.
    pub frames: Vec<Id<Frame>>,
    pub whole: bool,
}

/// Time that a thread spent blocked.
pub struct OffCpuSample {
    pub pid: u32,
    pub tid: u32,
    pub start: u64,
    pub nanos: u64,
    pub stack: Option<Rc<UnwoundStack>>,
}

/// A wait that has a stack of its own, and whose end has not been seen.
struct OpenInterval {
    since: u64,
    charged_until: u64,
    stack: Rc<UnwoundStack>,
}

#[derive(Default)]
struct BlockedThread {
    pid: u32,
    /// As in the sampler.
    sites: [Option<Rc<UnwoundStack>>; WAIT_SITES],
    open: Option<OpenInterval>,
    /// It is kept a little longer, for the ends of its waits that are still in the ring.
    has_ended: bool,
}

pub struct OffCpuTracker {
    sampler: OffCpuThreadMap,
    waiters: HashMap<u32, BlockedThread>,
}

impl OffCpuTracker {
    pub fn new(sampler: OffCpuThreadMap) -> Self {
        Self { sampler, waiters: HashMap::default() }
    }

    /// Forgets every stack.
    pub fn restart(&mut self) {
        self.waiters.clear();
        self.sampler.clear();
    }

    pub fn begin_interval(&mut self, pid: u32, wait: OffCpuInterval, stack: UnwoundStack) {
        let (waiter, stack) = (self.waiters.entry(wait.waiter).or_default(), Rc::new(stack));
        if let Some(site) = waiter.sites.get_mut(wait.site as usize) {
            *site = Some(stack.clone());
        }
        waiter.open = Some(OpenInterval { since: wait.since, charged_until: wait.since, stack });
        (waiter.pid, waiter.has_ended) = (pid, false);
    }

    pub fn end_interval(
        &mut self,
        &WakeupRecord { stamp, wait, nanos }: &WakeupRecord,
    ) -> OffCpuSample {
        let mut attribution =
            OffCpuSample { pid: stamp.pid, tid: stamp.tid, start: wait.since, nanos, stack: None };
        let Some(waiter) = self.waiters.get_mut(&wait.waiter) else { return attribution };
        match waiter.open.take_if(|open| open.since == wait.since) {
            Some(OpenInterval { charged_until: start, stack, .. }) => {
                (attribution.start, attribution.nanos) = (start, stamp.time.saturating_sub(start));
                attribution.stack = Some(stack);
            }
            None => attribution.stack = waiter.sites.get(wait.site as usize).cloned().flatten(),
        }
        attribution
    }

    /// What the threads that are still blocked have waited up to `time`.
    pub fn flush_open_intervals(&mut self, time: u64) -> Vec<OffCpuSample> {
        let mut attributions = Vec::new();
        self.waiters.retain(|&key, waiter| {
            let current = self.sampler.read_open_interval(key);
            if let Some(open) = &mut waiter.open
                && current.is_some_and(|wait| wait.since == open.since)
                && open.charged_until < time
            {
                let start = std::mem::replace(&mut open.charged_until, time);
                let (pid, tid, stack) = (waiter.pid, open.stack.thread.0, Some(open.stack.clone()));
                attributions.push(OffCpuSample { pid, tid, start, nanos: time - start, stack });
            }
            !(std::mem::replace(&mut waiter.has_ended, current.is_none()) && current.is_none())
        });
        attributions
    }

    pub fn is_ongoing(&self, wait: OffCpuInterval) -> bool {
        self.sampler
            .read_open_interval(wait.waiter)
            .is_some_and(|current| current.since == wait.since)
    }
}
