//! Code in the heap: finding it from an address in it, and the position of each offset in it.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use foldhash::HashMap;

use super::function::{self, Function, Functions, Unoptimised};
use super::heap::Object;
use super::loops;
use super::tables::{Lengths, Positions, SourcePosition};
use super::vm::Vm;
use crate::arch::{Address, read_at};
use crate::profile::{self, CodeCategory, Frame, FunctionKind, Id, Position};
use crate::runtime::frames::{CodeInfo, FrameInfo, FrameQueue, FunctionInfo, GeneratedFrame};

pub const PAGE_BYTES: u64 = 256 << 10;
/// Code that does not fit a page has pages of its own, and starts within the head of the first.
const MAX_CODE_PAGES: usize = 16;
const PAGE_HEAD_BYTES: u64 = 16 << 10;
/// Of the first instruction.
pub const ALIGNMENT: u64 = 32;
const INSTRUCTION_START: u64 = 40;

const INLINING_BYTES: usize = 16;
const MAX_INLININGS: usize = 2048;
const MAX_INLINED_DEPTH: usize = 64;

/// An instruction stream and its code object, as they were found.
#[derive(Clone, PartialEq)]
pub struct Header {
    pub code: Range<Address>,
    kind: u32,
    /// With the two after it, it tells this code from most others that get its address.
    pub object: Address,
    data: Address,
    table: Address,
}

impl Header {
    /// The code whose first instruction is at `start`.
    pub fn read_at(vm: &Vm, start: Address) -> Option<Self> {
        let (layout, types) = (&vm.layout.code, &vm.layout.types);
        let stream = start.offset(1 - layout.stream_header as i64);
        let object =
            vm.read_object(vm.read_object(stream, types.instruction_stream)?.get(8)?, types.code)?;
        if object.get::<Address>(INSTRUCTION_START)? != start {
            return None;
        }
        let [data, table] = object.get(layout.data)?;
        Some(Self {
            code: start..start + object.get::<u32>(layout.size)?.into(),
            kind: object.get::<u32>(layout.flags)? & 15,
            object: object.address,
            data,
            table,
        })
    }

    pub fn is_still_there(&self, vm: &Vm) -> bool {
        Self::read_at(vm, self.code.start).as_ref() == Some(self)
    }

    /// The starts that `bytes` may hold, in address order: they have an instruction stream's map before them.
    pub fn list_starts<'a>(
        vm: &'a Vm,
        address: Address,
        bytes: &'a [u8],
    ) -> impl DoubleEndedIterator<Item = Address> {
        let header = vm.layout.code.stream_header;
        let first = (address.0.wrapping_add(header).wrapping_neg() % ALIGNMENT) as usize;
        let offsets = (first..bytes.len()).step_by(ALIGNMENT as usize).map(|value| value as u64);
        let streams = offsets.filter(|&offset| {
            read_at(bytes, offset).is_some_and(|address| vm.is_stream_map(address))
        });
        streams.map(move |offset| address + offset + header)
    }

    /// The nearest start before `place` is that of any live code there. Only if that `may_be_large`
    /// can it be in an earlier page.
    pub fn find_containing(vm: &Vm, place: Address, may_be_large: bool) -> Option<Self> {
        let page = place.0 / PAGE_BYTES;
        let own = Address(page * PAGE_BYTES)..Address(place.0 / ALIGNMENT * ALIGNMENT);
        let earlier = (0..page).rev().take(if may_be_large { MAX_CODE_PAGES } else { 0 });
        let heads = earlier
            .map(|earlier| Address(earlier * PAGE_BYTES))
            .map(|address| address..address + PAGE_HEAD_BYTES);
        let nearest = [own].into_iter().chain(heads).find_map(|part| Self::find_last(vm, part));
        nearest.filter(|header| header.code.contains(&place))
    }

    fn find_last(vm: &Vm, Range { start: lowest, mut end }: Range<Address>) -> Option<Self> {
        let mut step = 2048;
        while end > lowest {
            let start = Address(end.0.saturating_sub(step)).max(lowest);
            let Some(bytes) = vm.memory.read_bytes(start, end - start) else {
                // A page may begin with a guard.
                step =
                    Some((end - start) / 2 / ALIGNMENT * ALIGNMENT).filter(|&value| value > 0)?;
                continue;
            };
            let mut starts = Self::list_starts(vm, start, &bytes).rev();
            if let Some(header) = starts.find_map(|start| Self::read_at(vm, start)) {
                return Some(header);
            }
            (end, step) = (start, 2 * step);
        }
        None
    }

    pub fn get_tier(&self, vm: &Vm) -> Tier {
        let layout = &vm.layout.code;
        match self.kind.checked_sub(layout.sparkplug_kind) {
            Some(0) => Tier::Sparkplug,
            Some(1) => Tier::Maglev,
            Some(2) => Tier::TurboFan,
            _ if self.kind == layout.regexp_kind => Tier::RegExp,
            _ if self.kind + 1 == layout.regexp_kind => Tier::InterpreterEntry,
            _ => Tier::Wrapper,
        }
    }

    /// Its function, and its data for the deoptimiser.
    pub fn read_optimised(
        &self,
        vm: &Arc<Vm>,
        functions: &mut Functions,
    ) -> Option<(Rc<Function>, Object)> {
        let data = vm.read_any_object(self.data)?;
        Some((
            functions.get_by_shared_info(vm, vm.read_element(&data, vm.layout.code.shared)?)?,
            data,
        ))
    }

    pub fn read_bytecode(&self, vm: &Vm) -> Option<Address> {
        Some(function::unwrap_bytecode(vm, self.data)?.address + 1)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Tier {
    Sparkplug,
    Maglev,
    TurboFan,
    RegExp,
    /// With `--interpreted-frames-native-stack`, each function has a copy.
    InterpreterEntry,
    /// Between JavaScript and WebAssembly.
    Wrapper,
}

impl Tier {
    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::Sparkplug => Some("sparkplug"),
            Self::Maglev => Some("maglev"),
            Self::TurboFan => Some("turbofan"),
            Self::RegExp => Some("regexp"),
            Self::InterpreterEntry => Some("ignition"),
            Self::Wrapper => None,
        }
    }
}

