//! The profile: everything that a capture learned, with no reference to the target left in it.
//!
//! A capture is a sequence of [`Record`]s. A file stores them, and [`Profile`] is their sum.

mod constituent;
pub mod file;
mod filter;
mod fold;
mod inlines;
mod merge;
mod model;
mod parts;
mod process_key;
mod records;
mod series;
mod shapes;
mod sink;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
pub use constituent::{Constituent, PicCase};
pub use filter::{Filter, Filtered, Pattern, SampleType};
pub use inlines::INLINES_PREFIX;
pub use model::*;
pub use process_key::ProcessKey;
use serde::{Deserialize, Serialize};
pub use series::CounterTimeSeries;
pub use shapes::{DeadObjects, Shape, Shapes, Storage};
pub use sink::Sink;
pub use table::{Id, Table};

/// A function with more samples of its own than this is hot: its code is kept, and its ranges shown.
pub const HOT_SAMPLES: u64 = 10;

/// One addition to a profile. Lists extend their table, so an entry's id is its position.
///
/// Files store these by variant number and field order. New data goes into a new variant at the
/// end, which older readers skip; any other change needs a new format version and a migration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    Start(CaptureHeader),
    Progress(CaptureStatus),
    /// Adds the next process, or replaces an earlier description.
    Process(Id<Process>, Process),
    /// Adds the next thread, or replaces an earlier description.
    Thread(Id<Thread>, Thread),
    Functions(Vec<Function>),
    Codes(Vec<Code>),
    Frames(Vec<Frame>),
    Stacks(Vec<EncodedStack>),
    Samples(Vec<EncodedSample>),
    Counter(Counter),
    Reading(CounterSample),
    Bytecode(Id<Function>, Bytecode),
    MachineCode(Id<Code>, Vec<u8>),
    /// Something that the reader of a report should know.
    Note(String),
    /// Replaces a frame whose name came late, in the earlier samples too.
    Renamed(Id<Frame>, Frame),
    Host(Host),
    Origin(Id<Process>, ServiceIdentity),
    /// Time spent blocked, each with its number of samples. An empty list says that it is measured.
    Waits(Vec<(EncodedSample, u32)>),
    /// Tells a process from others that have its PID. See [`ProcessKey`].
    Instance(Id<Process>, u64),
    /// Replaces a function whose list of inlined methods has grown.
    Function(Id<Function>, Function),
}

impl Record {
    /// The number of variants. A reader skips records with higher numbers.
    pub const VARIANT_COUNT: u32 = 20;

    /// Whether it is a list that adds nothing.
    pub fn is_empty_list(&self) -> bool {
        match self {
            Self::Functions(list) => list.is_empty(),
            Self::Codes(list) => list.is_empty(),
            Self::Frames(list) => list.is_empty(),
            Self::Stacks(list) => list.is_empty(),
            Self::Samples(list) => list.is_empty(),
            _ => false,
        }
    }
}

/// A [`Stack`] with its caller counted backwards, which is nearly always one small byte.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct EncodedStack {
    /// 0 for a thread's root, 1 for a truncation, otherwise 1 + the distance back to the caller.
    caller: u32,
    frame: Id<Frame>,
}

impl EncodedStack {
    pub fn new(id: Id<Stack>, stack: Stack) -> Self {
        let caller = match stack.caller {
            Caller::Root => 0,
            Caller::Truncated => 1,
            Caller::Stack(caller) => (id.index() - caller.index()) as u32 + 1,
        };
        Self { caller, frame: stack.frame }
    }
}

/// A [`Sample`] with its time relative to the one before.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct EncodedSample {
    pub micros_since_previous: i64,
    pub thread: Id<Thread>,
    pub stack: Id<Stack>,
    pub weight_nanos: u32,
}

/// Every id in it is valid: [`Profile::apply`] refuses a record that would break that.
#[derive(Debug, Default, PartialEq)]
pub struct Profile {
    pub start: CaptureHeader,
    pub progress: CaptureStatus,
    pub host: Host,
    pub processes: Table<Process>,
    /// By the index of their process.
    pub origins: BTreeMap<usize, ServiceIdentity>,
    /// By the index of their process.
    pub instances: BTreeMap<usize, u64>,
    pub threads: Table<Thread>,
    pub functions: Table<Function>,
    pub codes: Table<Code>,
    pub frames: Table<Frame>,
    /// Callers come before their callees.
    pub stacks: Table<Stack>,
    pub samples: Vec<Sample>,
    /// The time that threads spent blocked, if it was measured.
    pub waits: Option<Vec<Sample>>,
    pub counters: Table<Counter>,
    pub readings: Vec<CounterSample>,
    pub bytecodes: Vec<(Id<Function>, Bytecode)>,
    pub machine_codes: Vec<(Id<Code>, Vec<u8>)>,
    pub notes: Vec<String>,
    /// Not stored in files.
    pub filtered: Option<Filtered>,
    /// Whether a filter has put the waits in place of the samples.
    pub is_off_cpu: bool,
}

