//! Code that a VM lists in a perf map or a jitdump. It names what no runtime reads directly.
//!
//! `docs/runtimes/listed.md` has the method, the tested writers and the limits.

mod code;
mod file;
mod finder;
mod format;
mod jitdump;
mod jitdump_lines;
mod launchers;
mod names;
mod perf_map;
mod producers;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use self::file::{JitSymbolFile, MAX_CODE_ENTRIES};
use self::finder::JitFileFinder;
pub use self::launchers::COMMAND_SYNTAXES;
use self::names::FrameRole;
pub use self::producers::{JitProducer, detect};
use super::api::{AttachOptions, StackBuilder};
use super::frames::{FrameInfo, FrameQueue, UnresolvedReason};
use super::support::UnwindRule;
use crate::arch::{Address, Mapping, Memory, Registers};
use crate::binary::{NativeUnwindRule, UnwindResult};
use crate::process::{Process, RawSample, Root};
use crate::profile::{Frame, Id, RuntimeInfo};

/// Past this many addresses, samples in code without a symbol can no longer be symbolized later.
const MAX_UNLISTED: usize = 1 << 15;

pub struct JitSymbolSource {
    pub producer: Option<&'static JitProducer>,
    memory: Arc<dyn Memory>,
    search: JitFileFinder,
    /// It goes first, because it has times.
    jitdump: Option<JitSymbolFile>,
    perf_map: Option<JitSymbolFile>,
    /// The perf maps of the processes that this one is a fork of.
    inherited_maps: Vec<JitSymbolFile>,
    unlisted: HashMap<Address, UnsymbolizedCode>,
    /// Those with an unlisted frame, and the time of the last.
    unnamed_samples: u64,
    last_unnamed: u64,
}

/// An address that was sampled before it had a symbol, which a buffering VM may still write.
struct UnsymbolizedCode {
    frame: Id<Frame>,
    first_sampled: u64,
    last_sampled: u64,
    /// Its part of `unnamed_samples`.
    samples: u64,
    step: Option<(Address, UnwindRule)>,
}

impl JitSymbolSource {
    pub fn new(memory: Arc<dyn Memory>, options: AttachOptions) -> Self {
        Self {
            producer: None,
            memory,
            search: JitFileFinder::new(options),
            jitdump: None,
            perf_map: None,
            inherited_maps: Vec::new(),
            unlisted: HashMap::default(),
            unnamed_samples: 0,
            last_unnamed: 0,
        }
    }

    fn list_files(&self) -> impl Iterator<Item = &JitSymbolFile> {
        self.jitdump.iter().chain(&self.perf_map).chain(&self.inherited_maps)
    }

    pub fn exists(&self) -> bool {
        self.list_files().next().is_some()
    }

    /// Whether there is a list, or a sample that one could name.
    pub fn is_in_use(&self) -> bool {
        self.exists() || !self.unlisted.is_empty()
    }

