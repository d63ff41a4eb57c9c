//! The objects of Truffle languages, such as GraalJS. Many share a Java class, and each points at
//! a `Shape` that has its properties.

use std::rc::Rc;

use foldhash::HashMap;

use super::classes::{Class, Classes, ObjectLayout};
use super::objects::{self, Objects};
use crate::arch::{Address, Memory};
use crate::profile::{Shape, Storage};

const MAX_SHAPES: usize = 1 << 20;
const MAX_LABEL_KEYS: usize = 12;
const MAX_KEY_CHARS: usize = 40;
/// How much of a shape's property map is read.
const MAX_MAP_NODES: usize = 96;
/// A trie's nodes have up to 32 children.
const MAX_CHILDREN: u64 = 32;
/// Each primitive that is kept in the object has a `long`.
const PRIMITIVE_FIELD_BYTES: u64 = 8;

/// The offsets of `DynamicObject`'s fields.
#[derive(Clone, Copy)]
pub struct DynamicFields {
    shape: u64,
    /// For the references and the primitives that do not fit in the object.
    arrays: [u64; 2],
}

impl DynamicFields {
    pub fn from_class(class: &Class) -> Option<Self> {
        if !class.extends("com.oracle.truffle.api.object.DynamicObject") {
            return None;
        }
        let arrays = [class.find_field_offset("extRef")?, class.find_field_offset("extVal")?];
        Some(Self { shape: class.find_field_offset("shape")?, arrays })
    }
}

/// Arrays of one class that are counted with their owners, rather than as that class.
#[derive(Default)]
pub struct OwnedArrayTotals {
    pub arrays: u64,
    pub bytes: u64,
    pub elements: u64,
    pub used_elements: u64,
}

#[derive(Default)]
pub struct Truffle {
    /// By the `Shape` and the Java class: what each object adds whatever its arrays, and the totals.
    shapes: HashMap<(Address, *const Class), ([Storage; 2], Shape)>,
    taken: HashMap<Address, OwnedArrayTotals>,
    keys: HashMap<Address, Option<String>>,
}

impl Truffle {
    /// `None` if its shape cannot be read, as in an object that is being made or long dead.
    pub fn count(
        &mut self,
        reader: &mut Reader,
        object: Address,
        fields: DynamicFields,
        class: &Rc<Class>,
        bytes: u64,
    ) -> Option<()> {
        let (memory, objects) = (reader.memory, reader.objects);
        let key = (objects.read_reference(memory, object + fields.shape)?, Rc::as_ptr(class));
        if !self.shapes.contains_key(&key) && self.shapes.len() < MAX_SHAPES {
            let storage = reader.read_storage(key.0)?;
            let name = self.format_label(reader, key.0, class);
            self.shapes.insert(key, (storage, Shape { name, ..Shape::default() }));
        }
        let (storage, total) = self.shapes.get_mut(&key)?;
        let (mut storage, mut bytes) = (*storage, bytes);
        for (storage, field) in storage.iter_mut().zip(fields.arrays) {
            let array = objects.read_reference(memory, object + field);
            let (capacity, size) = array
                .and_then(|array| reader.take_array(array, &mut self.taken))
                .unwrap_or_default();
            storage.array_capacity_bytes = capacity;
            storage.array_used_bytes = storage.array_used_bytes.min(capacity);
            bytes += size;
        }
        let [references, primitives] = storage;
        *total += &Shape { name: String::new(), objects: 1, bytes, references, primitives };
        Some(())
    }

    pub fn finish(self) -> (Vec<Shape>, HashMap<Address, OwnedArrayTotals>) {
        (self.shapes.into_values().map(|(_, total)| total).collect(), self.taken)
    }

