//! Any VM that publishes its code zone in the layout of `vmprof-export`.
//!
//! `docs/runtimes/export.md` has the method and the limits.

mod counters;
mod frames;
mod log;
mod record;
mod symbolized_code;
mod symbolizer;
#[cfg(test)]
mod tests;
mod zone;

use std::mem::offset_of;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use vmprof_common::{CaptureSpec, WordRead};
use vmprof_export::layout::{Header, MAPPING, SYMBOL};

use self::frames::Unwinder;
use self::log::Log;
use self::zone::Zone;
use super::api::{AttachOptions, Attached, ProgressCallback, Runtime, RuntimeKind, StackBuilder};
use super::counters::CounterValue;
use super::frames::{CodeInfo, UnresolvedReason};
use crate::arch::{Address, Mapping, Memory, Registers, require_x86_64};
use crate::binary::UnwindResult;
use crate::process::{RawSample, monotonic_nanos};
use crate::profile::{Constituent, DeadObjects, RuntimeInfo, Shapes};

pub static KIND: RuntimeKind = RuntimeKind {
    name: "vmprof-export",
    detect: |module| module.defines_symbol(SYMBOL),
    attach: |binary, memory, options| {
        attach(binary.find_variable(SYMBOL).context("its symbol is gone")?, memory, options)
    },
    classify_activity: |_| None,
};

/// Reading the counters gets at most this share of the time.
const COUNTERS_SHARE: u64 = 500;

/// A memory file's, or one that was named with `prctl`.
pub fn is_marker_mapping(mapping: &Mapping) -> bool {
    let name = mapping.path().to_str().unwrap_or_default();
    let anonymous = || name.strip_prefix("[anon:")?.strip_suffix(']');
    name.strip_prefix("/memfd:").or_else(anonymous) == Some(MAPPING)
}

pub fn attach(anchor: Address, memory: Arc<dyn Memory>, options: AttachOptions) -> Attached {
    require_x86_64()?;
    let header = memory.read_pointer(anchor).context("the VM has published nothing with it")?;
    Ok(Box::new(ExportRuntime::new(Log::open(memory, header)?, options)))
}

struct ExportRuntime {
    zone: Zone,
    /// Of the sample being unwound, if the zone is known then.
    position: Option<u64>,
    unnamed_handler: Arc<CodeInfo>,
    counters: Vec<CounterValue>,
    next_counting: u64,
}

impl ExportRuntime {
    fn new(log: Log, options: AttachOptions) -> Self {
        Self {
            zone: Zone::new(log, options),
            position: None,
            unnamed_handler: frames::get_unnamed_handler(),
            counters: Vec::new(),
            next_counting: 0,
        }
    }

    fn wait_until_consistent(&mut self) -> Result<()> {
        const ATTEMPTS: usize = 500;
        let is_stable = (0..ATTEMPTS).any(|_| {
            let is_stable = self.zone.replay_to_end();
            std::thread::sleep(Duration::from_millis((!is_stable).into()));
            is_stable
        });
        ensure!(!self.zone.saw_garbage, "its log holds garbage; check how the VM writes it");
        ensure!(is_stable, "it was moving code each time it was read; try again");
        Ok(())
    }
}

impl Runtime for ExportRuntime {
    fn get_info(&self) -> RuntimeInfo {
        let title = Some(&*self.zone.log.title).filter(|text| !text.is_empty()).unwrap_or("A VM");
        let title = format!("{title} (exported)");
        RuntimeInfo { id: "export".to_owned(), title, exact_position_hint: None }
    }

    fn get_capture_spec(&self) -> CaptureSpec {
        CaptureSpec::with_word_reads(&[WordRead::at(
            (self.zone.log.header + offset_of!(Header, head) as u64).0,
        )])
    }

    fn begin_sample(&mut self, sample: &RawSample) {
        self.position = match sample.captured_words.first() {
            Some(&head) => self.zone.seek(head),
            None => self
                .zone
                .seek_time(sample.time.saturating_add_signed(self.zone.options.clock_offset)),
        };
    }

