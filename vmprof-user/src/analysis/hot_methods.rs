//! Which methods turn hot, as the records of a capture come in.

use std::cmp::Reverse;

use anyhow::Result;
use foldhash::HashMap;
use serde::Serialize;

use super::summary::SourceLocation;
use crate::profile::{Function, FunctionKind, Id, Position, ProcessKey, Profile, Record};

#[derive(Serialize)]
pub struct HotMethod {
    pub method: String,
    signature: Option<String>,
    file: Option<String>,
    /// That of its latest sample.
    pub tier: Option<String>,
    /// `None` if no sample had a position.
    range: Option<Range>,
    pub samples: u64,
    pid: u32,
    /// Of the sample that passed the threshold.
    unix_micros: u64,
}

#[derive(Serialize)]
struct Range {
    #[serde(flatten)]
    place: SourceLocation,
    samples: u64,
}

#[derive(Default)]
struct Count {
    samples: u64,
    ranges: HashMap<Position, u64>,
}

pub struct HotMethodDetector {
    threshold: u64,
    /// It keeps only the last sample, from whose time the next one's is counted.
    profile: Profile,
    counts: HashMap<(ProcessKey, Id<Function>), Count>,
}

impl HotMethodDetector {
    pub fn new(threshold: u64) -> Self {
        Self { threshold, profile: Profile::default(), counts: HashMap::default() }
    }

    /// Gives the methods that the record's samples took past the threshold.
    pub fn add(&mut self, record: Record) -> Result<Vec<HotMethod>> {
        if matches!(record, Record::Reading(_) | Record::Bytecode(..) | Record::MachineCode(..)) {
            return Ok(Vec::new());
        }
        let (stack_counts, profile) = (self.profile.samples.len(), &mut self.profile);
        profile.apply(record)?;
        let mut hot = Vec::new();
        for sample in &profile.samples[stack_counts..] {
            let frame = &profile.frames[profile.stacks[sample.stack].frame];
            let (scope, process) = (frame.innermost(), profile.threads[sample.thread].process);
            let function = &profile.functions[scope.function];
            if function.kind != FunctionKind::Method {
                continue;
            }
            let count =
                self.counts.entry((profile.get_process_key(process), scope.function)).or_default();
            count.samples += 1;
            if let Some(position) = scope.position {
                *count.ranges.entry(position).or_default() += 1;
            }
            if count.samples > self.threshold {
                let Count { samples, ranges } = std::mem::take(count);
                let hottest = ranges
                    .into_iter()
                    .max_by_key(|&(position, samples)| (samples, Reverse(position)));
                hot.push(HotMethod {
                    method: function.name.clone(),
                    signature: function.signature.clone(),
                    file: function.file.clone(),
                    tier: profile.codes[frame.code].tier.clone(),
                    range: hottest
                        .map(|(position, samples)| Range { place: position.into(), samples }),
                    samples,
                    pid: profile.processes[process].pid,
                    unix_micros: profile.start.unix_micros + sample.micros,
                });
            }
        }
        profile.samples.drain(..profile.samples.len().saturating_sub(1));
        Ok(hot)
    }
}