    /// As in `JSOrdinaryObject {x, y}`.
    fn format_label(&mut self, reader: &mut Reader, shape: Address, class: &Class) -> String {
        let (keys, is_complete) = reader.read_keys(shape).unwrap_or_default();
        let text = |key| self.keys.entry(key).or_insert_with(|| reader.read_key_text(key)).clone();
        let mut names: Vec<_> =
            keys.into_iter().filter_map(text).take(MAX_LABEL_KEYS + 1).collect();
        if !is_complete || names.len() > MAX_LABEL_KEYS {
            names.truncate(MAX_LABEL_KEYS);
            names.push("…".to_owned());
        }
        format!("{} {{{}}}", get_simple_name(class), names.join(", "))
    }
}

fn get_simple_name(class: &Class) -> &str {
    let name = class.name.rsplit('.').next().unwrap_or_default();
    name.split('$').next().unwrap_or_default()
}

/// Reads Java objects by the names of their fields.
pub struct Reader<'a, 'vm> {
    pub memory: &'a dyn Memory,
    pub objects: &'a Objects,
    pub classes: &'a mut Classes<'vm>,
}

impl Reader<'_, '_> {
    fn read_class(&mut self, object: Address) -> Option<Rc<Class>> {
        self.classes.get_class(self.objects.read_class(self.memory, object)?)
    }

    fn read_slot(&mut self, object: Address, field: &str) -> Option<Address> {
        Some(object + self.read_class(object)?.find_field_offset(field)?)
    }

    fn read_reference(&mut self, object: Address, field: &str) -> Option<Address> {
        self.objects.read_reference(self.memory, self.read_slot(object, field)?)
    }

    fn read_int(&mut self, object: Address, field: &str) -> Option<u64> {
        self.memory.read_value::<i32>(self.read_slot(object, field)?)?.try_into().ok()
    }

    fn read_byte(&mut self, object: Address, field: &str) -> Option<u8> {
        self.memory.read_value(self.read_slot(object, field)?)
    }

    /// What a shape's properties take, of references and of primitives.
    fn read_storage(&mut self, shape: Address) -> Option<[Storage; 2]> {
        let reference_bytes = self.objects.reference_bytes();
        let mut read = |kind, field_bytes: u64, element_bytes: u64| {
            Some(Storage {
                field_bytes: field_bytes * self.read_int(shape, &format!("{kind}FieldSize"))?,
                array_capacity_bytes: 0,
                array_used_bytes: element_bytes
                    * self.read_int(shape, &format!("{kind}ArraySize"))?,
            })
        };
        Some([
            read("object", reference_bytes, reference_bytes)?,
            read("primitive", PRIMITIVE_FIELD_BYTES, 4)?,
        ])
    }

    /// The bytes of its elements, and of all of it. Empty arrays are shared, and stay where they are.
    fn take_array(
        &mut self,
        array: Address,
        taken: &mut HashMap<Address, OwnedArrayTotals>,
    ) -> Option<(u64, u64)> {
        const MAX_ELEMENTS: u64 = 1 << 20;
        let class = self.objects.read_class(self.memory, array)?;
        let ObjectLayout::Array { first_element, element_bytes, holds_references } =
            self.classes.get_class(class)?.form
        else {
            return None;
        };
        let len = self
            .objects
            .read_array_len(self.memory, array)
            .filter(|value| (1..=MAX_ELEMENTS).contains(value))?;
        let (capacity, mut used) = (len * element_bytes, len);
        if holds_references {
            let elements = self.memory.read_bytes(array + first_element, capacity)?;
            used = elements
                .chunks(element_bytes as usize)
                .filter(|bytes| bytes.iter().any(|&byte| byte != 0))
                .count() as u64;
        }
        let (bytes, taken) =
            (self.objects.align_size(first_element + capacity), taken.entry(class).or_default());
        taken.arrays += 1;
        taken.bytes += bytes;
        taken.elements += len;
        taken.used_elements += used;
        Some((capacity, bytes))
    }

