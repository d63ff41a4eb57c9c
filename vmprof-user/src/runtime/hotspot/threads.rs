//! Java's names for threads. The kernel keeps only 15 bytes of each.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;

use super::arch;
use super::objects::Objects;
use super::structs::Structs;
use crate::arch::{Address, Memory};
use crate::process::{RawSample, monotonic_nanos};

const MAX_THREADS: usize = 65_536;
/// A collection may put another string at a name's address, so a cached name expires.
const NAME_CACHE_NANOS: u64 = 200_000_000;

pub enum ThreadList {
    Linked { first: Address, next: u64 },
    Array { list: Address, len: u64, threads: u64 },
}

impl ThreadList {
    pub fn new(structs: &Structs) -> Result<Self> {
        Ok(match structs.get_address("Threads::_thread_list") {
            Ok(first) => Self::Linked { first, next: structs.get_offset("JavaThread::_next")? },
            Err(_) => Self::Array {
                list: structs.get_address("ThreadsSMRSupport::_java_thread_list")?,
                len: structs.get_offset("ThreadsList::_length")?,
                threads: structs.get_offset("ThreadsList::_threads")?,
            },
        })
    }

    pub fn list_all(&self, memory: &dyn Memory) -> Option<Vec<Address>> {
        match *self {
            Self::Linked { first, next } => Some(
                std::iter::successors(memory.read_pointer(first), |&address| {
                    memory.read_pointer(address + next)
                })
                .take(MAX_THREADS)
                .collect(),
            ),
            Self::Array { list, len, threads } => {
                let list = memory.read_pointer(list)?;
                let len = u64::from(memory.read_value::<u32>(list + len)?).min(MAX_THREADS as u64);
                let pointers = memory.read_bytes(memory.read_pointer(list + threads)?, len * 8)?;
                pointers.chunks(8).map(|pointer| crate::arch::read_at(pointer, 0)).collect()
            }
        }
    }
}

pub struct Threads {
    memory: Arc<dyn Memory>,
    list: ThreadList,
    stack_top: u64,
    stack_size: u64,
    object: u64,
    object_is_handle: bool,
    /// The VM's variables that hold the offsets of these Java fields.
    name_field: Address,
    value_field: Address,
    /// `None` in JDK 8, whose strings are all UTF-16.
    coder_field: Option<Address>,
    objects: Objects,
    stacks: HashMap<Address, Range<Address>>,
    listed_at: u64,
    /// By `JavaThread`.
    names: HashMap<Address, CachedName>,
}

struct CachedName {
    string: Address,
    text: String,
    tid: u32,
    expires_at: u64,
}

impl Threads {
    pub fn new(structs: &Structs, release: u32, memory: Arc<dyn Memory>) -> Option<Self> {
        let offset = |names| structs.get_offset(names).ok();
        let string_field = |name| {
            let symbol =
                |prefix| structs.find_symbol("java_lang_String", &format!("{prefix}{name}_offset"));
            symbol("_").or_else(|| symbol(""))
        };
        Some(Self {
            list: ThreadList::new(structs).ok()?,
            stack_top: offset("JavaThread::_stack_base")?,
            stack_size: offset("JavaThread::_stack_size")?,
            object: offset("JavaThread::_threadObj")?,
            object_is_handle: release >= 16,
            name_field: structs.find_symbol("java_lang_Thread", "_name_offset")?,
            value_field: string_field("value")?,
            coder_field: string_field("coder"),
            objects: Objects::new(structs, release, &*memory).ok()?,
            stacks: HashMap::default(),
            listed_at: 0,
            names: HashMap::default(),
            memory,
        })
    }

    pub fn read_name(&mut self, sample: &RawSample) -> Option<String> {
        let sp = sample.registers.sp()?;
        // Java code keeps its thread in a register. Stacks identify threads in any PID namespace.
        let thread = sample
            .registers
            .get(arch::THREAD)
            .filter(|&register| self.runs_on(register, sp))
            .or_else(|| self.find(sp, sample.time))?;
        let string = self.find_name_string(thread)?;
        if let Some(cached) = self.names.get(&thread)
            && (cached.string, cached.tid) == (string, sample.tid)
            && sample.time < cached.expires_at
        {
            return Some(cached.text.clone());
        }
        // A collection may move the objects under the reads, but will not garble two alike.
        let text = self.read_string(string)?;
        if self.read_string(self.find_name_string(thread)?)? != text || !self.runs_on(thread, sp) {
            return None;
        }
        if self.names.len() >= MAX_THREADS {
            self.names.clear();
        }
        let expires_at = sample.time + NAME_CACHE_NANOS;
        self.names
            .insert(thread, CachedName { string, text: text.clone(), tid: sample.tid, expires_at });
        Some(text)
    }

    fn read_stack_range(&self, thread: Address) -> Option<Range<Address>> {
        let top = self.memory.read_pointer(thread + self.stack_top)?;
        let size = self
            .memory
            .read_value::<u64>(thread + self.stack_size)
            .filter(|&size| size <= 1 << 30)?;
        Some(Address(top.0.checked_sub(size)?)..top)
    }

    fn runs_on(&self, thread: Address, sp: Address) -> bool {
        self.read_stack_range(thread).is_some_and(|stack| stack.contains(&sp))
    }

    fn find(&mut self, sp: Address, time: u64) -> Option<Address> {
        let known = |threads: &Self| {
            threads
                .stacks
                .iter()
                .find(|(_, stack)| stack.contains(&sp))
                .map(|(&address, _)| address)
        };
        if let Some(thread) = known(self) {
            if self.runs_on(thread, sp) {
                return Some(thread);
            }
            self.stacks.remove(&thread);
        }
        if time > self.listed_at {
            self.listed_at = monotonic_nanos();
            let stack = |thread| {
                Some((
                    thread,
                    self.stacks.get(&thread).cloned().or_else(|| self.read_stack_range(thread))?,
                ))
            };
            self.stacks =
                self.list.list_all(&*self.memory)?.into_iter().filter_map(stack).collect();
        }
        known(self)
    }

    /// Returns the address of a Java field, given the VM's variable that holds its offset.
    fn find_field(&self, object: Address, offset_variable: Address) -> Option<Address> {
        Some(object + self.memory.read_value::<u32>(offset_variable)?.into())
    }

    fn find_name_string(&self, thread: Address) -> Option<Address> {
        let memory = &*self.memory;
        let root = if self.object_is_handle {
            memory.read_pointer(thread + self.object)?
        } else {
            thread + self.object
        };
        let object = self.objects.read_full_reference(memory, root)?;
        self.objects.read_reference(memory, self.find_field(object, self.name_field)?)
    }

    fn read_string(&self, string: Address) -> Option<String> {
        let (memory, objects) = (&*self.memory, &self.objects);
        let array = objects.read_reference(memory, self.find_field(string, self.value_field)?)?;
        objects.read_array_len(memory, array).filter(|len| (1..=0xffff).contains(len))?;
        let coder = match self.coder_field {
            Some(field) => Some(
                memory
                    .read_value::<u8>(self.find_field(string, field)?)
                    .filter(|&coder| coder <= 1)?,
            ),
            None => None,
        };
        objects.read_string(memory, array, coder)
    }
}
