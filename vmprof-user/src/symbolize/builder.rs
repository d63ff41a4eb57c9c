//! The builder thread: turns unwound samples into records, and hands them to a sink.

use std::sync::mpsc::Receiver;

use anyhow::Result;
use foldhash::HashMap;

use super::batch::{Batch, UnwoundSample};
use super::debug_info::DebugInfoCache;
use super::stack_table::StackTable;
use super::symbolizer::Symbolizer;
use crate::profile::{EncodedSample, Frame, Id, Record, Sink, Stack, Thread};
use crate::runtime::{FrameInfo, UnresolvedReason};

/// A wait's stack begins with at most this many frames of the sampler and its tracepoint.
const MAX_SAMPLER_FRAMES: usize = 8;

pub fn run(
    batches: Receiver<Batch>,
    period: u32,
    is_series: bool,
    sink: &mut dyn Sink,
) -> Result<()> {
    let is_feed = sink.is_feed();
    let (mut binaries, mut interval) = (DebugInfoCache::default(), Interval::default());
    // They outlast an interval, which names those that it uses.
    let mut frames = Vec::new();
    for batch in batches {
        if let Some((start, record)) = batch.begins {
            interval = Interval { start, period, is_series, ..Interval::default() };
            sink.add(Record::Start(record))?;
        }
        if batch.resets_frame_ids {
            frames.clear();
            interval.clear_frames();
            binaries.evict_unused();
        }
        for frame in batch.frames {
            match frame {
                FrameInfo::Renamed(id, frame) => {
                    if let Some(&Some(named)) = interval.symbolized.get(id.index()) {
                        interval.symbolizer.rename(named, &frame);
                    }
                    frames[id.index()] = FrameInfo::Generated(frame);
                }
                FrameInfo::Generated(_) => frames.push(frame),
                // Reading a binary's debug information would hold up the feed.
                _ if is_feed => frames.push(FrameInfo::Unresolved(UnresolvedReason::NoSymbol)),
                _ => frames.push(frame),
            }
        }
        interval.symbolized.resize(frames.len(), None);
        let mut rest = &batch.stacks[..];
        for sample in batch.samples {
            let mut stack;
            (stack, rest) = rest.split_at(sample.depth);
            if is_feed {
                stack = &stack[..1];
            } else if sample.blocked.is_some() {
                stack = &stack[count_sampler_frames(stack.iter().map(|id| &frames[id.index()]))..];
            }
            interval.add(&sample, stack, &mut frames, &mut binaries);
        }
        batch
            .records
            .into_iter()
            .chain(interval.take_records())
            .try_for_each(|record| sink.add(record))?;
        if let Some(progress) = batch.progress {
            sink.add(Record::Progress(progress))?;
            sink.checkpoint(progress.finished)?;
        }
    }
    Ok(())
}

#[derive(Default)]
struct Interval {
    start: u64,
    period: u32,
    is_series: bool,
    symbolizer: Symbolizer,
    /// The profile's id for each of the walker's frames that it has used.
    symbolized: Vec<Option<Id<Frame>>>,
    /// The sample being added, in the profile's ids.
    path: Vec<Id<Frame>>,
    stacks: StackTable,
    samples: Vec<EncodedSample>,
    waits: Vec<(EncodedSample, u32)>,
    /// Of the last sample, and of the last wait.
    previous_micros: [i64; 2],
    /// The part of a period that each stack has waited beyond its samples.
    remainders: HashMap<(Id<Thread>, Id<Stack>), u64>,
}

impl Interval {
    fn add(
        &mut self,
        sample: &UnwoundSample,
        stack: &[Id<Frame>],
        frames: &mut [FrameInfo],
        binaries: &mut DebugInfoCache,
    ) {
        self.path.clear();
        self.path.extend(stack.iter().map(|id| {
            *self.symbolized[id.index()].get_or_insert_with(|| {
                let frame = &mut frames[id.index()];
                let named = self.symbolizer.add(frame, binaries);
                // No later interval will name it again.
                if let (FrameInfo::Generated(frame), false) = (frame, self.is_series) {
                    frame.scopes = Vec::new();
                }
                named
            })
        }));
        let (thread, stack) = (
            sample.thread,
            self.stacks.intern(self.path.iter().rev().copied(), sample.is_complete),
        );
        let period = u64::from(self.period);
        let count = sample.blocked.map(|nanos| {
            // A random start gives a stack that waits less than a period an unbiased chance of a sample.
            let rest =
                self.remainders.entry((thread, stack)).or_insert_with(|| fastrand::u64(..period));
            let total = *rest + nanos;
            *rest = total % period;
            u32::try_from(total / period).unwrap_or(u32::MAX)
        });
        if count == Some(0) {
            return;
        }
        let micros = (sample.time.saturating_sub(self.start) / 1000) as i64;
        let previous = &mut self.previous_micros[usize::from(count.is_some())];
        let micros_since_previous = micros - std::mem::replace(previous, micros);
        let new = EncodedSample { micros_since_previous, thread, stack, weight_nanos: self.period };
        match count {
            Some(count) => self.waits.push((new, count)),
            None => {
                self.symbolizer.count_sample(&self.path);
                self.samples.push(new);
            }
        }
    }

    fn clear_frames(&mut self) {
        self.symbolized.clear();
        self.symbolizer.clear_frames();
        self.stacks.clear();
        self.remainders.clear();
    }

    fn take_records(&mut self) -> impl Iterator<Item = Record> + use<> {
        use std::mem::take;
        let waits = (!self.waits.is_empty()).then(|| Record::Waits(take(&mut self.waits)));
        let lists =
            [Record::Stacks(take(&mut self.stacks.new)), Record::Samples(take(&mut self.samples))];
        self.symbolizer.take_records().chain(lists).chain(waits)
    }
}

/// How many frames at the leaf of a wait's stack are vmprof's own doing. Never all.
fn count_sampler_frames<'a>(stack: impl ExactSizeIterator<Item = &'a FrameInfo>) -> usize {
    let is_own = |frame: &FrameInfo| {
        let FrameInfo::Kernel { symbol: Some((name, _)), .. } = frame else { return false };
        ["bpf_trace_run", "__bpf_trace_", "__traceiter_"].iter().any(|text| name.starts_with(text))
    };
    let candidates = MAX_SAMPLER_FRAMES.min(stack.len() - 1);
    stack.take(candidates).zip(1..).filter(|pair| is_own(pair.0)).last().map_or(0, |pair| pair.1)
}
