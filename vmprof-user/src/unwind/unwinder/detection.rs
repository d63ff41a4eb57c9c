//! Detects the VM, the perf map and the jitdump of a process, and collects their warnings.

use super::{ProcessUnwinder, SEARCH_NANOS, SEARCH_SHARE};
use crate::binary::ModuleCache;
use crate::process::{Process, monotonic_nanos};
use crate::profile::RuntimeInfo;
use crate::runtime::FrameQueue;
use crate::runtime::jit_symbols::JitProducer;

/// A VM that is starting is tried again at once, and one that keeps failing less and less often.
const RETRY_BACKOFF: u64 = 16;

impl ProcessUnwinder {
    pub fn uses_jit_symbol_files(&self) -> bool {
        self.runtime.as_ref().is_none_or(|runtime| runtime.uses_jit_symbol_files())
    }

    /// The VM that would have to list its JIT code, if it does not.
    pub fn get_silent_jit_producer(&self) -> Option<&'static JitProducer> {
        self.space
            .get_jit_producer()
            .filter(|_| self.uses_jit_symbol_files() && !self.jit_symbols.exists())
    }

    pub(super) fn find_jit_symbol_files(&mut self, process: &Process) {
        if self.space.find_jit_symbol_files(&mut self.jit_symbols, process) {
            (self.is_new, self.jit_symbols.producer) = (true, self.space.get_jit_producer());
        }
    }

    /// Where its names come from.
    pub fn list_runtimes(&self) -> Vec<RuntimeInfo> {
        self.runtime
            .iter()
            .map(|runtime| runtime.get_info())
            .chain(self.jit_symbols.list_runtime_infos())
            .collect()
    }

    /// Whether it attached just now. It does not try if it already has since `time`.
    pub(super) fn attach_runtime(&mut self, time: u64) -> bool {
        if self.runtime.is_some() || time < self.next_attempt {
            return false;
        }
        let attempt = monotonic_nanos();
        self.next_attempt = attempt;
        let Some((kind, attached)) = self.space.attach(self.options) else { return false };
        self.next_attempt += (attempt - *self.first_attempt.get_or_insert(attempt)) / RETRY_BACKOFF;
        (self.runtime, self.runtime_failure) = match attached {
            Ok(runtime) => (Some(runtime), None),
            // It has ended meanwhile, which is no fault of the VM.
            Err(_) if !self.space.is_readable() => (None, None),
            Err(error) => (None, Some(format!("{} was found, but {error:#}", kind.name))),
        };
        self.is_new |= self.runtime.is_some();
        self.runtime.is_some()
    }

    pub(super) fn detect_runtime(
        &mut self,
        time: u64,
        process: &Process,
        modules: &mut ModuleCache,
    ) {
        if self.runtime.is_some() || time < self.next_search {
            return;
        }
        let age = time.saturating_sub(self.opened_at);
        self.next_search = time + (age / 4).min(SEARCH_NANOS);
        self.space.refresh(time, SEARCH_SHARE, process, modules);
        let had_failed = self.runtime_failure.is_some();
        self.attach_runtime(time);
        // A VM that is only starting, or only printing its version, deserves no warning.
        self.runtime_failure.take_if(|_| !had_failed && age < SEARCH_NANOS);
    }

    /// Reads the latest JIT symbols, and returns the warnings about the process.
    pub fn collect_warnings(&mut self, process: &Process, frames: &mut FrameQueue) -> Vec<String> {
        if self.jit_symbols.is_in_use() {
            self.find_jit_symbol_files(process);
            self.jit_symbols.read_new_entries(monotonic_nanos(), frames);
            self.jit_symbols.producer = self.space.get_jit_producer();
        }
        let rest = if self.jit_symbols.exists() { "native and listed" } else { "native" };
        let failure = self
            .runtime_failure
            .iter()
            .map(|runtime_failure| format!("{runtime_failure}, so only {rest} code is named"));
        // A VM that was refused has its own warning, unless it has an option that writes JIT symbols.
        let has_use = self.runtime_failure.is_none() || self.jit_symbols.producer.is_some();
        let hint = self
            .jit_symbols
            .format_hint(self.samples)
            .filter(|_| has_use && self.uses_jit_symbol_files());
        let own = self.runtime.iter().flat_map(|runtime| runtime.list_warnings());
        let closed = self.space.describe_inaccessible_binary(process);
        failure
            .chain(own)
            .chain(self.jit_symbols.list_warnings())
            .chain(hint)
            .chain(closed)
            .collect()
    }
}
