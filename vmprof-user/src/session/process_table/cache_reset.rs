//! Bounds memory by resetting the caches, most of whose entries describe code that has been freed.

use super::ProcessTable;
use crate::session::off_cpu::OffCpuTracker;

/// The frames seen in this long are taken for those that are in use at any time.
const WORKING_SET_NANOS: u64 = 60_000_000_000;
const SPARE_FRAMES: usize = 10_000;
/// Open binaries keep deleted files and containers' mounts alive, so they are dropped this often.
const RENEWAL_NANOS: u64 = 3_600_000_000_000;

impl ProcessTable {
    /// Attaches to every program afresh if that is due, and returns whether it did.
    /// The batch must have been taken.
    pub fn reset_caches_if_due(&mut self, time: u64) -> bool {
        let (age, frames) = (time - self.renewed_at, self.context.frames.count());
        let working_set =
            (age >= WORKING_SET_NANOS).then(|| *self.working_set.get_or_insert(frames));
        if age < RENEWAL_NANOS
            && working_set.is_none_or(|working_set| frames < 2 * working_set + SPARE_FRAMES)
        {
            return false;
        }
        (self.renewed_at, self.working_set) = (time, None);
        (self.context.frames, self.batch.resets_frame_ids) = (Default::default(), true);
        self.kernel_frames.clear();
        self.off_cpu.iter_mut().for_each(OffCpuTracker::restart);
        self.context.modules.mark_unused();
        self.for_each(|process_table, process_state| {
            if process_state.unwinder.is_some()
                && !process_state.open_program(&mut process_table.context)
            {
                process_state.unwinder = None;
            }
        });
        self.context.modules.evict_unused();
        true
    }
}