pub enum Source {
    None,
    /// With no positions.
    Function(Rc<Function>),
    Sparkplug {
        function: Rc<Unoptimised>,
        table: Lengths,
    },
    Optimised(Optimised),
}

pub struct Optimised {
    function: Rc<Function>,
    positions: Positions,
    /// Each inlined function, with the position of its call.
    inlinings: Vec<(SourcePosition, Option<Rc<Function>>)>,
    /// From here on, the code is slow paths and exits to the deoptimiser, which have no positions.
    exits: u32,
    is_maglev: bool,
    /// Whether Maglev has peeled the loop whose `JumpLoop` has each position.
    peeled_loops: RefCell<HashMap<u64, bool>>,
}

impl Source {
    pub fn read_sparkplug(vm: &Vm, header: &Header, function: Rc<Unoptimised>) -> Option<Self> {
        Some(Self::Sparkplug { function, table: Lengths::new(vm.read_byte_array(header.table)?) })
    }

    pub fn read_optimised(
        vm: &Arc<Vm>,
        header: &Header,
        functions: &mut Functions,
    ) -> Option<Self> {
        let (layout, (function, data)) = (&vm.layout.code, header.read_optimised(vm, functions)?);
        let literals: Object = vm.read_any_object(vm.read_element(&data, layout.literals)?)?;
        let inlinings = vm.read_byte_array(vm.read_element(&data, layout.inlinings)?)?;
        let is_maglev = header.get_tier(vm) == Tier::Maglev;
        let load_loops = |function: &Rc<Function>| {
            if is_maglev {
                function.load_loops(vm);
            }
        };
        load_loops(&function);
        // One function is often inlined many times.
        let mut known = HashMap::default();
        let inlining = |entry: &[u8]| {
            let inlined = match u64::try_from(read_at::<i32>(entry, 8)?) {
                Ok(index) => {
                    let read = || {
                        functions
                            .get_by_shared_info(vm, vm.read_element(&literals, index)?)
                            .inspect(load_loops)
                    };
                    known.entry(index).or_insert_with(read).clone()
                }
                Err(_) => Some(function.clone()),
            };
            Some((SourcePosition(read_at(entry, 0)?), inlined))
        };
        let inlinings =
            inlinings.chunks(INLINING_BYTES).take(MAX_INLININGS).map_while(inlining).collect();
        let mut exits =
            super::heap::decode_smi(vm.read_element(&data, layout.inlinings + 1)?)? as u32;
        let positions = vm.decode_positions(header.table);
        if positions.bytes.is_empty() && is_maglev && header.is_still_there(vm) {
            vm.lacks_positions.store(true, Ordering::Relaxed);
        }
        // Maglev emits the slow paths of all nodes after the last one, with no entries of their own.
        if is_maglev && let Some((last_start, _)) = positions.list_entries().last() {
            exits = exits.min(last_start as u32);
        }
        let peeled_loops = RefCell::default();
        Some(Self::Optimised(Optimised {
            function,
            positions,
            inlinings,
            exits,
            is_maglev,
            peeled_loops,
        }))
    }
}

