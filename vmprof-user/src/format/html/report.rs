//! The HTML report. `page/model.js` describes the same data from the other side.

use std::borrow::Cow;
use std::io::{self, Write};

use serde::Serialize;

use super::timeline::Timeline;
use super::{Packet, code, write_page};
use crate::analysis::activity::{self, Activities};
use crate::analysis::call_tree::{CallTree, InlineFrame, TRUNCATED, list_inline_frames};
use crate::analysis::summary::{Summary, list_warnings};
use crate::analysis::{Interner, StackCounts, format_share};
use crate::format::display::{escape_control_characters, format_count};
use crate::format::sources::Sources;
use crate::profile::{CounterKind, FunctionTag, Profile};

const MAX_PROCESSES: usize = 3;
const BODY: &str = include_str!("page/report.html");
const SCRIPTS: [&str; 8] = [
    include_str!("page/model.js"),
    include_str!("page/code.js"),
    include_str!("page/timeline.js"),
    include_str!("page/methods.js"),
    include_str!("page/details.js"),
    include_str!("page/zone.js"),
    include_str!("page/counters.js"),
    include_str!("page/report.js"),
];

type Text<'a> = Cow<'a, str>;

#[derive(Serialize)]
struct Page<'a> {
    title: String,
    facts: Vec<(&'static str, String)>,
    notes: Vec<String>,
    seconds: f64,
    #[serde(flatten)]
    timeline: &'a Timeline,
    /// Name and colour.
    activities: Vec<(Text<'a>, &'static str)>,
    functions: Vec<Function<'a>>,
    counters: Vec<Counter<'a>>,
}

#[derive(Default, Serialize)]
struct Function<'a> {
    name: Text<'a>,
    signature: Text<'a>,
    /// Its source file or its binary.
    home: Text<'a>,
    /// The state of a call site that comes here.
    state: Text<'a>,
}

#[derive(Serialize)]
struct Counter<'a> {
    pid: String,
    group: Text<'a>,
    name: String,
    unit: Text<'a>,
    kind: CounterKind,
    /// Microseconds and value.
    points: Vec<(u64, i64)>,
}

pub fn write(profile: &Profile, sources: &Sources, output: &mut dyn Write) -> io::Result<()> {
    let [main, code] = pack(&StackCounts::new(profile), profile.is_off_cpu, sources)?;
    let mut packets = vec![("profile", main), ("code", code)];
    if let Some(waits) = &profile.waits {
        let [main, code] = pack(&StackCounts::from_samples(profile, waits), true, sources)?;
        packets.extend([("profile-off-cpu", main), ("code-off-cpu", code)]);
    }
    write_page(BODY, &packets, &SCRIPTS, output)
}

/// What the page needs at once, and what it needs to show code.
fn pack(
    stack_counts: &StackCounts,
    is_off_cpu: bool,
    sources: &Sources,
) -> io::Result<[Packet; 2]> {
    let profile = stack_counts.profile;
    let (summary, timeline) = (Summary::from_counts(stack_counts), Timeline::new(stack_counts));
    let (mut calls, activities) = (CallTree::new(stack_counts), Activities::new(profile));
    let mut names = Interner::default();
    activities.names.iter().for_each(|&name| _ = names.intern(name));

    let mut inline_frames: Vec<_> =
        list_inline_frames(profile)
            .map(|inline_frame| {
                (
                    inline_frame,
                    names.intern(inline_frame.map_or("unknown", |frame| {
                        activity::classify_frame(profile, frame.frame).0
                    })),
                )
            })
            .collect();
    split_by_activity(stack_counts, &activities, &mut calls, &mut inline_frames);
    let code = code::pack(
        stack_counts,
        sources,
        inline_frames.iter().map(|inline_frame| inline_frame.0),
        &mut names,
    )?;
    let colours = activity::assign_colors(profile, &names.values);
    let command = summary.capture.processes.first().map_or("", |process| process.command);
    let mut packet = Packet::new(&Page {
        title: escape_control_characters(command).into_owned(),
        facts: list_facts(&summary, is_off_cpu),
        notes: list_warnings(&summary)
            .iter()
            .map(|note| escape_control_characters(note).into_owned())
            .collect(),
        seconds: summary.capture.seconds,
        timeline: &timeline,
        activities: names
            .values
            .iter()
            .map(|name| escape_control_characters(name))
            .zip(colours)
            .collect(),
        functions: list_functions(profile),
        counters: list_counters(profile),
    })?;

    let function_of = |inline_frame: Option<InlineFrame>| {
        inline_frame.map_or(profile.functions.len(), |inline_frame| {
            inline_frame.get_scope().function.index()
        })
    };
    packet.add(
        "spotFunctions",
        inline_frames.iter().map(|&(inline_frame, _)| function_of(inline_frame) as u32),
    );
    packet.add("spotActivities", inline_frames.iter().map(|&(_, activity)| activity));

    packet.add_tree(&calls.depths);
    timeline.add_cells(stack_counts.samples, &calls.leaves, &mut packet);
    packet.add("nodeSpots", calls.labels);

    Ok([packet, code])
}

