//! The decoder behind `cargo xtask measure-inlining`.
//!
//! It takes a capture of a JVM that runs with `DebugNonSafepoints`, and decodes each sample in
//! compiled code twice: with all descriptors, which gives the true method, and with only those of
//! safepoints, which are all that an unflagged JVM records.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use foldhash::{HashMap, HashSet};

use super::blob::{Blob, NATIVE_WRAPPER};
use super::compiled::CompiledMethod;
use super::epoch::SampleEpoch;
use super::method::Methods;
use super::read_vm;
use super::scope_reader::ScopeReader;
use super::structs::Structs;
use super::vm::Vm;
use crate::arch::{Address, Registers};
use crate::binary::ModuleCache;
use crate::process::{CachedMemory, Process, monotonic_nanos};
use crate::profile::{Code, Function, FunctionKind, Profile, file};
use crate::unwind::AddressSpace;

/// The samples at one PC, with their scopes from both decodings, outermost first.
struct Comparison {
    sample_count: u64,
    is_leaf: bool,
    /// Whether vmprof rejects the recorded position in `expected`, as it does on a flagged JVM.
    is_contradicted: bool,
    expected: Vec<Function>,
    actual: Vec<Function>,
}

/// Sample counts by code offset, and by whether the frame is the leaf or the caller of a stub.
type OffsetCounts = BTreeMap<(u32, bool), u64>;

fn count_samples(profile: &Profile) -> Vec<(&Code, OffsetCounts)> {
    let mut codes = BTreeMap::new();
    for sample in &profile.samples {
        let mut frames = profile.walk(sample.stack).enumerate();
        let in_method =
            frames.find(|(_, frame)| profile.get_function(frame).kind == FunctionKind::Method);
        let Some((depth, frame)) = in_method else { continue };
        let (_, counts) = codes
            .entry(frame.code.index())
            .or_insert_with(|| (&profile.codes[frame.code], OffsetCounts::new()));
        *counts.entry((frame.offset, depth == 0)).or_default() += u64::from(sample.count);
    }
    codes.into_values().collect()
}

/// Returns the code offsets that have an oop map. `DebugInformationRecorder::add_safepoint` adds
/// one, and `add_non_safepoint` does not.
fn read_safepoint_offsets(vm: &Vm, structs: &Structs, blob: &Blob) -> Option<Vec<u32>> {
    let offset = |name| structs.get_offset(name).ok();
    let Some(maps) = vm.memory.read_pointer(blob.address + offset("CodeBlob::_oop_maps")?) else {
        return Some(Vec::new());
    };
    let count: u32 = vm.memory.read_value(maps + offset("ImmutableOopMapSet::_count")?)?;
    let pairs = maps + structs.get_size("ImmutableOopMapSet").ok()?;
    let first = pairs + offset("ImmutableOopMapPair::_pc_offset")?;
    let pair_size = structs.get_size("ImmutableOopMapPair").ok()?;
    (0..u64::from(count)).map(|index| vm.memory.read_value(first + index * pair_size)).collect()
}

