//! One program's executable mappings, kept true as it loads and unloads libraries.

use std::cell::{Cell, OnceCell};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use vmprof_common::ImageId;

use crate::arch::{Address, FileAddress, Mapping, Memory};
use crate::binary::{LoadedModule, ModuleCache};
use crate::process::{Process, Root, monotonic_nanos};
use crate::runtime::jit_symbols::{self, JitProducer, JitSymbolSource};
use crate::runtime::{ActivityClassifier, AttachOptions, Attached, RuntimeKind, UnresolvedReason};

/// Listing the mappings takes the target's memory lock, so it gets at most this share of the time.
const LISTING_SHARE: u64 = 20;
/// How long a mapping is taken to stay, if no binary is behind it or one that is never unloaded.
const STAYING_NANOS: u64 = 500_000_000;
/// A JIT that toggles write permission changes its executable mappings all the time.
const MIN_CHANGE_COST_NANOS: u64 = 50_000_000;
const MAX_CHANGE_BURST: u64 = 8;
const FINGERPRINT_BYTES: u64 = 1024;

pub struct Region {
    pub mapping: Mapping,
    /// `None` for anonymous code and for files that are not ELF.
    pub module: Option<LoadedModule>,
    vm: OnceCell<Option<&'static RuntimeKind>>,
    producer: OnceCell<Option<&'static JitProducer>>,
    /// The start of its binary, if nothing better can tell that it is still there.
    fingerprint: Option<Vec<u8>>,
    /// Samples up to this time were in this mapping, if they were at its addresses.
    confirmed_at: Cell<u64>,
}

impl Region {
    pub fn get_runtime_kind(&self) -> Option<&'static RuntimeKind> {
        *self.vm.get_or_init(|| crate::runtime::detect_runtime(&self.module.as_ref()?.module))
    }

    fn get_jit_producer(&self) -> Option<&'static JitProducer> {
        *self.producer.get_or_init(|| jit_symbols::detect(&self.module.as_ref()?.module))
    }

    /// `None` unless it is some VM's own binary.
    pub fn get_activity_classifier(&self) -> Option<ActivityClassifier> {
        let nothing: ActivityClassifier = |_| None;
        self.get_runtime_kind()
            .map(|vm| vm.classify_activity)
            .or_else(|| self.get_jit_producer().map(|_| nothing))
    }

    /// The program itself, its VM and the C library.
    fn is_never_unloaded(&self, image: ImageId) -> bool {
        self.mapping.range.contains(&Address(image.end_code).offset(-1))
            || self.get_runtime_kind().is_some()
            || self.mapping.path().ends_with("libc.so.6")
    }

    pub fn is_confirmed_for(&self, time: u64) -> bool {
        time <= self.confirmed_at.get()
    }
}

pub struct AddressSpace {
    pub image: ImageId,
    pub memory: Arc<dyn Memory>,
    root: Arc<Root>,
    /// In address order.
    regions: Vec<Rc<Region>>,
    /// Mappings that tell where a VM's code is.
    marker_mappings: Vec<Mapping>,
    /// Where a binary was unmapped at some point before the given time.
    unmapped_ranges: Vec<(Range<Address>, u64)>,
    listed_at: u64,
    listing_nanos: u64,
    /// When the listings that changes forced will have been paid for.
    change_debt_until: u64,
    ended: bool,
}

impl AddressSpace {
    /// `None` if the process is between two programs, or gone.
    pub fn open(process: &Process, modules: &mut ModuleCache) -> Option<Self> {
        let mut space = Self {
            image: process.read_image()?,
            memory: process.open_memory().ok()?,
            root: Arc::new(process.open_root().ok()?),
            regions: Vec::new(),
            marker_mappings: Vec::new(),
            unmapped_ranges: Vec::new(),
            listed_at: 0,
            listing_nanos: 0,
            change_debt_until: 0,
            ended: false,
        };
        space.list(process, modules);
        (!space.ended).then_some(space)
    }

