//! A profile added up. It is the JSON report as it stands, and the source of the text report.

mod capture;
mod caveats;
mod counters;
mod dispatch;
mod off_cpu;
mod samples;
mod symbols;
mod threads;
mod warnings;

use std::collections::BTreeMap;

use serde::Serialize;

pub use self::capture::{Capture, summarize_capture};
pub use self::caveats::list_caveats;
pub use self::counters::{CounterTotal, sum_counters};
use self::dispatch::Opcode;
pub use self::dispatch::Site;
use self::off_cpu::OffCpu;
pub use self::off_cpu::{BlockingSite, Call, list_blocking_sites};
use self::samples::{Samples, count_samples};
pub use self::symbols::{Range, SourceLocation, Symbol, summarize_symbols};
use self::threads::{Thread, summarize_threads};
pub use self::warnings::list_warnings;
use super::activity::Activities;
use super::stack_counts::StackCounts;
use crate::profile::{CodeCategory, Profile};

const JSON_FORMAT: u32 = 1;
pub const OFF_CPU: &str = "off-cpu";

#[derive(Serialize)]
pub struct Summary<'a> {
    format: u32,
    #[serde(skip)]
    profile: &'a Profile,
    pub capture: Capture<'a>,
    pub samples: Samples<'a>,
    pub sections: BTreeMap<CodeCategory, u64>,
    pub activities: BTreeMap<&'a str, u64>,
    /// Like the lists below, with the most samples first.
    pub symbols: Vec<Symbol<'a>>,
    pub opcodes: Vec<Opcode<'a>>,
    pub sites: Vec<Site<'a>>,
    pub threads: Vec<Thread<'a>>,
    pub counters: Vec<CounterTotal<'a>>,
    pub notes: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    pub off_cpu: Option<OffCpu<'a>>,
}

impl<'a> Summary<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let off_cpu = profile.waits.as_ref().map(|waits| OffCpu::new(profile, waits));
        Self { off_cpu, ..Self::from_counts(&StackCounts::new(profile)) }
    }

    pub fn from_counts(stack_counts: &StackCounts<'a>) -> Self {
        let profile = stack_counts.profile;
        let symbols = summarize_symbols(stack_counts);
        let mut sections = BTreeMap::from(
            [CodeCategory::Generated, CodeCategory::Vm, CodeCategory::Rest]
                .map(|category| (category, 0)),
        );
        symbols
            .iter()
            .for_each(|symbol| *sections.entry(symbol.section).or_default() += symbol.own);
        let counters = sum_counters(profile);
        Self {
            format: JSON_FORMAT,
            profile,
            capture: summarize_capture(profile, &counters),
            samples: count_samples(stack_counts),
            sections,
            activities: count_activities(stack_counts),
            symbols,
            opcodes: dispatch::summarize_opcodes(stack_counts),
            sites: dispatch::summarize_sites(stack_counts),
            threads: summarize_threads(stack_counts),
            counters,
            notes: &profile.notes,
            off_cpu: None,
        }
    }
}

fn count_activities<'a>(stack_counts: &StackCounts<'a>) -> BTreeMap<&'a str, u64> {
    let activities = Activities::new(stack_counts.profile);
    let mut counts = vec![0; activities.names.len()];
    stack_counts
        .list_sampled()
        .for_each(|(id, _, count)| counts[activities.classify_stack(id)] += count);
    activities.names.into_iter().zip(counts).filter(|&(_, count)| count > 0).collect()
}
