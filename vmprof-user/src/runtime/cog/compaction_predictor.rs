//! Foresees the next compaction. Code that is compiled and compacted away between two looks at the
//! zone cannot be named, so vmprof looks more often as the zone gets full.

/// The rate of filling is measured over one or two of these.
const WINDOW_NANOS: u64 = 50_000_000;

#[derive(Clone, Copy, Default)]
struct Mark {
    time: u64,
    /// The bytes compiled since the start of the capture.
    compiled: u64,
}

#[derive(Default)]
pub struct CompactionPredictor {
    free_bytes: u64,
    older: Mark,
    newer: Mark,
    latest: Mark,
}

impl CompactionPredictor {
    pub fn observe(&mut self, time: u64, free_bytes: u64) {
        let used = std::mem::replace(&mut self.free_bytes, free_bytes).saturating_sub(free_bytes);
        self.latest = Mark { time, compiled: self.latest.compiled.wrapping_add(used) };
        if time > self.newer.time + WINDOW_NANOS {
            self.older = std::mem::replace(&mut self.newer, self.latest);
        }
    }

    pub fn predict_nanos_until_full(&self) -> Option<u64> {
        // An image that has gone idle leaves its last rate behind.
        if crate::process::monotonic_nanos() >= self.latest.time + WINDOW_NANOS {
            return None;
        }
        let nanos = self.latest.time.checked_sub(self.older.time)?;
        let compiled = self.latest.compiled.wrapping_sub(self.older.compiled);
        self.free_bytes.checked_mul(nanos)?.checked_div(compiled)
    }
}
