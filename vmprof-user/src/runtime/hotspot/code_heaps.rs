//! The heaps of the code cache, and the blocks in them.

use std::ops::Range;

use foldhash::HashMap;

use super::blob::Blob;
use super::layout::HeapList;
use super::vm::Vm;
use crate::arch::{Address, Memory};
use crate::process::{CachedMemory, ReadAheadBuffer};

const MAX_HEAPS: u32 = 8;
const MAX_HEAP_BYTES: u64 = 2 << 30;
const MAX_BLOCKS: usize = 2_000_000;
const MAX_HOPS: usize = 4096;
const FREE_SEGMENT: u8 = 0xff;

#[derive(Clone)]
struct Heap {
    address: Address,
    reserved: Range<Address>,
    /// One byte per segment: how far back to look for the start of its block.
    segment_map: Address,
    segment_shift: u8,
}

#[derive(Clone)]
pub struct CodeHeaps(Vec<Heap>);

impl CodeHeaps {
    pub fn new(vm: &Vm) -> Option<Self> {
        let (memory, layout) = (&vm.memory, &vm.layout.heap);
        let pointers: Vec<_> = match layout.list {
            HeapList::One(pointer) => vec![pointer],
            HeapList::Array { array, len, data } => {
                let array = memory.read_pointer(array)?;
                let (len, data) = (
                    memory.read_value::<u32>(array + len)?.min(MAX_HEAPS),
                    memory.read_pointer(array + data)?,
                );
                (0..u64::from(len)).map(|index| data + 8 * index).collect()
            }
        };
        let heap = |pointer| {
            let address = memory.read_pointer(pointer)?;
            let reserved = memory.read_pointer(address + layout.start)?
                ..memory.read_pointer(address + layout.reserved_end)?;
            Some(Heap {
                address,
                reserved: Some(reserved)
                    .filter(|range| range.end - range.start <= MAX_HEAP_BYTES)?,
                segment_map: memory.read_pointer(address + layout.segment_map)?,
                segment_shift: memory
                    .read_value(address + layout.segment_shift)
                    .filter(|byte| (4..16).contains(byte))?,
            })
        };
        pointers.into_iter().map(heap).collect::<Option<_>>().map(Self)
    }

    pub fn contains(&self, address: Address) -> bool {
        self.0.iter().any(|heap| heap.reserved.contains(&address))
    }

    pub fn find_blob(&self, vm: &Vm, address: Address) -> Option<Blob> {
        let heap = self.0.iter().find(|heap| heap.reserved.contains(&address))?;
        let mut segment = (address - heap.reserved.start) >> heap.segment_shift;
        let map: &dyn Memory = &CachedMemory::new(&*vm.memory);
        for _ in 0..MAX_HOPS {
            match map.read_value::<u8>(heap.segment_map + segment)? {
                0 => {
                    let block = heap.reserved.start + (segment << heap.segment_shift);
                    return Blob::read(vm, &*vm.memory, block, |name| {
                        vm.memory.read_c_string(name)
                    });
                }
                FREE_SEGMENT => break,
                hop => segment = segment.checked_sub(hop.into())?,
            }
        }
        None
    }

    /// `visit` also gets memory in which the blob is cheap to read. `None` if the walk lost its
    /// way, as it can while the VM splits and merges blocks.
    pub fn for_each_blob(&self, vm: &Vm, mut visit: impl FnMut(Blob, &dyn Memory)) -> Option<()> {
        // Newer VMs keep a part of each blob on the C heap, often next to that of the blob before.
        let (memory, mut names): (&dyn Memory, _) =
            (&CachedMemory::new(&*vm.memory), HashMap::default());
        for heap in &self.0 {
            let start = heap.reserved.start;
            let end = memory.read_pointer(heap.address + vm.layout.heap.committed_end)?;
            let end = end.min(heap.reserved.end).max(start);
            let map_at = |block| heap.segment_map + ((block - start) >> heap.segment_shift);
            let (mut code, mut map) =
                (ReadAheadBuffer::new(memory, end), ReadAheadBuffer::new(memory, map_at(end)));
            let mut block = start;
            for _ in 0..MAX_BLOCKS {
                if !(start..end).contains(&block) {
                    break;
                }
                match map.get::<u8>(map_at(block))? {
                    0 => {}
                    FREE_SEGMENT => break,
                    _ => return None,
                }
                let segments = code.get::<u32>(block).filter(|&segments| segments > 0)?;
                let size = u64::from(segments) << heap.segment_shift;
                // Moves the window on to the whole block, if that fits.
                code.from(block, size);
                let name = |address| {
                    names.entry(address).or_insert_with(|| memory.read_c_string(address)).clone()
                };
                Blob::read(vm, &code, block, name).into_iter().for_each(|blob| visit(blob, &code));
                block = block + size;
            }
        }
        Some(())
    }
}
