//! The tables that the profiles of one request share. They hold only what is used, and each once.

use std::borrow::Cow;
use std::hash::Hash;

use foldhash::HashMap;
use prost::Message;

use super::conventions::get_frame_type;
use super::messages::{self, Attribute, Line, Location, Mapping, Value, ValueType};
use crate::analysis::Interner;
use crate::analysis::call_tree::TRUNCATED;
use crate::format::display::escape_control_characters;
use crate::profile::{Caller, Frame, Function, Id, Profile, Scope, Stack};

/// The most that a tag and a length add to an entry.
const FRAMING_BYTES: usize = 5;
/// Elastic rejects a profile in which any location lacks this attribute.
const FRAME_TYPE: &str = "profile.frame.type";
const UNKNOWN_FRAME_TYPE: &str = "unknown";

struct Table<T> {
    entries: Interner<T>,
    bytes: usize,
}

impl<T: Clone + Eq + Hash + Default + Message> Default for Table<T> {
    fn default() -> Self {
        let mut table = Self { entries: Interner::default(), bytes: 0 };
        table.intern(T::default());
        table
    }
}

impl<T: Clone + Eq + Hash + Message> Table<T> {
    fn intern(&mut self, entry: T) -> u32 {
        let known = self.entries.values.len();
        let id = self.entries.intern(entry);
        if let Some(added) = self.entries.values.get(known) {
            self.bytes += added.encoded_len() + FRAMING_BYTES;
        }
        id
    }
}

/// A frame or stack may be shared by processes whose guest code has different frame types.
type CachedIds<'a, T> = HashMap<(Id<T>, Option<&'a str>), u32>;

#[derive(Default)]
pub struct Dictionary<'a> {
    /// By function.
    names: &'a [Cow<'a, str>],
    strings: Table<String>,
    attributes: Table<Attribute>,
    mappings: Table<Mapping>,
    functions: Table<messages::Function>,
    locations: Table<Location>,
    stacks: Table<messages::Stack>,
    known_functions: HashMap<Id<Function>, u32>,
    known_frames: CachedIds<'a, Frame>,
    known_stacks: CachedIds<'a, Stack>,
}

impl<'a> Dictionary<'a> {
    /// `names` has the distinct name of each function.
    pub fn new(names: &'a [Cow<'a, str>]) -> Self {
        Self { names, ..Self::default() }
    }

    /// No less than its encoding takes.
    pub fn get_encoded_size(&self) -> usize {
        let Self { strings, attributes, mappings, functions, locations, stacks, .. } = self;
        let names = strings.bytes + attributes.bytes + mappings.bytes + functions.bytes;
        names + locations.bytes + stacks.bytes
    }

    pub fn into_message(self) -> messages::Dictionary {
        messages::Dictionary {
            mappings: self.mappings.entries.values,
            locations: self.locations.entries.values,
            functions: self.functions.entries.values,
            links: vec![()],
            strings: self.strings.entries.values,
            attributes: self.attributes.entries.values,
            stacks: self.stacks.entries.values,
        }
    }

    pub fn add_value_type(&mut self, name: &str, unit: &str) -> ValueType {
        ValueType { name: self.add_string(name), unit: self.add_string(unit) }
    }

    pub fn add_attribute(&mut self, key: &str, value: Value) -> u32 {
        let attribute = Attribute { key: self.add_string(key), value: Some(value.into()) };
        self.attributes.intern(attribute)
    }

    pub fn add_stack(&mut self, profile: &Profile, id: Id<Stack>, guest: Option<&'a str>) -> u32 {
        if let Some(&known) = self.known_stacks.get(&(id, guest)) {
            return known;
        }
        let (mut locations, mut caller) = (Vec::new(), Caller::Stack(id));
        while let Some(stack) = caller.stack().map(|id| profile.stacks[id]) {
            locations.push(self.add_location(profile, stack.frame, guest));
            caller = stack.caller;
        }
        if caller == Caller::Truncated {
            locations.push(self.add_truncation_marker());
        }
        let index = self.stacks.intern(messages::Stack { locations });
        self.known_stacks.insert((id, guest), index);
        index
    }

    fn add_truncation_marker(&mut self) -> u32 {
        let function =
            messages::Function { name: self.add_string(TRUNCATED), ..Default::default() };
        let line = Line { function: self.functions.intern(function), ..Default::default() };
        let attributes = vec![self.add_attribute(FRAME_TYPE, Value::text(UNKNOWN_FRAME_TYPE))];
        self.locations.intern(Location { lines: vec![line], attributes, mapping: 0 })
    }

    /// It has no address: the names are known, and an address would give away the process's layout.
    fn add_location(&mut self, profile: &Profile, id: Id<Frame>, guest: Option<&'a str>) -> u32 {
        if let Some(&known) = self.known_frames.get(&(id, guest)) {
            return known;
        }
        let frame = &profile.frames[id];
        let frame_type = get_frame_type(profile, frame, guest).unwrap_or(UNKNOWN_FRAME_TYPE);
        let mut attributes = vec![self.add_attribute(FRAME_TYPE, Value::text(frame_type))];
        if frame.scopes.iter().filter_map(|scope| scope.position).any(|position| !position.exact) {
            attributes.push(self.add_attribute("vmprof.position.approximate", Value::Flag(true)));
        }
        let module = profile.get_function(frame).module.as_deref();
        let location = Location {
            mapping: module.map_or(0, |module| self.add_mapping(module)),
            lines: frame
                .scopes
                .iter()
                .rev()
                .map(|scope| self.create_line(profile, scope))
                .collect(),
            attributes,
        };
        let index = self.locations.intern(location);
        self.known_frames.insert((id, guest), index);
        index
    }

    fn add_mapping(&mut self, module: &str) -> u32 {
        // This keeps a back end from looking for the binary.
        let is_named = self.add_attribute("pprof.mapping.has_functions", Value::Flag(true));
        let mapping = Mapping { file: self.add_string(module), attributes: vec![is_named] };
        self.mappings.intern(mapping)
    }

    fn create_line(&mut self, profile: &Profile, scope: &Scope) -> Line {
        Line {
            function: self.add_function(profile, scope.function),
            line: scope.position.and_then(|position| position.line).unwrap_or(0),
            column: scope.position.and_then(|position| position.column).unwrap_or(0),
        }
    }

    fn add_function(&mut self, profile: &Profile, id: Id<Function>) -> u32 {
        if let Some(&known) = self.known_functions.get(&id) {
            return known;
        }
        let function = &profile.functions[id];
        let system_name = function.signature.as_ref().map(|_| function.full_name());
        let entry = messages::Function {
            name: self.add_string(&self.names[id.index()]),
            system_name: self.add_string(&system_name.unwrap_or_default()),
            file: self.add_string(function.file.as_deref().unwrap_or_default()),
        };
        let index = self.functions.intern(entry);
        self.known_functions.insert(id, index);
        index
    }

    fn add_string(&mut self, text: &str) -> u32 {
        self.strings.intern(escape_control_characters(text).into_owned())
    }
}