fn compare_decodings(pid: u32, profile: &Profile) -> Result<Vec<Comparison>> {
    let space = AddressSpace::open(&Process::open(pid)?, &mut ModuleCache::default());
    let space = space.context("cannot open the JVM")?;
    let (_, library) = space.find_vm().context("the process has no libjvm")?;
    let symbols = |name: &str| library.find_variable(name);
    let structs = Structs::read(&symbols, &*space.memory)?;
    let unwinder = read_vm(library, space.memory.clone(), Default::default())?.unwinder;
    let (vm, mut methods) = (&unwinder.vm, Methods::new(unwinder.vm.clone()));
    let epoch = vm.epoch_counters.read_epoch(&*vm.memory);
    let sample_epoch = SampleEpoch {
        time: monotonic_nanos(),
        epoch,
        last_compile_id: u32::MAX,
        allocations: None,
    };

    let mut comparisons = Vec::new();
    for (code, counts) in count_samples(profile) {
        let range = Address(code.address)..Address(code.address + u64::from(code.size));
        let blob = unwinder.zone.heaps.find_blob(vm, range.start);
        // The code may have been freed since the capture.
        let Some(blob) = &blob.filter(|blob| blob.code == range) else { continue };
        let Some(nmethod) = blob.nmethod.as_ref().filter(|code| code.tier != NATIVE_WRAPPER) else {
            continue;
        };
        let memory = &CachedMemory::new(&*vm.memory);
        let reader =
            &mut ScopeReader { vm, memory, methods: &mut methods, blob, nmethod, sample_epoch };
        let safepoints = read_safepoint_offsets(vm, &structs, blob).context("no oop maps")?;
        let flagged = CompiledMethod::read(reader).context("cannot read an nmethod")?;
        let mut unflagged = CompiledMethod::read(reader).context("cannot read an nmethod")?;
        unflagged.retain_safepoints(&safepoints);
        for ((offset, is_leaf), sample_count) in counts {
            let mut registers =
                Registers::at(range.start + u64::from(offset + u32::from(!is_leaf)));
            registers.interrupted = is_leaf;
            if !is_leaf && unflagged.find_scope(registers.pc).is_some() {
                continue;
            }
            let mut expected = flagged.describe(reader, &registers).context("no frame")?.0.scopes;
            let actual = unflagged.describe(reader, &registers).context("no frame")?.0.scopes;
            let position = expected.last().and_then(|(_, position)| *position);
            let is_contradicted = position.is_some_and(|position| !position.exact);
            if is_contradicted {
                // The flagged decoding has fallen back on the inference that is being measured.
                let Some(recorded) = flagged.read_recorded_scopes(reader, registers.pc) else {
                    continue;
                };
                expected = recorded;
            }
            let [expected, actual] = [expected, actual].map(|scopes| {
                scopes.iter().map(|(info, _)| info.function.clone()).collect::<Vec<_>>()
            });
            comparisons.push(Comparison {
                sample_count,
                is_leaf,
                is_contradicted,
                expected,
                actual,
            });
        }
    }
    Ok(comparisons)
}

/// Prints the sample counts as `name=number` pairs.
#[test]
#[ignore = "`cargo xtask measure-inlining` runs it on a JVM that it has profiled"]
fn measure_inlining() -> Result<()> {
    let profile = file::open(std::env::var("VMPROF_TEST_CAPTURE")?.as_ref())?;
    let comparisons = compare_decodings(std::env::var("VMPROF_TEST_PID")?.parse()?, &profile)?;
    // A report merges the lists of one method into one symbol.
    let mut inlines: HashMap<Function, HashSet<&String>> = HashMap::default();
    for shown in comparisons.iter().filter_map(|comparison| comparison.actual.last()) {
        inlines.entry(shown.to_base()).or_default().extend(shown.inlines());
    }
    let mut counts = BTreeMap::<_, u64>::new();
    for Comparison { sample_count, is_leaf, is_contradicted, expected, actual } in &comparisons {
        let (truth, shown) = expected.last().zip(actual.last()).context("a frame has no scope")?;
        let is_shown = truth.base_name() == shown.base_name();
        let has_suffix = !shown.inlines().is_empty();
        let is_listed =
            has_suffix && inlines[&shown.to_base()].iter().any(|name| *name == truth.base_name());
        let (is_covered, is_valid) = (is_shown || is_listed, *is_leaf && !is_contradicted);
        let outcomes = [
            ("compiled", *is_leaf),
            ("shown", *is_leaf && is_shown),
            ("covered", *is_leaf && is_covered),
            ("suffixed", *is_leaf && has_suffix),
            ("valid", is_valid),
            ("valid_shown", is_valid && is_shown),
            ("valid_covered", is_valid && is_covered),
            ("stub", !is_leaf),
            ("stub_under_true_caller", !is_leaf && expected.starts_with(actual)),
        ];
        for (name, is_counted) in outcomes {
            *counts.entry(name).or_default() += sample_count * u64::from(is_counted);
        }
    }
    assert!(!counts.is_empty(), "the capture has no sample in compiled code");
    let pairs: Vec<_> = counts.iter().map(|(name, count)| format!("{name}={count}")).collect();
    println!("\n{}", pairs.join(" "));
    Ok(())
}
