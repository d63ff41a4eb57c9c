//! The pprof format, before its gzip.

mod messages;

use std::io::{self, Write};

use prost::Message;

use self::messages::{Label, Line, Location, Mapping, ValueType};
use super::string_table::StringTable;
use crate::analysis::activity::Activities;
use crate::analysis::call_tree::TRUNCATED;
use crate::analysis::summary::list_caveats;
use crate::analysis::{Interner, StackCounts, Visit, get_distinct_names};
use crate::profile::{Caller, Id, Process, Profile, Scope, Thread};

/// The mapping of all code that is in no binary.
const GENERATED: &str = "[generated]";
const OFF_CPU: &str = "off_cpu";

pub fn write(profile: &Profile, output: &mut dyn Write) -> io::Result<()> {
    let mut strings = StringTable::default();
    strings.intern("");
    let has_both = profile.waits.is_some();
    write_samples(&StackCounts::new(profile), &mut strings, output, |count, nanos| {
        [count, nanos].into_iter().chain(has_both.then_some(0))
    })?;
    if let Some(waits) = &profile.waits {
        write_samples(
            &StackCounts::from_samples(profile, waits),
            &mut strings,
            output,
            |_, nanos| [0, 0, nanos],
        )?;
    }

    let mut value_type =
        |name, unit| ValueType { name: strings.intern(name), unit: strings.intern(unit) };
    let time = value_type(if profile.is_off_cpu { OFF_CPU } else { "cpu" }, "nanoseconds");
    let mut sample_types = vec![value_type("samples", "count"), time];
    sample_types.extend(has_both.then(|| value_type(OFF_CPU, "nanoseconds")));
    let (mappings, locations) = create_locations(profile, &mut strings);
    let commands = profile
        .processes
        .values()
        .map(|process| format!("pid {}: {}", process.pid, process.command));
    let comments = commands.chain(list_caveats(profile));
    let tables = messages::Profile {
        period_type: Some(time),
        default_sample_type: time.name,
        sample_types,
        samples: Vec::new(),
        mappings,
        locations,
        functions: create_functions(profile, &mut strings),
        time_nanos: profile.start.unix_micros.saturating_mul(1000),
        duration_nanos: profile.progress.micros.saturating_mul(1000),
        period: profile.samples.first().map_or(0, |sample| sample.weight_nanos.into()),
        comments: comments.map(|comment| strings.intern(&comment)).collect(),
        strings: strings.into_list(),
    };
    output.write_all(&tables.encode_to_vec())
}

/// The samples of one thread in one stack, linked to those of the stack's next thread.
struct SampleTotals {
    thread: Id<Thread>,
    count: u64,
    nanos: u64,
    next: Option<u32>,
}

/// Gives each stack's first tally, and all tallies.
fn sum_samples(
    StackCounts { profile, samples, .. }: &StackCounts,
) -> (Vec<Option<u32>>, Vec<SampleTotals>) {
    let (mut firsts, mut tallies) = (vec![None; profile.stacks.len()], Vec::<SampleTotals>::new());
    // Most stacks have one thread, so only the others cost a hash look-up.
    let mut others = foldhash::HashMap::default();
    for sample in *samples {
        let add = |tallies: &mut Vec<SampleTotals>, next| {
            tallies.push(SampleTotals { thread: sample.thread, count: 0, nanos: 0, next });
            tallies.len() as u32 - 1
        };
        let first = *firsts[sample.stack.index()].get_or_insert_with(|| add(&mut tallies, None));
        let mut index = first as usize;
        if tallies[index].thread != sample.thread {
            index = *others.entry((first, sample.thread)).or_insert_with(|| {
                let next = tallies[index].next;
                let added = add(&mut tallies, next);
                *tallies[index].next.insert(added)
            }) as usize;
        }
        let tally = &mut tallies[index];
        tally.count += u64::from(sample.count);
        tally.nanos = tally.nanos.saturating_add(sample.nanos());
    }
    (firsts, tallies)
}

