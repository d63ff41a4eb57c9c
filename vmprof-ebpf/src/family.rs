//! Follows targets through `fork`, `exec` and `exit`.

use core::hint::black_box;

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use vmprof_common::{CaptureSpec, DropCounter, Event, RecordHeader, kind};

use crate::task::{self, Task, kernel};
use crate::{TARGETS, count, find_capture_spec, now, send, setting};

// By reference only: a copy would not fit on the stack.
// SAFETY: it is all integers.
static STATE_NEW: CaptureSpec =
    CaptureSpec { stage: CaptureSpec::STATE_NEW, ..unsafe { core::mem::zeroed() } };

#[raw_tracepoint]
fn sched_process_fork(context: RawTracePointContext) -> u32 {
    let Some((pid, tid)) = Task(context.arg::<u64>(1) as *mut _).ids() else { return 0 };
    if pid != tid {
        return 0;
    }
    let is_of_target =
        task::current_ids().is_some_and(|(parent, _)| find_capture_spec(parent).is_some());
    if !is_of_target || setting!(follows_children) == 0 {
        // A target that had this PID may not have been removed yet.
        let _ = TARGETS.remove(pid);
    } else if TARGETS.insert(pid, black_box(&STATE_NEW), 0).is_err() {
        count(DropCounter::Children);
    }
    0
}

#[raw_tracepoint]
fn sched_process_exec(_: RawTracePointContext) -> u32 {
    let Some((pid, tid)) = task::current_ids() else { return 0 };
    if let Some(capture_spec) = TARGETS.get_ptr_mut(pid) {
        // SAFETY: the value stays allocated, and the process has only this thread.
        unsafe {
            ((*capture_spec).stage, (*capture_spec).watch_len) = (CaptureSpec::STATE_NEW, 0);
            (*capture_spec).paged_stack = STATE_NEW.paged_stack;
        }
    } else if setting!(reports_untracked_exec) != 0 {
        send(Event {
            stamp: RecordHeader { time: now(), tid, pid, kind: kind::UNTRACKED_EXEC },
            value: 0,
        });
    }
    0
}

#[raw_tracepoint]
fn sched_process_exit(_: RawTracePointContext) -> u32 {
    let Some((pid, tid)) = task::current_ids() else { return 0 };
    let Some(capture_spec) = find_capture_spec(pid) else { return 0 };
    let task = Task::current();
    let signal: u64 = task.field(setting!(offsets.task_signal));
    if kernel::<u32>(signal + setting!(offsets.signal_living_threads)) != 0 {
        return 0;
    }
    // The threads that have gone are added up, but the leader stays to the end.
    let run_time = |task: Task| task.field::<u64>(setting!(offsets.task_run_time));
    let value = kernel::<u64>(signal + setting!(offsets.signal_run_time))
        + run_time(task)
        + if pid == tid { 0 } else { run_time(task.leader()) };
    send(Event { stamp: RecordHeader { time: now(), tid, pid, kind: kind::EXIT }, value });
    // User space removes only those that it knows of.
    if capture_spec.stage == CaptureSpec::STATE_NEW {
        let _ = TARGETS.remove(pid);
    }
    0
}
