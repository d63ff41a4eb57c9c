//! A Smalltalk stack: frames in stack pages, which are linked through contexts in the heap.
//!
//! No Smalltalk value is an address in the code zone. So wherever the live part of a page holds one,
//! it is a return address or a frame's method, and that finds the activations that have no frame.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;

use super::compaction_predictor::CompactionPredictor;
use super::heap::{self, CONTEXT};
use super::interpreter::{self, BytecodePosition, Interpreter};
use super::layout::{METHOD, Symbols};
use super::method::Methods;
use super::state::SampledState;
use super::symbolized_code::{PcInfo, SymbolizedCode, create_code_info};
use super::vm::Vm;
use super::zone::Zone;
use crate::arch::{Address, Registers, StackCopy, read_at};
use crate::binary::UnwindResult;
use crate::process::RawSample;
use crate::profile::{CodeCategory, Frame, Function, FunctionKind, Id};
use crate::runtime::api::StackBuilder;
use crate::runtime::frames::{CodeInfo, FrameInfo, FunctionInfo, GeneratedFrame, UnresolvedReason};

/// Slots of a frame, from its frame pointer.
const RETURN_ADDRESS: i64 = 8;
const ITS_CONTEXT: i64 = -16;
const SAVED_IP: i64 = -32;

/// Slots of a context, from its header.
const SENDER: u64 = 8;
const CONTEXT_PC: u64 = 16;
const CONTEXT_METHOD: u64 = 32;

/// A frame holds at most a large context's slots, and the frameless sends above it a few more.
const MAX_FRAME_WORDS: u64 = 128;
const MAX_FRAMES: usize = 8192;
const MAX_TRAMPOLINES: u64 = 1024;

pub struct Unwinder {
    pub vm: Arc<Vm>,
    /// In address order.
    pub trampolines: Vec<Arc<CodeInfo>>,
    interpreter: Interpreter,
    /// C code that is called from here is called by Smalltalk.
    executive: Vec<Range<Address>>,
    /// Under these, frames may already point to where their code is about to be.
    compactor: Vec<Range<Address>>,
    pub filling: CompactionPredictor,
    zone: Zone,
    methods: Methods,
    unplaced: HashMap<Address, Id<Frame>>,
}

/// One sample being unwound.
struct StackWalk<'a, 'b> {
    unwinder: &'a mut Unwinder,
    stack: StackCopy<'a>,
    state: SampledState<'a>,
    builder: &'a mut StackBuilder<'b>,
}

impl Unwinder {
    pub fn new(vm: Arc<Vm>, symbols: &dyn Symbols) -> Option<Self> {
        let extents = |names: &[&str]| {
            names.iter().flat_map(|name| symbols.list_symbol_ranges(name)).collect()
        };
        Some(Self {
            trampolines: read_trampolines(&vm, symbols)?,
            interpreter: Interpreter::new(&vm, symbols),
            executive: extents(&["enterSmalltalkExecutiveImplementation"]),
            compactor: extents(&["compactCogCompiledCode", "commenceCogCompiledCodeCompaction"]),
            filling: CompactionPredictor::default(),
            zone: Zone::default(),
            methods: Methods::default(),
            unplaced: HashMap::default(),
            vm,
        })
    }

    pub fn owns_pc(&self, pc: Address) -> bool {
        self.vm.layout.zone.contains(&pc)
            || self.interpreter.find_handler(pc).is_some()
            || self.executive.iter().any(|range| range.contains(&pc))
    }