    /// Whether it found a list that is new. `mappings` are the executable ones that are no binaries.
    pub fn search<'a>(
        &mut self,
        mappings: impl Iterator<Item = &'a Mapping>,
        process: &Process,
        root: &Root,
    ) -> bool {
        let jitdump =
            self.jitdump.is_none().then(|| self.search.find_jitdump(mappings, process, root));
        let (jitdump, perf_map) =
            (jitdump.flatten(), self.search.find_perf_map(self.perf_map.as_ref(), process, root));
        let inherited_maps = self.search.find_inherited_maps(process, root);
        let is_new = jitdump.is_some() || perf_map.is_some() || !inherited_maps.is_empty();
        self.inherited_maps.extend(inherited_maps);
        self.jitdump = jitdump.or(self.jitdump.take());
        self.perf_map = perf_map.or(self.perf_map.take());
        is_new
    }

    pub fn list_runtime_infos(&self) -> impl Iterator<Item = RuntimeInfo> {
        let perf_map = self.perf_map.as_ref().or(self.inherited_maps.first());
        self.jitdump.iter().chain(perf_map).map(|symbol_file| {
            let (vm, list) = (
                self.producer.map_or("A VM", |jit_producer| jit_producer.name),
                symbol_file.format.format_name(),
            );
            let (id, title) = (list.replace(' ', "-"), format!("{vm} (by its {list})"));
            RuntimeInfo { id, title, exact_position_hint: None }
        })
    }

    /// Reads what has been written up to `time`, and names the earlier samples that it explains.
    pub fn read_new_entries(&mut self, time: u64, frames: &mut FrameQueue) {
        let memory = &*self.memory;
        for symbol_file in
            self.jitdump.iter_mut().chain(&mut self.perf_map).chain(&mut self.inherited_maps)
        {
            if !symbol_file.poll(time, memory, frames) {
                continue;
            }
            self.unlisted.retain(|&address, unlisted| {
                let Some(mut owner) = symbol_file.find_owner(address, unlisted.first_sampled)
                else {
                    return true;
                };
                let last = symbol_file.find_owner(address, unlisted.last_sampled);
                owner.entry.is_ambiguous |= last
                    .is_none_or(|other_owner| other_owner.entry.name_hash != owner.entry.name_hash);
                let Some(code) = symbol_file.get_code(owner, memory, frames) else { return true };
                code.adopt_frame((address - owner.start) as u32, unlisted.frame, frames);
                self.unnamed_samples -= unlisted.samples;
                false
            });
        }
    }

    /// Whether it is listed, or has been sampled before.
    pub fn contains_address(&self, place: Address) -> bool {
        self.list_files().any(|symbol_file| symbol_file.contains_address(place))
            || self.unlisted.contains_key(&place)
    }

    /// Adds the frame at `registers.pc` and moves on to its caller, if a list has it.
    pub fn unwind_frame(
        &mut self,
        sample: &RawSample,
        registers: &mut Registers,
        builder: &mut StackBuilder,
    ) -> Option<UnwindResult> {
        self.read_new_entries(sample.time, builder.frames);
        let (place, memory) = (registers.get_lookup_address(), &*self.memory);
        let mut listings =
            self.jitdump.iter_mut().chain(&mut self.perf_map).chain(&mut self.inherited_maps);
        let (owner, symbol_file) =
            listings.find_map(|file| Some((file.find_owner(place, sample.time)?, file)))?;
        let code = symbol_file.get_code(owner, memory, builder.frames)?;
        code.last_sampled = code.last_sampled.max(sample.time);
        if code.part == FrameRole::Trampoline && !registers.interrupted {
            builder.stack.pop();
        }
        builder.stack.push(code.get_frame((place - owner.start) as u32, builder.frames));
        Some(match code.part {
            FrameRole::Root => UnwindResult::Root,
            _ => code.unwind(owner.start, registers, &sample.stack, memory),
        })
    }

    /// Likewise for a frame that no list has, somewhere in `mapping`.
    pub fn unwind_unsymbolized_frame(
        &mut self,
        sample: &RawSample,
        registers: &mut Registers,
        mapping: Range<Address>,
        builder: &mut StackBuilder,
    ) -> UnwindResult {
        let (place, pc, time) = (registers.get_lookup_address(), registers.pc, sample.time);
        let is_first = std::mem::replace(&mut self.last_unnamed, time) != time;
        self.unnamed_samples += u64::from(is_first);
        if self.unlisted.len() == MAX_UNLISTED && !self.unlisted.contains_key(&place) {
            builder.stack.push(builder.frames.get_unresolved_frame(UnresolvedReason::UnknownCode));
            return NativeUnwindRule::FramePointer.unwind(registers, sample);
        }
        let is_expected = self.exists();
        let unlisted = self.unlisted.entry(place).or_insert_with(|| UnsymbolizedCode {
            frame: builder.frames.add(FrameInfo::Unresolved(UnresolvedReason::UnknownCode)),
            first_sampled: time,
            last_sampled: time,
            samples: 0,
            step: None,
        });
        (unlisted.last_sampled, unlisted.samples) = (time, unlisted.samples + u64::from(is_first));
        // Following code is slow, and only pays where its name is likely to come.
        if is_expected && unlisted.step.as_ref().is_none_or(|(from, _)| *from != pc) {
            unlisted.step = Some((pc, UnwindRule::find(&*self.memory, mapping, pc)));
        }
        let step = unlisted.step.as_ref().map(|(_, step)| step);
        if self.producer.is_some_and(|producer| producer.has_trampolines)
            && !registers.interrupted
            && step.is_some_and(UnwindRule::returns_at_once)
        {
            builder.stack.pop();
        }
        builder.stack.push(unlisted.frame);
        match step {
            Some(step) => step.unwind(registers, &sample.stack),
            None => NativeUnwindRule::FramePointer.unwind(registers, sample),
        }
    }

    /// What went wrong with the lists, each as a clause about the process.
    pub fn list_warnings(&self) -> impl Iterator<Item = String> {
        let about = |symbol_file: &JitSymbolFile| {
            let list = symbol_file.format.format_name();
            [
                symbol_file.failure.as_ref().map(|error| {
                    format!("the rest of its {list} was not read, because {error}; restart the process")
                }),
                symbol_file.has_overflowed.then(|| {
                    format!("its {list} has more than {MAX_CODE_ENTRIES} pieces of code, so the oldest lost their names")
                }),
                symbol_file.has_address_reuse.then(|| {
                    format!(
                        "addresses in its {list} were reused at times that vmprof could not know, so the names there are approximate (~)"
                    )
                }),
            ]
        };
        self.list_files().flat_map(about).flatten().chain(self.search.refusal.clone())
    }

    /// How to name the code that is in no list, if more than 1% of the samples have some.
    pub fn format_hint(&self, samples: u64) -> Option<String> {
        if self.unnamed_samples * 100 <= samples {
            return None;
        }
        let fix = match (self.list_files().next(), self.producer) {
            (None, Some(producer)) => format!("start {} {}", producer.name, producer.enable_flag),
            (None, None) => "have its VM write a jitdump or a perf map".to_owned(),
            (
                Some(_),
                Some(JitProducer { name, enable_flag: switch, buffers_jitdump: true, .. }),
            ) if self.jitdump.is_some() => {
                format!(
                    "{name} holds back the end of a jitdump until it exits, so start it {switch}"
                )
            }
            (Some(_), Some(JitProducer { name, coverage_hint: Some(gap), .. })) => {
                format!("{name} {gap}")
            }
            (Some(symbol_file), _) => {
                format!(
                    "its {} leaves that out, or is still being written",
                    symbol_file.format.format_name()
                )
            }
        };
        let percent = self.unnamed_samples * 100 / samples.max(1);
        Some(format!("{percent}% of its stacks have JIT code with no name; {fix}"))
    }
}