    /// In the order in which they were added, and whether that is all of them.
    fn read_keys(&mut self, shape: Address) -> Option<(Vec<Address>, bool)> {
        let map = self.read_reference(shape, "propertyMap")?;
        let keys = match self.read_reference(map, "root") {
            Some(root) => self.read_keys_in_trie(map, root),
            None => self.read_keys_in_list(map),
        };
        let is_complete = keys.len() as u64 == self.read_int(map, "size")?;
        Some((keys, is_complete))
    }

    /// Before Truffle 25, the map is a list that begins with the newest property.
    fn read_keys_in_list(&mut self, map: Address) -> Vec<Address> {
        let mut rest = Some(map);
        let next = || {
            let property = self.read_reference(rest?, "cdr")?;
            rest = self.read_reference(rest?, "car");
            self.read_reference(property, "key")
        };
        let mut keys: Vec<_> = std::iter::from_fn(next).take(MAX_MAP_NODES).collect();
        keys.reverse();
        keys
    }

    /// The entries lie in the order of their hashes, and each names the key that was added next.
    fn read_keys_in_trie(&mut self, map: Address, root: Address) -> Vec<Address> {
        let (mut nodes, mut links) = (vec![root], Vec::new());
        for _ in 0..MAX_MAP_NODES {
            let Some(node) = nodes.pop() else { break };
            match self.read_entry_key(node) {
                Some(key) => links.push((key, self.read_reference(node, "nextKey"))),
                None => nodes.extend(self.read_children(node).unwrap_or_default()),
            }
        }
        let (mut keys, mut next) = (
            Vec::new(),
            self.read_reference(map, "head").and_then(|reference| self.read_entry_key(reference)),
        );
        while let Some(index) = links.iter().position(|&(key, _)| Some(key) == next) {
            let (key, after) = links.swap_remove(index);
            keys.push(key);
            next = after;
        }
        keys.extend(links.into_iter().map(|(key, _)| key));
        keys
    }

    fn read_entry_key(&mut self, entry: Address) -> Option<Address> {
        let property = self.read_reference(entry, "value")?;
        self.read_reference(property, "key")
    }

    fn read_children(&mut self, node: Address) -> Option<Vec<Address>> {
        let array = self.read_reference(node, "entries")?;
        let ObjectLayout::Array { first_element, element_bytes, .. } = self.read_class(array)?.form
        else {
            return None;
        };
        let len = self.objects.read_array_len(self.memory, array)?.min(MAX_CHILDREN);
        let child = |index| {
            self.objects.read_reference(self.memory, array + first_element + index * element_bytes)
        };
        Some((0..len).filter_map(child).collect())
    }

    /// `None` for a key that the language hides.
    fn read_key_text(&mut self, key: Address) -> Option<String> {
        let class = self
            .read_class(key)
            .filter(|class| !class.extends("com.oracle.truffle.api.object.HiddenKey"))?;
        let literals = self.classes.vm.literals;
        let name = self.read_text(key).map(|name| literals.format_property(&name).into_owned());
        let text = name.or_else(|| {
            // As JavaScript's symbols have.
            let description = self.read_reference(key, "description")?;
            Some(format!("[{}]", self.read_text(description)?))
        });
        let text = text.unwrap_or_else(|| format!("[a {}]", get_simple_name(&class)));
        Some(text.chars().take(MAX_KEY_CHARS).collect())
    }

    /// Of a `String`, or of a `TruffleString` that is in one piece.
    fn read_text(&mut self, string: Address) -> Option<String> {
        if self.read_class(string)?.name == "java.lang.String" {
            let (array, coder) =
                (self.read_reference(string, "value")?, self.read_byte(string, "coder"));
            return self.objects.read_string(self.memory, array, coder);
        }
        let (array, stride) = (
            self.read_reference(string, "data")?,
            self.read_byte(string, "stride").filter(|&byte| byte <= 2)?,
        );
        if self.read_class(array)?.name != "byte[]" {
            return None;
        }
        let start = array + self.objects.first_element + self.read_int(string, "offset")?;
        objects::read_characters(
            self.memory,
            start,
            self.read_int(string, "length")? << stride,
            stride,
        )
    }
}
