//! HotSpot, the JVM of OpenJDK, read through the layout tables that it exports for debuggers.
//!
//! Run on JDK 8, 11, 17, 21 and 25. `docs/runtimes/hotspot.md` has the method and the limits.

#[cfg(test)]
mod accuracy;
mod arch;
mod blob;
mod bytecode;
mod classes;
mod code_heaps;
mod code_stats;
mod compiled;
mod constant_pool;
mod counters;
mod epoch;
mod frames;
mod inference;
mod inline_tree;
mod interpreter;
mod jvmci;
mod launcher;
mod layout;
mod linkage;
mod linkage_layout;
mod marks;
mod method;
mod null_checks;
mod objects;
mod opcodes;
mod position_index;
mod redefinition;
mod return_address_cache;
mod scope_reader;
mod shapes;
mod source_map;
mod spaces;
mod span;
mod stream;
mod structs;
mod stubs;
#[cfg(test)]
mod tests;
mod threads;
mod truffle;
mod vm;
mod zone;

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use vmprof_common::{CaptureSpec, WordRead};

use self::counters::Counters;
use self::epoch::EpochCounters;
use self::frames::Unwinder;
use self::interpreter::Interpreter;
pub use self::launcher::COMMAND_SYNTAXES;
use self::layout::Layout;
use self::linkage_layout::LinkageLayout;
use self::null_checks::NullCheckLayout;
use self::opcodes::Opcodes;
use self::shapes::Heap;
use self::structs::Structs;
use self::threads::Threads;
use self::vm::{ATTEMPTS, Vm};
use super::api::{
    AttachOptions, Attached, NOT_READY_MESSAGE, ProgressCallback, Runtime, RuntimeKind,
    StackBuilder,
};
use super::counters::{CodeStatsJob, CounterValue};
use crate::arch::{Address, Memory, Registers};
use crate::binary::{LoadedModule, UnwindResult};
use crate::process::RawSample;
use crate::profile::{Constituent, RuntimeInfo, Shapes};

pub static KIND: RuntimeKind = RuntimeKind {
    name: "HotSpot",
    detect: |module| module.exports_symbol("gHotSpotVMStructs"),
    attach,
    classify_activity,
};

struct HotSpot {
    build: String,
    unwinder: Unwinder,
    /// `None` in a stripped VM.
    threads: Option<Threads>,
    counters: Option<Counters>,
    /// Or why it cannot be walked.
    heap: Result<Heap>,
}

fn attach(library: &LoadedModule, memory: Arc<dyn Memory>, options: AttachOptions) -> Attached {
    Ok(Box::new(read_vm(library, memory, options)?))
}

fn read_vm(
    library: &LoadedModule,
    memory: Arc<dyn Memory>,
    options: AttachOptions,
) -> Result<HotSpot> {
    let symbols = |name: &str| library.find_variable(name);
    let structs = Structs::read(&symbols, &*memory)?;
    let layout = Layout::new(&structs, &*memory)?;
    let codelets = interpreter::read_codelets(&*memory, &layout).context(NOT_READY_MESSAGE)?;
    let build = memory.read_pointer(structs.get_address("Abstract_VM_Version::_s_vm_release")?);
    let build = build.and_then(|text| memory.read_c_string(text)).unwrap_or_default();
    let threads = Threads::new(&structs, layout.release, memory.clone());
    let counters = Counters::new(&structs, &*memory);
    let heap = Heap::new(&structs, layout.release, &*memory);
    let vm = Arc::new(Vm {
        opcodes: Opcodes::new(
            codelets.iter().filter_map(|codelet| Some((codelet.opcode?, &*codelet.description))),
        ),
        epoch_counters: EpochCounters::new(&structs, counters.as_ref(), &*memory)
            .context(NOT_READY_MESSAGE)?,
        describes_all_code: structs.read_flag("DebugNonSafepoints", &*memory),
        has_strip_mining: structs.read_flag("UseCountedLoopSafepoints", &*memory),
        linkage: LinkageLayout::new(&structs, &*memory).ok(),
        null_checks: NullCheckLayout::new(&structs),
        literals: options.literals,
        layout,
        memory,
    });
    let interpreter = Interpreter::new(&vm, codelets);
    Ok(HotSpot {
        build,
        threads,
        counters,
        heap,
        unwinder: Unwinder::new(vm, interpreter).context(NOT_READY_MESSAGE)?,
    })
}

