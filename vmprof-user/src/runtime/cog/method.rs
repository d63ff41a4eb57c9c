//! Compiled methods and blocks in the heap: their names and bytecodes.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;

use super::bytecode::{DecodedInstruction, MAPPED, MAPPED_IN_BLOCK};
use super::entry;
use super::heap::{self, Epoch, Heap, Object};
use super::listing::{self, describe_literal};
use super::vm::Vm;
use crate::arch::Address;
use crate::profile::{
    Bytecode, BytecodeRange, CodeCategory, Frame, Function, FunctionKind, Id, Instruction, Position,
};
use crate::runtime::frames::FunctionInfo;

/// Bytecode pcs have 16 bits in the JIT, and the literals come before them.
const MAX_METHOD_BYTES: u64 = 1 << 19;
const MAX_BLOCK_NESTING: usize = 64;
const HAS_PRIMITIVE: i64 = 1 << 16;
/// These answer a constant or an instance variable, and have no other bytecode.
const QUICK_PRIMITIVES: Range<u16> = 256..520;

pub struct Method {
    /// The method itself, then its embedded blocks.
    pub parts: Vec<MethodOrBlock>,
    pub has_primitive: bool,
    /// Its frames in the interpreter so far: by the interpreter's pc, and its own.
    pub frames: RefCell<HashMap<FrameKey, Id<Frame>>>,
}

pub type FrameKey = (Address, Option<(u32, bool)>);

/// A method or a block, without the blocks that are embedded in it.
pub struct MethodOrBlock {
    pub info: Arc<FunctionInfo>,
    pub steps: Vec<DecodedInstruction>,
    is_block: bool,
    /// If so, the primitive and that store are part of building the frame.
    stores_error_code: bool,
}

impl MethodOrBlock {
    pub fn start(&self) -> Option<u32> {
        Some(self.steps.first()?.bytes.start)
    }

    /// The indexes of the steps that have an entry in the machine code's map.
    pub fn map_pcs(&self) -> impl Iterator<Item = usize> {
        let requested = if self.is_block { MAPPED | MAPPED_IN_BLOCK } else { MAPPED };
        let steps = self.steps.iter().enumerate().skip(if self.stores_error_code { 2 } else { 0 });
        steps.filter(move |(_, step)| step.flags & requested != 0).map(|(index, _)| index)
    }

    pub fn find_span(&self, steps: Range<usize>, exact: bool) -> Option<Position> {
        let steps = self.steps.get(steps)?;
        let bytecodes = BytecodeRange {
            from: describe_literal(steps.first()?.bytes.start),
            to: describe_literal(steps.last()?.bytes.end),
        };
        Some(Position { bytecodes: Some(bytecodes), line: None, column: None, exact })
    }
}

impl Method {
    pub fn read(heap: &Heap, oop: Address) -> Option<Self> {
        let code = Code::read(heap, oop)?;
        let function = code.create_function(heap)?;
        let (descriptors, alternate) = (&heap.vm.descriptors, code.header < 0);
        let bytes = code.object.body.get(..code.object.get_byte_len()? as usize)?;
        let start = 8 * (1 + code.get_literals());
        let mut steps = descriptors.decode(bytes, start, alternate);
        let has_primitive = code.header & HAS_PRIMITIVE != 0;
        let primitive = crate::arch::read_at(bytes, u64::from(start) + 1).filter(|_| has_primitive);
        if primitive.is_some_and(|number| QUICK_PRIMITIVES.contains(&number)) {
            steps.truncate(1);
        }

        // Literals move, so the listing cannot wait until the method has turned out to be hot.
        let text = |step: &DecodedInstruction| {
            listing::format_text(
                step,
                descriptors.set(alternate),
                bytes,
                |index| code.get_literal(index),
                heap,
            )
        };
        let part = |(index, steps): (usize, Vec<DecodedInstruction>)| {
            let instructions = steps.iter().map(|instruction| Instruction {
                index: describe_literal(instruction.bytes.start),
                line: None,
                text: text(instruction),
            });
            let instructions: Vec<_> = instructions.collect();
            let span = steps
                .first()
                .zip(steps.last())
                .map_or(0..0, |(first, last)| first.bytes.start as usize..last.bytes.end as usize);
            let function = match index {
                0 => function.clone(),
                _ => find_block(&function, &format!("@{}", describe_literal(span.start as u32).0)),
            };
            let is_block = function.signature.is_some();
            let stores_error_code = has_primitive
                && index == 0
                && instructions
                    .get(1)
                    .is_some_and(|instruction| instruction.text.starts_with("storeIntoTemp:"));
            let listing =
                Bytecode { bytes: bytes.get(span).unwrap_or_default().to_vec(), instructions };
            MethodOrBlock {
                info: FunctionInfo::new(function, Some(Box::new(move || Some(listing.clone())))),
                steps,
                is_block,
                stores_error_code,
            }
        };
        let parts = split_blocks(steps).into_iter().enumerate().map(part).collect();
        Some(Self { parts, has_primitive, frames: RefCell::default() })
    }