    /// The VM's own binary, if one is mapped. A VM may map a small part of it a second time.
    pub fn find_vm(&self) -> Option<(&'static RuntimeKind, &LoadedModule)> {
        let first = self.regions.iter().find(|region| region.get_runtime_kind().is_some())?;
        let of_same_file =
            self.regions.iter().filter(|region| region.mapping.inode == first.mapping.inode);
        let largest = of_same_file
            .max_by_key(|region| region.mapping.range.end - region.mapping.range.start)?;
        largest.get_runtime_kind().zip(largest.module.as_ref())
    }

    /// Starts to read the VM, if there is one. A mapping is made on purpose, so it goes first.
    pub fn attach(&self, options: AttachOptions) -> Option<(&'static RuntimeKind, Attached)> {
        self.marker_mappings
            .iter()
            .find_map(|mapping| crate::runtime::attach_by_marker(mapping, &self.memory, options))
            .or_else(|| {
                let (kind, binary) = self.find_vm()?;
                Some((kind, (kind.attach)(binary, self.memory.clone(), options)))
            })
    }

    pub fn is_readable(&self) -> bool {
        self.memory.read_value::<u8>(Address(self.image.start_stack)).is_some()
    }

    /// Looks for a perf map and a jitdump, and returns whether it found a new one.
    pub fn find_jit_symbol_files(
        &self,
        jit_symbols: &mut JitSymbolSource,
        process: &Process,
    ) -> bool {
        let others = self.regions.iter().filter(|region| region.module.is_none());
        jit_symbols.search(others.map(|region| &region.mapping), process, &self.root)
    }

