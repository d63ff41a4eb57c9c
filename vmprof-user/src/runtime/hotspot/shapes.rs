//! Walks the heap from object to object while the program runs, and adds them up by class.

use std::ops::Range;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;

use super::classes::{Class, ClassLayout, Classes, ObjectLayout};
use super::marks::Marks;
use super::objects::Objects;
use super::spaces::{Space, SpaceKind, Spaces};
use super::structs::Structs;
use super::truffle::{self, DynamicFields, Truffle};
use super::vm::Vm;
use crate::arch::{Address, Memory};
use crate::process::ReadAheadBuffer;
use crate::profile::{Shape, Shapes, Storage};
use crate::runtime::api::ProgressCallback;
use crate::runtime::support::wait_for_collection_end;

/// JDK 27 changes the allocation buffers and the fields of Parallel's generations.
const LAST_SUPPORTED_RELEASE: u32 = 26;
const PROGRESS_BYTES: u64 = 1 << 20;
/// After undecodable data, the walk resumes where this many objects of known classes follow each other.
const CONVINCING_OBJECTS: usize = 3;

pub struct Heap {
    objects: Objects,
    classes: ClassLayout,
    spaces: Spaces,
    /// The variable with the offset at which a `java.lang.Class` has its own size.
    mirror_size_field: Address,
}

impl Heap {
    pub fn new(structs: &Structs, release: u32, memory: &dyn Memory) -> Result<Self> {
        ensure!(
            release <= LAST_SUPPORTED_RELEASE,
            "it runs JDK {release}, and vmprof knows the heap layout only up to JDK \
             {LAST_SUPPORTED_RELEASE}; use `jcmd PID GC.class_histogram`, which pauses it"
        );
        Ok(Self {
            spaces: Spaces::new(structs, release, memory)?,
            objects: Objects::new(structs, release, memory)?,
            classes: ClassLayout::new(structs)?,
            mirror_size_field: structs.get_address("java_lang_Class::_oop_size_offset")?,
        })
    }

    pub fn walk(&self, vm: &Vm, progress: ProgressCallback) -> Result<Shapes> {
        let memory = &*vm.memory;
        let epoch = wait_for_collection_end(|| self.spaces.read_epoch(memory));
        let unreadable = "its heap's spaces cannot be read; try again";
        // In this order, a buffer in the listed part of a space is either among the gaps or filled.
        let spaces = self.spaces.list(memory).context(unreadable)?;
        let filler_bytes = self.objects.align_size(self.objects.first_element);
        let gaps = self.spaces.list_gaps(memory, filler_bytes).context(unreadable)?;

        let mut walk = HeapWalk {
            heap: self,
            memory,
            classes: Classes::new(vm, &self.classes),
            indexes: HashMap::default(),
            tallies: Vec::new(),
            truffle: Truffle::default(),
            skipped_bytes: 0,
        };
        let total = spaces.iter().map(|space| space.used.end - space.used.start).sum();
        let mut done = 0;
        // Young spaces first, because they are the next to be collected.
        let (young, old): (Vec<_>, Vec<_>) =
            spaces.iter().partition(|space| space.content == SpaceKind::Young);
        for Space { used, content, marked } in young.into_iter().chain(old) {
            let mut window = ReadAheadBuffer::new(memory, used.end);
            let marks = epoch.and_then(|epoch| epoch.bitmap?.copy(memory, marked.clone()?));
            let mut report = |at| progress(done + (at - used.start), total);
            if *content != SpaceKind::Humongous {
                subtract_ranges(used, &gaps).into_iter().for_each(|range| {
                    walk.walk_range(&mut window, range, marks.as_ref(), &mut report)
                });
            } else if walk.count(&mut window, used.start, used.end).is_none() {
                walk.skipped_bytes += used.end - used.start;
            }
            done += used.end - used.start;
        }

        let moved = epoch.is_none() || self.spaces.read_epoch(memory) != epoch;
        // G1 also frees regions in pauses that it does not count as collections.
        let freed = self.spaces.list(memory).is_none_or(|now| !all_within(&spaces, &now));
        let skipped_bytes = walk.skipped_bytes;
        Ok(Shapes {
            shapes: walk.finish(),
            overlapped: moved || freed,
            skipped_bytes,
            ..Shapes::default()
        })
    }
}