    pub fn walk(
        &mut self,
        sample: &RawSample,
        registers: &Registers,
        builder: &mut StackBuilder,
    ) -> UnwindResult {
        let Some(mut state) = SampledState::from_sample(sample) else {
            return UnwindResult::Failed;
        };
        state.compacting |= builder
            .native_addresses
            .iter()
            .any(|pc_info| self.compactor.iter().any(|range| range.contains(pc_info)));
        // The VM keeps a word at the zone's end for each entry.
        let used = state.free_start + 8 * self.zone.entry_count();
        self.filling.observe(state.time, self.vm.layout.zone.end.0.saturating_sub(used.0));
        let mut walk = StackWalk { unwinder: self, stack: sample.stack, state, builder };
        walk.unwind_top_frame(registers)
            .and_then(|fp| walk.unwind_callers(fp))
            .map_or(UnwindResult::Failed, |()| UnwindResult::Root)
    }
}

impl StackWalk<'_, '_> {
    fn is_in_stack_pages(&self, address: Address) -> bool {
        self.unwinder.vm.layout.pages.contains(address.0)
    }

    fn is_in_zone(&self, address: Address) -> bool {
        self.unwinder.vm.layout.zone.contains(&address)
    }

    /// Adds everything up to and including the newest frame, and gives that frame's pointer.
    fn unwind_top_frame(&mut self, registers: &Registers) -> Option<Address> {
        let (pc, state) = (registers.pc, self.state);
        if self.unwinder.interpreter.find_handler(pc).is_some() {
            let fp =
                interpreter::read_current_frame(&self.unwinder.vm, registers, &self.stack, &state);
            if fp.is_some() || registers.interrupted {
                self.add_being_interpreted(registers);
                return fp;
            }
        }
        // Code that calls C saves the Smalltalk stack's registers first, and then switches stacks.
        let sp = registers.sp().filter(|&sp| self.is_in_stack_pages(sp)).unwrap_or(state.sp);
        let fp = registers.fp().filter(|&fp| self.is_in_stack_pages(fp)).unwrap_or(state.fp);
        let pc_info =
            if registers.interrupted { PcInfo::Interrupted } else { PcInfo::ReturnAddress };
        let mut frameless = Vec::from_iter(self.is_in_zone(pc).then_some((pc, pc_info)));
        let above = (0..MAX_FRAME_WORDS)
            .map(|word| sp + 8 * word)
            .take_while(|&address| sp <= address && address < fp.offset(METHOD));
        frameless.extend(
            above
                .filter_map(|address| self.stack.read_word(address))
                .filter(|&address| self.is_in_zone(address))
                .map(|address| (address, PcInfo::ReturnAddress)),
        );
        frameless.dedup_by_key(|&mut (address, _)| address);

        // The oldest of them may be the frame's own pc. A frame that is being built is its pc's.
        let method = self.stack.read_word(fp.offset(METHOD));
        let is_being_built = fp == sp;
        let own = frameless.pop_if(|&mut (address, _)| {
            is_being_built && address >= self.unwinder.vm.layout.first_entry
                || method.is_some_and(|method| self.runs_method(method, address))
        });
        for (address, pc_info) in frameless {
            self.add_code(address, pc_info);
        }
        match own {
            Some((address, pc_info)) => self.add_code(address, pc_info),
            None => self.add_frame(fp, (!registers.interrupted).then_some(state.ip))?,
        }
        Some(fp)
    }

    fn unwind_callers(&mut self, mut fp: Address) -> Option<()> {
        for _ in 0..MAX_FRAMES {
            let (caller, ip) = match self.stack.read_word(fp)?.non_null() {
                Some(caller) => (
                    Some(caller)
                        .filter(|&address| address > fp && self.is_in_stack_pages(address))?,
                    self.stack.read_word(fp.offset(RETURN_ADDRESS)),
                ),
                None => match self.unwind_contexts(fp)? {
                    Some(head) => (head, self.read_head_frame_ip(head)),
                    None => return Some(()),
                },
            };
            self.add_frame(caller, ip)?;
            fp = caller;
        }
        None
    }

