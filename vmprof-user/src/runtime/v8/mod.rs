//! V8, the JavaScript engine of Node.js, read through its post-mortem constants and its symbols.
//!
//! `docs/runtimes/v8.md` has the method, the versions and the limits.

mod builtins;
mod bytecode;
mod classes;
mod code;
mod code_stats;
mod frames;
mod function;
mod gc_epoch;
mod heap;
mod isolate;
mod launcher;
mod layout;
mod lexer;
mod loops;
mod maps;
mod names;
mod object_size;
mod pages;
mod pc_cache;
mod script;
mod shapes;
mod storage;
mod tables;
#[cfg(test)]
mod tests;
mod threads;
mod unwind;
mod vm;
mod zone;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result};
use vmprof_common::CaptureSpec;

use self::builtins::Builtins;
use self::frames::{BuiltinPcCache, StackWalk};
pub use self::launcher::COMMAND_SYNTAXES;
use self::layout::{Layout, Symbols};
use self::threads::Threads;
use self::vm::Vm;
use super::api::{AttachOptions, Attached, ProgressCallback, Runtime, RuntimeKind, StackBuilder};
use super::counters::{CodeStatsJob, CounterValue};
use crate::arch::{Address, FileAddress, Memory, Registers, require_x86_64};
use crate::binary::{LoadedModule, UnwindResult};
use crate::process::RawSample;
use crate::profile::{Constituent, RuntimeInfo, Shapes};

pub static KIND: RuntimeKind = RuntimeKind {
    name: "V8",
    detect: |module| module.exports_symbol("v8dbg_SmiTag"),
    attach,
    classify_activity,
};

struct V8 {
    vm: Arc<Vm>,
    threads: Threads,
    builtins: BuiltinPcCache,
    /// The binary's addresses. It can have several executable mappings, such as one for its PLT.
    image: Range<Address>,
}

fn attach(binary: &LoadedModule, memory: Arc<dyn Memory>, options: AttachOptions) -> Attached {
    require_x86_64()?;
    let symbols = Symbols::from_module(binary);
    let layout = Layout::new(&symbols, &*memory)?;
    let builtins = Builtins::read(&symbols, &*memory)
        .context("its table of builtins has an unknown layout")?;
    let (map_types, lacks_positions) = Default::default();
    let vm = Arc::new(Vm {
        memory,
        layout,
        builtins,
        map_types,
        literals: options.literals,
        lacks_positions,
    });
    let image_end = binary
        .module
        .find_section_range(".bss")
        .map(|section| binary.to_process_address(section.end));
    let image =
        binary.to_process_address(FileAddress(0))..image_end.unwrap_or(vm.builtins.code.end);
    Ok(Box::new(V8 { threads: Threads::new(&vm), builtins: BuiltinPcCache::default(), image, vm }))
}

impl Runtime for V8 {
    fn get_info(&self) -> RuntimeInfo {
        let title = format!("V8 {}", self.vm.layout.version);
        RuntimeInfo { id: "v8".to_owned(), title, exact_position_hint: None }
    }

    fn get_capture_spec(&self) -> CaptureSpec {
        CaptureSpec::default()
    }

    /// The binary's own copy of the builtins. An isolate's is claimed like its other code.
    fn owns_pc(&self, pc: Address) -> bool {
        self.vm.builtins.code.contains(&pc)
    }

    fn claims_frame(
        &mut self,
        sample: &RawSample,
        frame: &Registers,
        mapping: &Range<Address>,
    ) -> bool {
        !self.image.contains(&mapping.start)
            && self.threads.get_or_attach_thread(&self.vm, sample, frame).is_some()
    }

    fn unwind_frame(
        &mut self,
        sample: &RawSample,
        registers: &mut Registers,
        builder: &mut StackBuilder,
    ) -> UnwindResult {
        let (vm, time, stack) = (&self.vm, sample.time, sample.stack);
        let thread = self.threads.get_or_attach_thread(vm, sample, registers);
        let mut walk = StackWalk { vm, builtins: &mut self.builtins, thread, time, stack, builder };
        walk.unwind_all(registers).map_or(UnwindResult::Failed, |()| UnwindResult::Caller)
    }

    fn list_warnings(&self) -> Vec<String> {
        let warning = "This V8 keeps no positions for Maglev code, so that code has no lines and is charged for the \
                       functions inlined in it. Node 24.24 and later keep them.";
        Vec::from_iter(self.vm.lacks_positions.load(Ordering::Relaxed).then(|| warning.to_owned()))
    }

    fn read_counters(&mut self) -> Vec<CounterValue> {
        self.threads.poll(&self.vm)
    }

    fn create_code_stats_job(&mut self) -> Option<CodeStatsJob> {
        let vm = self.vm.clone();
        Some(Box::new(move || code_stats::take(&vm)))
    }

    fn walk_heap(&mut self, progress: ProgressCallback) -> Result<Shapes> {
        shapes::walk(&self.vm, progress)
    }

    fn list_code_zone(&mut self) -> Result<Vec<Constituent>> {
        Ok(zone::list(&self.vm))
    }
}

fn classify_activity(function: &str) -> Option<&'static str> {
    const COLLECTORS: [&str; 10] = [
        "Heap::CollectGarbage",
        "Scavenger",
        "MarkCompactCollector::",
        "ConcurrentMarking::",
        "IncrementalMarking",
        "Sweeper::",
        "ArrayBufferSweeper::",
        "PageEvacuationJob::",
        "PointersUpdatingJob::",
        "MinorMark",
    ];
    const COMPILERS: [&str; 8] = [
        "Compiler::",
        "compiler::",
        "maglev::",
        "baseline::",
        "OptimizingCompile",
        "RegExpImpl::Compile",
        "wasm::WasmCompilationUnit::",
        "CodeSerializer::",
    ];
    let function = function.strip_prefix("v8::internal::")?;
    let function = function.strip_prefix("(anonymous namespace)::").unwrap_or(function);
    let is_in = |prefixes: &[&str]| prefixes.iter().any(|prefix| function.starts_with(prefix));
    is_in(&COLLECTORS).then_some("gc").or(is_in(&COMPILERS).then_some("compiler"))
}
