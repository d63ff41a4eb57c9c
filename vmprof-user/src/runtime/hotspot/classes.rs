//! Classes: their names, the size of their objects, and their fields.

use std::rc::Rc;

use anyhow::Result;
use foldhash::HashMap;

use super::constant_pool::{self, ConstantPool};
use super::stream::Stream;
use super::structs::Structs;
use super::vm::Vm;
use crate::arch::{Address, read_at};

const MAX_CLASSES: usize = 1 << 20;
const MAX_DEPTH: usize = 256;
/// Of 65,535 fields.
const MAX_FIELD_TABLE_BYTES: u64 = 2 << 20;
const STATIC: u32 = 8;
const REFERENCE_ARRAY_TAG: i32 = -2;

enum FieldTable {
    /// Six `u2` for each field.
    Slots { count: u64 },
    /// From JDK 21.
    Stream,
}

pub struct ClassLayout {
    layout_helper: u64,
    parent: u64,
    first_ancestor: u64,
    pool: u64,
    fields: u64,
    field_table: FieldTable,
    /// The variable that points at `java.lang.Object`.
    root: Address,
}

impl ClassLayout {
    pub fn new(structs: &Structs) -> Result<Self> {
        Ok(Self {
            layout_helper: structs.get_offset("Klass::_layout_helper")?,
            parent: structs.get_offset("Klass::_super")?,
            first_ancestor: structs.get_offset("Klass::_primary_supers[0]")?,
            pool: structs.get_offset("InstanceKlass::_constants")?,
            fields: structs
                .get_offset("InstanceKlass::_fieldinfo_stream|InstanceKlass::_fields")?,
            field_table: structs
                .get_offset("InstanceKlass::_java_fields_count")
                .map_or(FieldTable::Stream, |count| FieldTable::Slots { count }),
            root: structs.get_address(
                "vmClasses::_klasses[static_cast<int>(vmClassID::Object_klass_knum)]\
                 |SystemDictionary::_well_known_klasses[SystemDictionary::Object_klass_knum]",
            )?,
        })
    }
}

#[derive(Clone, Copy)]
pub enum ObjectLayout {
    Instance { bytes: u64 },
    Array { first_element: u64, element_bytes: u64, holds_references: bool },
}

pub struct Class {
    /// As Java writes it.
    pub name: String,
    pub form: ObjectLayout,
    /// With the inherited ones.
    pub reference_fields: u64,
    pub primitive_field_bytes: u64,
    parent: Option<Rc<Class>>,
    /// The names and offsets of its own instance fields.
    fields: Vec<(String, u32)>,
}

impl Class {
    fn list_ancestors(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |class| class.parent.as_deref())
    }

    pub fn extends(&self, name: &str) -> bool {
        self.list_ancestors().any(|class| class.name == name)
    }

    /// An ancestor's field goes before one that hides it.
    pub fn find_field_offset(&self, name: &str) -> Option<u64> {
        let fields = self.list_ancestors().flat_map(|class| &class.fields);
        fields.filter(|(text, _)| text == name).last().map(|&(_, offset)| offset.into())
    }
}

/// Those that have been met. Classes can be unloaded, so it is not for keeping.
pub struct Classes<'a> {
    pub vm: &'a Vm,
    layout: &'a ClassLayout,
    known: HashMap<Address, Rc<Class>>,
}

impl<'a> Classes<'a> {
    pub fn new(vm: &'a Vm, layout: &'a ClassLayout) -> Self {
        Self { vm, layout, known: HashMap::default() }
    }

    /// `None` if no class is there.
    pub fn get_class(&mut self, address: Address) -> Option<Rc<Class>> {
        self.with_ancestors(address, MAX_DEPTH)
    }

    fn with_ancestors(&mut self, address: Address, depth: usize) -> Option<Rc<Class>> {
        if let Some(known) = self.known.get(&address) {
            return Some(known.clone());
        }
        let (vm, layout) = (self.vm, self.layout);
        let root = vm.memory.read_pointer(address + layout.first_ancestor)?;
        if self.known.len() >= MAX_CLASSES || root != vm.memory.read_pointer(layout.root)? {
            return None;
        }
        let name = constant_pool::read_symbol_name(
            vm,
            &*vm.memory,
            vm.memory.read_pointer(address + vm.layout.pool.class_name)?,
        )?;
        let form = read_object_layout(vm.memory.read_value(address + layout.layout_helper)?)?;
        let mut class = Class {
            name: to_java_name(&name),
            form,
            reference_fields: 0,
            primitive_field_bytes: 0,
            parent: None,
            fields: Vec::new(),
        };
        if matches!(form, ObjectLayout::Instance { .. }) && address != root {
            let parent = vm.memory.read_pointer(address + layout.parent)?;
            let parent = self.with_ancestors(parent, depth.checked_sub(1)?)?;
            if parent.list_ancestors().count() >= MAX_DEPTH {
                return None;
            }
            class.reference_fields = parent.reference_fields;
            class.primitive_field_bytes = parent.primitive_field_bytes;
            class.parent = Some(parent);
            self.add_fields(address, &mut class)?;
        }
        Some(self.known.entry(address).or_insert(Rc::new(class)).clone())
    }

