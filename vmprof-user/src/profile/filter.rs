//! Narrows a profile to some of its threads, some of its time, or the stacks through some functions.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use anyhow::{Result, ensure};
use regex_lite::Regex;

use super::{CounterKind, CounterSample, ProcessKey, Profile, Sample, Thread};

/// Matches a name that contains it as plain text or as a regular expression. Both, because names
/// such as `Map$Entry` and `SmallInteger>>+` would otherwise not match themselves.
#[derive(Clone, Debug)]
pub struct Pattern {
    text: String,
    regex: Option<Regex>,
}

impl Pattern {
    pub fn matches(&self, name: &str) -> bool {
        name.contains(&self.text) || self.regex.as_ref().is_some_and(|regex| regex.is_match(name))
    }

    /// A number is taken for the id.
    fn matches_either(&self, id: u32, name: &str) -> bool {
        self.text.parse().map_or_else(|_| self.matches(name), |requested: u32| requested == id)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

impl From<&str> for Pattern {
    fn from(text: &str) -> Self {
        Self { text: text.to_owned(), regex: Regex::new(text).ok() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SampleType {
    Cpu,
    OffCpu,
}

/// A sample must pass every part that is given, and any one pattern of a part.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub only: Option<SampleType>,
    pub processes: Vec<Pattern>,
    pub threads: Vec<Pattern>,
    pub from: Option<Duration>,
    pub to: Option<Duration>,
    pub matching: Vec<Pattern>,
    pub excluding: Vec<Pattern>,
}

/// What a filter did to a profile.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Filtered {
    pub options: String,
    /// Within the time span. The process's counters still cover them.
    pub samples_left_out: BTreeMap<ProcessKey, u64>,
    /// The processes that are left, if some were chosen.
    pub processes: Option<BTreeSet<ProcessKey>>,
}

impl Filtered {
    pub fn count_excluded(&self) -> u64 {
        self.samples_left_out.values().sum()
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let times = [("from", self.from), ("to", self.to)]
            .into_iter()
            .filter_map(|(name, time)| Some(format!("--{name} {}s", time?.as_secs_f64())));
        let patterns = [
            ("process", &self.processes),
            ("thread", &self.threads),
            ("match", &self.matching),
            ("exclude", &self.excluding),
        ];
        let patterns = patterns.into_iter().flat_map(|(name, patterns)| {
            patterns.iter().map(move |pattern| format!("--{name} {}", pattern.text))
        });
        let only = self.only.map(|time| match time {
            SampleType::Cpu => "--only cpu".to_owned(),
            SampleType::OffCpu => "--only off-cpu".to_owned(),
        });
        formatter
            .write_str(&only.into_iter().chain(times).chain(patterns).collect::<Vec<_>>().join(" "))
    }
}

impl Profile {
    /// A filter that would leave nothing is refused, and changes nothing.
    pub fn narrow(&mut self, filter: &Filter) -> Result<()> {
        let options = filter.to_string();
        if options.is_empty() {
            return Ok(());
        }
        ensure!(
            filter.only != Some(SampleType::OffCpu) || self.waits.is_some(),
            "the capture has no off-CPU time; capture with --off-cpu"
        );
        let micros = |time: Duration| u64::try_from(time.as_micros()).unwrap_or(u64::MAX);
        let span = filter.from.map_or(0, micros)..filter.to.map_or(u64::MAX, micros);
        let requested = || {
            let samples = Some(&self.samples).filter(|_| filter.only != Some(SampleType::OffCpu));
            let waits = self.waits.as_ref().filter(|_| filter.only != Some(SampleType::Cpu));
            samples.into_iter().chain(waits).flatten()
        };
        ensure!(
            requested().any(|sample| sample.clip_to_range(&span).is_some())
                || requested().next().is_none(),
            "no sample was taken in that time; give --from and --to within the capture's {:.2} s",
            self.progress.micros as f64 / 1e6
        );

        let is_chosen = |patterns: &[Pattern], id, name| {
            patterns.is_empty() || patterns.iter().any(|pattern| pattern.matches_either(id, name))
        };
        let is_entry_chosen: Vec<_> = (self.processes.values())
            .map(|process| is_chosen(&filter.processes, process.pid, &process.command))
            .collect();
        let chosen_entries = self.processes.iter().filter(|(id, _)| is_entry_chosen[id.index()]);
        let chosen_processes: BTreeSet<_> =
            chosen_entries.map(|(id, _)| self.get_process_key(id)).collect();
        ensure!(
            filter.processes.is_empty() || !chosen_processes.is_empty(),
            "no process matches --process; take a command or PID from the report"
        );
        let is_thread_chosen = |thread| {
            let &Thread { tid, ref name, .. } = thread;
            is_chosen(&filter.threads, tid, name)
        };
        ensure!(
            filter.threads.is_empty() || self.threads.values().any(is_thread_chosen),
            "no thread matches --thread; take a name or id from the report's busiest threads"
        );
        // Whether each thread passes, and its process unless that is left out under every title.
        let threads: Vec<_> = (self.threads.values())
            .map(|thread| {
                let passes = is_thread_chosen(thread) && is_entry_chosen[thread.process.index()];
                (passes, chosen_processes.get(&self.get_process_key(thread.process)).copied())
            })
            .collect();
        let matching = self.find_stacks_through(&filter.matching);
        let excluded = self.find_stacks_through(&filter.excluding);
        let passes = |sample: &Sample| {
            threads[sample.thread.index()].0
                && matching.as_ref().is_none_or(|stacks| stacks[sample.stack.index()])
                && excluded.as_ref().is_none_or(|stacks| !stacks[sample.stack.index()])
        };
        ensure!(
            requested().any(|sample| passes(sample) && sample.clip_to_range(&span).is_some()),
            "no sample passes {options}; check the names against the unfiltered report"
        );

        match filter.only {
            Some(SampleType::Cpu) => self.waits = None,
            Some(SampleType::OffCpu) => self.select_off_cpu(),
            None => {}
        }
        let narrow = |samples: &mut Vec<Sample>| {
            let mut left_out = BTreeMap::new();
            samples.retain_mut(|sample| {
                let Some(part) = sample.clip_to_range(&span) else { return false };
                *sample = Sample { micros: part.micros.saturating_sub(span.start), ..part };
                let is_kept = passes(sample);
                if let Some(process) = threads[sample.thread.index()].1.filter(|_| !is_kept) {
                    *left_out.entry(process).or_default() += u64::from(sample.count);
                }
                is_kept
            });
            left_out
        };
        self.waits.as_mut().map(narrow);
        let samples_left_out = narrow(&mut self.samples);
        if filter.from.is_some() || filter.to.is_some() {
            self.retain_time_range(span.start, span.end.min(self.progress.micros).max(span.start));
        }
        let processes = Some(chosen_processes).filter(|_| !filter.processes.is_empty());
        self.filtered = Some(Filtered { options, samples_left_out, processes });
        Ok(())
    }

    /// For each stack, whether a function on it matches. `None` if there is no pattern.
    fn find_stacks_through(&self, patterns: &[Pattern]) -> Option<Vec<bool>> {
        patterns.first()?;
        let matches = |name| patterns.iter().any(|pattern| pattern.matches(name));
        let functions: Vec<_> =
            self.functions.values().map(|function| matches(&function.name)).collect();
        let frames = self.frames.values();
        let frames: Vec<_> = frames
            .map(|frame| frame.scopes.iter().any(|scope| functions[scope.function.index()]))
            .collect();
        Some(self.propagate_from_callers(|stack, caller| {
            caller == Some(true) || frames[stack.frame.index()]
        }))
    }

    /// Makes the clock and the counters those of a capture that ran from `from` to `to`.
    fn retain_time_range(&mut self, from: u64, to: u64) {
        let mut readings = Vec::new();
        for ((counter, _), series) in self.counters.iter().zip(self.build_time_series()) {
            let Some((first, last)) = series.get_span() else { continue };
            let (first, last) = (first.max(from), last.min(to));
            if first > last {
                continue;
            }
            let base =
                if series.kind == CounterKind::Dynamic { series.interpolate_at(from) } else { 0 };
            let between = series
                .points
                .iter()
                .map(|point| point.0)
                .filter(|&value| first < value && value < last);
            readings.extend([first].into_iter().chain(between).chain([last]).map(|micros| {
                let value = series.interpolate_at(micros).saturating_sub(base);
                CounterSample { counter, micros: micros - from, value }
            }));
        }
        self.readings = readings;
        self.start.unix_micros = self.start.unix_micros.saturating_add(from);
        self.progress.micros = to - from;
    }
}