/// The parts of `range` around `gaps`, which are in order.
pub fn subtract_ranges(range: &Range<Address>, gaps: &[Range<Address>]) -> Vec<Range<Address>> {
    let (mut parts, mut start) = (Vec::new(), range.start);
    let gaps = &gaps[gaps.partition_point(|gap| gap.start < range.start)..];
    for gap in gaps.iter().take_while(|gap| gap.start < range.end) {
        parts.push(start..gap.start);
        start = start.max(gap.end);
    }
    parts.push(start..range.end);
    parts.retain(|part| !part.is_empty());
    parts
}

fn all_within(before: &[Space], after: &[Space]) -> bool {
    before.iter().all(|Space { used, .. }| {
        let found = after.binary_search_by_key(&used.start, |space| space.used.start);
        found.is_ok_and(|index| used.end <= after[index].used.end)
    })
}

/// Two classes have instances of varying size. This is the offset of the field that tells it.
#[derive(Clone, Copy)]
enum Sizing {
    Usual,
    /// A `java.lang.Class` holds its class's static fields.
    Mirror(u64),
    /// A virtual thread's frames, with a bitmap of their references.
    StackChunk(u64),
}

struct ShapeTotals {
    form: ObjectLayout,
    sizing: Sizing,
    dynamic: Option<DynamicFields>,
    objects: u64,
    bytes: u64,
    elements: u64,
    used_elements: u64,
    class: Rc<Class>,
}

struct HeapWalk<'a> {
    heap: &'a Heap,
    memory: &'a dyn Memory,
    classes: Classes<'a>,
    /// Into `tallies`, by class.
    indexes: HashMap<Address, usize>,
    tallies: Vec<ShapeTotals>,
    truffle: Truffle,
    skipped_bytes: u64,
}

