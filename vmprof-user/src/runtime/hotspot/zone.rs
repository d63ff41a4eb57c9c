//! The code cache: which blob is at an address, and whether it was there when a sample was taken.

use std::cell::{Cell, OnceCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use super::blob::Blob;
use super::code_heaps::CodeHeaps;
use super::compiled::CompiledMethod;
use super::epoch::{SampleEpoch, ValidityInterval};
use super::vm::Vm;
use crate::arch::Address;
use crate::runtime::frames::UnresolvedReason;

/// A blob that some sample has been seen in.
pub struct CachedBlob {
    pub blob: Blob,
    pub compiled: OnceCell<CompiledMethod>,
    validity: ValidityInterval,
    /// Whether it took the place of another that had been sampled.
    has_predecessor: bool,
    pub evicted: Cell<bool>,
}

pub struct Zone {
    vm: Arc<Vm>,
    pub heaps: CodeHeaps,
    /// By the start of their code.
    blobs: BTreeMap<Address, Rc<CachedBlob>>,
}

impl Zone {
    pub fn new(vm: Arc<Vm>) -> Option<Self> {
        Some(Self { heaps: CodeHeaps::new(&vm)?, vm, blobs: BTreeMap::new() })
    }

    pub fn contains(&self, address: Address) -> bool {
        self.heaps.contains(address)
    }

    /// Whether `cached_blob` is known, without reading anything, to have been there at `sample_epoch`.
    pub fn is_valid_at(&self, cached_blob: &CachedBlob, sample_epoch: SampleEpoch) -> bool {
        cached_blob.validity.is_valid_at(self.filter_code_epoch(sample_epoch))
    }

    /// Without its epoch, if that says nothing of code.
    pub fn filter_code_epoch(&self, sample_epoch: SampleEpoch) -> SampleEpoch {
        SampleEpoch {
            epoch: sample_epoch.epoch.filter(|_| self.vm.epoch_counters.covers_code()),
            ..sample_epoch
        }
    }

    /// The blob that held `address` at `sample_epoch`.
    pub fn find_blob(
        &mut self,
        address: Address,
        sample_epoch: SampleEpoch,
    ) -> Result<Rc<CachedBlob>, UnresolvedReason> {
        let known =
            self.blobs.range(..=address).next_back().map(|(_, cached_blob)| cached_blob.clone());
        let cached_blob = match known.filter(|cached_blob| cached_blob.blob.code.contains(&address))
        {
            Some(known) if self.is_valid_at(&known, sample_epoch) => return Ok(known),
            Some(known) if known.validity.revalidate(|| known.blob.is_still_there(&self.vm)) => {
                known
            }
            _ => {
                self.insert_blob(address).ok_or_else(|| self.get_unresolved_reason(sample_epoch))?
            }
        };
        if !self.is_valid_at(&cached_blob, sample_epoch) {
            self.predates(&cached_blob, sample_epoch)
                .then_some(())
                .ok_or(UnresolvedReason::CodeMoved)?;
            cached_blob.validity.extend_to(self.filter_code_epoch(sample_epoch));
        }
        Ok(cached_blob)
    }

    /// For a blob that was first read after the sample was taken.
    fn predates(&self, cached_blob: &CachedBlob, sample_epoch: SampleEpoch) -> bool {
        let queued_earlier = match &cached_blob.blob.nmethod {
            Some(nmethod) => nmethod.compile_id <= sample_epoch.last_compile_id,
            // Compilers put their scratch buffers into freed space too.
            None => !cached_blob.blob.name.to_lowercase().ends_with("buffer"),
        };
        // The clocks often tick without freeing anything. To be mistaken here, the VM would have
        // had to free running code, of which no sample was seen before, and fill the gap with a
        // compilation that was under way throughout, all before this read.
        let probably = queued_earlier && !cached_blob.has_predecessor;
        probably
            || self.filter_code_epoch(sample_epoch).epoch.is_some_and(|then| {
                self.vm.epoch_counters.read_epoch(&*self.vm.memory) == Some(then)
            })
    }

    /// Why something that a sample saw cannot be read now.
    pub fn get_unresolved_reason(&self, sample_epoch: SampleEpoch) -> UnresolvedReason {
        match self.vm.epoch_counters.read_epoch(&*self.vm.memory) {
            None => UnresolvedReason::ProcessEnded,
            now if now == self.filter_code_epoch(sample_epoch).epoch => {
                UnresolvedReason::Unreadable
            }
            _ => UnresolvedReason::CodeMoved,
        }
    }

    fn insert_blob(&mut self, address: Address) -> Option<Rc<CachedBlob>> {
        let blob =
            self.heaps.find_blob(&self.vm, address).filter(|blob| blob.code.contains(&address))?;
        let mut has_predecessor = false;
        while let Some((&start, old)) = self.blobs.range(..blob.code.end).next_back()
            && old.blob.code.end > blob.address
        {
            old.evicted.set(true);
            self.blobs.remove(&start);
            has_predecessor = true;
        }
        let validity = ValidityInterval::starting_now();
        let cached_blob = Rc::new(CachedBlob {
            blob,
            compiled: OnceCell::new(),
            validity,
            has_predecessor,
            evicted: false.into(),
        });
        self.blobs.insert(cached_blob.blob.code.start, cached_blob.clone());
        Some(cached_blob)
    }
}
