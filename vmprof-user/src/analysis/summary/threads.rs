//! Samples by thread.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use crate::analysis::stack_counts::StackCounts;

#[derive(Serialize)]
pub struct Thread<'a> {
    pub pid: u32,
    pub tid: u32,
    pub name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<i64>,
    pub samples: u64,
}

pub fn summarize_threads<'a>(stack_counts: &StackCounts<'a>) -> Vec<Thread<'a>> {
    let profile = stack_counts.profile;
    let mut counts = vec![0; profile.threads.len()];
    stack_counts
        .samples
        .iter()
        .for_each(|sample| counts[sample.thread.index()] += u64::from(sample.count));
    let mut merged = BTreeMap::new();
    for (thread, count) in profile.threads.values().zip(counts).filter(|pair| pair.1 > 0) {
        *merged
            .entry((
                profile.get_process_key(thread.process),
                thread.tid,
                &*thread.name,
                thread.priority,
            ))
            .or_default() += count;
    }
    let mut threads: Vec<_> = merged
        .into_iter()
        .map(|((process, tid, name, priority), samples)| Thread {
            pid: process.pid,
            tid,
            name,
            priority,
            samples,
        })
        .collect();
    threads.sort_by_key(|thread| Reverse(thread.samples));
    threads
}
