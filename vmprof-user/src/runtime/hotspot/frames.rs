//! One step up a stack, from anywhere in the code cache.

use std::rc::Rc;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::arch;
use super::blob::Blob;
use super::compiled::CompiledMethod;
use super::epoch::SampleEpoch;
use super::interpreter::Interpreter;
use super::method::{MethodKey, Methods};
use super::return_address_cache::{ReturnAddressCache, unwind_complete_frame};
use super::scope_reader::ScopeReader;
use super::stubs::{self, StubLists};
use super::vm::{ATTEMPTS, StepResult, Vm};
use super::zone::{CachedBlob, Zone};
use crate::arch::emulation::{self, EmulatedState, ExecutionPath, PathEnd};
use crate::arch::{Address, Register, Registers, StackCopy};
use crate::process::{CachedMemory, RawSample};
use crate::profile::{Constituent, Frame, Id};
use crate::runtime::api::StackBuilder;
use crate::runtime::frames::{
    CodeInfo, FrameInfo, FrameQueue, FunctionInfo, GeneratedFrame, UnresolvedReason,
};

/// The names of `AdapterBlob` and `MethodHandlesAdapterBlob`, in `code/codeBlob.cpp` and `.hpp`.
const ADAPTER_BLOBS: [&str; 2] = ["I2C/C2I adapters", "MethodHandles adapters"];

/// How a frame outside the interpreter is left.
#[derive(Clone)]
enum UnwindRule {
    /// A complete frame of the blob's size.
    Complete,
    /// In a prologue, an epilogue or a stub.
    Traced(Rc<ExecutionPath>),
    /// A deoptimised frame's return address was replaced, and the real one is in this slot.
    Deoptimised(i64),
    /// A frame cannot be here, so its callee was unwound wrongly.
    NotAReturnAddress,
}

/// One address in a blob.
#[derive(Clone)]
struct PcInfo {
    cached_blob: Rc<CachedBlob>,
    frame: Option<Id<Frame>>,
    exit: UnwindRule,
}

pub struct Unwinder {
    pub vm: Arc<Vm>,
    pub zone: Zone,
    interpreter: Interpreter,
    methods: Methods,
    stub_lists: StubLists,
    stub_codes: HashMap<(Address, String), Arc<CodeInfo>>,
    return_addresses: ReturnAddressCache,
    /// By pc, and whether that was interrupted.
    pc_cache: HashMap<(Address, bool), PcInfo>,
    /// When `pc_cache` gets this large, those of evicted blobs are dropped.
    places_limit: usize,
    native_return_addresses: HashSet<Address>,
}

impl Unwinder {
    pub fn new(vm: Arc<Vm>, interpreter: Interpreter) -> Option<Self> {
        Some(Self {
            zone: Zone::new(vm.clone())?,
            methods: Methods::new(vm.clone()),
            stub_lists: StubLists::read(&vm),
            stub_codes: HashMap::default(),
            return_addresses: ReturnAddressCache::default(),
            pc_cache: HashMap::default(),
            places_limit: 0,
            native_return_addresses: HashSet::default(),
            interpreter,
            vm,
        })
    }

    /// Whether it found the caller.
    pub fn unwind_frame(
        &mut self,
        sample: &RawSample,
        registers: &mut Registers,
        builder: &mut StackBuilder,
    ) -> bool {
        let (sample_epoch, stack) =
            (self.vm.epoch_counters.get_sample_epoch(sample), &sample.stack);
        let epoch = self.zone.filter_code_epoch(sample_epoch).epoch;
        let found_caller =
            (self.return_addresses.unwind_cached_frames(epoch, registers, stack, builder.stack))
                .unwrap_or_else(|| self.unwind_one_frame(registers, stack, sample_epoch, builder));
        found_caller
            && (self.zone.contains(registers.pc) || self.is_native_return_address(registers.pc))
    }

    fn unwind_one_frame(
        &mut self,
        registers: &mut Registers,
        stack: &StackCopy,
        sample_epoch: SampleEpoch,
        StackBuilder { frames, stack: walked, .. }: &mut StackBuilder,
    ) -> bool {
        let step = match self.interpreter.contains(registers.pc) {
            true => self.interpreter.unwind_frame(
                registers,
                stack,
                (&mut self.methods, sample_epoch),
                frames,
            ),
            false => self.unwind_blob_frame(registers, stack, sample_epoch, frames),
        };
        let step = step.unwrap_or_else(|unresolved_reason| StepResult {
            frame: Some(frames.get_unresolved_frame(unresolved_reason)),
            found_caller: false,
        });
        walked.extend(step.frame);
        step.found_caller
    }