    /// The VM that is likeliest to have made any code that is in no binary.
    pub fn get_jit_producer(&self) -> Option<&'static JitProducer> {
        self.regions
            .iter()
            .filter_map(|region| region.get_jit_producer())
            .min_by_key(|jit_producer| jit_producer.get_rank())
    }

    /// Lists the mappings again, unless that would take more than one part in `share` of the time.
    pub fn refresh(&mut self, time: u64, share: u64, process: &Process, modules: &mut ModuleCache) {
        if !self.ended && time.saturating_sub(self.listed_at) > self.listing_nanos * share {
            self.list(process, modules);
        }
    }

    /// Ensures that the mappings were listed after `time`, when they are known to have changed.
    /// Unlike [`Self::refresh`], it allows a burst before the duty cycle of 1 in `share` applies.
    /// Returns whether they were.
    pub fn refresh_after_change(
        &mut self,
        time: u64,
        share: u64,
        process: &Process,
        modules: &mut ModuleCache,
    ) -> bool {
        let cost = (self.listing_nanos * share).max(MIN_CHANGE_COST_NANOS);
        if time >= self.listed_at && self.change_debt_until <= time + MAX_CHANGE_BURST * cost {
            self.change_debt_until = self.change_debt_until.max(time) + cost;
            self.list(process, modules);
        }
        time < self.listed_at
    }

    /// Whether `pc` was in executable memory with no binary behind it, when that was last listed.
    pub fn is_generated(&self, pc: Address) -> bool {
        self.find(pc).is_some_and(|region| region.module.is_none())
    }

    /// The region that held `pc` at `time`. An address that is only a guess does not justify a
    /// new listing as soon as a certain one does.
    pub fn find_region(
        &mut self,
        (pc, is_certain): (Address, bool),
        time: u64,
        process: &Process,
        modules: &mut ModuleCache,
    ) -> Result<Rc<Region>, UnresolvedReason> {
        let age = time.saturating_sub(self.listed_at);
        let is_stale = match self.find(pc) {
            _ if self.ended => false,
            Some(region) if region.is_confirmed_for(time) || region.mapping.is_vdso() => false,
            Some(region) if region.module.is_none() => age > STAYING_NANOS,
            Some(region) => {
                let before = monotonic_nanos();
                let confirmed = process.still_maps(&region.mapping).unwrap_or_else(|| {
                    region.fingerprint == self.compute_fingerprint(region.module.as_ref())
                });
                if confirmed {
                    let stays = region.is_never_unloaded(self.image);
                    region.confirmed_at.set(before + u64::from(stays) * STAYING_NANOS);
                }
                !confirmed
            }
            None => age > if is_certain { 0 } else { self.listing_nanos * LISTING_SHARE },
        };
        if is_stale {
            self.list(process, modules);
        }
        if self.unmapped_ranges.iter().any(|(range, until)| range.contains(&pc) && time <= *until) {
            return Err(UnresolvedReason::CodeMoved);
        }
        self.find(pc).cloned().ok_or(if self.ended {
            UnresolvedReason::ProcessEnded
        } else {
            UnresolvedReason::UnknownCode
        })
    }

    /// Its headers, which hold its build id.
    fn compute_fingerprint(&self, module: Option<&LoadedModule>) -> Option<Vec<u8>> {
        self.memory.read_bytes(module?.to_process_address(FileAddress(0)), FINGERPRINT_BYTES)
    }

    /// A warning, as a clause about the process, if it has a binary that vmprof may not open.
    pub fn describe_inaccessible_binary(&self, process: &Process) -> Option<String> {
        let mappings = self
            .regions
            .iter()
            .filter(|region| region.module.is_none())
            .map(|region| &region.mapping);
        let closed = mappings.filter(|mapping| mapping.is_of_binary()).find(|mapping| {
            process.still_maps(mapping) != Some(false)
                && process.open_mapped_file(mapping, &self.root).is_none()
        });
        let closed = closed.filter(|_| process.read_image() == Some(self.image))?;
        let missing = match closed.is_deleted() {
            true => "CAP_DAC_READ_SEARCH and CAP_CHECKPOINT_RESTORE",
            false => "CAP_DAC_READ_SEARCH",
        };
        let path = closed.path().display();
        Some(format!("{path} cannot be opened, so its code has no names; give vmprof {missing}"))
    }

    pub fn list_modules(&self) -> impl Iterator<Item = &LoadedModule> {
        self.regions.iter().filter_map(|region| region.module.as_ref())
    }

    fn find(&self, pc: Address) -> Option<&Rc<Region>> {
        let after = self.regions.partition_point(|region| region.mapping.range.start <= pc);
        self.regions.get(after.checked_sub(1)?).filter(|region| region.mapping.range.contains(&pc))
    }

    fn list(&mut self, process: &Process, modules: &mut ModuleCache) {
        let before = monotonic_nanos();
        let is_requested =
            |mapping: &Mapping| mapping.is_executable || crate::runtime::is_marker_mapping(mapping);
        let Some(mut mappings) = process.list_mappings(self.image, is_requested) else {
            // The last listing stands for the program's last samples.
            self.ended = process.read_image() != Some(self.image);
            return;
        };
        let after = monotonic_nanos();
        self.marker_mappings =
            mappings.extract_if(.., |mapping| crate::runtime::is_marker_mapping(mapping)).collect();
        let region = |mapping: Mapping| {
            let known =
                self.find(mapping.range.start).filter(|known| known.mapping.is_same(&mapping));
            let module = match known {
                Some(known) if known.mapping == mapping => return known.clone(),
                Some(renamed) => renamed.module.clone(),
                None => modules.load(&mapping, process, &*self.memory, &self.root),
            };
            let needs_fingerprint = process.still_maps(&mapping).is_none();
            Rc::new(Region {
                fingerprint: self
                    .compute_fingerprint(module.as_ref().filter(|_| needs_fingerprint)),
                mapping,
                module,
                vm: OnceCell::new(),
                producer: OnceCell::new(),
                confirmed_at: 0.into(),
            })
        };
        let regions = mappings.into_iter().map(region).collect();
        let old = std::mem::replace(&mut self.regions, regions);
        self.regions.iter().for_each(|region| region.confirmed_at.set(before));

        self.unmapped_ranges.retain(|&(_, until)| until + STAYING_NANOS > before);
        for region in old.iter().filter(|region| region.module.is_some()) {
            if !self
                .find(region.mapping.range.start)
                .is_some_and(|other_region| other_region.mapping.is_same(&region.mapping))
            {
                region.confirmed_at.set(region.confirmed_at.get().min(self.listed_at));
                self.unmapped_ranges.push((region.mapping.range.clone(), after));
            }
        }
        (self.listed_at, self.listing_nanos) = (before, after - before);
    }
}
