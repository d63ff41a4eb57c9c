//! An entry of the code zone with its name, and the bytecodes that each stretch of it runs.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;

use super::entry::{self, BLOCK_HEADER_BYTES, EntryKind, Header, PcMapEntry};
use super::heap::{Epoch, Heap};
use super::method::{Method, MethodOrBlock, Methods};
use super::vm::Vm;
use crate::arch::Address;
use crate::profile::{CodeCategory, Frame, Function, FunctionKind, FunctionTag, Id, Position};
use crate::runtime::frames::{CodeInfo, FrameInfo, FrameQueue, FunctionInfo, GeneratedFrame};

pub const TIER: &str = "jit";

pub struct SymbolizedCode {
    pub code: Arc<CodeInfo>,
    pub method: Option<Rc<Method>>,
    /// In address order.
    pub regions: Vec<Region>,
    /// Samples before this offset are in entry checks, and from `end` on in choosing a block.
    body: std::ops::Range<u32>,
    frames: RefCell<HashMap<(u32, PcInfo), Id<Frame>>>,
}

/// The machine code of a method, or of one of its embedded blocks.
pub struct Region {
    pub start: u32,
    pub part: usize,
    /// `None` if it runs without a frame.
    stack_check: Option<u32>,
    /// Each mapped PC, with the index of its step.
    pub pairs: Vec<(PcMapEntry, usize)>,
}

/// What an offset into an entry is.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum PcInfo {
    Interrupted,
    ReturnAddress,
    /// The header of the method or block that a frame runs, at no known pc.
    Header,
}

impl SymbolizedCode {
    /// The references in `header` are from `epoch`.
    pub fn read(
        vm: &Vm,
        methods: &mut Methods,
        start: Address,
        bytes: &[u8],
        header: &Header,
        epoch: Epoch,
    ) -> Option<Self> {
        let pic = |kind: &str, state: &str| {
            let selector =
                Heap::read(vm, header.selector, epoch, |heap| heap.read_text(header.selector))?;
            let function = Function::new(
                format!("PIC {selector}"),
                FunctionKind::Pic,
                CodeCategory::Generated,
            );
            let function = Function {
                signature: Some(format!(" {kind}")),
                ..function.with_role(FunctionTag::Dispatch(state.to_owned()))
            };
            Some((FunctionInfo::new(function, None), None))
        };
        let (function, method) = match header.kind {
            EntryKind::Free => return None,
            EntryKind::ClosedPic => pic("closed", "polymorphic")?,
            EntryKind::OpenPic => pic("open", "megamorphic")?,
            EntryKind::Method => {
                let method = methods.find(vm, header.method, epoch)?;
                (method.parts.first()?.info.clone(), Some(method))
            }
        };
        // Pharo 10 keeps something else in that field, and has no embedded blocks.
        let has_blocks = method.as_ref().is_some_and(|method| method.parts.len() > 1);
        let end = if has_blocks && header.block_dispatch > 0 {
            header.block_dispatch
        } else {
            header.size
        };
        Some(Self {
            code: create_code_info(function, method.is_some().then_some(TIER), start, bytes),
            regions: method
                .as_ref()
                .map(|method| list_regions(method, bytes, header))
                .unwrap_or_default(),
            method,
            body: vm.layout.unchecked_entry as u32 + 1..end,
            frames: RefCell::default(),
        })
    }

    pub fn get_frame(
        &self,
        address: Address,
        pc_info: PcInfo,
        frames: &mut FrameQueue,
    ) -> Id<Frame> {
        let offset = (address - self.code.start) as u32;
        *self.frames.borrow_mut().entry((offset, pc_info)).or_insert_with(|| {
            let mut frame = GeneratedFrame::without_position(
                &self.code,
                address.offset(-i64::from(pc_info == PcInfo::ReturnAddress)),
            );
            if let Some((part, position)) = self.locate(offset, pc_info) {
                frame.scopes = vec![(part.info.clone(), position)];
            }
            frames.add(FrameInfo::Generated(frame))
        })
    }

    /// The start of the method or block that holds `address`, as a frame's method word has it.
    pub fn find_owner(&self, address: Address) -> Option<Address> {
        Some(self.code.start + self.find_region((address - self.code.start) as u32)?.start.into())
    }

    fn find_region(&self, offset: u32) -> Option<&Region> {
        self.regions
            .iter()
            .rfind(|region| region.start <= offset)
            .filter(|_| offset < self.body.end)
    }

    pub fn locate(
        &self,
        offset: u32,
        pc_info: PcInfo,
    ) -> Option<(&MethodOrBlock, Option<Position>)> {
        let (method, region) = (self.method.as_ref()?, self.find_region(offset)?);
        let part = method.parts.get(region.part)?;
        let is_entering = if region.part == 0 {
            offset < self.body.start
        } else {
            offset <= region.start + BLOCK_HEADER_BYTES
        };
        let next = region.pairs.partition_point(|(mapped, _)| mapped.offset < offset);
        let after_previous = next
            .checked_sub(1)
            .and_then(|value| region.pairs.get(value))
            .map_or(0, |&(_, step)| step + 1);
        let steps = match (pc_info, region.stack_check, region.pairs.get(next)) {
            (PcInfo::Header, ..) => return Some((part, None)),
            _ if is_entering => return Some((part, None)),
            (_, None, _) => 0..part.steps.len(),
            // A primitive comes before the frame is built.
            (_, Some(check), _) if offset <= check && method.has_primitive && region.part == 0 => {
                0..1
            }
            (_, Some(check), _) if offset <= check => return Some((part, None)),
            (PcInfo::ReturnAddress, _, Some(&(mapped, step))) if mapped.offset == offset => {
                step..step + 1
            }
            (_, _, Some(&(_, step))) => after_previous..step + 1,
            (_, _, None) => after_previous..part.steps.len(),
        };
        Some((part, part.find_span(steps, true)))
    }
}

/// The map holds no bytecode pcs: its entries pair up, in order, with the bytecodes that get one.
fn list_regions(method: &Method, bytes: &[u8], header: &Header) -> Vec<Region> {
    let stack_check = Some(header.stack_check).filter(|&value| value > 0);
    let map = stack_check.map(|check| entry::map(bytes, check)).unwrap_or_default();
    let region = |(index, part): (usize, &MethodOrBlock)| {
        let (start, stack_check) =
            if index == 0 { (0, stack_check) } else { entry::find_block(bytes, part.start()?)? };
        let after_check =
            map.iter().copied().skip_while(|mapped| Some(mapped.offset) != stack_check).skip(1);
        Some(Region {
            start,
            part: index,
            stack_check,
            pairs: after_check.zip(part.map_pcs()).collect(),
        })
    };
    let mut regions: Vec<_> = method.parts.iter().enumerate().filter_map(region).collect();
    regions.sort_by_key(|region| region.start);
    regions
}

/// The bytes are kept now, because the next compaction will move them.
pub fn create_code_info(
    function: Arc<FunctionInfo>,
    tier: Option<&'static str>,
    start: Address,
    bytes: &[u8],
) -> Arc<CodeInfo> {
    let (size, bytes) = (bytes.len() as u32, bytes.to_vec());
    Arc::new(CodeInfo {
        function,
        tier,
        start,
        size,
        machine_code: Box::new(move || Some(bytes.clone())),
    })
}