    fn unwind_blob_frame(
        &mut self,
        registers: &mut Registers,
        stack: &StackCopy,
        sample_epoch: SampleEpoch,
        frames: &mut FrameQueue,
    ) -> Result<StepResult, UnresolvedReason> {
        let mut pc_info = self.get_pc_info(registers, sample_epoch, frames)?;
        if let UnwindRule::Deoptimised(slot) = pc_info.exit {
            let original = registers.sp().and_then(|sp| stack.read_word(sp.offset(slot)));
            if let Some(original) =
                original.filter(|original| pc_info.cached_blob.blob.code.contains(original))
            {
                registers.pc = original;
                pc_info = self.get_pc_info(registers, sample_epoch, frames)?;
            }
        }
        let blob = &pc_info.cached_blob.blob;
        let found_caller = match &pc_info.exit {
            UnwindRule::Complete => {
                let epoch = self
                    .zone
                    .filter_code_epoch(sample_epoch)
                    .epoch
                    .filter(|_| !registers.interrupted);
                if let (Some(epoch), Some(frame)) = (epoch, pc_info.frame) {
                    self.return_addresses.add(epoch, registers.pc, frame, blob.frame_bytes);
                }
                unwind_complete_frame(registers, stack, blob.frame_bytes).is_some()
            }
            UnwindRule::Traced(path) => {
                let mut callers = list_possible_callers(&self.vm, blob, path, registers, stack)
                    .into_iter()
                    .flatten();
                let caller =
                    callers.find(|caller| self.can_be_caller(caller, blob, sample_epoch, frames));
                caller.map(|caller| *registers = caller).is_some()
            }
            UnwindRule::Deoptimised(_) | UnwindRule::NotAReturnAddress => false,
        };
        Ok(StepResult { frame: pc_info.frame, found_caller })
    }

    fn can_be_caller(
        &mut self,
        caller: &Registers,
        callee: &Blob,
        sample_epoch: SampleEpoch,
        frames: &mut FrameQueue,
    ) -> bool {
        if self.interpreter.contains(caller.pc) {
            // These push empty interpreter frames, and only then call the VM to fill them in.
            !matches!(&*callee.name, "DeoptimizationBlob" | "UncommonTrapBlob")
        } else if self.zone.contains(caller.pc) {
            self.get_pc_info(caller, sample_epoch, frames)
                .is_ok_and(|pc_info| !matches!(pc_info.exit, UnwindRule::NotAReturnAddress))
        } else {
            callee.nmethod.is_none() && self.is_native_return_address(caller.pc)
        }
    }

    fn is_native_return_address(&mut self, pc: Address) -> bool {
        self.native_return_addresses.contains(&pc)
            || emulation::follows_call(&*self.vm.memory, pc)
                && self.native_return_addresses.insert(pc)
    }

    fn get_pc_info(
        &mut self,
        registers: &Registers,
        sample_epoch: SampleEpoch,
        frames: &mut FrameQueue,
    ) -> Result<PcInfo, UnresolvedReason> {
        let key = (registers.pc, registers.interrupted);
        let known = match self.pc_cache.get(&key) {
            Some(pc_info) if self.zone.is_valid_at(&pc_info.cached_blob, sample_epoch) => {
                return Ok(pc_info.clone());
            }
            known => known.cloned(),
        };
        let cached_blob = self.zone.find_blob(registers.get_lookup_address(), sample_epoch)?;
        if let Some(pc_info) =
            known.filter(|pc_info| Rc::ptr_eq(&pc_info.cached_blob, &cached_blob))
        {
            return Ok(pc_info);
        }
        // Everything read from the blob counts only if the blob is still there afterwards.
        let described = self
            .describe(&cached_blob, registers, sample_epoch)
            .filter(|_| cached_blob.blob.is_still_there(&self.vm));
        let (frame, exit) =
            described.ok_or_else(|| self.zone.get_unresolved_reason(sample_epoch))?;
        let frame = frame.map(|frame| frames.add(FrameInfo::Generated(frame)));
        let pc_info = PcInfo { cached_blob, frame, exit };
        if self.pc_cache.len() >= self.places_limit {
            self.pc_cache.retain(|_, pc_info| !pc_info.cached_blob.evicted.get());
            self.places_limit = 2 * self.pc_cache.len() + 1024;
        }
        self.pc_cache.insert(key, pc_info.clone());
        Ok(pc_info)
    }

    fn describe(
        &mut self,
        cached_blob: &CachedBlob,
        registers: &Registers,
        sample_epoch: SampleEpoch,
    ) -> Option<(Option<GeneratedFrame>, UnwindRule)> {
        let (blob, pc) = (&cached_blob.blob, registers.pc);
        let memory = self.vm.memory.clone();
        let follows_call = || registers.interrupted || emulation::follows_call(&*memory, pc);
        let Some(nmethod) = &blob.nmethod else {
            let code = self.find_stub(blob, registers.get_lookup_address());
            // A virtual thread's callers are still parked in the heap behind this barrier.
            let is_barrier = code.function.function.name.to_lowercase().starts_with("cont");
            let exit = match follows_call() {
                true => UnwindRule::Traced(
                    emulation::find_path(&*memory, pc, blob.code.clone(), |_| false).into(),
                ),
                false => UnwindRule::NotAReturnAddress,
            };
            let is_real = is_barrier || matches!(exit, UnwindRule::Traced(_));
            return Some((
                is_real.then(|| {
                    GeneratedFrame::without_position(&code, registers.get_lookup_address())
                }),
                exit,
            ));
        };
        if !registers.interrupted && pc >= nmethod.stubs {
            return Some((None, UnwindRule::Deoptimised(nmethod.original_pc_slot)));
        }
        let memory = &CachedMemory::new(&*memory);
        let mut reader = ScopeReader {
            vm: &self.vm,
            memory,
            methods: &mut self.methods,
            blob,
            nmethod,
            sample_epoch,
        };
        let compiled = match cached_blob.compiled.get() {
            Some(compiled) => compiled,
            None => {
                let compiled = CompiledMethod::read(&mut reader)?;
                cached_blob.compiled.get_or_init(|| compiled)
            }
        };
        if compiled.find_scope(pc).is_none() && !follows_call() {
            return Some((None, UnwindRule::NotAReturnAddress));
        }
        let (frame, path) = compiled.describe(&mut reader, registers)?;
        Some((
            Some(frame),
            path.map_or(UnwindRule::Complete, |path| UnwindRule::Traced(path.into())),
        ))
    }

