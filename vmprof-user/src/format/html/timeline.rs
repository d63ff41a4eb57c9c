//! The samples of the HTML report, counted by time, thread and call.

use std::cmp::Reverse;

use serde::Serialize;

use super::Packet;
use crate::analysis::{Interner, StackCounts};
use crate::format::display::{escape_control_characters, format_count};
use crate::profile::{Id, Process, Sample};

const MAX_BUCKETS: u64 = 500;
/// A narrower bucket would show the timer rather than the program.
const MIN_PERIODS_PER_BUCKET: u64 = 4;
const MAX_LANES: usize = 40;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Timeline {
    bucket_micros: u64,
    buckets: usize,
    /// Threads of one name share a lane, and so do all but the busiest.
    lanes: Vec<String>,
    #[serde(skip)]
    lane_of_thread: Vec<u32>,
}

impl Timeline {
    pub fn new(&StackCounts { profile, samples: all, .. }: &StackCounts) -> Self {
        let (mut samples, mut micros) =
            (vec![0u64; profile.threads.len()], profile.progress.micros);
        for sample in all {
            samples[sample.thread.index()] += u64::from(sample.count);
            micros = micros.max(sample.micros);
        }
        let period = 1_000_000 / u64::from(profile.start.rate.max(1));
        let narrowest = micros.div_ceil(MAX_BUCKETS).max(MIN_PERIODS_PER_BUCKET * period);
        let round = (0..19).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)));
        let bucket_micros =
            round.into_iter().find(|&round| round >= narrowest).unwrap_or(narrowest);

        let pid_labels = profile.get_pid_labels();
        let pid_of = |process: Id<Process>| &pid_labels[process.index()];
        let mut pids = profile.threads.values().map(|thread| pid_of(thread.process));
        let is_one_process = pids.next().is_none_or(|first| pids.all(|pid| pid == first));
        let mut names = Interner::default();
        let name_of_thread: Vec<_> = (profile.threads.values())
            .map(|thread| match is_one_process {
                true => names.intern(thread.format_title()),
                false => {
                    names.intern(format!("{} {}", pid_of(thread.process), thread.format_title()))
                }
            })
            .collect();
        let mut ranking: Vec<_> = (0..names.values.len()).map(|name| (Reverse(0), name)).collect();
        for (&name, samples) in name_of_thread.iter().zip(samples) {
            ranking[name as usize].0.0 += samples;
        }
        ranking.retain(|(samples, _)| samples.0 > 0);
        ranking.sort_unstable();
        let others = ranking.split_off(ranking.len().min(MAX_LANES));

        let mut lane_of_name = vec![MAX_LANES as u32; names.values.len()];
        ranking.iter().zip(0..).for_each(|(&(_, name), lane)| lane_of_name[name] = lane);
        let lanes = ranking
            .iter()
            .map(|&(_, name)| escape_control_characters(&names.values[name]).into_owned());
        let others =
            (!others.is_empty()).then(|| format!("others ({})", format_count(others.len() as u64)));
        Self {
            bucket_micros,
            // The capture's last moments would make a sliver of a bucket.
            buckets: (micros as f64 / bucket_micros as f64).round().max(1.0) as usize,
            lanes: lanes.chain(others).collect(),
            lane_of_thread: name_of_thread
                .iter()
                .map(|&name_of_thread| lane_of_name[name_of_thread as usize])
                .collect(),
        }
    }

    /// A cell is the samples of one bucket, lane and node. `leaves` has the node of each stack.
    pub fn add_cells(&self, samples: &[Sample], leaves: &[u32], packet: &mut Packet) {
        let mut groups = vec![Vec::new(); self.buckets * self.lanes.len()];
        for sample in samples {
            let lane = self.lane_of_thread[sample.thread.index()] as usize;
            let first = ((sample.micros / self.bucket_micros) as usize).min(self.buckets - 1);
            // A wait may span several buckets.
            let mut left = sample.count;
            for bucket in first..self.buckets {
                let end = self.bucket_micros.saturating_mul(bucket as u64 + 1);
                let later = (left > 1 && bucket + 1 < self.buckets)
                    .then(|| sample.clip_to_range(&(end..u64::MAX)));
                let later = later.flatten().map_or(0, |later| later.count);
                let count = std::mem::replace(&mut left, later) - later;
                let group = &mut groups[lane * self.buckets + bucket];
                group.extend((count > 0).then(|| (leaves[sample.stack.index()], count)));
                if left == 0 {
                    break;
                }
            }
        }
        let (mut sizes, mut steps, mut counts) = (Vec::new(), Vec::new(), Vec::new());
        for mut nodes in groups {
            nodes.sort_unstable_by_key(|&(node, _)| node);
            let (first, mut previous) = (steps.len(), 0);
            for same in nodes.chunk_by(|one, other| one.0 == other.0) {
                steps.push(same[0].0 - std::mem::replace(&mut previous, same[0].0));
                counts.push(same.iter().fold(0u32, |sum, pair| sum.saturating_add(pair.1)));
            }
            sizes.push((steps.len() - first) as u32);
        }
        packet.add("groupSizes", sizes);
        packet.add("cellNodeSteps", steps);
        packet.add("cellCounts", counts);
    }
}