    /// Adds the contexts below a page's last frame. Gives the frame that they lead to, if any.
    fn unwind_contexts(&mut self, base: Address) -> Option<Option<Address>> {
        let vm = self.unwinder.vm.clone();
        let mut context =
            self.stack.read_word(Address(vm.layout.pages.get_page_end(base.0)).offset(-8))?;
        for _ in 0..vmprof_common::MAX_STACK_LINKS {
            if context == vm.layout.nil {
                return Some(None);
            }
            let (header, sender) =
                (self.stack.read_word(context)?, self.stack.read_word(context + SENDER)?);
            if !heap::is_forwarder(header) {
                if heap::get_class_index(header) != CONTEXT {
                    return None;
                }
                // A context whose frame is still in a page holds its frame pointer, tagged as a number.
                if heap::decode_small_integer(sender).is_some() {
                    let fp = sender.offset(-1);
                    let is_married = self.stack.read_word(fp.offset(ITS_CONTEXT))? == context
                        || self.state.heap.collecting != 0;
                    return is_married.then_some(Some(fp));
                }
                // The pc counts from one and is that of the next bytecode. Negative ones are machine pcs.
                let next = heap::decode_small_integer(self.stack.read_word(context + CONTEXT_PC)?);
                let at = next.and_then(|next| {
                    Some(BytecodePosition { pc: (next - 2).try_into().ok()?, exact: true })
                });
                self.add_interpreted(self.stack.read_word(context + CONTEXT_METHOD)?, at);
            }
            context = sender;
        }
        None
    }

    /// The newest frame of another page has pushed its pc after its values.
    fn read_head_frame_ip(&self, fp: Address) -> Option<Address> {
        let method = self.stack.read_word(fp.offset(METHOD))?;
        let first = if self.is_in_zone(method) { 3 } else { 5 };
        let mut words = (first..MAX_FRAME_WORDS)
            .map_while(|word| self.stack.read_word(fp.offset(-8 * word as i64)));
        words.find(|&word| {
            self.is_in_zone(word)
                || !self.is_in_zone(method)
                    && word != method
                    && BytecodePosition::pointer(word, method, true).is_some()
                    && word.0 & 7 != 0
        })
    }

    fn find_entry(&mut self, address: Address) -> Option<Rc<SymbolizedCode>> {
        let Unwinder { zone, vm, methods, .. } = self.unwinder;
        zone.find_entry(vm, methods, address, &self.state)
    }

    /// Whether `address` is in the method or block that a frame's `method` word names.
    fn runs_method(&mut self, method: Address, address: Address) -> bool {
        let header = Address(method.0 & !7);
        self.is_in_zone(method)
            && match self.find_entry(address) {
                Some(entry) => entry.find_owner(address) == Some(header),
                // Neither has a name, so one unnamed frame will do for both.
                None => address >= header && self.find_entry(header).is_none(),
            }
    }

    fn add_frame(&mut self, fp: Address, ip: Option<Address>) -> Option<()> {
        let method = self.stack.read_word(fp.offset(METHOD))?;
        if self.is_in_zone(method) {
            match ip.filter(|&ip| self.runs_method(method, ip)) {
                Some(ip) => self.add_code(ip, PcInfo::ReturnAddress),
                None => self.add_code(Address(method.0 & !7), PcInfo::Header),
            }
        } else {
            let returns_here = ip == Some(self.unwinder.vm.layout.return_to_interpreter);
            let ip = if returns_here { self.stack.read_word(fp.offset(SAVED_IP)) } else { ip };
            self.add_interpreted(
                method,
                ip.and_then(|ip| BytecodePosition::pointer(ip, method, true)),
            );
        }
        Some(())
    }