type Scopes = Vec<(Arc<FunctionInfo>, Option<Position>)>;

impl Optimised {
    /// Returns what `position` means in `function`, whose machine code is `code`.
    fn resolve_position(
        &self,
        function: &Function,
        position: SourcePosition,
        code: &CodeInfo,
    ) -> Option<Position> {
        let script_offset = position.get_script_offset()?;
        if self.is_maglev {
            let loops = function.loops.get()?;
            let is_peeled = || {
                *self.peeled_loops.borrow_mut().entry(position.0).or_insert_with(|| {
                    !(code.machine_code)().is_some_and(|bytes| {
                        loops::has_body_positions(&bytes, &self.positions, position)
                    })
                })
            };
            if let Ok(index) =
                loops.binary_search_by_key(&script_offset, |found| found.script_offset)
                && is_peeled()
            {
                return Some(loops.get(index)?.position);
            }
        }
        let (line, column) = function.script.locate(script_offset)?;
        Some(Position { bytecodes: None, line: Some(line), column: Some(column), exact: true })
    }

    fn find_scopes(&self, offset: u32, code: &CodeInfo) -> Option<Scopes> {
        let mut position = self.positions.find_at(offset).filter(|_| offset < self.exits)?;
        let mut scopes = Vec::new();
        while scopes.len() < MAX_INLINED_DEPTH {
            let (call, function) = match position.get_inlining() {
                Some(index) => self
                    .inlinings
                    .get(index)
                    .and_then(|(call, value)| Some((Some(*call), value.as_ref()?)))?,
                None => (None, &self.function),
            };
            scopes.insert(
                0,
                (function.info.clone(), self.resolve_position(function, position, code)),
            );
            let Some(call) = call else { return Some(scopes) };
            position = call;
        }
        None
    }
}

pub struct Code {
    pub header: Header,
    pub tier: Tier,
    pub info: Arc<CodeInfo>,
    source: Source,
    frames: RefCell<HashMap<u32, Id<Frame>>>,
}

impl Code {
    pub fn new(vm: &Arc<Vm>, header: Header, source: Source) -> Self {
        let tier = header.get_tier(vm);
        let unnamed = |name, kind| {
            FunctionInfo::new(profile::Function::new(name, kind, CodeCategory::Generated), None)
        };
        let function = match (&source, tier) {
            (Source::Sparkplug { function, .. }, _) => function.info.clone(),
            (Source::Function(function), _) => function.info.clone(),
            (Source::Optimised(code), _) => code.function.info.clone(),
            (_, Tier::RegExp) => unnamed("(regular expression)", FunctionKind::Method),
            (_, Tier::InterpreterEntry) => unnamed("(entry)", FunctionKind::Interpreter),
            _ => unnamed("(WebAssembly wrapper)", FunctionKind::Stub),
        };
        let (Range { start, end }, later) = (header.code.clone(), (vm.clone(), header.clone()));
        let info = Arc::new(CodeInfo {
            function,
            tier: tier.name(),
            start,
            size: (end - start) as u32,
            machine_code: Box::new(move || {
                later
                    .0
                    .memory
                    .read_bytes(start, end - start)
                    .filter(|_| later.1.is_still_there(&later.0))
            }),
        });
        Self { header, tier, info, source, frames: RefCell::default() }
    }

    pub fn get_frame(&self, place: Address, frames: &mut FrameQueue) -> Id<Frame> {
        let offset = (place - self.info.start) as u32;
        *self.frames.borrow_mut().entry(offset).or_insert_with(|| {
            let mut frame = GeneratedFrame::without_position(&self.info, place);
            match &self.source {
                Source::None | Source::Function(_) => {}
                Source::Sparkplug { function, table } => {
                    let step = table.find_bytecode(offset);
                    frame.scopes[0].1 =
                        step.and_then(|step| function.body.get_position(step, &function.script));
                }
                Source::Optimised(code) => {
                    frame.scopes = code.find_scopes(offset, &self.info).unwrap_or(frame.scopes)
                }
            }
            frames.add(FrameInfo::Generated(frame))
        })
    }
}
