//! JavaScript functions. One is known by its script and its number there, which no collection changes.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;

use super::bytecode::Body;
use super::heap::{self, Object};
use super::loops::{self, Loop};
use super::names::{self, Names};
use super::script::{self, Script};
use super::vm::Vm;
use crate::arch::Address;
use crate::profile::{self, Bytecode, Frame, Id};
use crate::runtime::frames::FunctionInfo;

pub const SHARED_DATA: u64 = 8;
/// A scope with this many variables keeps their names in a hash table.
const HASHED_NAMES: u64 = 75;
/// The constructors among `FunctionKind`s, which are the low bits of a shared function info's flags.
const CONSTRUCTOR_KINDS: std::ops::RangeInclusive<u8> = 3..=6;
/// Past this many, those that no cached code holds are evicted.
const FIRST_LIMIT: usize = 1 << 15;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    script: i32,
    literal: i32,
}

pub struct Function {
    pub info: Arc<FunctionInfo>,
    pub script: Arc<Script>,
    /// Where its shared function info was last seen.
    shared: Arc<AtomicU64>,
    unoptimised: RefCell<Option<Rc<Unoptimised>>>,
    /// Its innermost loops, once Maglev has compiled it.
    pub loops: OnceCell<Vec<Loop>>,
}

/// The interpreter's own place, and the step that it runs.
type InterpreterFrameKey = (Address, Option<usize>);

/// A function as Ignition and Sparkplug run it.
pub struct Unoptimised {
    pub info: Arc<FunctionInfo>,
    pub script: Arc<Script>,
    pub body: Body,
    /// Its interpreted frames so far.
    pub frames: RefCell<HashMap<InterpreterFrameKey, Id<Frame>>>,
}

/// Those of one isolate.
#[derive(Default)]
pub struct Functions {
    known: HashMap<Key, Rc<Function>>,
    scripts: HashMap<i32, Arc<Script>>,
    names: Names,
    limit: usize,
}

impl Functions {
    /// `reference` is to a shared function info, or to the wrapper of one.
    pub fn get_by_shared_info(&mut self, vm: &Arc<Vm>, reference: Address) -> Option<Rc<Function>> {
        let object = vm.read_any_object(reference)?;
        match object.kind == vm.layout.types.shared {
            true => self.find(vm, &object),
            false => self.find(vm, &vm.read_object(object.get(8)?, vm.layout.types.shared)?),
        }
    }

    /// A closure from a stack may have been moved since, and something else may lie there by now.
    pub fn get_by_closure(&mut self, vm: &Arc<Vm>, closure: Address) -> Option<Rc<Function>> {
        self.find(vm, &read_shared_info(vm, closure)?)
    }

    /// Bytecode does not say whose it is. A closure proves it by leading to that very array.
    pub fn get_by_bytecode(
        &mut self,
        vm: &Arc<Vm>,
        array: Address,
        closure: Address,
    ) -> Option<Rc<Unoptimised>> {
        let shared = read_shared_info(vm, closure)?;
        let array = read_bytecode(vm, &shared)
            .filter(|object| Some(object.address) == heap::untag(array))?;
        let function = self.find(vm, &shared)?;
        let mut known = function.unoptimised.borrow_mut();
        let has_positions = || vm.read_byte_array(array.get(vm.layout.bytecode_positions)?);
        if known.as_ref().is_none_or(|unoptimised| {
            unoptimised.body.positions.bytes.is_empty()
                && has_positions().is_some_and(|bytes| !bytes.is_empty())
        }) {
            let (info, script) = (function.info.clone(), function.script.clone());
            *known = Some(Rc::new(Unoptimised {
                info,
                script,
                body: Body::read(vm, &array)?,
                frames: RefCell::default(),
            }));
        }
        known.clone()
    }

    fn find(&mut self, vm: &Arc<Vm>, shared: &Object) -> Option<Rc<Function>> {
        let (key, script_object) = identify(vm, shared)?;
        if !self.known.contains_key(&key) {
            self.evict_if_full();
            let known = self.scripts.get(&key.script).cloned();
            let script = known.or_else(|| Script::read(vm, &script_object).map(Arc::new))?;
            self.scripts.insert(key.script, script.clone());
            let (name, start) = read_qualified_name(vm, shared, &script, &script_object)?;
            let position = match start.and_then(|start| script.locate(start)) {
                Some((line, column)) => format!(":{line}:{column}"),
                None => format!("#{}", key.literal),
            };
            let function = self.names.create_function(&name, &position, &script);
            let function = Function::new(vm, key, function, script);
            self.known.insert(key, Rc::new(function));
        }
        let function = self.known.get(&key)?;
        function.shared.store(shared.address.0 | 1, Ordering::Relaxed);
        Some(function.clone())
    }

    fn evict_if_full(&mut self) {
        if self.known.len() >= self.limit.max(FIRST_LIMIT) {
            self.known.retain(|_, function| Rc::strong_count(function) > 1);
            self.scripts.retain(|_, script| Arc::strong_count(script) > 1);
            self.limit = 2 * self.known.len();
        }
    }
}

impl Function {
    fn new(vm: &Arc<Vm>, key: Key, function: profile::Function, script: Arc<Script>) -> Self {
        let shared = Arc::new(AtomicU64::new(0));
        let later = (vm.clone(), shared.clone(), script.clone());
        let listing = move || {
            create_listing(&later.0, key, Address(later.1.load(Ordering::Relaxed)), &later.2)
        };
        let info = FunctionInfo::new(function, Some(Box::new(listing)));
        Self { info, script, shared, unoptimised: RefCell::default(), loops: OnceCell::new() }
    }

