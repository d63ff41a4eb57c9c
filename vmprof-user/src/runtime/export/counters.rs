//! Counters and shapes: the log says what and where they are, and the VM updates them in place.

use std::collections::BTreeMap;

use foldhash::HashMap;
use vmprof_export::layout::{self, Description, Event};
use zerocopy::{FromBytes, IntoBytes};

use super::record::Record;
use crate::arch::{Address, Memory, read_at};
use crate::profile::{Counter, CounterKind, Shape, Storage};
use crate::runtime::counters::CounterValue;
use crate::runtime::support::intern_static;

/// Each is stored with every checkpoint of a capture.
pub const MAX_COUNTERS: usize = 4096;
const MAX_SHAPES: usize = 1 << 20;
const MAX_LABEL_CHARS: usize = 256;
const PAGE: u64 = 4096;

/// By id.
#[derive(Default)]
pub struct ExportedCounters {
    counters: BTreeMap<u64, (Address, CounterValue)>,
    shapes: BTreeMap<u64, (Address, String)>,
    pub has_too_many: bool,
}

impl ExportedCounters {
    pub fn apply(&mut self, record: Record) {
        let (id, address) = (record.event.id, record.get_address());
        match (record.event.action, record.parse_description()) {
            (Event::FREE, _) => _ = (self.counters.remove(&id), self.shapes.remove(&id)),
            (Event::MOVE, _) => {
                self.counters.entry(id).and_modify(|entry| entry.0 = address);
                self.shapes.entry(id).and_modify(|entry| entry.0 = address);
            }
            (_, Some(description))
                if !self.counters.contains_key(&id) && !self.shapes.contains_key(&id) =>
            {
                let kind = match description.fixed.kind {
                    Description::DYNAMIC_COUNTER => CounterKind::Dynamic,
                    Description::STATIC_COUNTER => CounterKind::Static,
                    Description::LEVEL => CounterKind::Level,
                    Description::SHAPE => {
                        return self.add_shape(id, address, description.parse_strings());
                    }
                    _ => return,
                };
                let counter = (self.counters.len() < MAX_COUNTERS)
                    .then(|| read_counter(kind, description.parse_strings()));
                match counter.flatten() {
                    Some(counter) => _ = self.counters.insert(id, (address, counter)),
                    None => self.has_too_many = true,
                }
            }
            _ => {}
        }
    }

    fn add_shape(&mut self, id: u64, address: Address, [label, ..]: [Option<String>; 4]) {
        if self.shapes.len() == MAX_SHAPES {
            return self.has_too_many = true;
        }
        let label = label.as_deref().unwrap_or("(anonymous)").chars().take(MAX_LABEL_CHARS);
        self.shapes.insert(id, (address, label.collect()));
    }

    /// Those with the same names are added up.
    pub fn read_counters(&self, memory: &dyn Memory) -> Vec<CounterValue> {
        let (mut sums, mut indexes) = (Vec::new(), HashMap::default());
        for (value, counter) in read_all::<i64, _>(memory, self.counters.values()) {
            let index = *indexes
                .entry((counter.group, counter.name, counter.method))
                .or_insert_with(|| {
                    sums.push(*counter);
                    sums.len() - 1
                });
            sums[index].value = sums[index].value.wrapping_add(value);
        }
        sums
    }

    /// Those that have objects.
    pub fn read_shapes(&self, memory: &dyn Memory) -> Vec<Shape> {
        let storage = |storage: layout::Storage| Storage {
            field_bytes: storage.fields.into_inner(),
            array_capacity_bytes: storage.array_capacity.into_inner(),
            array_used_bytes: storage.array_used.into_inner(),
        };
        let shape = |(totals, label): (layout::Shape, &String)| Shape {
            name: label.clone(),
            objects: totals.objects.into_inner(),
            bytes: totals.bytes.into_inner(),
            references: storage(totals.references),
            primitives: storage(totals.primitives),
        };
        read_all(memory, self.shapes.values())
            .map(shape)
            .filter(|shape| shape.objects > 0)
            .collect()
    }
}

fn read_counter(
    kind: CounterKind,
    [name, group, unit, method]: [Option<String>; 4],
) -> Option<CounterValue> {
    let or =
        |text: Option<String>, default| text.map_or(Some(default), |text| intern_static(&text));
    // The operating system's accounts have this group, and reports rely on them.
    let group = group.filter(|group| group != Counter::PROCESS);
    let counter = CounterValue::new(
        or(group, "vm")?,
        or(name, "(anonymous)")?,
        or(unit, Counter::COUNT)?,
        kind,
    );
    Some(CounterValue { method: Some(or(method, "")?).filter(|text| !text.is_empty()), ..counter })
}

/// Neighbours share one read.
fn read_all<'a, T: FromBytes + IntoBytes, U: 'a>(
    memory: &dyn Memory,
    pc_cache: impl Iterator<Item = &'a (Address, U)>,
) -> impl Iterator<Item = (T, &'a U)> {
    let (mut start, mut page) = (Address(0), Vec::new());
    pc_cache.filter_map(move |(address, what)| {
        let value = read_at(&page, *address - start).or_else(|| {
            start = Address(address.0 / PAGE * PAGE);
            page = memory.read_bytes(start, PAGE).unwrap_or_default();
            read_at(&page, *address - start).or_else(|| memory.read_value(*address))
        });
        Some((value?, what))
    })
}
