//! The time that threads spent blocked, added up apart from their CPU time.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use foldhash::HashMap;
use serde::Serialize;

use super::samples::Samples;
use super::symbols::Symbol;
use super::threads::Thread;
use crate::analysis::call_tree::TRUNCATED;
use crate::analysis::stack_counts::StackCounts;
use crate::profile::{Caller, Function, FunctionKind, Id, Profile, Sample, Stack};

#[derive(Serialize)]
pub struct OffCpu<'a> {
    /// Over all threads.
    pub seconds: f64,
    /// One for each period that a thread was blocked.
    pub samples: Samples<'a>,
    pub symbols: Vec<Symbol<'a>>,
    pub threads: Vec<Thread<'a>>,
    pub places: Vec<BlockingSite<'a>>,
}

/// The waits that have the same calls in user code.
#[derive(Serialize)]
pub struct BlockingSite<'a> {
    pub seconds: f64,
    /// Its threads did nothing else: they were idle, or stuck.
    pub throughout: bool,
    pub threads: Vec<&'a str>,
    /// Leaf first.
    pub calls: Vec<Call<'a>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub struct Call<'a> {
    pub name: &'a str,
    pub kind: FunctionKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub module: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
}

impl BlockingSite<'_> {
    pub fn has_methods(&self) -> bool {
        self.calls.iter().any(|call| call.kind == FunctionKind::Method)
    }
}

impl<'a> OffCpu<'a> {
    pub fn new(profile: &'a Profile, waits: &'a [Sample]) -> Self {
        let stack_counts = StackCounts::from_samples(profile, waits);
        Self {
            seconds: waits.iter().map(|wait| wait.nanos() as f64 / 1e9).sum(),
            samples: Samples {
                lost: 0,
                filtered_out: None,
                ..super::samples::count_samples(&stack_counts)
            },
            symbols: super::symbols::summarize_symbols(&stack_counts),
            threads: super::threads::summarize_threads(&stack_counts),
            places: list_blocking_sites(profile, waits),
        }
    }
}

pub fn list_blocking_sites<'a>(profile: &'a Profile, waits: &[Sample]) -> Vec<BlockingSite<'a>> {
    let mut seconds = HashMap::<_, f64>::default();
    for wait in waits {
        *seconds.entry((wait.stack, wait.thread)).or_default() += wait.nanos() as f64 / 1e9;
    }
    // Merged captures list one thread several times.
    let identity = |id| {
        let thread: &crate::profile::Thread = &profile.threads[id];
        (&*thread.name, (profile.get_process_key(thread.process), thread.tid))
    };
    let mut by_calls = HashMap::<_, HashMap<_, f64>>::default();
    let mut seconds: Vec<_> = seconds.into_iter().collect();
    seconds.sort_unstable_by_key(|&(key, _)| key);
    for same in seconds.chunk_by(|one, other| one.0.0 == other.0.0) {
        let threads = by_calls.entry(list_calls(profile, same[0].0.0)).or_default();
        same.iter()
            .for_each(|&((_, id), value)| *threads.entry(identity(id)).or_default() += value);
    }

    let mut doings = HashMap::<_, usize>::default();
    let mut has_run = vec![false; profile.threads.len()];
    if !profile.is_off_cpu {
        profile.samples.iter().for_each(|sample| has_run[sample.thread.index()] = true);
    }
    let ran = profile
        .threads
        .iter()
        .filter(|(id, _)| has_run[id.index()])
        .map(|thread| identity(thread.0));
    let waited = by_calls.values().flat_map(|threads| threads.keys().copied());
    ran.chain(waited).for_each(|thread| *doings.entry(thread).or_default() += 1);

    let mut places = Vec::new();
    for (calls, threads) in by_calls {
        for throughout in [false, true] {
            let chosen = threads.iter().filter(|(entry, _)| (doings[*entry] == 1) == throughout);
            let (names, times): (BTreeSet<_>, Vec<f64>) =
                chosen.map(|(entry, time)| (*entry, *time)).unzip();
            if !names.is_empty() {
                let threads = names.into_iter().map(|(name, _)| name).collect();
                let (seconds, calls) = (times.iter().sum(), calls.clone());
                places.push(BlockingSite { seconds, throughout, threads, calls });
            }
        }
    }
    // A VM's own threads wait nearly all the time, and would bury those of its program.
    places.sort_by_cached_key(|place| {
        let micros = Reverse((place.seconds * 1e6).round() as u64);
        (place.throughout, !place.has_methods(), micros, place.calls.clone())
    });
    places
}

fn list_calls(profile: &Profile, stack: Id<Stack>) -> Vec<Call<'_>> {
    let scopes = profile.walk(stack).flat_map(|frame| frame.scopes.iter().rev());
    let scopes = scopes.map(|scope| (&profile.functions[scope.function], scope.position));
    let in_user_code =
        scopes.filter(|(function, _)| function.module.as_deref() != Some(Function::KERNEL));
    let calls = in_user_code.map(|(function, position)| Call {
        name: &function.name,
        kind: function.kind,
        module: function.module.as_deref(),
        line: position.and_then(|position| position.line),
    });
    let callers = std::iter::successors(Some(profile.stacks[stack].caller), |caller| {
        caller.stack().map(|id| profile.stacks[id].caller)
    });
    let mark = Call { name: TRUNCATED, kind: FunctionKind::Unknown, module: None, line: None };
    calls.chain((callers.last() == Some(Caller::Truncated)).then_some(mark)).collect()
}
