//! Cog, the JIT VM of Squeak, Cuis and Pharo, read through the variables in its symbol table.
//!
//! It reads 64-bit Spur VMs. `docs/runtimes/cog.md` has the method, the versions and the limits.

mod bytecode;
mod code_stats;
mod compaction_predictor;
mod constituents;
mod counters;
mod entry;
mod frames;
mod heap;
mod interpreter;
mod layout;
mod listing;
mod method;
mod shapes;
mod state;
mod symbolized_code;
#[cfg(test)]
mod tests;
mod vm;
mod zone;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use vmprof_common::CaptureSpec;

use self::bytecode::Descriptors;
use self::counters::Counters;
use self::frames::Unwinder;
use self::layout::{Layout, Symbols};
use self::shapes::Spaces;
use self::state::SampledState;
use self::vm::Vm;
use super::api::{
    AttachOptions, Attached, NOT_READY_MESSAGE, ProgressCallback, Runtime, RuntimeKind,
    StackBuilder, Task,
};
use super::counters::{CodeStatsJob, CounterValue};
use super::literals::LiteralPolicy;
use super::support::CommandSyntax;
use crate::arch::{Address, Memory, Registers, require_x86_64};
use crate::binary::{LoadedModule, UnwindResult};
use crate::process::RawSample;
use crate::profile::{Constituent, RuntimeInfo, Shapes};

pub static KIND: RuntimeKind = RuntimeKind {
    name: "Cog",
    // Every VM of the family has this for its plugins, even a stripped one.
    detect: |module| module.defines_symbol("sqGetInterpreterProxy"),
    attach,
    classify_activity,
};

pub(super) static COMMAND_SYNTAXES: &[CommandSyntax] = &[CommandSyntax {
    programs: &["squeak", "pharo", "cuis"],
    is_code_option: |_| false,
    ..CommandSyntax::DEFAULT
}];

/// How often the code zone is read before it is given up.
const ATTEMPTS: usize = 50;

struct Cog {
    version: String,
    capture_spec: CaptureSpec,
    unwinder: Unwinder,
    counters: Counters,
    spaces: Option<Spaces>,
}

fn attach(binary: &LoadedModule, memory: Arc<dyn Memory>, options: AttachOptions) -> Attached {
    require_x86_64()?;
    ensure!(!binary.module.is_32_bit(), "it is a 32-bit VM, and vmprof reads only 64-bit ones");
    Ok(Box::new(Cog::new(binary, memory, options.literals)?))
}

impl Cog {
    fn new(
        symbols: &dyn Symbols,
        memory: Arc<dyn Memory>,
        literals: LiteralPolicy,
    ) -> Result<Self> {
        let layout = Layout::new(symbols, &*memory)?;
        let version = symbols
            .find_address("interpreterVersion")
            .and_then(|address| memory.read_c_string(memory.read_pointer(address)?));
        let descriptors = Descriptors::read(symbols, &*memory)
            .context("its table of bytecodes has an unknown layout")?;
        let vm = Arc::new(Vm { memory, layout, descriptors, literals });
        Ok(Self {
            version: version.unwrap_or_default(),
            capture_spec: state::create_capture_spec(&vm).context(NOT_READY_MESSAGE)?,
            counters: Counters::new(symbols, &vm),
            spaces: Spaces::new(symbols),
            unwinder: Unwinder::new(vm, symbols).context(NOT_READY_MESSAGE)?,
        })
    }
}

impl Runtime for Cog {
    fn get_info(&self) -> RuntimeInfo {
        // As in `Open Smalltalk Cog[Spur] VM [CoInterpreterPrimitives VMMaker.oscog-eem.3305]`.
        let build = self
            .version
            .trim_end_matches(']')
            .split(' ')
            .find(|word| word.starts_with("VMMaker"))
            .unwrap_or(&self.version);
        RuntimeInfo {
            id: "cog".to_owned(),
            title: format!("Cog, 64-bit Spur ({build})"),
            exact_position_hint: None,
        }
    }

    fn get_capture_spec(&self) -> CaptureSpec {
        self.capture_spec
    }

    fn owns_pc(&self, pc: Address) -> bool {
        self.unwinder.owns_pc(pc)
    }

    fn unwind_frame(
        &mut self,
        sample: &RawSample,
        registers: &mut Registers,
        builder: &mut StackBuilder,
    ) -> UnwindResult {
        self.unwinder.walk(sample, registers, builder)
    }

    fn read_task(&mut self, sample: &RawSample) -> Option<Task> {
        // The heartbeat and other helper threads run no Process.
        let (pages, copied) = (&self.unwinder.vm.layout.pages, &sample.stack);
        let runs_smalltalk =
            !copied.segments.is_empty() || pages.contains(sample.registers.sp()?.0);
        runs_smalltalk.then(|| SampledState::from_sample(sample)?.read_task())?
    }

    fn predict_nanos_until_code_moves(&self) -> Option<u64> {
        self.unwinder.filling.predict_nanos_until_full()
    }

    fn read_counters(&mut self) -> Vec<CounterValue> {
        self.counters.read(&*self.unwinder.vm.memory)
    }

    fn create_code_stats_job(&mut self) -> Option<CodeStatsJob> {
        let vm = self.unwinder.vm.clone();
        Some(Box::new(move || {
            (0..ATTEMPTS).find_map(|_| code_stats::take(&vm)).unwrap_or_default()
        }))
    }

    fn walk_heap(&mut self, progress: ProgressCallback) -> Result<Shapes> {
        let spaces = self.spaces.as_ref().context("it keeps the bounds of its heap where vmprof does not know to look; use an OpenSmalltalk VM")?;
        shapes::walk(&self.unwinder.vm, spaces, progress)
    }

    fn list_code_zone(&mut self) -> Result<Vec<Constituent>> {
        let listed = (0..ATTEMPTS)
            .find_map(|_| constituents::list(&self.unwinder.vm, &self.unwinder.trampolines));
        listed.context("its code zone or heap changed each time it was read; try again")
    }
}

fn classify_activity(function: &str) -> Option<&'static str> {
    const COMPILERS: [&str; 6] = [
        "cogselector",
        "cogFullBlockMethod",
        "cogPICSelector",
        "cogOpenPIC",
        "cogMNUPIC",
        "cogExtendPIC",
    ];
    match function {
        "fullGC" | "doScavenge" | "scavengingGCTenuringIf" | "sufficientSpaceAfterGC" => Some("gc"),
        "compactCogCompiledCode" => Some("code compaction"),
        _ => COMPILERS.iter().any(|prefix| function.starts_with(prefix)).then_some("compiler"),
    }
}
