//! One thread's heap: what is known to lie at each address in it, and whether that holds for a sample.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;

use super::code::{Code, Header, Source, Tier};
use super::function::{Functions, Unoptimised};
use super::gc_epoch::GcEpoch;
use super::vm::Vm;
use crate::arch::Address;
use crate::runtime::frames::{FunctionInfo, UnresolvedReason};

/// Past this many, what the last two epochs have not seen is evicted.
const FIRST_LIMIT: usize = 1 << 14;

struct CacheEntry<T> {
    value: Rc<T>,
    /// The last one in which it was proven to be there.
    epoch: u64,
}

/// The sample being unwound.
#[derive(Clone, Copy)]
pub struct FrameClosures {
    pub time: u64,
    /// The frame's function, and the one being entered.
    pub closures: [Option<Address>; 2],
}

pub struct Isolate {
    vm: Arc<Vm>,
    pub address: Address,
    /// Its copy of the builtins, near enough to its code for short calls.
    pub builtins: Address,
    pub gc_epoch: GcEpoch,
    functions: Functions,
    /// By start; they do not overlap.
    codes: BTreeMap<Address, CacheEntry<Code>>,
    bytecodes: HashMap<Address, CacheEntry<Unoptimised>>,
    limit: usize,
}

impl Vm {
    /// The copy that an isolate uses. `None` unless one lies at `isolate`.
    pub fn find_builtins(&self, isolate: Address) -> Option<Address> {
        let builtins = self.memory.read_pointer(isolate + self.layout.isolate.builtins)?;
        let first_bytes = |start| self.memory.read_value::<[u8; 32]>(start);
        (first_bytes(builtins)? == first_bytes(self.builtins.code.start)?).then_some(builtins)
    }
}

impl Isolate {
    /// `None` unless an isolate lies at `address`.
    pub fn from_address(vm: &Arc<Vm>, address: Address) -> Option<Self> {
        vm.find_builtins(address).map(|builtins| Self {
            vm: vm.clone(),
            address,
            builtins,
            gc_epoch: GcEpoch::new(vm, address),
            functions: Functions::default(),
            codes: BTreeMap::new(),
            bytecodes: HashMap::default(),
            limit: FIRST_LIMIT,
        })
    }

    /// The epoch for which what has just been read is proven, or zero.
    fn get_proven_epoch(&mut self, time: u64) -> u64 {
        self.gc_epoch.read(&self.vm);
        if self.gc_epoch.is_stable(time) { self.gc_epoch.epoch } else { 0 }
    }

    /// Whether something is proven for a sample without a look at it.
    fn is_valid(&self, epoch: u64, time: u64) -> bool {
        match self.gc_epoch.is_collecting() {
            true => epoch + 1 == self.gc_epoch.epoch,
            false => epoch == self.gc_epoch.epoch && self.gc_epoch.is_stable(time),
        }
    }

    /// A sample near one collection saw what was there before it, or what is there now.
    fn was_valid_before(&self, epoch: u64, time: u64) -> bool {
        !self.gc_epoch.is_stable(time)
            && self.gc_epoch.is_recent(time)
            && epoch + 1 == self.gc_epoch.epoch
    }

    pub fn get_bytecode(
        &mut self,
        array: Address,
        frame_closures: FrameClosures,
    ) -> Option<Rc<Unoptimised>> {
        let known = self
            .bytecodes
            .get(&array)
            .map(|cache_entry| (cache_entry.value.clone(), cache_entry.epoch));
        if known.as_ref().is_some_and(|&(_, epoch)| self.is_valid(epoch, frame_closures.time)) {
            return known.map(|(function, _)| function);
        }
        let mut closures = frame_closures.closures.into_iter().flatten();
        let Some(value) =
            closures.find_map(|closure| self.functions.get_by_bytecode(&self.vm, array, closure))
        else {
            let (old, _) =
                known.filter(|&(_, epoch)| self.was_valid_before(epoch, frame_closures.time))?;
            return (!old.body.is_displaced(&self.vm, array)).then_some(old);
        };
        let epoch = self.get_proven_epoch(frame_closures.time);
        if epoch != 0 {
            self.evict_if_full();
            self.bytecodes.insert(array, CacheEntry { value: value.clone(), epoch });
        }
        self.gc_epoch.is_recent(frame_closures.time).then_some(value)
    }

