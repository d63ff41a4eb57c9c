//! The requests that wait for the receiver, and the account of what became of all samples.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// A request, ready to post.
pub struct EncodedRequest {
    pub gzipped: Vec<u8>,
    pub profiles: u64,
    pub samples: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ExportStats {
    /// All that were given to the exporter. Those that are not sent by the end are dropped.
    pub samples: u64,
    pub sent_samples: u64,
    pub sent_profiles: u64,
    /// Among those that were sent. The receiver does not say which.
    pub rejected_profiles: u64,
    /// So far.
    pub dropped_samples: u64,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<EncodedRequest>,
    bytes: usize,
    stats: ExportStats,
    /// When the program stops waiting for the receiver.
    deadline: Option<Instant>,
}

/// Nothing slow is done under its lock, so that the capture can take it.
#[derive(Clone)]
pub struct Queue {
    shared: Arc<(Mutex<State>, Condvar)>,
    max_bytes: usize,
}

impl Queue {
    pub fn new(max_bytes: usize) -> Self {
        Self { shared: Arc::default(), max_bytes }
    }

    pub fn count<T>(&self, change: impl FnOnce(&mut ExportStats) -> T) -> T {
        self.update_state(|state| change(&mut state.stats))
    }

    /// Drops the oldest requests if the queue is full, and returns whether it did.
    pub fn push(&self, encoded_request: EncodedRequest) -> bool {
        self.update_state(|state| {
            state.bytes += encoded_request.gzipped.len();
            state.waiting.push_back(encoded_request);
            let overflows = state.bytes > self.max_bytes;
            while state.bytes > self.max_bytes {
                state.stats.dropped_samples += state.pop().map_or(0, |request| request.samples);
            }
            overflows
        })
    }

    /// Waits for the oldest. `None` once the queue is closed and nothing more can come.
    pub fn pop(&self) -> Option<EncodedRequest> {
        let is_idle = |state: &mut State| {
            state.waiting.is_empty() && !(state.deadline.is_some() && state.is_stable())
        };
        let state = self.shared.1.wait_while(self.lock(), is_idle);
        state.unwrap_or_else(PoisonError::into_inner).pop()
    }

    /// Waits for `requested`, or only for `least` if the queue is closed meanwhile, so that a receiver
    /// that came back gets its last chance. False, at once, if the program would not wait that long.
    pub fn pause(&self, least: Duration, requested: Duration) -> bool {
        let start = Instant::now();
        let was_open = self.lock().deadline.is_none();
        let deadline = self.wait(requested, |state| state.deadline.is_some()).deadline;
        let end = start + if was_open { least } else { requested };
        let is_in_time = deadline.is_none_or(|deadline| end < deadline);
        if is_in_time {
            std::thread::sleep(end.saturating_duration_since(Instant::now()));
        }
        is_in_time
    }

    /// Waits until every sample is sent or dropped, but no longer than `timeout`.
    pub fn close(&self, timeout: Duration) -> ExportStats {
        self.update_state(|state| state.deadline = Some(Instant::now() + timeout));
        let account = self.wait(timeout, State::is_stable).stats;
        ExportStats { dropped_samples: account.samples - account.sent_samples, ..account }
    }

    fn update_state<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.lock());
        self.shared.1.notify_all();
        result
    }

    fn wait(&self, most: Duration, is_over: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let state = self.shared.1.wait_timeout_while(self.lock(), most, |state| !is_over(state));
        state.unwrap_or_else(PoisonError::into_inner).0
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.shared.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn pop(&mut self) -> Option<EncodedRequest> {
        self.waiting
            .pop_front()
            .inspect(|encoded_request| self.bytes -= encoded_request.gzipped.len())
    }

    fn is_stable(&self) -> bool {
        self.stats.sent_samples + self.stats.dropped_samples == self.stats.samples
    }
}
