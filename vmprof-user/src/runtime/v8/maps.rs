//! Maps, which are V8's shapes: the size, class and properties of their objects.

use super::function;
use super::heap::{self, FIRST_JS_TYPE, Object};
use super::pages::read_words;
use super::vm::Vm;
use crate::arch::{Address, read_at};

const CONSTRUCTOR: u64 = 32;
const DESCRIPTORS: u64 = 40;
/// In a `JSFunction`.
const INITIAL_MAP: u64 = 56;
/// Words before the first property of any object: its map, properties and elements.
const HEADER_WORDS: u8 = 3;
const LAST_TYPE: u16 = 4096;
const MAX_TRANSITIONS: usize = 2048;
const LABELLED_PROPERTIES: usize = 8;
/// In a property's details.
const IS_ACCESSOR_OR_CONSTANT: i32 = 1 | 32;

/// Its second and third words.
#[derive(Clone, Copy)]
pub struct Map {
    pub words: u8,
    first_property: u8,
    /// The words in use or, if it is less than a header, the unused ones outside the object.
    usage: u8,
    pub kind: u16,
    flags: u32,
}

impl Map {
    /// Reads the map at `reference`. Returns `None` if another kind of object is there.
    pub fn read(vm: &Vm, reference: Address) -> Option<Self> {
        let [meta_map, sizes, flags] =
            vm.memory.read_value::<[Address; 3]>(heap::untag(reference)?)?;
        let [words, first_property, usage, _, low, high, ..] = sizes.0.to_le_bytes();
        let kind = u16::from_le_bytes([low, high]);
        let is_valid = kind < LAST_TYPE
            && (kind < FIRST_JS_TYPE || (HEADER_WORDS..=words).contains(&first_property))
            && vm.read_type_by_map(meta_map)? == vm.layout.types.map;
        is_valid.then_some(Self { words, first_property, usage, kind, flags: flags.0 as u32 })
    }

    pub fn is_dictionary(self) -> bool {
        self.flags >> 21 & 1 == 1
    }

    pub fn get_field_bytes(self) -> u64 {
        8 * u64::from(self.words - self.first_property)
    }

    /// Reads `prototype_or_initial_map`, the last fixed field of a `function` that has it.
    pub fn read_initial_map(self, function: &[u8]) -> Option<Address> {
        let offset = 8 * u64::from(self.first_property - 1);
        read_at(function, offset).filter(|_| offset == INITIAL_MAP)
    }

    /// Of the array of properties.
    pub fn get_unused_slots(self) -> u64 {
        if self.usage < HEADER_WORDS { self.usage.into() } else { 0 }
    }

    /// Such as `Point {x, y}`. `owner_of` gives the function that has a map as its initial one.
    pub fn format_label(
        self,
        vm: &Vm,
        reference: Address,
        owner_of: impl Fn(Address) -> Option<Address>,
    ) -> String {
        let map = |reference| vm.read_object(reference, vm.layout.types.map);
        let ancestors =
            std::iter::successors(map(reference), |object| map(object.get(CONSTRUCTOR)?));
        let class = ancestors.take(MAX_TRANSITIONS).last().and_then(|root| {
            // The map of a derived class has the base class for its constructor.
            function::read_name(vm, owner_of(root.address + 1).or(root.get(CONSTRUCTOR))?)
        });
        let class = class.filter(|name| !name.is_empty()).unwrap_or_else(|| "Object".to_owned());
        if self.is_dictionary() {
            return format!("{class} (dictionary)");
        }
        let mut names =
            map(reference).and_then(|object| self.read_properties(vm, &object)).unwrap_or_default();
        if names.len() > LABELLED_PROPERTIES {
            let more = names.split_off(LABELLED_PROPERTIES).len();
            names.push(format!("+{more}"));
        }
        if names.is_empty() { class } else { format!("{class} {{{}}}", names.join(", ")) }
    }

    /// Those that take a field.
    fn read_properties(self, vm: &Vm, map: &Object) -> Option<Vec<String>> {
        let (descriptors, count) =
            (vm.read_any_object(map.get(DESCRIPTORS)?)?, self.flags >> 10 & 0x3ff);
        let bytes = vm.read_body(&descriptors, vm.layout.descriptors, 24 * u64::from(count))?;
        let entries: Vec<_> = read_words(&bytes).collect();
        let fields = entries.as_chunks().0.iter().filter(|[_, details, _]| {
            heap::decode_smi(*details).is_some_and(|smi| smi & IS_ACCESSOR_OR_CONSTANT == 0)
        });
        let name = |(&[key, ..], index): (&[Address; 3], usize)| {
            (index < LABELLED_PROPERTIES)
                .then(|| vm.read_property_name(key))
                .flatten()
                .unwrap_or_else(|| "(symbol)".to_owned())
        };
        Some(fields.zip(0..).map(name).collect())
    }
}
