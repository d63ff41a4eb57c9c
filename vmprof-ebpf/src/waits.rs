//! Times every wait of a target's threads, and takes stacks for them within a budget.
//!
//! A stack can be copied only as the thread blocks, when nothing says how long it will wait. Over
//! the budget, a wait gets the stack that was last taken at the same address, and if it turns out
//! long, [`sweep`] has user space read its own.

use aya_ebpf::bindings::{BPF_NOEXIST, BPF_RB_AVAIL_DATA, task_struct};
use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::{HashMap, PerCpuArray};
use aya_ebpf::programs::RawTracePointContext;
use vmprof_common::{
    BlockingSite, DropCounter, OffCpuInterval, OffCpuThreadState, RecordHeader, WAIT_SITES,
    WakeupRecord, kind,
};

use crate::sample::{self, Source};
use crate::task::{self, State, Task, kernel};
use crate::{SAMPLES, count, find_capture_spec, now, opaque, send, setting};

/// A shorter wait is sent by chance, and then stands for this long.
const SHORT_NANOS: u64 = 100_000;
/// For how long a blocking site's stack is reused for later intervals there.
const SITE_NANOS: u64 = 100_000_000;
const NO_SITE: u32 = WAIT_SITES as u32;

/// How often a stack may be taken, and how many at once.
struct Rate {
    nanos_each: u64,
    burst: u64,
}

const OF_THREAD: Rate = Rate { nanos_each: 1_000_000, burst: 32 };
const OF_CPU: Rate = Rate { nanos_each: 250_000, burst: 512 };
/// Cached blocking sites leave some of the CPU's budget to those that are not.
const OF_CPU_AGAIN: Rate = Rate { burst: OF_CPU.burst / 2, ..OF_CPU };

/// Resized by the loader.
#[map]
static WAITERS: HashMap<u32, OffCpuThreadState> = HashMap::with_max_entries(1, 0);
#[map]
static BUDGET: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);
// SAFETY: it is all integers.
static NEW_WAITER: OffCpuThreadState = unsafe { core::mem::zeroed() };

impl Rate {
    /// `budget` is the time at which all that was spent will have been earned.
    #[inline(always)]
    fn spend(&self, budget: &mut u64, time: u64) -> bool {
        let is_allowed = *budget < time + self.nanos_each * self.burst;
        if is_allowed {
            *budget = time.max(*budget) + self.nanos_each;
        }
        is_allowed
    }
}

#[raw_tracepoint]
fn sched_switch(context: RawTracePointContext) -> u32 {
    end_wait(Task(context.arg::<u64>(2) as *mut _));
    if context.arg::<u64>(0) as u8 == 0 {
        let task = Task::current();
        match task.state() {
            State::Blocked => _ = begin_wait(task),
            State::Dead => _ = WAITERS.remove(task.key()),
            State::Runnable => {}
        }
    }
    0
}

#[inline(always)]
fn waiter(key: u32) -> Option<&'static mut OffCpuThreadState> {
    // SAFETY: values stay allocated. Only `sweep` races with the thread, and user space checks it.
    WAITERS.get_ptr_mut(key).map(|waiter| unsafe { &mut *waiter })
}

#[inline(always)]
fn new_waiter(key: u32) -> Option<&'static mut OffCpuThreadState> {
    WAITERS.insert(key, NEW_WAITER, BPF_NOEXIST.into()).ok()?;
    waiter(key)
}

#[inline(always)]
fn end_wait(task: Task) -> Option<()> {
    let waiter = waiter(task.key()).filter(|state| state.wait.since != 0)?;
    let (wait, time) = (waiter.wait, now());
    waiter.wait.since = 0;
    let mut nanos = time.saturating_sub(wait.since);
    if nanos < SHORT_NANOS && waiter.announced != wait.since {
        // SAFETY: it only gives a number.
        let chance = u64::from(unsafe { helper::bpf_get_prandom_u32() }) % SHORT_NANOS;
        nanos = (chance < nanos).then_some(SHORT_NANOS)?;
    }
    let stamp = RecordHeader { time, tid: waiter.tid, pid: waiter.pid, kind: kind::WOKEN };
    if !send(WakeupRecord { stamp, wait, nanos }) {
        count(DropCounter::Waits);
    }
    Some(())
}