    pub fn get_code(
        &mut self,
        place: Address,
        frame_closures: FrameClosures,
        may_be_large: bool,
    ) -> Result<Rc<Code>, UnresolvedReason> {
        let known = self
            .codes
            .range(..=place)
            .next_back()
            .map(|(_, cache_entry)| (cache_entry.value.clone(), cache_entry.epoch));
        let known = known.filter(|(code, _)| code.info.contains(place));
        if let Some((code, epoch)) = &known {
            if self.is_valid(*epoch, frame_closures.time) {
                return Ok(code.clone());
            }
            if self.has_stayed(code, *epoch, frame_closures) {
                let epoch = self.get_proven_epoch(frame_closures.time).max(*epoch);
                self.codes.insert(code.info.start, CacheEntry { value: code.clone(), epoch });
                return Ok(code.clone());
            }
        }
        // Nothing that the search found would count, and it would leave vmprof further behind.
        self.gc_epoch
            .is_recent(frame_closures.time)
            .then_some(())
            .ok_or(UnresolvedReason::CodeMoved)?;
        let header = Header::find_containing(&self.vm, place, may_be_large);
        let is_vacant = header.is_none();
        self.read_and_cache_code(header, frame_closures).or_else(|unresolved_reason| {
            let old = known
                .filter(|&(_, epoch)| self.was_valid_before(epoch, frame_closures.time))
                .map(|(code, _)| code);
            old.filter(|old| is_vacant || self.matches_frame_closure(old, frame_closures))
                .ok_or(unresolved_reason)
        })
    }

    /// Later code of the same size can get all the addresses of a dead one, so its function is read too.
    fn has_stayed(&mut self, code: &Code, epoch: u64, frame_closures: FrameClosures) -> bool {
        let has_function = matches!(code.tier, Tier::Sparkplug | Tier::Maglev | Tier::TurboFan);
        code.header.is_still_there(&self.vm)
            && (!has_function
                || match self.find_function(code, frame_closures) {
                    Some(found) => Arc::ptr_eq(&found, &code.info.function),
                    None => self.was_valid_before(epoch, frame_closures.time),
                })
    }

    fn find_function(
        &mut self,
        code: &Code,
        frame_closures: FrameClosures,
    ) -> Option<Arc<FunctionInfo>> {
        Some(match code.tier {
            Tier::Sparkplug => self
                .get_bytecode(code.header.read_bytecode(&self.vm)?, frame_closures)?
                .info
                .clone(),
            _ => code.header.read_optimised(&self.vm, &mut self.functions)?.0.info.clone(),
        })
    }

    fn read_and_cache_code(
        &mut self,
        header: Option<Header>,
        frame_closures: FrameClosures,
    ) -> Result<Rc<Code>, UnresolvedReason> {
        let found = header.is_some();
        let code = header.and_then(|header| self.describe(header, frame_closures));
        let epoch = self.get_proven_epoch(frame_closures.time);
        let code = code.filter(|_| self.gc_epoch.is_recent(frame_closures.time));
        let code =
            code.filter(|code| epoch != 0 || self.matches_frame_closure(code, frame_closures));
        let value = Rc::new(code.ok_or(match (found, epoch) {
            (false, 1..) => UnresolvedReason::UnknownCode,
            _ => UnresolvedReason::CodeMoved,
        })?);

        self.evict_if_full();
        let extent = &value.header.code;
        while let Some((&start, _)) = self
            .codes
            .range(..extent.end)
            .next_back()
            .filter(|(_, cache_entry)| cache_entry.value.info.end() > extent.start)
        {
            self.codes.remove(&start);
        }
        self.codes.insert(extent.start, CacheEntry { value: value.clone(), epoch });
        Ok(value)
    }

    fn describe(&mut self, header: Header, frame_closures: FrameClosures) -> Option<Code> {
        let vm = self.vm.clone();
        let source = match header.get_tier(&vm) {
            Tier::Sparkplug => Source::read_sparkplug(
                &vm,
                &header,
                self.get_bytecode(header.read_bytecode(&vm)?, frame_closures)?,
            )?,
            Tier::Maglev | Tier::TurboFan => {
                Source::read_optimised(&vm, &header, &mut self.functions)?
            }
            _ => Source::None,
        };
        Some(Code::new(&vm, header, source))
    }

    /// Whether the frame itself says that it runs this code's function, or none if that has none.
    fn matches_frame_closure(&mut self, code: &Code, frame_closures: FrameClosures) -> bool {
        let mut functions = frame_closures
            .closures
            .into_iter()
            .filter_map(|closure| self.functions.get_by_closure(&self.vm, closure?));
        match code.tier {
            Tier::RegExp | Tier::Wrapper => functions.next().is_none(),
            _ => functions.any(|function| Arc::ptr_eq(&function.info, &code.info.function)),
        }
    }

    fn evict_if_full(&mut self) {
        if self.codes.len() + self.bytecodes.len() >= self.limit {
            let oldest = self.gc_epoch.epoch - 1;
            self.codes.retain(|_, known| known.epoch >= oldest);
            self.bytecodes.retain(|_, known| known.epoch >= oldest);
            self.limit = FIRST_LIMIT.max(2 * (self.codes.len() + self.bytecodes.len()));
        }
    }
}
