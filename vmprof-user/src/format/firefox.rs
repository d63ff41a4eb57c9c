//! The Firefox Profiler's processed format.
//!
//! It is written here because `fxprof-processed-profile` has no lines or inlined frames, and keeps
//! every table once for each thread.

use std::io::{self, Write};

use foldhash::HashSet;
use serde_json::{Value, json};

use super::display::escape_control_characters;
use super::string_table::StringTable;
use crate::analysis::call_tree::{InlineFrame, MergedTree, TRUNCATED, list_inline_frames};
use crate::analysis::summary::list_caveats;
use crate::analysis::{Interner, StackCounts, activity, get_distinct_names};
use crate::profile::{CodeCategory, Function, FunctionKind, Profile, Sample, Thread};

/// The first in which threads share their tables. The Profiler upgrades older ones as it loads.
const PROCESSED_VERSION: u32 = 60;
const GECKO_VERSION: u32 = 32;
/// The default category, which must be grey.
const OTHER: &str = "unknown";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Frame {
    function: usize,
    category: u32,
    inline_depth: usize,
    /// The function that it is inlined into.
    host: Option<usize>,
    line: Option<u32>,
    column: Option<u32>,
}

pub fn write(profile: &Profile, output: &mut dyn Write) -> io::Result<()> {
    let (mut categories, mut frames) = (Interner::default(), Interner::default());
    categories.intern(OTHER);
    let labels: Vec<_> = list_inline_frames(profile)
        .map(|inline_frame| frames.intern(create_frame(profile, inline_frame, &mut categories)))
        .collect();
    let mut stacks = MergedTree::default();
    let waits = profile.waits.iter().map(|waits| (waits, true));
    let kinds: Vec<_> = ([(&profile.samples, profile.is_off_cpu)].into_iter().chain(waits))
        .map(|(all, is_off_cpu)| {
            (all, is_off_cpu, stacks.add(&StackCounts::from_samples(profile, all), &labels))
        })
        .collect();

    // The Profiler marks a frame as inlined only if it has a symbol, and a symbol needs a library.
    let libraries = json!([{
        "name": "code", "path": "", "debugName": "", "debugPath": "", "arch": "", "breakpadId": "",
        "codeId": null,
    }]);
    let meta = create_meta(profile, &categories.values);
    write!(output, r#"{{"meta":{meta},"libs":{libraries},"shared":{{"#)?;
    for (name, table) in create_tables(profile, &frames.values) {
        write!(output, r#""{name}":{table},"#)?;
    }
    let stacks = stacks.list_nodes();
    write!(output, r#""stackTable":{{"length":{},"prefix":"#, stacks.len())?;
    write_list(output, stacks, |text, (prefix, _)| match prefix {
        Some(prefix) => push_number(text, *prefix),
        None => text.extend(b"null"),
    })?;
    write!(output, r#","frame":"#)?;
    write_list(output, stacks, |text, (_, frame)| push_number(text, *frame))?;
    write!(output, r#"}}}},"threads":["#)?;

    // Merged captures have several entries for one thread and name, which share a track.
    let pid_labels = profile.get_pid_labels();
    let mut tracks = Interner::default();
    let track_of_thread: Vec<_> = (profile.threads.values())
        .map(|thread| {
            tracks.intern((&pid_labels[thread.process.index()], thread.tid, thread.format_title()))
        })
        .collect();
    let (mut separator, mut used_tids) = ("", HashSet::default());
    for (all, is_off_cpu, leaves) in kinds {
        let mut samples = vec![Vec::new(); tracks.values.len()];
        for sample in all {
            samples[track_of_thread[sample.thread.index()] as usize].push(sample);
        }
        for (&(pid_label, ..), samples) in tracks.values.iter().zip(samples) {
            let Some(first) = samples.first() else { continue };
            let thread = &profile.threads[first.thread];
            let has_numeric_tid =
                thread.priority.is_none() && !is_off_cpu && used_tids.insert(thread.tid);
            let track = Track { thread, pid_label, is_off_cpu, has_numeric_tid };
            write!(output, "{}", std::mem::replace(&mut separator, ","))?;
            write_thread(profile, track, samples, &leaves, output)?;
        }
    }
    writeln!(output, "]}}")
}

/// The samples of one type that a thread has under one name.
struct Track<'a> {
    thread: &'a Thread,
    pid_label: &'a str,
    is_off_cpu: bool,
    /// The Profiler tells tracks apart by `tid`, so only one can have the thread's own.
    has_numeric_tid: bool,
}

fn write_thread(
    profile: &Profile,
    Track { thread, pid_label, is_off_cpu, has_numeric_tid }: Track,
    mut samples: Vec<&Sample>,
    leaves: &[u32],
    output: &mut dyn Write,
) -> io::Result<()> {
    let process = &profile.processes[thread.process];
    let name = format!(
        "{}{}",
        escape_control_characters(&thread.format_title()),
        if is_off_cpu { " (off-CPU)" } else { "" }
    );
    let tid = if has_numeric_tid {
        json!(thread.tid)
    } else {
        json!(format!("{pid_label}/{} {name}", thread.tid))
    };
    let about = json!({
        "name": name, "tid": tid, "pid": pid_label,
        "isMainThread": thread.tid == process.pid && has_numeric_tid,
        "processName": escape_control_characters(process.program()),
        "processType": "default", "processStartupTime": 0, "processShutdownTime": null,
        "registerTime": 0, "unregisterTime": null, "pausedRanges": [],
        "markers": {
            "length": 0, "data": [], "name": [], "startTime": [], "endTime": [], "phase": [],
            "category": [],
        },
    });
    let about = about.to_string();
    write!(output, r#"{},"samples":{{"length":{},"#, &about[..about.len() - 1], samples.len())?;
    samples.sort_by_key(|sample| sample.micros);
    write!(output, r#""weightType":"samples","weight":"#)?;
    match is_off_cpu {
        true => write_list(output, &samples, |text, sample| push_number(text, sample.count))?,
        false => write!(output, "null")?,
    }
    write!(output, r#","stack":"#)?;
    write_list(output, &samples, |text, sample| push_number(text, leaves[sample.stack.index()]))?;
    // Without this, a thread would look busy all the way from one sample to the next.
    write!(output, r#","threadCPUDelta":"#)?;
    write_list(output, &samples, |text, sample| {
        push_number(text, if is_off_cpu { 0 } else { sample.nanos() / 1000 })
    })?;
    write!(output, r#","timeDeltas":"#)?;
    let mut previous = 0;
    write_list(output, &samples, |text, &&Sample { micros, .. }| {
        push_number(text, micros - std::mem::replace(&mut previous, micros));
        text.extend(b"e-3");
    })?;
    write!(output, "}}}}")
}

/// For the columns that grow with the samples, which would be slow as JSON values.
fn write_list<T>(
    output: &mut dyn Write,
    entries: &[T],
    mut push: impl FnMut(&mut Vec<u8>, &T),
) -> io::Result<()> {
    let mut text = vec![b'['];
    for (index, entry) in entries.iter().enumerate() {
        text.extend((index > 0).then_some(b','));
        push(&mut text, entry);
        if text.len() >= 1 << 16 {
            output.write_all(&text)?;
            text.clear();
        }
    }
    text.push(b']');
    output.write_all(&text)
}

fn push_number(text: &mut Vec<u8>, number: impl itoa::Integer) {
    text.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

fn create_frame<'a>(
    profile: &'a Profile,
    inline_frame: Option<InlineFrame>,
    categories: &mut Interner<&'a str>,
) -> Frame {
    let position = inline_frame.and_then(|inline_frame| inline_frame.get_scope().position);
    let category = inline_frame
        .map_or(OTHER, |inline_frame| activity::classify_frame(profile, inline_frame.frame).0);
    Frame {
        function: inline_frame.map_or(profile.functions.len(), |inline_frame| {
            inline_frame.get_scope().function.index()
        }),
        category: categories.intern(category),
        inline_depth: inline_frame.map_or(0, |inline_frame| inline_frame.depth),
        host: inline_frame
            .filter(|inline_frame| inline_frame.depth > 0)
            .map(|inline_frame| inline_frame.frame.scopes[0].function.index()),
        line: position.and_then(|position| position.line),
        column: position.and_then(|position| position.column),
    }
}

fn create_meta(profile: &Profile, categories: &[&str]) -> Value {
    let category = |(name, colour)| {
        let colour = match colour {
            "teal" => "lightblue",
            "lime" | "olive" => "lightgreen",
            "slate" => "grey",
            shared => shared,
        };
        json!({ "name": escape_control_characters(name), "color": colour, "subcategories": ["Other"] })
    };
    let categories = categories.iter().copied().zip(activity::assign_colors(profile, categories));
    let command = profile.processes.values().next().map_or("", |process| &process.command);
    let format_entry = |caveat: String| json!({ "label": "Note", "format": "string", "value": escape_control_characters(&caveat) });
    let caveats: Vec<_> = list_caveats(profile).into_iter().map(format_entry).collect();
    let extra = (!caveats.is_empty()).then(|| json!({ "label": "vmprof", "entries": caveats }));
    json!({
        "extra": Vec::from_iter(extra),
        "version": GECKO_VERSION, "preprocessedProfileVersion": PROCESSED_VERSION,
        "product": escape_control_characters(command), "importedFrom": "vmprof", "processType": 0, "stackwalk": 1,
        "interval": 1000.0 / f64::from(profile.start.rate.max(1)),
        "startTime": profile.start.unix_micros as f64 / 1000.0,
        "profilingStartTime": 0, "profilingEndTime": profile.progress.micros as f64 / 1000.0,
        "categories": categories.map(category).collect::<Vec<_>>(), "markerSchema": [],
        "sampleUnits": { "time": "ms", "eventDelay": "ms", "threadCPUDelta": "µs" },
        // So that the Profiler asks no symbol server, and no source server of Firefox's.
        "symbolicated": true, "sourceCodeIsNotOnSearchfox": true,
    })
}

fn create_tables(profile: &Profile, frames: &[Frame]) -> [(&'static str, Value); 6] {
    const LIBRARY: u32 = 1;
    fn create_column<T, V: Into<Value>>(rows: &[T], cell: impl FnMut(&T) -> V) -> Value {
        rows.iter().map(cell).collect()
    }
    let (mut strings, mut files, mut modules) =
        (StringTable::default(), Interner::default(), Interner::default());
    let truncated = Function::new(TRUNCATED, FunctionKind::Unknown, CodeCategory::Rest);
    let functions: Vec<_> = profile.functions.values().chain([&truncated]).collect();
    let mut names = get_distinct_names(profile);
    names.push(TRUNCATED.into());
    let same = |value: Value, len| vec![value; len];
    let nulls = |len| same(Value::Null, len);

    let len = functions.len();
    let function_table = json!({
        "length": len,
        "name": create_column(&names, |name| strings.intern(name)),
        // The Profiler's "JavaScript" filter then shows the guest language's stacks.
        "isJS": create_column(&functions, |function| function.kind == FunctionKind::Method),
        "relevantForJS": same(false.into(), len),
        "resource": create_column(&functions, |function| {
            function.module.as_ref().map_or(-1i64, |module| modules.intern(strings.intern(module)).into())
        }),
        "source": create_column(&functions, |function| function.file.as_ref().map(|file| files.intern(strings.intern(file)))),
        "lineNumber": nulls(len), "columnNumber": nulls(len),
    });
    let (len, mut hosts) = (frames.len(), Interner::default());
    let frame_table = json!({
        "length": len,
        "func": create_column(frames, |frame| frame.function),
        "category": create_column(frames, |frame| frame.category),
        "inlineDepth": create_column(frames, |frame| frame.inline_depth),
        "line": create_column(frames, |frame| frame.line),
        "column": create_column(frames, |frame| frame.column),
        "subcategory": same(0.into(), len), "address": same((-1).into(), len),
        "nativeSymbol": create_column(frames, |frame| frame.host.map(|host| hosts.intern(host))),
        "innerWindowID": nulls(len),
    });
    let len = modules.values.len();
    let resource_table = json!({
        "length": len, "name": modules.values, "type": same(LIBRARY.into(), len),
        "lib": nulls(len), "host": nulls(len),
    });
    let len = hosts.values.len();
    let symbols = json!({
        "length": len, "name": create_column(&hosts.values, |&host| strings.intern(&names[host])),
        "libIndex": same(0.into(), len), "address": hosts.values, "functionSize": nulls(len),
    });
    let len = files.values.len();
    [
        ("funcTable", function_table),
        ("frameTable", frame_table),
        ("resourceTable", resource_table),
        ("sources", json!({ "length": len, "filename": files.values, "uuid": nulls(len) })),
        ("nativeSymbols", symbols),
        ("stringArray", strings.into_list().into()),
    ]
}