impl HeapWalk<'_> {
    fn walk_range(
        &mut self,
        window: &mut ReadAheadBuffer,
        stretch: Range<Address>,
        marks: Option<&Marks>,
        mut progress: impl FnMut(Address),
    ) {
        let (mut at, end) = (stretch.start, stretch.end);
        while at < end {
            progress(at);
            let pause = at + (end - at).min(PROGRESS_BYTES);
            while at < pause {
                let living = marks.map_or(at, |marks| marks.find_next_live(at));
                at = match living == at {
                    true => self
                        .count(window, at, end)
                        .unwrap_or_else(|| self.find_way(window, at, end)),
                    false => living,
                };
            }
        }
    }

    /// Counts the object at `at`, and gives its end.
    #[inline]
    fn count(
        &mut self,
        window: &mut ReadAheadBuffer,
        at: Address,
        end: Address,
    ) -> Option<Address> {
        let objects = &self.heap.objects;
        let class = objects.decode_class(window.from(at, objects.header_bytes)?)?;
        let index = self.indexes.get(&class).copied().or_else(|| self.add_class(class))?;
        let (bytes, len) =
            self.measure(window, at, index).filter(|&(value, _)| value <= end - at)?;
        let tally = self.tallies.get_mut(index)?;
        if let Some(fields) = tally.dynamic {
            let mut reader =
                truffle::Reader { memory: window, objects, classes: &mut self.classes };
            if self.truffle.count(&mut reader, at, fields, &tally.class, bytes).is_some() {
                return Some(at + bytes);
            }
        }
        if let ObjectLayout::Array { first_element, element_bytes, holds_references } = tally.form {
            tally.used_elements += match (holds_references, element_bytes) {
                (false, _) => len,
                (true, 4) => window.count_unlike(at + first_element, len, [0; 4])?,
                (true, _) => window.count_unlike(at + first_element, len, [0; 8])?,
            };
            tally.elements += len;
        }
        tally.objects += 1;
        tally.bytes += bytes;
        Some(at + bytes)
    }

    /// An object's size, and its length if it is an array.
    #[inline]
    fn measure(
        &self,
        window: &mut ReadAheadBuffer,
        at: Address,
        index: usize,
    ) -> Option<(u64, u64)> {
        let (tally, objects) = (self.tallies.get(index)?, &self.heap.objects);
        let mut int = |offset| u64::try_from(window.get::<i32>(at + offset)?).ok();
        let (bytes, len) = match (tally.form, tally.sizing) {
            (ObjectLayout::Instance { bytes }, Sizing::Usual) => return Some((bytes, 0)),
            (ObjectLayout::Instance { bytes }, Sizing::Mirror(words)) => {
                (Some(8 * int(words)?).filter(|&value| value >= bytes)?, 0)
            }
            (ObjectLayout::Instance { bytes }, Sizing::StackChunk(words)) => {
                let stack = 8 * int(words)?;
                (bytes + stack + 8 * (stack / objects.reference_bytes()).div_ceil(64), 0)
            }
            (ObjectLayout::Array { first_element, element_bytes, .. }, _) => {
                let len = int(objects.header_bytes)?;
                (first_element + len * element_bytes, len)
            }
        };
        Some((objects.align_size(bytes), len))
    }

    #[cold]
    fn add_class(&mut self, address: Address) -> Option<usize> {
        let class = self.classes.get_class(address)?;
        let sizing = match &*class.name {
            "java.lang.Class" => {
                Sizing::Mirror(self.memory.read_value::<u32>(self.heap.mirror_size_field)?.into())
            }
            "jdk.internal.vm.StackChunk" => Sizing::StackChunk(class.find_field_offset("size")?),
            _ => Sizing::Usual,
        };
        self.indexes.insert(address, self.tallies.len());
        self.tallies.push(ShapeTotals {
            form: class.form,
            sizing,
            dynamic: DynamicFields::from_class(&class),
            objects: 0,
            bytes: 0,
            elements: 0,
            used_elements: 0,
            class,
        });
        Some(self.tallies.len() - 1)
    }

    /// Passes over an object that is still being made, or a dead one whose class is gone.
    #[cold]
    fn find_way(
        &mut self,
        window: &mut ReadAheadBuffer,
        lost_at: Address,
        end: Address,
    ) -> Address {
        let objects = &self.heap.objects;
        let starts_objects = |window: &mut ReadAheadBuffer, mut at: Address| {
            for _ in 0..CONVINCING_OBJECTS {
                let class = objects.decode_class(window.from(at, objects.header_bytes)?)?;
                let (bytes, _) = self.measure(window, at, *self.indexes.get(&class)?)?;
                at = at + Some(bytes).filter(|&value| value <= end - at)?;
                if at == end {
                    break;
                }
            }
            Some(())
        };
        let mut found = end;
        for offset in (0..end - lost_at).step_by(objects.alignment as usize).skip(1) {
            if window.from(lost_at + offset, 8).is_none() {
                break;
            }
            if starts_objects(window, lost_at + offset).is_some() {
                found = lost_at + offset;
                break;
            }
        }
        self.skipped_bytes += found - lost_at;
        found
    }

    fn finish(mut self) -> Vec<Shape> {
        let (mut shapes, taken) = self.truffle.finish();
        for (class, taken) in taken {
            let Some(tally) =
                self.indexes.get(&class).and_then(|&index| self.tallies.get_mut(index))
            else {
                continue;
            };
            tally.objects = tally.objects.saturating_sub(taken.arrays);
            tally.bytes = tally.bytes.saturating_sub(taken.bytes);
            tally.elements = tally.elements.saturating_sub(taken.elements);
            tally.used_elements = tally.used_elements.saturating_sub(taken.used_elements);
        }
        let reference_bytes = self.heap.objects.reference_bytes();
        let classes = self.tallies.iter().filter(|shape_totals| shape_totals.objects > 0);
        shapes.extend(classes.map(|shape_totals| shape_totals.create_shape(reference_bytes)));
        shapes
    }
}

impl ShapeTotals {
    fn create_shape(&self, reference_bytes: u64) -> Shape {
        let Self { objects, bytes, ref class, .. } = *self;
        let fields = |bytes: u64| Storage {
            field_bytes: bytes.saturating_mul(objects),
            ..Storage::default()
        };
        let mut references = fields(class.reference_fields * reference_bytes);
        let mut primitives = fields(class.primitive_field_bytes);
        if let ObjectLayout::Array { element_bytes, holds_references, .. } = self.form {
            let storage = if holds_references { &mut references } else { &mut primitives };
            storage.array_capacity_bytes = self.elements * element_bytes;
            storage.array_used_bytes = self.used_elements * element_bytes;
        }
        Shape { name: class.name.clone(), objects, bytes, references, primitives }
    }
}