impl Profile {
    pub fn apply(&mut self, record: Record) -> Result<()> {
        match record {
            Record::Start(start) => self.start = start,
            Record::Progress(progress) => self.progress = progress,
            Record::Process(id, process) => self.processes.set(id, process)?,
            Record::Thread(id, thread) => {
                self.processes.check(thread.process)?;
                self.threads.set(id, thread)?;
            }
            Record::Functions(functions) => self.functions.extend(functions),
            Record::Function(id, function) => self.functions.set(id, function)?,
            Record::Codes(codes) => {
                codes.iter().try_for_each(|code| self.functions.check(code.function))?;
                self.codes.extend(codes);
            }
            Record::Frames(frames) => frames
                .into_iter()
                .try_for_each(|frame| self.set_frame(Id::at(self.frames.len()), frame))?,
            Record::Renamed(id, frame) => self.set_frame(id, frame)?,
            Record::Stacks(stacks) => {
                stacks.into_iter().try_for_each(|stack| self.add_stack(stack))?
            }
            Record::Samples(samples) => {
                for new in samples {
                    self.samples.push(self.checked(new, 1, self.samples.last())?);
                }
            }
            Record::Waits(waits) => {
                self.waits.get_or_insert_default();
                for (new, count) in waits {
                    let wait = self.checked(new, count, self.waits.iter().flatten().next_back())?;
                    self.waits.get_or_insert_default().push(wait);
                }
            }
            Record::Host(host) => self.host = host,
            Record::Origin(process, origin) => {
                self.processes.check(process)?;
                self.origins.insert(process.index(), origin);
            }
            Record::Instance(process, instance) => {
                self.processes.check(process)?;
                self.instances.insert(process.index(), instance);
            }
            Record::Counter(counter) => {
                self.processes.check(counter.process)?;
                self.counters.push(counter);
            }
            Record::Reading(reading) => {
                self.counters.check(reading.counter)?;
                self.readings.push(reading);
            }
            Record::Bytecode(function, bytecode) => {
                self.functions.check(function)?;
                self.bytecodes.push((function, bytecode));
            }
            Record::MachineCode(code, bytes) => {
                self.codes.check(code)?;
                self.machine_codes.push((code, bytes));
            }
            Record::Note(note) if self.notes.contains(&note) => {}
            Record::Note(note) => self.notes.push(note),
        }
        Ok(())
    }

    fn set_frame(&mut self, id: Id<Frame>, frame: Frame) -> Result<()> {
        self.codes.check(frame.code)?;
        ensure!(!frame.scopes.is_empty(), "a frame has no function");
        frame.scopes.iter().try_for_each(|scope| self.functions.check(scope.function))?;
        self.frames.set(id, frame)
    }

    fn add_stack(&mut self, new: EncodedStack) -> Result<()> {
        self.frames.check(new.frame)?;
        let caller = match new.caller as usize {
            0 => Caller::Root,
            1 => Caller::Truncated,
            back => {
                ensure!(back - 1 <= self.stacks.len(), "a stack has no caller");
                Caller::Stack(Id::at(self.stacks.len() - (back - 1)))
            }
        };
        self.stacks.push(Stack { caller, frame: new.frame });
        Ok(())
    }

    fn checked(&self, new: EncodedSample, count: u32, previous: Option<&Sample>) -> Result<Sample> {
        let EncodedSample { micros_since_previous, thread, stack, weight_nanos } = new;
        self.threads.check(thread)?;
        self.stacks.check(stack)?;
        let previous = previous.map_or(0, |sample| sample.micros);
        let micros = previous.saturating_add_signed(micros_since_previous);
        Ok(Sample { micros, thread, stack, weight_nanos, count })
    }

    pub fn sample_count(&self) -> u64 {
        self.samples.iter().map(|sample| u64::from(sample.count)).sum()
    }

    /// The frames of a stack, leaf first.
    pub fn walk(&self, stack: Id<Stack>) -> impl Iterator<Item = &Frame> {
        std::iter::successors(Some(stack), |&id| self.stacks[id].caller.stack())
            .map(|id| &self.frames[self.stacks[id].frame])
    }

    /// A value for each stack, from the stack itself and its caller's value.
    pub fn propagate_from_callers<T: Copy>(
        &self,
        mut value: impl FnMut(&Stack, Option<T>) -> T,
    ) -> Vec<T> {
        let mut values = Vec::with_capacity(self.stacks.len());
        for stack in self.stacks.values() {
            values.push(value(stack, stack.caller.stack().map(|caller| values[caller.index()])));
        }
        values
    }

    /// The function that a frame is attributed to: its innermost inlined one.
    pub fn get_function(&self, frame: &Frame) -> &Function {
        &self.functions[frame.innermost().function]
    }
}