    fn add_code(&mut self, address: Address, pc_info: PcInfo) {
        let layout = &self.unwinder.vm.layout;
        if address >= layout.first_entry {
            let frame = self
                .find_entry(address)
                .map(|entry| entry.get_frame(address, pc_info, self.builder.frames));
            return self.add_or_moved(frame);
        }
        let Unwinder { trampolines, unplaced, .. } = self.unwinder;
        let Some(code) = trampolines.iter().rfind(|code_info| code_info.start <= address) else {
            return;
        };
        // A return to the very start of one was planted there, and stands for no activation.
        let is_planted = pc_info == PcInfo::ReturnAddress && address == code.start;
        if is_planted && code.function.function.name.starts_with("cePrimReturn") {
            self.add_interpreted(self.state.new_method, None);
        } else if !is_planted {
            let describe = || {
                self.builder
                    .frames
                    .add(FrameInfo::Generated(GeneratedFrame::without_position(code, address)))
            };
            let frame = *unplaced.entry(address).or_insert_with(describe);
            self.builder.stack.push(frame);
        }
    }

    fn add_being_interpreted(&mut self, registers: &Registers) {
        let (state, pc_info) = (self.state, registers.get_lookup_address());
        let Unwinder { methods, vm, interpreter, unplaced, .. } = self.unwinder;
        let frame = match methods.find(vm, state.method, state.heap) {
            Some(method) => {
                // It fetches ahead, and which variable is its instruction pointer is a guess.
                let mut pointers =
                    interpreter::read_locals(registers, &self.stack).chain([state.ip]);
                let at = pointers.find_map(|ip| {
                    BytecodePosition::pointer(ip, state.method, false)
                        .filter(|at| method.locate(at.pc).is_some())
                });
                Some(interpreter.get_frame(&method, at, Some(pc_info), self.builder.frames))
            }
            None => interpreter.find_handler(pc_info).map(|handler| {
                *unplaced.entry(pc_info).or_insert_with(|| {
                    self.builder.frames.add(FrameInfo::Generated(GeneratedFrame::without_position(
                        handler, pc_info,
                    )))
                })
            }),
        };
        self.add_or_moved(frame);
    }

    fn add_interpreted(&mut self, method: Address, at: Option<BytecodePosition>) {
        let Unwinder { methods, vm, interpreter, .. } = self.unwinder;
        let frame = methods
            .find(vm, method, self.state.heap)
            .map(|method| interpreter.get_frame(&method, at, None, self.builder.frames));
        self.add_or_moved(frame);
    }

    fn add_or_moved(&mut self, frame: Option<Id<Frame>>) {
        let frame = frame.unwrap_or_else(|| {
            self.builder.frames.get_unresolved_frame(UnresolvedReason::CodeMoved)
        });
        self.builder.stack.push(frame);
    }
}

/// The VM lists names and addresses in turn. Each runs up to the next, and the last is a bare marker.
fn read_trampolines(vm: &Vm, symbols: &dyn Symbols) -> Option<Vec<Arc<CodeInfo>>> {
    let (memory, layout) = (&vm.memory, &vm.layout);
    let words = memory
        .read_value::<u64>(symbols.find_address("trampolineTableIndex")?)?
        .min(2 * MAX_TRAMPOLINES);
    let table = memory.read_bytes(symbols.find_address("trampolineAddresses")?, 8 * words)?;
    let listed = table.chunks(16).filter_map(|pair| read_at::<[Address; 2]>(pair, 0));
    let listed =
        listed.filter(|[_, start]| (layout.zone.start..=layout.first_entry).contains(start));
    let mut listed: Vec<_> =
        listed.filter_map(|[name, start]| Some((start, memory.read_c_string(name)?))).collect();
    listed.sort_by_key(|&(start, _)| start);
    let ends = listed.iter().skip(1).map(|&(start, _)| start).chain([layout.first_entry]);
    let describe = |((start, name), end): (&(Address, String), Address)| {
        let function = FunctionInfo::new(
            Function::new(name, FunctionKind::Stub, CodeCategory::Generated),
            None,
        );
        Some(create_code_info(function, None, *start, &memory.read_bytes(*start, end - *start)?))
    };
    listed.iter().zip(ends).map(describe).collect()
}