    fn owns_pc(&self, pc: Address) -> bool {
        // A call may be the last instruction of its constituent.
        let holds = |address| {
            self.position.and_then(|value| self.zone.find_entry(address, value)).is_some()
        };
        holds(pc) || holds(pc.offset(-1))
    }

    fn unwind_frame(
        &mut self,
        sample: &RawSample,
        registers: &mut Registers,
        builder: &mut StackBuilder,
    ) -> UnwindResult {
        let stepped = self.position.and_then(|position| {
            let (zone, frames) = (&mut self.zone, &mut *builder.frames);
            Unwinder { zone, position, stack: &sample.stack, frames }.unwind_frame(registers)
        });
        let (frame, unwind_result) = stepped.unwrap_or_else(|| {
            (
                builder.frames.get_unresolved_frame(UnresolvedReason::UnknownCode),
                UnwindResult::Failed,
            )
        });
        builder.stack.push(frame);
        unwind_result
    }

    fn expand_interpreter_frames(
        &mut self,
        sample: &RawSample,
        frame: Range<Address>,
        builder: &mut StackBuilder,
    ) {
        if let Some(position) = self.position.filter(|_| !self.zone.replayed.bytecodes.is_empty()) {
            let (zone, frames) = (&mut self.zone, &mut *builder.frames);
            let mut unwinder = Unwinder { zone, position, stack: &sample.stack, frames };
            unwinder.read_activations(frame, &self.unnamed_handler, builder.stack);
        }
    }

    fn get_unresolved_reason(&self) -> UnresolvedReason {
        match self.position {
            _ if self.zone.saw_garbage => UnresolvedReason::Unreadable,
            Some(_) => UnresolvedReason::UnknownCode,
            None if self.zone.is_gone => UnresolvedReason::ProcessEnded,
            None => UnresolvedReason::CodeMoved,
        }
    }

    fn list_warnings(&self) -> Vec<String> {
        let Zone { log, values, saw_garbage, is_gone, may_be_stale, .. } = &self.zone;
        let warnings = [
            saw_garbage.then(|| {
                "its export held garbage, so some of its code has no name; check how the VM writes it"
                    .to_owned()
            }),
            (*is_gone && *may_be_stale).then(|| {
                "it ended while it was moving code, so its last samples may count as code moved"
                    .to_owned()
            }),
            (log.refused > 0).then(|| {
                format!(
                    "{} descriptions found no room in its export's log of {} KiB; give the VM a larger one",
                    log.refused,
                    log.capacity >> 10
                )
            }),
            values.has_too_many.then(|| {
                format!(
                    "it exports more counters or shapes than vmprof reads; keep to {} counters",
                    counters::MAX_COUNTERS
                )
            }),
        ];
        warnings.into_iter().flatten().collect()
    }

    fn read_counters(&mut self) -> Vec<CounterValue> {
        // This is called often, so it also keeps up with a VM that is seldom sampled.
        self.zone.read_new_records();
        let before = monotonic_nanos();
        if before >= self.next_counting && !self.zone.is_gone {
            self.counters = self.zone.values.read_counters(&*self.zone.log.memory);
            self.next_counting =
                before + ((monotonic_nanos() - before) * COUNTERS_SHARE).min(100_000_000);
        }
        self.counters.clone()
    }

    fn walk_heap(&mut self, _progress: ProgressCallback) -> Result<Shapes> {
        self.wait_until_consistent()?;
        let shapes = self.zone.values.read_shapes(&*self.zone.log.memory);
        Ok(Shapes { shapes, dead_objects: DeadObjects::UpToTheVm, ..Shapes::default() })
    }

    fn list_code_zone(&mut self) -> Result<Vec<Constituent>> {
        self.wait_until_consistent()?;
        Ok(self
            .zone
            .replayed
            .living
            .values()
            .filter_map(|zone_entry| symbolizer::create_constituent(zone_entry))
            .collect())
    }
}