    fn find_stub(&mut self, blob: &Blob, address: Address) -> Arc<CodeInfo> {
        let stub = self.stub_lists.find(&self.vm, blob, address);
        let code = self.stub_codes.entry((stub.code.start, stub.function.name.clone()));
        code.or_insert_with(|| {
            blob.create_code_info(&self.vm, stub.code, FunctionInfo::new(stub.function, None))
        })
        .clone()
    }

    pub fn list_constituents(&self) -> Option<Vec<Constituent>> {
        let constituent =
            |function, start: Address, end: Address| Constituent::new(function, start.0..end.0);
        let handlers = self.interpreter.handlers.iter().map(|handler| &handler.code);
        let mut all: Vec<_> = handlers
            .map(|code_info| {
                constituent(code_info.function.function.clone(), code_info.start, code_info.end())
            })
            .collect();
        let blobs = |_| {
            let mut blobs = Vec::new();
            self.zone.heaps.for_each_blob(&self.vm, |blob, _| blobs.push(blob)).map(|()| blobs)
        };
        for blob in (0..ATTEMPTS).find_map(blobs)? {
            if let Some(nmethod) = &blob.nmethod {
                let method = MethodKey::read(&self.vm, nmethod.method);
                let method =
                    method.filter(|_| nmethod.state != "dead" && blob.is_still_there(&self.vm));
                all.extend(method.map(|method| Constituent {
                    tier: Some(nmethod.tier.to_owned()),
                    id: Some(nmethod.compile_id.into()),
                    state: Some(nmethod.state.to_owned()),
                    ..constituent(
                        nmethod.create_guest_function().unwrap_or(method.function),
                        blob.code.start,
                        blob.code.end,
                    )
                }));
            } else if blob.name != "Interpreter" {
                let mut stubs = self.stub_lists.find_in_blob(&blob);
                if stubs.is_empty() {
                    stubs.push(stubs::from_blob(&blob));
                }
                all.extend(
                    stubs
                        .into_iter()
                        .map(|stub| constituent(stub.function, stub.code.start, stub.code.end)),
                );
            }
        }
        Some(all)
    }
}

/// The ways to leave a frame that may be incomplete, best first.
fn list_possible_callers(
    vm: &Vm,
    blob: &Blob,
    path: &ExecutionPath,
    registers: &Registers,
    stack: &StackCopy,
) -> [Option<Registers>; 4] {
    let ahead = path.run(registers, stack);
    let complete = |state: &EmulatedState| {
        state.find_caller_above(blob.frame_bytes).filter(|_| blob.frame_bytes >= 16)
    };
    let on_top = || {
        let mut caller = ahead.find_caller()?;
        // Adapters move the arguments, and pass the caller's own stack pointer on in a register.
        if ADAPTER_BLOBS.contains(&&*blob.name) && path.end != PathEnd::Leaves {
            caller.set(
                Register::SP,
                ahead.registers.get(arch::get_sender_sp(vm.layout.release)).or(caller.sp()),
            );
        }
        Some(caller)
    };
    let (best, second) = match path.end {
        PathEnd::Stopped => (complete(&ahead), None),
        PathEnd::Lost => (None, None),
        // In a compiled method this is usually a `switch`, in a stub always a tail call.
        PathEnd::Jump(_) if blob.nmethod.is_some() => (complete(&ahead), on_top()),
        // These drop the return address, and jump to the caller's handler instead.
        PathEnd::Jump(_) if ["xception", "rethrow"].iter().any(|text| blob.name.contains(text)) => {
            (arch::catcher(&ahead), None)
        }
        PathEnd::Return | PathEnd::Leaves | PathEnd::Jump(_) => (on_top(), None),
    };
    let by_frame_pointer = emulation::find_caller_by_frame_pointer(registers, stack)
        .filter(|_| blob.nmethod.is_none());
    let mut callers =
        [best, second, complete(&EmulatedState::new(registers, stack)), by_frame_pointer];
    if blob.name.starts_with("Safepoint") {
        // A poll gets here by a signal or a jump, and the blob pushes the poll's own address.
        callers.iter_mut().flatten().for_each(|caller| caller.interrupted = true);
    }
    callers
}