    /// The part and step that hold the bytecode at `pc`.
    pub fn locate(&self, pc: u32) -> Option<(&MethodOrBlock, usize)> {
        self.parts.iter().find_map(|part| {
            Some((part, part.steps.iter().position(|step| step.bytes.contains(&pc))?))
        })
    }
}

/// Gives each embedded block its own steps, in the order in which the blocks begin.
fn split_blocks(steps: Vec<DecodedInstruction>) -> Vec<Vec<DecodedInstruction>> {
    let (mut parts, mut open) = (vec![Vec::new()], Vec::new());
    for step in steps {
        while open.pop_if(|&mut (_, end)| end <= step.bytes.start).is_some() {}
        let block_end = step.block_end;
        parts[open.last().map_or(0, |&(part, _)| part)].push(step);
        if let Some(end) = block_end {
            open.push((parts.len(), end));
            parts.push(Vec::new());
        }
    }
    parts
}

/// The signature says where in the method the block is, which keeps its blocks apart.
fn find_block(outer: &Function, place: &str) -> Function {
    let name = format!("[] in {}", outer.name.trim_start_matches("[] in "));
    Function {
        name,
        signature: Some(format!("{}{place}", outer.signature.as_deref().unwrap_or(" "))),
        ..outer.clone()
    }
}

struct Code {
    object: Object,
    header: i64,
}

impl Code {
    fn read(heap: &Heap, oop: Address) -> Option<Self> {
        let object = heap.read_object(oop, MAX_METHOD_BYTES).filter(Object::is_compiled_code)?;
        let mut first = object.read_slot(0)?;
        // Once it is compiled, its entry keeps the header, and it points to the entry.
        if heap.vm.layout.zone.contains(&first) {
            let entry =
                entry::Header::decode(&heap.vm.memory.read_bytes(first, entry::HEADER_BYTES)?)?;
            first = (entry.method == object.address).then_some(entry.method_header)?;
        }
        Some(Self { header: heap::decode_small_integer(first)?, object })
    }

    fn get_literals(&self) -> u32 {
        self.header as u32 & 0x7fff
    }

    fn get_literal(&self, index: u32) -> Option<Address> {
        self.object.read_slot(1 + u64::from((index < self.get_literals()).then_some(index)?))
    }

    fn get_literal_from_end(&self, back: u32) -> Option<Address> {
        self.get_literal(self.get_literals().checked_sub(back)?)
    }

    /// A full block's last literal is the code around it, and a method's the binding of its class.
    fn create_function(&self, heap: &Heap) -> Option<Function> {
        let (mut outers, mut pc_cache) = (Vec::new(), Vec::new());
        loop {
            let inner = outers.last().unwrap_or(self);
            let Some(outer) = Self::read(heap, inner.get_literal_from_end(1)?) else { break };
            let index = (0..outer.get_literals())
                .find(|&index| outer.get_literal(index) == Some(inner.object.address));
            pc_cache.push(index.map_or("#?".to_owned(), |index| format!("#{}", index + 1)));
            outers.push(outer);
            if outers.len() > MAX_BLOCK_NESTING {
                return None;
            }
        }
        let method = outers.last().unwrap_or(self);
        // A method with pragmas keeps its selector in an object with them.
        let selector = method.get_literal_from_end(2)?;
        let selector =
            heap.read_text(selector).or_else(|| heap.read_text(heap.read_slot(selector, 1)?));
        let class = heap
            .read_slot(method.get_literal_from_end(1)?, 1)
            .and_then(|class| heap.read_class_name(class));
        let name = format!(
            "{}>>{}",
            class.as_deref().unwrap_or("(no class)"),
            selector.as_deref().unwrap_or("(no selector)")
        );
        let method = Function::new(name, FunctionKind::Method, CodeCategory::Generated);
        Some(pc_cache.iter().rev().fold(method, |outer, place| find_block(&outer, place)))
    }
}

/// Methods by their address, for as long as no collection has moved them.
#[derive(Default)]
pub struct Methods {
    known: HashMap<Address, (Epoch, Rc<Method>)>,
    /// When the cache gets this large, those that have moved are dropped.
    limit: usize,
}

impl Methods {
    /// `oop` is a reference from `epoch`.
    pub fn find(&mut self, vm: &Vm, oop: Address, epoch: Epoch) -> Option<Rc<Method>> {
        if let Some((_, method)) =
            self.known.get(&oop).filter(|(read_in, _)| read_in.is_consistent_with(epoch, oop, vm))
        {
            return Some(method.clone());
        }
        let method = Rc::new(Heap::read(vm, oop, epoch, |heap| Method::read(heap, oop))?);
        if self.known.len() >= self.limit {
            self.known.retain(|&oop, (read_in, _)| read_in.is_consistent_with(epoch, oop, vm));
            self.limit = 2 * self.known.len() + 1024;
        }
        self.known.insert(oop, (epoch, method.clone()));
        Some(method)
    }
}
