//! Functions and positions are those of V8's own log, which vmprof does not read.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;
use vmprof::profile::{Filter, Frame, Function, FunctionKind, Profile, file};

use vmprof_tests::Workload;

use super::code_log::{CodeLog, FLAGS, Logged};
use super::{Node, nodes};
use crate::support::{Capture, run, signal, vmprof};

/// How far the log's clock may be from the capture's.
const SLACK_MICROS: u64 = 500;
const CHURN: &str =
    "--expose-gc --compact-on-every-full-gc --stress-flush-code --no-turbo-inlining churn.js";

/// `observe` is given the process.
fn logged<T>(node: &Node, words: &str, observe: impl FnOnce(&mut Workload) -> T) -> (T, CodeLog) {
    let log = tempfile::NamedTempFile::new().unwrap();
    let mut workload = node.start(&format!("{FLAGS} --logfile={} {words}", log.path().display()));
    let observed = observe(&mut workload);
    let text = fs::read_to_string(&log).unwrap();
    (observed, CodeLog::parse(&text[..text.rfind('\n').unwrap()]))
}

/// Returns the titles that the log may have for `function`: with the class in its name, and without.
fn list_titles(function: &Function) -> [String; 2] {
    let (file, full_name) = (function.file.as_ref().unwrap(), function.full_name());
    let mut parts = full_name.rsplitn(3, ':');
    let (column, line) = (parts.next().unwrap(), parts.next().unwrap_or_default());
    let name = if function.signature.is_some() { &*function.name } else { "" };
    let own_name = name.split_once('.').map_or(name, |(_, own_name)| own_name);
    [name, own_name].map(|name| format!("{name} {file}:{line}:{column}"))
}

fn has_position(
    profile: &Profile,
    frame: &Frame,
    log: &CodeLog,
    logged: &Logged,
    offset: u64,
) -> bool {
    let offsets = logged.position(offset);
    offsets.len() == frame.scopes.len()
        && frame.scopes.iter().zip(offsets).all(|(scope, offset)| {
            let script = profile.functions[scope.function].file.as_ref().unwrap();
            let ours = scope.position.and_then(|position| position.line.zip(position.column));
            // The log has the wrong position for a peeled loop: that of the loop's keyword.
            if scope.position.is_some_and(|position| !position.exact) {
                return logged.tier == "maglev"
                    && offset.is_some_and(|offset| log.is_loop_keyword(script, offset));
            }
            ours == offset.and_then(|offset| log.locate(script, offset))
        })
}

/// Each sample is judged by its innermost frame of JavaScript.
fn assert_agrees(capture: &Capture, log: &CodeLog) {
    assert_profile_agrees(&file::open(&capture.file).unwrap(), log);
}

fn assert_profile_agrees(profile: &Profile, log: &CodeLog) {
    let (mut by_start, mut bytecodes) = (HashMap::<_, Vec<_>>::new(), HashMap::new());
    for logged in &log.codes {
        by_start.entry(logged.code.start).or_default().push(logged);
        bytecodes.extend((logged.tier == "ignition").then_some((&*logged.function, logged)));
    }
    let titles: HashSet<_> = log.codes.iter().map(|logged| &*logged.function).collect();
    let [mut compiled, mut same_function, mut all, mut same_position] = [0; 4];
    for sample in &profile.samples {
        let is_javascript = |frame: &&Frame| {
            let function = profile.get_function(frame);
            function.kind == FunctionKind::Method && function.file.is_some()
        };
        let Some(frame) = profile.walk(sample.stack).find(is_javascript) else { continue };
        let code = &profile.codes[frame.code];
        let [title, own_title] = list_titles(&profile.functions[frame.scopes[0].function]);
        let title = if titles.contains(&*title) { title } else { own_title };
        let time = profile.start.unix_micros + sample.micros;
        let found = by_start.get(&code.address).into_iter().flatten().find(|logged| {
            logged.lifetime.start <= time + SLACK_MICROS
                && time - SLACK_MICROS <= logged.lifetime.end
                && (&*logged.function, Some(logged.tier)) == (&title, code.tier.as_deref())
        });
        if code.tier.as_deref() != Some("ignition") {
            compiled += 1;
            same_function += u32::from(found.is_some());
        }
        let exact_position = frame.scopes[0].position.filter(|position| position.exact);
        let table = match exact_position.and_then(|position| position.bytecodes) {
            // The log leaves out the bytecode that comes from node's snapshot.
            Some(_) if title.contains(" node:") && !bytecodes.contains_key(&*title) => continue,
            Some(range) => bytecodes.get(&*title).zip(Some(range.from.0)),
            None if ["maglev", "turbofan"].contains(&code.tier.as_deref().unwrap()) => {
                found.zip(Some(frame.offset))
            }
            None => continue,
        };
        let is_same = table.is_some_and(|(logged, offset)| {
            !logged.has_position(offset.into()) && frame.scopes[0].position.is_none()
                || has_position(profile, frame, log, logged, offset.into())
        });
        if !is_same && all - same_position < 12 {
            let logged = table.map(|(logged, offset)| logged.position(offset.into()));
            println!(
                "{title} {:?} +{} at {} µs: {:?}, not {logged:?}",
                code.tier,
                frame.offset,
                sample.micros,
                frame
                    .scopes
                    .iter()
                    .map(|scope| scope.position.map(|position| (position.line, position.column)))
                    .collect::<Vec<_>>()
            );
        }
        all += 1;
        same_position += u32::from(is_same);
    }
    let percent = |part: u32, whole: u32| 100.0 * f64::from(part) / f64::from(whole);
    let (functions, positions) = (percent(same_function, compiled), percent(same_position, all));
    println!(
        "same function: {functions:.3}% of {compiled}; same position: {positions:.3}% of {all}"
    );
    assert!(compiled > 300 && functions >= 99.9 && positions >= 99.0);
}

