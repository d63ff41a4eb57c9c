//! Java methods, from the address of their `Method` structure.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;

use super::bytecode::Body;
use super::constant_pool::{ConstantPool, LAMBDA_MARK};
use super::epoch::{Epoch, SampleEpoch, ValidityInterval};
use super::redefinition::{AllocationCounts, excludes_reuse};
use super::source_map::{SourceMap, SourceMaps};
use super::stream::Stream;
use super::vm::Vm;
use crate::arch::{Address, read_at};
use crate::process::CachedMemory;
use crate::profile::{CodeCategory, Frame, Function, FunctionKind, Id};
use crate::runtime::frames::FunctionInfo;

const HAS_LINE_TABLE: u16 = 1;
const MAX_CONST_METHOD_BYTES: u64 = 1 << 20;

type FrameKey = (Address, Option<u32>);

pub struct Method {
    pub info: Arc<FunctionInfo>,
    pub body: Arc<Body>,
    pub pointers: MethodPointers,
    /// Its interpreter frames so far, by pc and bytecode index.
    pub frames: RefCell<HashMap<FrameKey, Id<Frame>>>,
    validity: ValidityInterval,
    /// Of the last sample that is proven to have had it on the stack.
    allocations: Cell<Option<AllocationCounts>>,
}

/// Where a method's parts are.
#[derive(Clone, Copy, PartialEq)]
pub struct MethodPointers {
    pub bytecodes: Address,
    pub pool_cache: Address,
    pool: Address,
}

/// The part of a method that costs few reads. Class and method names tell it from any successor.
pub struct MethodKey {
    pub function: Function,
    pointers: MethodPointers,
    const_method: Address,
    header: Vec<u8>,
}

impl MethodKey {
    pub fn read(vm: &Vm, method: Address) -> Option<Self> {
        let layout = &vm.layout.method;
        let memory = &*vm.memory;
        let const_method = memory.read_pointer(method + layout.const_method)?;
        let header = memory.read_bytes(const_method, layout.header_size)?;
        let pool_address = read_at(&header, layout.pool)?;
        let pool = ConstantPool::read(vm, memory, pool_address)?;
        let class = pool.read_holder_name()?;
        let name = format!("{class}.{}", pool.read_text(read_at(&header, layout.name_index)?)?);
        let function = Function {
            signature: Some(
                pool.read_text(read_at(&header, layout.signature_index)?)
                    .filter(|text| text.starts_with('('))?,
            ),
            file: pool.read_source_file(),
            ..Function::new(name, FunctionKind::Method, CodeCategory::Generated)
        };
        let pointers = MethodPointers {
            bytecodes: const_method + layout.header_size,
            pool_cache: pool.get_cache()?,
            pool: pool_address,
        };
        let mut identity = Self { function, pointers, const_method, header };
        if class.ends_with(LAMBDA_MARK) {
            identity.add_lambda_target(vm, &pool);
        }
        Some(identity)
    }

    /// All lambdas of a class have one name, so what each one calls keeps them apart.
    fn add_lambda_target(&mut self, vm: &Vm, pool: &ConstantPool) -> Option<()> {
        let is_boxing = |callee: &String| {
            callee.starts_with("java.lang.")
                && (callee.ends_with(".valueOf") || callee.ends_with("Value"))
        };
        let callees: Vec<_> = self.read_body(vm, None)?.list_callees(pool).collect();
        let target = callees.iter().find(|callee| !is_boxing(callee)).or(callees.first())?;
        self.function.signature.as_mut()?.push_str(&format!(" -> {target}"));
        Some(())
    }

    fn read_body(&self, vm: &Vm, source_map: Option<&SourceMap>) -> Option<Body> {
        let layout = &vm.layout.method;
        let size = u64::from(read_at::<u32>(&self.header, layout.total_words)?) * 8;
        let whole = vm.memory.read_bytes(self.const_method, size.min(MAX_CONST_METHOD_BYTES))?;
        let code_size = read_at::<u16>(&self.header, layout.code_size)?;
        let (code, tables) =
            whole.get(layout.header_size as usize..)?.split_at_checked(code_size.into())?;
        let mut lines = match read_at::<u16>(&self.header, layout.flags)? & HAS_LINE_TABLE {
            0 => Vec::new(),
            _ => parse_line_table(Stream::new(tables, vm.layout.release)),
        };
        if let Some(source_map) = source_map {
            lines.retain_mut(|(_, line)| {
                source_map.map_line(*line).map(|mapped| *line = mapped).is_some()
            });
        }
        Some(Body::new(code.to_vec(), lines, &vm.opcodes))
    }
}