    /// Sets `loops`. Call it right after the lookup, while the shared function info is where it was seen.
    pub fn load_loops(&self, vm: &Vm) {
        let read_body = || {
            let shared = vm.read_object(
                Address(self.shared.load(Ordering::Relaxed)),
                vm.layout.types.shared,
            )?;
            Body::read(vm, &read_bytecode(vm, &shared)?)
                .filter(|body| !body.positions.bytes.is_empty())
        };
        if self.loops.get().is_none()
            && let Some(body) = read_body()
        {
            self.loops.get_or_init(|| {
                loops::list_innermost_loops(&body, &vm.builtins.opcodes, &self.script)
            });
        }
    }
}

/// Reads a function's name with its class, such as `Cart.total`, and its offset in `script`.
fn read_qualified_name(
    vm: &Vm,
    shared: &Object,
    script: &Script,
    script_object: &Object,
) -> Option<(String, Option<u32>)> {
    let (name, start) = read_name_and_start(vm, shared)?;
    if names::is_redacted(&name, vm.literals) {
        return Some((String::new(), start));
    }
    let kind = shared.get::<u8>(vm.layout.shared_literal_id - 4)? & 31;
    // A name that V8 has inferred from an assignment already has the class.
    let is_complete =
        name.is_empty() || name.contains(['.', '<']) || CONSTRUCTOR_KINDS.contains(&kind);
    let class = match start {
        Some(start) if !is_complete => script.read_class_name(vm, script_object, start)?,
        _ => String::new(),
    };
    Some((if class.is_empty() { name } else { format!("{class}.{name}") }, start))
}

fn create_listing(vm: &Vm, key: Key, shared: Address, script: &Script) -> Option<Bytecode> {
    let shared = vm.read_object(shared, vm.layout.types.shared)?;
    let array = read_bytecode(vm, &shared)
        .filter(|_| identify(vm, &shared).is_some_and(|(other_key, _)| other_key == key))?;
    Some(Body::read(vm, &array)?.create_listing(vm, &array, script))
}

/// The closure's map is not checked: a scavenge overwrites that, and leaves the rest.
fn read_shared_info(vm: &Vm, closure: Address) -> Option<Object> {
    vm.read_object(
        vm.memory.read_value(heap::untag(closure)? + vm.layout.function_shared)?,
        vm.layout.types.shared,
    )
}

fn identify(vm: &Vm, shared: &Object) -> Option<(Key, Object)> {
    let (layout, script_type) = (&vm.layout, vm.layout.types.script);
    let mut script = vm.read_any_object(shared.get(layout.shared_script)?)?;
    // Under a debugger or with coverage on, V8 11 has a debug info in between.
    if script.kind != script_type {
        script = vm.read_object(script.get(24)?, script_type)?;
    }
    Some((
        Key {
            script: script.decode_smi(script::ID)?,
            literal: shared.get(layout.shared_literal_id)?,
        },
        script,
    ))
}

fn read_bytecode(vm: &Vm, shared: &Object) -> Option<Object> {
    unwrap_bytecode(vm, shared.get(SHARED_DATA)?)
}

/// The array itself, or that of Sparkplug's code or of a private copy of the interpreter's entry.
pub fn unwrap_bytecode(vm: &Vm, reference: Address) -> Option<Object> {
    let types = &vm.layout.types;
    let mut data = vm.read_any_object(reference)?;
    for (kind, offset) in [(types.code, vm.layout.code.data), (types.interpreter_data, 8)] {
        if data.kind == kind {
            data = vm.read_any_object(data.get(offset)?)?;
        }
    }
    (data.kind == types.bytecode_array).then_some(data)
}

/// Of a closure, which may be a builtin's and so have no script.
pub fn read_name(vm: &Vm, closure: Address) -> Option<String> {
    Some(read_name_and_start(vm, &read_shared_info(vm, closure)?)?.0)
}

fn read_name_and_start(vm: &Vm, shared: &Object) -> Option<(String, Option<u32>)> {
    let reference = shared.get(vm.layout.shared_name)?;
    let Some(scope) = &vm.read_object(reference, vm.layout.types.scope_info) else {
        return Some((vm.read_text(reference)?, None));
    };
    // Which fields a scope info has depends on its flags.
    let has_fixed_start = vm.layout.major >= 13;
    let flags = if has_fixed_start { scope.get::<u32>(8)? } else { scope.decode_smi(8)? as u32 };
    let variables = u64::try_from(scope.decode_smi(24)?).ok()?;
    let is_module = vm.layout.major >= 12 && flags & 15 == if has_fixed_start { 5 } else { 3 };
    let names = if variables < HASHED_NAMES { variables } else { 1 };
    let has_class_variable = flags >> 10 & 1 == 1;
    let words = u64::from(is_module) + names + variables + u64::from(has_class_variable);
    let mut next = if has_fixed_start { 48 } else { 32 } + 8 * words;
    let mut take = |is_present: bool, words: u64| {
        is_present.then(|| {
            next += 8 * words;
            vm.read_word(scope, next - 8 * words)
        })?
    };
    let (own, inferred) = (take(flags >> 12 & 3 != 0, 2), take(flags >> 14 & 1 == 1, 1));
    let start = if has_fixed_start { scope.get(32) } else { take(true, 2) };
    let mut name = String::new();
    for reference in [own, inferred].into_iter().flatten() {
        // An unreadable name is being moved, and must not be taken for none.
        if name.is_empty()
            && heap::decode_smi(reference).is_none()
            && vm.read_any_object(reference)?.get_string_len().is_some()
        {
            name = vm.read_text(reference)?;
        }
    }
    Some((name, start.and_then(heap::decode_smi).and_then(|value| value.try_into().ok())))
}