#[test]
fn the_typescript_compiler_has_the_logged_functions_and_positions() {
    for node in nodes() {
        let (capture, log) =
            logged(&node, "compiler.js TYPESCRIPT", |workload| Capture::during(workload).0);
        assert_agrees(&capture, &log);
    }
}

#[test]
fn names_stay_right_across_compaction_deoptimisation_and_flushing() {
    for node in nodes() {
        let (capture, log) = logged(&node, CHURN, |workload| Capture::attach(workload, 4.0));
        assert_agrees(&capture, &log);
        let moved = log
            .codes
            .iter()
            .filter(|logged| !logged.tier.is_empty() && logged.lifetime.end < u64::MAX);
        assert!(moved.count() > 100 && capture.report.counter("full collections").value > 10);
        for (stack, _) in &capture.stacks {
            let id = |prefix| stack.iter().find_map(|frame| frame.strip_prefix(prefix));
            let ids = id("inner").zip(id("outer"));
            assert!(ids.is_none_or(|(inner, outer)| inner == outer), "{stack:?}");
        }
        println!("{:.2}% named", capture.report.percent_symbolized());
        assert!(capture.report.percent_symbolized() > 90.0);
    }
}

#[test]
fn names_stay_right_when_whole_collections_pass_unseen() {
    let with_stalls = |workload: &mut Workload| {
        Capture::record(|command| {
            let mut child = command.args(["--pid", &workload.pid().to_string()]).spawn().unwrap();
            sleep(Duration::from_millis(500));
            for millis in 60..100 {
                signal(&child, Signal::STOP);
                sleep(Duration::from_millis(millis));
                signal(&child, Signal::CONT);
                sleep(Duration::from_millis(50));
            }
            signal(&child, Signal::INT);
            assert!(child.wait().unwrap().success());
            String::new()
        })
    };
    for node in nodes() {
        let (capture, log) = logged(&node, CHURN, with_stalls);
        // The log does not say when in a collection code moved, or the stack was told of it.
        let mut profile = file::open(&capture.file).unwrap();
        let excluding = vec!["Heap::CollectGarbage".into()];
        profile.narrow(&Filter { excluding, ..Filter::default() }).unwrap();
        assert_profile_agrees(&profile, &log);
    }
}

#[test]
fn the_zone_has_the_logged_code() {
    for node in nodes() {
        let (zone, log) = logged(&node, "phases.js", |workload| {
            run(&mut vmprof(&format!("zone --format json --pid {}", workload.pid())))
        });
        let zone: Value = serde_json::from_str(&zone).unwrap();
        let listed = zone["constituents"].as_array().unwrap();
        let is_compiled = |tier: &str| ["sparkplug", "maglev", "turbofan"].contains(&tier);
        let compiled =
            listed.iter().filter(|value| value["tier"].as_str().is_some_and(is_compiled));
        for ours in compiled.clone() {
            let name = ours["name"].as_str().unwrap();
            let name = if name.starts_with("(anonymous) ") { "" } else { name };
            let names = [name, name.split_once('.').map_or(name, |(_, own_name)| own_name)];
            let is_same = |logged: &Logged| {
                ours["start"] == logged.code.start
                    && ours["size"] == logged.code.end - logged.code.start
                    && ours["tier"] == logged.tier
                    && names.iter().any(|name| logged.function.starts_with(&format!("{name} ")))
            };
            assert!(log.codes.iter().any(is_same), "{ours}");
        }
        for tier in ["sparkplug", "turbofan"] {
            assert!(compiled.clone().any(|value| value["name"] == "hash" && value["tier"] == tier));
        }
        assert!(
            listed
                .iter()
                .any(|value| value["name"] == "LoadIC_Megamorphic" && value["kind"] == "pic")
        );
    }
}