/// An inline frame and its activity.
type ActiveFrame<'a> = (Option<InlineFrame<'a>>, u32);

/// Copies each inline frame that also runs under a caller's activity, as `memset` does under `gc`, so that a
/// node's inline frame determines its activity.
fn split_by_activity(
    stack_counts: &StackCounts,
    activities: &Activities,
    calls: &mut CallTree,
    inline_frames: &mut Vec<ActiveFrame>,
) {
    let (profile, totals, mut copies) =
        (stack_counts.profile, stack_counts.compute_totals(), Interner::default());
    for (id, stack) in profile.stacks.iter().filter(|(id, _)| totals[id.index()] > 0) {
        let (leaf, activity) =
            (calls.leaves[id.index()] as usize, activities.classify_stack(id) as u32);
        if inline_frames[calls.labels[leaf] as usize].1 != activity {
            let first = leaf + 1 - profile.frames[stack.frame].scopes.len();
            for label in &mut calls.labels[first..=leaf] {
                *label = inline_frames.len() as u32 + copies.intern((*label, activity));
            }
        }
    }
    for (original, activity) in copies.values {
        inline_frames.push((inline_frames[original as usize].0, activity));
    }
}

fn list_facts(
    Summary { capture, samples, .. }: &Summary,
    is_off_cpu: bool,
) -> Vec<(&'static str, String)> {
    let mut facts = Vec::new();
    let (processes, others) = capture.list_main_processes(MAX_PROCESSES);
    for process in processes {
        facts.push((
            "Target",
            format!("pid {}, {}", process.pid, process.vm.unwrap_or("native code")),
        ));
    }
    facts.extend((others > 0).then(|| ("Other targets", format_count(others))));
    facts.extend(
        is_off_cpu.then(|| ("Time", "off-CPU: each sample is a period spent blocked".to_owned())),
    );
    let (seconds, achieved) = (capture.seconds, capture.achieved_rate);
    facts.push(("Capture", format!("{}, {seconds:.2} s at {achieved:.0} Hz", capture.started)));
    let named = format_share(samples.named, samples.total);
    let whole = format_share(samples.total - samples.truncated, samples.total);
    let (total, lost) = (format_count(samples.total), format_count(samples.lost));
    facts.push(("Samples", format!("{total}: {named} named, {whole} whole, {lost} lost")));
    let unresolved = format_share(samples.partly_unresolved, samples.total);
    facts.extend(
        (samples.partly_unresolved > 0)
            .then(|| ("Stacks", format!("{unresolved} with an unresolved frame"))),
    );
    facts.extend(capture.filter.map(|filter| ("Filter", filter.to_owned())));
    facts
        .into_iter()
        .map(|(label, text)| (label, escape_control_characters(&text).into_owned()))
        .collect()
}

/// The last one marks a truncation.
fn list_functions(profile: &Profile) -> Vec<Function<'_>> {
    let functions = profile.functions.values().map(|function| Function {
        name: escape_control_characters(&function.name),
        signature: escape_control_characters(function.signature.as_deref().unwrap_or_default()),
        home: escape_control_characters(
            function.file.as_deref().or(function.module.as_deref()).unwrap_or_default(),
        ),
        state: match &function.tag {
            Some(FunctionTag::Dispatch(state)) => escape_control_characters(state),
            _ => Text::default(),
        },
    });
    functions.chain([Function { name: TRUNCATED.into(), ..Function::default() }]).collect()
}

fn list_counters(profile: &Profile) -> Vec<Counter<'_>> {
    let pid_labels = profile.get_pid_labels();
    let counters = profile.counters.values().zip(profile.build_time_series());
    let counters =
        counters.filter(|(_, series)| !series.points.is_empty()).map(|(counter, series)| {
            let method = counter.method.as_ref().map(|method| format!(" in {method}"));
            Counter {
                pid: pid_labels[counter.process.index()].clone(),
                group: escape_control_characters(&counter.group),
                name: escape_control_characters(&format!(
                    "{}{}",
                    counter.name,
                    method.unwrap_or_default()
                ))
                .into_owned(),
                unit: escape_control_characters(&counter.unit),
                kind: counter.kind,
                points: series.points,
            }
        });
    counters.collect()
}
