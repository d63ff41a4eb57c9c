//! Changes in the share of samples: by function, by activity and by range.

use std::hash::Hash;

use foldhash::HashMap;

use super::identity::FunctionKey;
use super::noise::{Estimate, Intervals, SLICES};
use super::row::{Change, Row, Subject, rank_rows};
use crate::analysis::activity::Activities;
use crate::profile::{Position, Profile};

/// A row with fewer samples in both captures together can never stand out from the noise.
const MIN_SAMPLES: u64 = 10;

type Slices = [u64; SLICES];

/// One capture's samples, in slices of equal size.
pub struct SlicedCounts<'a> {
    sizes: Slices,
    pub functions: HashMap<FunctionKey<'a>, Slices>,
    pub activities: HashMap<&'a str, Slices>,
    pub ranges: HashMap<(FunctionKey<'a>, Position), Slices>,
}

impl<'a> SlicedCounts<'a> {
    pub fn new(profile: &'a Profile, identities: &[FunctionKey<'a>]) -> Self {
        let activities = Activities::new(profile);
        let mut sizes = Slices::default();
        let mut by_frame = vec![Slices::default(); profile.frames.len()];
        let mut by_activity = vec![Slices::default(); activities.names.len()];
        let keys: Vec<_> = (profile.stacks.iter())
            .map(|(id, stack)| (stack.frame, activities.classify_stack(id) as u32))
            .collect();
        let (size, mut slice) = (profile.sample_count().div_ceil(SLICES as u64), 0);
        for sample in &profile.samples {
            slice += usize::from(sizes[slice] >= size && slice + 1 < SLICES);
            let ((frame, activity), count) = (keys[sample.stack.index()], u64::from(sample.count));
            sizes[slice] += count;
            by_frame[frame.index()][slice] += count;
            by_activity[activity as usize][slice] += count;
        }
        let (mut functions, mut ranges) = (HashMap::default(), HashMap::default());
        let add = |sums: &mut Slices, counts: Slices| {
            sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count)
        };
        for (frame, counts) in
            profile.frames.values().zip(by_frame).filter(|pair| sum_slices(&pair.1) > 0)
        {
            let identity = identities[frame.innermost().function.index()];
            add(functions.entry(identity).or_default(), counts);
            if let Some(position) = frame.innermost().position {
                add(ranges.entry((identity, position)).or_default(), counts);
            }
        }
        let activities =
            activities.names.into_iter().zip(by_activity).filter(|pair| sum_slices(&pair.1) > 0);
        Self { sizes, functions, activities: activities.collect(), ranges }
    }
}

fn sum_slices(slices: &Slices) -> u64 {
    slices.iter().sum()
}

/// One row for each key in `table` of either capture, in percent.
pub fn compare<'a, K: Copy + Ord + Hash>(
    sides: &[SlicedCounts<'a>; 2],
    table: impl for<'s> Fn(&'s SlicedCounts<'a>) -> &'s HashMap<K, Slices>,
    subject: impl Fn(K) -> Subject<'a>,
) -> Vec<Row<'a>> {
    let mut keys: Vec<_> = sides.iter().flat_map(|side| table(side).keys().copied()).collect();
    keys.sort_unstable();
    keys.dedup();
    let slices_of =
        |key| sides.each_ref().map(|counts| table(counts).get(key).copied().unwrap_or_default());
    let counts: Vec<_> = keys.iter().map(slices_of).collect();
    let could_change =
        counts.iter().filter(|[one, other]| sum_slices(one) + sum_slices(other) >= MIN_SAMPLES);
    let intervals = Intervals::for_rows(could_change.count());
    let totals = sides.each_ref().map(|side| sum_slices(&side.sizes).max(1) as f64);
    let one_sample = 1.0 / totals[0] + 1.0 / totals[1];

    let row = |(key, counts): (K, [Slices; 2])| {
        let [before, after] = [0, 1].map(|side| {
            let slices = counts[side].iter().zip(&sides[side].sizes);
            Estimate::from_slices(slices.map(|(&count, &size)| (100.0 * count as f64, size as f64)))
        });
        let samples = counts.each_ref().map(sum_slices);
        let pooled = (samples[0] + samples[1]) as f64 / (totals[0] + totals[1]);
        let independent = 1e4 * pooled * (1.0 - pooled) * one_sample;
        // Half a sample more on each side allows for counts being whole numbers.
        let margin = intervals
            .compute_margin(before, after, independent)
            .map(|value| value + 50.0 * one_sample);
        let change = Change::new(before.value, after.value, margin);
        Row { subject: subject(key), samples: Some(samples), change }
    };
    let mut rows: Vec<_> = keys.into_iter().zip(counts).map(row).collect();
    rank_rows(&mut rows);
    rows
}
