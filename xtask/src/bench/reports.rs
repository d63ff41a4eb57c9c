//! How long each view of a large capture takes.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use vmprof_tests::output_of;

use super::RATE;
use super::metered::cost_of;
use super::profilers;
use super::table::Table;
use super::tools::Tools;
use super::work::Work;

const FORMATS: [&str; 6] = ["text", "json", "folded", "html", "pprof", "firefox"];
/// Each with its columns.
const CAPTURES: [(&str, [&str; 2]); 3] = [
    ("1000000", ["1 million, s", "1 million, MB"]),
    ("10000000", ["10 million, s", "10 million, MB"]),
    ("real", ["Unrepeated, s", "Unrepeated, MB"]),
];

pub fn run(tools: &Tools, rounds: u32) -> Result<()> {
    let (_guard, directory) = profilers::directory()?;
    let javac = Work::javac(&tools.jdk, "java/util", 0)?;
    let target = javac.start("", &directory)?;
    for words in [format!("-F {RATE} -d 10s -o short"), "-F 10000 -d 30s -o real".to_owned()] {
        cost_of(vec![tools.vmprof(&format!("record -p {} {words}", target.pid()))], &directory)?;
    }
    drop(target);
    for (count, _) in &CAPTURES[..2] {
        output_of(
            tools.example("repeat_samples").args(["short", count, count]).current_dir(&directory),
        )?;
    }

    let (mut table, method) = (Table::default(), hottest_method(tools, &directory)?);
    for _ in 0..rounds {
        for (file, [seconds, megabytes]) in CAPTURES {
            let report = |format| (format, format!("report {file} --format {format}"));
            let others = [
                ("diff", format!("diff {file} {file}")),
                ("annotate", format!("annotate {file} {method}")),
            ];
            for (name, words) in FORMATS.map(report).into_iter().chain(others) {
                let started = Instant::now();
                let cost = cost_of(vec![tools.vmprof(&words)], &directory)?;
                table.add(name, seconds, started.elapsed().as_secs_f64());
                table.add(name, megabytes, cost.megabytes);
            }
        }
    }
    let samples = tools.facts_of(&directory.join("real"))?["samples"];
    table.print(&format!(
        "Views of 10 s of javac with its samples repeated, and of {samples} real ones"
    ));
    Ok(())
}

fn hottest_method(tools: &Tools, directory: &Path) -> Result<String> {
    let report = output_of(tools.vmprof("report short --format json").current_dir(directory))?;
    let report: serde_json::Value = serde_json::from_str(&report)?;
    let symbols = report["symbols"].as_array().context("no symbols")?;
    let method = symbols.iter().find(|value| value["kind"] == "method").context("no method")?;
    let part = |name| method[name].as_str().unwrap_or_default();
    Ok(format!("{}{}", part("name"), part("signature")))
}