/// `columns` lays out a count and a time as the sample types have them.
fn write_samples<I: IntoIterator<Item = u64>>(
    stack_counts: &StackCounts,
    strings: &mut StringTable,
    output: &mut dyn Write,
    columns: impl Fn(u64, u64) -> I,
) -> io::Result<()> {
    let profile = stack_counts.profile;
    let mut label =
        |key, text: &str| Label { key: strings.intern(key), text: strings.intern(text) };
    let activities = Activities::new(profile);
    let activity_labels: Vec<_> =
        activities.names.iter().map(|name| label("activity", name)).collect();
    let pid_labels = profile.get_pid_labels();
    let thread_labels: Vec<_> = profile
        .threads
        .values()
        .map(|thread| {
            let (pid, tid) = (&pid_labels[thread.process.index()], thread.tid);
            let name = label("thread", &thread.format_title());
            [name, label("pid", pid), label("tid", &tid.to_string())]
        })
        .collect();
    let (firsts, tallies) = sum_samples(stack_counts);

    // The packed ids of the stack being visited, backwards, and their length before each frame.
    let (mut path, mut lengths) = (Vec::new(), Vec::new());
    let mut piece = messages::Profile { samples: vec![Default::default()], ..Default::default() };
    let (mut bytes, mut result) = (Vec::new(), Ok(()));
    stack_counts.walk_depth_first(|visit| {
        let Visit::Enter(index) = visit else { return path.truncate(lengths.pop().unwrap_or(0)) };
        let stack = profile.stacks[Id::at(index)];
        lengths.push(path.len());
        let mark = (stack.caller == Caller::Truncated).then_some(profile.frames.len());
        for location in mark.into_iter().chain([stack.frame.index()]) {
            let start = path.len();
            // Only a buffer that cannot grow makes it fail.
            let _ = prost::encode_length_delimiter(location + 1, &mut path);
            path[start..].reverse();
        }
        let mut next = firsts[index].filter(|_| result.is_ok());
        while let Some(tally) = next.map(|value| &tallies[value as usize]) {
            let messages::Sample { locations, values, labels } = &mut piece.samples[0];
            locations.splice(.., path.iter().rev().copied());
            values.splice(.., columns(tally.count, tally.nanos));
            labels.splice(.., thread_labels[tally.thread.index()]);
            labels.push(activity_labels[activities.classify_stack(Id::at(index))]);
            bytes.clear();
            let encoded = piece.encode(&mut bytes).map_err(io::Error::other);
            result = encoded.and_then(|()| output.write_all(&bytes));
            next = tally.next.filter(|_| result.is_ok());
        }
    });
    result
}

/// One for each frame, and then one that marks a truncation.
fn create_locations(profile: &Profile, strings: &mut StringTable) -> (Vec<Mapping>, Vec<Location>) {
    let line = |scope: &Scope| Line {
        function: scope.function.index() as u32 + 1,
        line: scope.position.and_then(|position| position.line).unwrap_or(0),
        column: scope.position.and_then(|position| position.column).unwrap_or(0),
    };
    let mut modules = Interner::default();
    // pprof takes the first mapping for the program.
    modules.intern(profile.processes.values().next().map_or(GENERATED, Process::program));
    let mut locations = Vec::new();
    for (frame, id) in profile.frames.values().zip(1..) {
        let code = &profile.codes[frame.code];
        let module = profile.functions[code.function].module.as_deref().unwrap_or(GENERATED);
        locations.push(Location {
            id,
            mapping: modules.intern(module) + 1,
            address: code.address.wrapping_add(frame.offset.into()),
            lines: frame.scopes.iter().rev().map(line).collect(),
        });
    }
    let mark = Scope { function: Id::at(profile.functions.len()), position: None };
    let id = locations.len() as u32 + 1;
    locations.push(Location { id, lines: vec![line(&mark)], ..Default::default() });

    // These flags keep pprof from looking for the binaries.
    let mapping = |(module, id): (&&str, u32)| Mapping {
        id,
        limit: i64::MAX as u64,
        file: strings.intern(module),
        has_functions: true,
        has_files: true,
        has_lines: true,
        has_inlined_frames: true,
    };
    (modules.values.iter().zip(1..).map(mapping).collect(), locations)
}

/// One for each function, and then one that marks a truncation.
fn create_functions(profile: &Profile, strings: &mut StringTable) -> Vec<messages::Function> {
    let names = get_distinct_names(profile);
    let functions = profile.functions.values().zip(&names).map(|(function, name)| {
        // pprof rewrites a name that equals its system name and looks like C++, as `A>>b` does.
        let system_name = function.signature.as_ref().map(|_| function.full_name());
        (&**name, system_name.filter(|system_name| system_name != name), function.file.as_deref())
    });
    let function =
        |((name, system_name, file), id): ((_, Option<String>, Option<_>), _)| messages::Function {
            id,
            name: strings.intern(name),
            system_name: strings.intern(&system_name.unwrap_or_default()),
            file: strings.intern(file.unwrap_or_default()),
        };
    functions.chain([(TRUNCATED, None, None)]).zip(1..).map(function).collect()
}