/// Pairs of steps in bytecode index and line: packed into one byte, or after an escape.
pub fn parse_line_table(mut stream: Stream) -> Vec<(u16, u32)> {
    let (mut bci, mut line) = (0i32, 0i32);
    std::iter::from_fn(|| {
        let (bci_step, line_step) = match stream.read_byte()? {
            0 => return None,
            0xff => (stream.read_signed()?, stream.read_signed()?),
            packed => (i32::from(packed >> 3), i32::from(packed & 7)),
        };
        (bci, line) = (bci.checked_add(bci_step)?, line.checked_add(line_step)?);
        Some((bci.try_into().ok()?, line.try_into().ok()?))
    })
    .collect()
}

impl Method {
    fn read(vm: &Arc<Vm>, address: Address, source_maps: &mut SourceMaps) -> Option<Self> {
        let identity = MethodKey::read(vm, address)?;
        let pointers = identity.pointers;
        let source_map = source_maps.find(vm, pointers.pool, &identity.function);
        let body = Arc::new(identity.read_body(vm, source_map)?);
        let listing = {
            let (vm, body, name) = (vm.clone(), body.clone(), identity.function.name.clone());
            move || {
                let memory = CachedMemory::new(&*vm.memory);
                let listing = body
                    .create_listing(&vm.opcodes, &ConstantPool::read(&vm, &memory, pointers.pool)?);
                let now = MethodKey::read(&vm, address)?;
                (now.pointers == pointers && now.function.name == name).then_some(listing)
            }
        };
        let info = FunctionInfo::new(identity.function, Some(Box::new(listing)));
        Some(Self {
            info,
            body,
            pointers,
            frames: RefCell::default(),
            validity: ValidityInterval::starting_now(),
            allocations: None.into(),
        })
    }

    fn is_at(&self, vm: &Vm, address: Address) -> bool {
        MethodKey::read(vm, address).is_some_and(|method_key| {
            method_key.pointers == self.pointers && method_key.function == self.info.function
        })
    }
}

pub struct Methods {
    vm: Arc<Vm>,
    cache: HashMap<Address, Rc<Method>>,
    source_maps: SourceMaps,
}

pub struct MethodLookup {
    pub method: Rc<Method>,
    /// If not, a class was unloaded or redefined since the sample, which may have seen another method.
    pub is_proven: bool,
}

impl Methods {
    pub fn new(vm: Arc<Vm>) -> Self {
        Self { vm, cache: HashMap::default(), source_maps: SourceMaps::default() }
    }

    /// The method at an address that was in use at `sample_epoch`.
    pub fn find(&mut self, address: Address, sample_epoch: SampleEpoch) -> Option<MethodLookup> {
        let (vm, sample_epoch) = (&self.vm, sample_epoch.without_code_epoch());
        let memory = &*vm.memory;
        let redefinition = vm.epoch_counters.redefinition.as_ref();
        let redefinition =
            redefinition.filter(|redefinition| redefinition.is_possible(memory, sample_epoch.time));
        let is_current = |method: &Method| {
            let is_kept = redefinition.is_none()
                || excludes_reuse(method.allocations.get(), sample_epoch.allocations);
            is_kept && method.validity.is_valid_at(sample_epoch)
        };
        let (method, is_renewed) = match self.cache.get(&address) {
            Some(cached) if is_current(cached) => {
                return Some(MethodLookup { method: cached.clone(), is_proven: true });
            }
            Some(cached) if cached.validity.revalidate(|| cached.is_at(vm, address)) => {
                (cached.clone(), true)
            }
            previous => {
                if previous.is_some() {
                    self.source_maps = SourceMaps::default();
                }
                let method = Rc::new(Method::read(vm, address, &mut self.source_maps)?);
                self.cache.insert(address, method.clone());
                (method, false)
            }
        };
        let survived_unloading = method.validity.is_valid_at(sample_epoch)
            || (sample_epoch.epoch.is_some()
                && vm.epoch_counters.read_epoch(memory).map(Epoch::without_code_epoch)
                    == sample_epoch.epoch);
        let survived_redefinition = redefinition.is_none_or(|redefinition| {
            let current = redefinition.read_counts(memory);
            let is_bracketed = is_renewed
                && method.validity.includes(sample_epoch.time)
                && (sample_epoch.allocations.zip(current))
                    .is_some_and(|(sampled, current)| !sampled.allows_round_trip(current));
            is_bracketed || excludes_reuse(sample_epoch.allocations, current)
        });
        let proven = survived_unloading && survived_redefinition;
        if proven {
            method.validity.extend_to(sample_epoch);
            method.allocations.set(sample_epoch.allocations);
        }
        Some(MethodLookup { method, is_proven: proven })
    }

    /// For a method that an interpreter frame contradicts.
    pub fn evict(&mut self, address: Address) {
        self.cache.remove(&address);
    }
}