#[inline(always)]
fn begin_wait(task: Task) -> Option<()> {
    let (pid, tid) = task::current_ids()?;
    let (capture_spec, key) =
        (find_capture_spec(pid)?, aya_ebpf::helpers::bpf_get_current_pid_tgid() as u32);
    let Some(waiter) = waiter(key).or_else(|| new_waiter(key)) else {
        count(DropCounter::Waits);
        return None;
    };
    let (time, registers) = (now(), task.registers());
    let place = kernel::<u64>(registers + setting!(offsets.registers_sp))
        ^ kernel::<u64>(registers + setting!(offsets.registers_pc)).rotate_left(32);
    let site = opaque(site_for(waiter, place) as u64) as usize % WAIT_SITES;
    let is_known =
        waiter.sites[site].place == place && time < waiter.sites[site].taken + SITE_NANOS;
    let wait = OffCpuInterval { since: time, waiter: key, site: site as u32 };
    waiter.wait = OffCpuInterval { site: if is_known { wait.site } else { NO_SITE }, ..wait };
    (waiter.pid, waiter.tid) = (pid, tid);

    // SAFETY: the slot is this CPU's own, and the program does not nest.
    let budget = unsafe { &mut *BUDGET.get_ptr_mut(0)? };
    let is_affordable = match is_known {
        true => OF_THREAD.spend(&mut waiter.budget, time) && OF_CPU_AGAIN.spend(budget, time),
        false => OF_CPU.spend(budget, time),
    };
    let (stamp, source) = (RecordHeader { time, tid, pid, kind: kind::BLOCKING }, Source::of(task));
    if is_affordable
        && has_capacity()
        && sample::write::<{ kind::BLOCKING }>(source, capture_spec, stamp, wait)
    {
        (waiter.wait.site, waiter.announced) = (wait.site, time);
        let site = core::hint::black_box(site) % WAIT_SITES;
        waiter.sites[site] = BlockingSite { place, taken: time };
    }
    Some(())
}

/// The one that has this blocking site, or else the oldest.
#[inline(always)]
fn site_for(waiter: &OffCpuThreadState, place: u64) -> usize {
    let (mut oldest, mut taken) = (0, u64::MAX);
    for (index, site) in waiter.sites.iter().enumerate() {
        if site.place == place {
            return index;
        }
        if site.taken < taken {
            (oldest, taken) = (index, site.taken);
        }
    }
    oldest
}

/// The stacks of waits leave half of the ring to samples.
#[inline(always)]
fn has_capacity() -> bool {
    SAMPLES.query(BPF_RB_AVAIL_DATA.into()) < setting!(ring_bytes) / 2
}

#[repr(C)]
struct Visit {
    meta: u64,
    task: *mut task_struct,
}

/// Announces each blocked thread whose wait has no stack of its own.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
fn sweep(visit: &Visit) -> u32 {
    if !visit.task.is_null() {
        announce(Task(visit.task));
    }
    0
}

#[inline(always)]
fn announce(task: Task) -> Option<()> {
    let (pid, tid) = task.ids()?;
    let (capture_spec, key) = (find_capture_spec(pid)?, task.key());
    let is_off_cpu = || task.field::<u8>(setting!(offsets.task_on_cpu)) == 0;
    (task.state() == State::Blocked && is_off_cpu()).then_some(())?;
    let time = now();
    let waiter = waiter(key).or_else(|| {
        // It has been blocked since before the capture.
        let waiter = new_waiter(key)?;
        (waiter.pid, waiter.tid) = (pid, tid);
        waiter.wait = OffCpuInterval { since: time, waiter: key, site: NO_SITE };
        if !is_off_cpu() {
            waiter.wait.since = 0;
        }
        Some(waiter)
    })?;
    let wait = OffCpuInterval { site: NO_SITE, ..waiter.wait };
    (wait.since != 0 && wait.since != waiter.announced && has_capacity()).then_some(())?;
    let stamp = RecordHeader { time, tid, pid, kind: kind::BLOCKED };
    if sample::write::<{ kind::BLOCKED }>(Source::of(task), capture_spec, stamp, wait) {
        waiter.announced = wait.since;
    }
    Some(())
}