    fn add_fields(&self, address: Address, class: &mut Class) -> Option<()> {
        let (memory, layout) = (&self.vm.memory, self.layout);
        let pool =
            ConstantPool::read(self.vm, &**memory, memory.read_pointer(address + layout.pool)?)?;
        let array = memory.read_pointer(address + layout.fields)?;
        let table = |len: u64| memory.read_bytes(array + 4, len.min(MAX_FIELD_TABLE_BYTES));
        let fields = match layout.field_table {
            FieldTable::Slots { count } => read_fields_in_slots(&table(
                12 * u64::from(memory.read_value::<u16>(address + count)?),
            )?),
            FieldTable::Stream => read_fields_in_stream(Stream::new(
                &table(memory.read_value::<u32>(array)?.into())?,
                self.vm.layout.release,
            ))?,
        };
        for field in fields.into_iter().filter(|other_field| other_field.access & STATIC == 0) {
            match get_primitive(&pool.read_text(field.signature)?) {
                Some((_, bytes)) => class.primitive_field_bytes += bytes,
                None => class.reference_fields += 1,
            }
            class.fields.push((pool.read_text(field.name)?, field.offset));
        }
        Some(())
    }
}

/// The layout helper is an instance's size, or for an array a tag and three bytes.
pub fn read_object_layout(layout_helper: i32) -> Option<ObjectLayout> {
    let [shift, _, first_element, _] = layout_helper.to_le_bytes();
    match layout_helper {
        8.. => Some(ObjectLayout::Instance { bytes: (layout_helper & !7) as u64 }),
        ..0 if shift <= 3 && (12..=24).contains(&first_element) => Some(ObjectLayout::Array {
            first_element: first_element.into(),
            element_bytes: 1 << shift,
            holds_references: layout_helper >> 30 == REFERENCE_ARRAY_TAG,
        }),
        _ => None,
    }
}

/// One that the class file declares; the VM adds some of its own to a few classes.
#[derive(Debug, PartialEq)]
pub struct Field {
    /// Indexes in the constant pool.
    pub name: u16,
    pub signature: u16,
    pub offset: u32,
    pub access: u32,
}

pub fn read_fields_in_slots(table: &[u8]) -> Vec<Field> {
    let decode = |slots| {
        let [access, name, signature] = read_at::<[u16; 3]>(slots, 0)?;
        Some(Field {
            name,
            signature,
            offset: read_at::<u32>(slots, 8)? >> 2,
            access: access.into(),
        })
    };
    table.chunks(12).filter_map(decode).collect()
}

pub fn read_fields_in_stream(mut stream: Stream) -> Option<Vec<Field>> {
    /// An initial value, a generic signature and a contention group each add a number.
    const HAS_EXTRA: u32 = 0b10101;
    let (count, _injected) = (stream.read_unsigned()?, stream.read_unsigned()?);
    let decode = |_| {
        let [name, signature, offset, access, flags] = [(); 5].map(|()| stream.read_unsigned());
        (0..(flags? & HAS_EXTRA).count_ones())
            .try_for_each(|_| stream.read_unsigned().map(drop))?;
        Some(Field {
            name: name? as u16,
            signature: signature? as u16,
            offset: offset?,
            access: access?,
        })
    };
    (0..count).map(decode).collect()
}

/// The name and size of the primitive type with this descriptor.
fn get_primitive(descriptor: &str) -> Option<(&'static str, u64)> {
    Some(match descriptor {
        "Z" => ("boolean", 1),
        "B" => ("byte", 1),
        "C" => ("char", 2),
        "S" => ("short", 2),
        "I" => ("int", 4),
        "F" => ("float", 4),
        "J" => ("long", 8),
        "D" => ("double", 8),
        _ => return None,
    })
}

pub fn to_java_name(internal: &str) -> String {
    let element = internal.trim_start_matches('[');
    let brackets = "[]".repeat(internal.len() - element.len());
    let name = match element.strip_prefix('L').and_then(|text| text.strip_suffix(';')) {
        _ if brackets.is_empty() => element,
        Some(class) => class,
        None => get_primitive(element).map_or(element, |(name, _)| name),
    };
    constant_pool::normalize_class_name(name) + &brackets
}