impl Runtime for HotSpot {
    fn get_info(&self) -> RuntimeInfo {
        let flags = "-XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints";
        RuntimeInfo {
            id: "hotspot".to_owned(),
            title: format!("HotSpot, JDK {} ({})", self.unwinder.vm.layout.release, self.build),
            exact_position_hint: (!self.unwinder.vm.describes_all_code)
                .then(|| format!("start the JVM with {flags}")),
        }
    }

    fn get_capture_spec(&self) -> CaptureSpec {
        let addresses = self.unwinder.vm.epoch_counters.list_addresses();
        CaptureSpec::with_word_reads(
            &addresses.map(|address| WordRead::at(address.0)).collect::<Vec<_>>(),
        )
    }

    fn owns_pc(&self, pc: Address) -> bool {
        self.unwinder.zone.contains(pc)
    }

    fn unwind_frame(
        &mut self,
        sample: &RawSample,
        registers: &mut Registers,
        builder: &mut StackBuilder,
    ) -> UnwindResult {
        if self.unwinder.unwind_frame(sample, registers, builder) {
            UnwindResult::Caller
        } else {
            UnwindResult::Failed
        }
    }

    fn list_warnings(&self) -> Vec<String> {
        let warning_text =
            "it keeps no performance counters; start it without -XX:-UsePerfData to see them";
        self.counters.is_none().then(|| warning_text.to_owned()).into_iter().collect()
    }

    fn read_thread_name(&mut self, sample: &RawSample) -> Option<String> {
        self.threads.as_mut()?.read_name(sample)
    }

    fn read_counters(&mut self) -> Vec<CounterValue> {
        let memory = &*self.unwinder.vm.memory;
        self.counters.as_mut().and_then(|counters| counters.read(memory)).unwrap_or_default()
    }

    fn create_code_stats_job(&mut self) -> Option<CodeStatsJob> {
        let (vm, heaps) = (self.unwinder.vm.clone(), self.unwinder.zone.heaps.clone());
        Some(Box::new(move || {
            (0..ATTEMPTS).find_map(|_| code_stats::take(&vm, &heaps)).unwrap_or_default()
        }))
    }

    fn walk_heap(&mut self, progress: ProgressCallback) -> Result<Shapes> {
        self.heap
            .as_ref()
            .map_err(|refusal| anyhow!("{refusal}"))?
            .walk(&self.unwinder.vm, progress)
    }

    fn list_code_zone(&mut self) -> Result<Vec<Constituent>> {
        self.unwinder
            .list_constituents()
            .context("its code cache changed each time it was read; try again")
    }
}

fn classify_activity(function: &str) -> Option<&'static str> {
    const COLLECTORS: [&str; 13] = [
        "ConcurrentGCThread::run",
        "ConcurrentG1RefineThread::run",
        "ConcurrentMarkThread::run",
        "ConcurrentMarkSweepThread::run",
        "GCTaskThread::run",
        "GangWorker::",
        "WorkerThread::run",
        "VM_G1",
        "VM_Gen",
        "VM_Parallel",
        "VM_Serial",
        "VM_Shenandoah",
        "VM_Z",
    ];
    if function == "CompileBroker::compiler_thread_loop" {
        Some("compiler")
    } else {
        COLLECTORS.iter().any(|prefix| function.starts_with(prefix)).then_some("gc")
    }
}
