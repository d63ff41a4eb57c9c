//! The formats for other viewers, each loaded by its own viewer.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{export, json_of, node, number, pprof, shop};
use crate::support::{Capture, run};

fn own_samples_by_name(capture: &Capture) -> BTreeMap<String, u64> {
    let symbols = capture.report.symbols.iter();
    add_up(symbols.map(|symbol| (&*symbol.name, symbol.own)))
}

fn add_up<'a>(parts: impl Iterator<Item = (&'a str, u64)>) -> BTreeMap<String, u64> {
    let mut sums = BTreeMap::new();
    for (name, samples) in parts.filter(|(_, samples)| *samples > 0) {
        *sums.entry(name.to_owned()).or_default() += samples;
    }
    sums
}

/// The names and own samples in the table of `pprof -top`.
fn top_rows(table: &str) -> impl Iterator<Item = (&str, u64)> {
    table.lines().skip_while(|line| !line.contains("flat%")).skip(1).map(|line| {
        let name = line.splitn(4, '%').last().unwrap().trim();
        let name = name.trim_end_matches(" (inline)").trim_end_matches(" (partial-inline)");
        (name, number(line.split_whitespace().next().unwrap()))
    })
}

#[test]
fn pprof_loads_it_with_equal_totals() {
    let capture = shop();
    let (report, file) = (&capture.report, export(&capture, "shop.pb.gz", ""));
    let table = pprof("-top", &file);
    assert!(table.starts_with("File: java\n") && table.contains("(inline)"), "{table}");
    assert_eq!(add_up(top_rows(&table)), own_samples_by_name(&capture));

    let lines = pprof("-top -lines", &file);
    let line = crate::support::lines_marked("java/Shop.java", "interface call");
    let on_line = add_up(top_rows(&lines))[&format!("Shop.total Shop.java:{}", line[0])];
    assert_eq!(on_line, report.symbol("Shop.total").samples_on(&line));

    let tags = pprof("-tags", &file);
    let tag = |key: &str| {
        let block = tags.split("\n\n").find(|text| text.trim().starts_with(&format!("{key}:")));
        add_up(block.unwrap().trim().lines().skip(1).map(|line| {
            (line.split_once("): ").unwrap().1, number(line.split_once('(').unwrap().0))
        }))
    };
    assert_eq!(tag("activity"), report.activities);
    assert_eq!(
        tag("thread"),
        add_up(report.threads.iter().map(|thread| (&*thread.name, thread.samples)))
    );
    let raw = pprof("-raw", &file);
    let mappings = raw.split_once("\nMappings\n").unwrap().1;
    for name in ["[generated]", "[kernel]", "libjvm.so", "libc.so.6"] {
        assert!(mappings.contains(name), "{mappings}");
    }
}

/// A session of the Firefox Profiler's command line, whose daemon ends when this is dropped.
pub struct Profiler {
    directory: PathBuf,
}

impl Profiler {
    pub fn load(file: &Path) -> Self {
        let profiler = Self { directory: file.with_file_name("sessions") };
        run(profiler.command("load").arg(file));
        profiler
    }

    pub fn command(&self, words: &str) -> std::process::Command {
        let mut command = node("node_modules/.bin/profiler-cli");
        command.env("PROFILER_CLI_SESSION_DIR", &self.directory).args(words.split(' '));
        command
    }

    pub fn ask(&self, words: &str) -> Value {
        json_of(self.command(words).arg("--json"))
    }

    /// With all threads selected.
    pub fn functions(&self) -> Vec<Value> {
        let threads = self.ask("thread list --limit 1000");
        let handles =
            list(&threads["threads"]).map(|value| value["threadHandle"].as_str().unwrap());
        run(self.command("thread select").arg(handles.collect::<Vec<_>>().join(",")));
        list(&self.ask("thread functions --limit 1000000")["functions"]).cloned().collect()
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        let _ = self.command("stop").output();
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().unwrap().iter()
}

fn named<'a>(key: &'a str) -> impl Fn(&'a Value) -> (&'a str, u64) {
    move |value| (value["name"].as_str().unwrap(), value[key].as_u64().unwrap())
}

#[test]
fn the_firefox_profiler_loads_it_with_equal_totals() {
    let capture = shop();
    let report = &capture.report;
    let profiler = Profiler::load(&export(&capture, "shop.json.gz", ""));
    let functions = profiler.functions();
    assert_eq!(add_up(functions.iter().map(named("selfSamples"))), own_samples_by_name(&capture));

    let threads = profiler.ask("thread list --limit 1000");
    assert_eq!(list(&threads["threads"]).count(), report.threads.len());
    let main = list(&threads["threads"]).find(|value| value["name"] == "main").unwrap();
    let expected =
        report.threads.iter().find(|thread| thread.name == "main").unwrap().samples as f64;
    let samples = main["cpuMs"].as_f64().unwrap() * f64::from(report.capture.rate) / 1000.0;
    crate::support::assert_near("CPU time in periods", samples, expected, expected / 10.0);

    let breakdown = profiler.ask("thread samples");
    let categories =
        add_up(list(&breakdown["categoryBreakdown"]["categories"]).map(named("samples")));
    for tier in ["interpreter", "c1", "pic", "kernel"] {
        assert_eq!(categories[tier], report.activities[tier], "{tier}");
    }

    let total = functions.iter().find(|value| value["name"] == "Shop.total").unwrap();
    let lines =
        profiler.ask(&format!("function annotate {}", total["functionHandle"].as_str().unwrap()));
    let line = crate::support::lines_marked("java/Shop.java", "interface call");
    let row = list(&lines["srcAnnotation"]["lines"]).find(|value| value["lineNumber"] == line[0]);
    assert_eq!(row.unwrap()["selfSamples"], report.symbol("Shop.total").samples_on(&line));
    let tree = profiler.ask("thread samples-top-down --max-lines 2000");
    assert_eq!(tree["regularCallTree"]["hasInlinedFrames"], true);
}

/// The names and own samples in speedscope's table, as far as it draws them.
pub fn speedscope(file: &Path) -> Vec<(String, u64)> {
    serde_json::from_str(&run(node("speedscope.js").arg(file))).unwrap()
}

#[test]
fn speedscope_loads_the_folded_stacks() {
    let capture = shop();
    let (expected, rows) =
        (own_samples_by_name(&capture), speedscope(&export(&capture, "shop.folded", "")));
    assert!(rows.len() >= 10, "{rows:?}");
    for (name, samples) in rows {
        assert_eq!(expected.get(&name), Some(&samples), "{name}");
    }
}
