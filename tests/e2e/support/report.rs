//! A capture and its reports, read as a script would read them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;
use serde::Deserialize;
use tempfile::TempDir;
use vmprof_tests::Workload;

use super::{run, signal, vmprof, wait_until};

#[derive(Debug, Deserialize)]
pub struct Report {
    pub capture: Summary,
    pub samples: Samples,
    pub activities: BTreeMap<String, u64>,
    pub symbols: Vec<Symbol>,
    pub opcodes: Vec<Opcode>,
    pub sites: Vec<Site>,
    pub threads: Vec<Thread>,
    pub counters: Vec<Counter>,
    pub notes: Vec<String>,
    pub off_cpu: Option<OffCpu>,
}

#[derive(Debug, Deserialize)]
pub struct OffCpu {
    pub seconds: f64,
    pub samples: Samples,
    pub symbols: Vec<Symbol>,
    pub threads: Vec<Thread>,
}

#[derive(Debug, Deserialize)]
pub struct Summary {
    pub started: String,
    pub seconds: f64,
    pub rate: u32,
    pub achieved_rate: f64,
    pub finished: bool,
    pub cpu_seconds: f64,
    pub run_queue_seconds: f64,
    pub throttled_seconds: f64,
    pub processes: Vec<Process>,
}

#[derive(Debug, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub runtime: String,
    pub command: String,
    pub container: Option<String>,
    pub service: Option<String>,
    pub samples: u64,
}

#[derive(Debug, Deserialize)]
pub struct Samples {
    pub total: u64,
    pub lost: u64,
    pub truncated: u64,
    pub missed: BTreeMap<String, u64>,
}

#[derive(Debug, Deserialize)]
pub struct Symbol {
    pub name: String,
    pub signature: Option<String>,
    pub file: Option<String>,
    pub kind: String,
    pub section: String,
    #[serde(rename = "self")]
    pub own: u64,
    pub total: u64,
    pub tiers: BTreeMap<String, u64>,
    pub ranges: Vec<Range>,
    pub unplaced: u64,
}

#[derive(Debug, Deserialize)]
pub struct Range {
    pub from: Option<u32>,
    pub to: Option<u32>,
    pub line: Option<u32>,
    pub exact: bool,
    pub samples: u64,
    pub total: u64,
}

#[derive(Debug, Deserialize)]
pub struct Opcode {
    pub name: String,
    pub samples: u64,
    pub called: u64,
}

#[derive(Debug, Deserialize)]
pub struct Site {
    pub method: String,
    pub line: Option<u32>,
    pub state: String,
    pub samples: u64,
}

#[derive(Debug, Deserialize)]
pub struct Thread {
    pub name: String,
    pub priority: Option<i64>,
    pub samples: u64,
}

#[derive(Debug, Deserialize)]
pub struct Counter {
    pub name: String,
    pub value: i64,
}

impl Report {
    /// Also checks that every sample is charged exactly once.
    pub fn parse(json: &str) -> Self {
        let report: Self = serde_json::from_str(json).unwrap();
        let total = report.samples.total;
        assert_eq!(report.symbols.iter().map(|symbol| symbol.own).sum::<u64>(), total);
        assert_eq!(report.activities.values().sum::<u64>(), total);
        let unknown = report.symbols.iter().filter(|symbol| symbol.kind == "unknown");
        assert_eq!(
            unknown.map(|symbol| symbol.own).sum::<u64>(),
            report.samples.missed.values().sum::<u64>()
        );
        for symbol in &report.symbols {
            assert_eq!(
                symbol.ranges.iter().map(|range| range.samples).sum::<u64>() + symbol.unplaced,
                symbol.own
            );
            assert!(symbol.own <= symbol.total && symbol.total <= total, "{symbol:?}");
        }
        report
    }

    #[track_caller]
    pub fn symbol(&self, name: &str) -> &Symbol {
        let hottest: Vec<_> = self.symbols.iter().take(10).map(|symbol| &symbol.name).collect();
        let found = self.symbols.iter().find(|symbol| symbol.name == name);
        found.unwrap_or_else(|| panic!("{name} is missing; the hottest are {hottest:?}"))
    }

    #[track_caller]
    pub fn counter(&self, name: &str) -> &Counter {
        let found = self.counters.iter().find(|counter| counter.name == name);
        found.unwrap_or_else(|| panic!("{name} is not among {:?}", self.counters))
    }

    pub fn percent(&self, samples: u64) -> f64 {
        100.0 * samples as f64 / self.samples.total as f64
    }

    pub fn percent_symbolized(&self) -> f64 {
        100.0 - self.percent(self.samples.missed.values().sum())
    }
}

impl Symbol {
    pub fn samples_on(&self, lines: &[u32]) -> u64 {
        self.ranges
            .iter()
            .filter(|range| range.line.is_some_and(|line| lines.contains(&line)))
            .map(|range| range.samples)
            .sum()
    }
}

pub struct Capture {
    _directory: TempDir,
    pub file: PathBuf,
    pub report: Report,
    /// Root first, with their counts.
    pub stacks: Vec<(Vec<String>, u64)>,
    /// What a launched command printed.
    pub output: String,
}

impl Capture {
    pub fn attach(workload: &Workload, seconds: f64) -> Self {
        Self::record(|command| {
            run(command.args([
                "--pid",
                &workload.pid().to_string(),
                "-d",
                &format!("{}ms", seconds * 1000.0),
            ]))
        })
    }

    /// Of the work that it does for one line of input, with its own measurements of that.
    pub fn during(workload: &mut Workload) -> (Self, BTreeMap<String, f64>) {
        Self::during_with("", workload)
    }

    pub fn during_with(options: &str, workload: &mut Workload) -> (Self, BTreeMap<String, f64>) {
        let mut measurements = BTreeMap::new();
        let capture = Self::record(|command| {
            let file = PathBuf::from(command.get_args().last().unwrap());
            command.args(options.split_whitespace());
            let mut child = command.args(["--pid", &workload.pid().to_string()]).spawn().unwrap();
            wait_until(|| file.exists());
            measurements = workload.measurements().unwrap();
            signal(&child, Signal::INT);
            assert!(child.wait().unwrap().success());
            String::new()
        });
        (capture, measurements)
    }

    pub fn launch(target: &Command) -> Self {
        Self::record(|command| {
            command.envs(target.get_envs().filter_map(|(name, value)| Some((name, value?))));
            run(command.arg("--").arg(target.get_program()).args(target.get_args()))
        })
    }

    /// `finish` completes and runs a `vmprof record` command.
    pub fn record(finish: impl FnOnce(&mut Command) -> String) -> Self {
        let directory = TempDir::new().unwrap();
        let file = directory.path().join("capture.vmprof");
        let output = finish(vmprof("record -o").arg(&file));
        let report = Report::parse(&run(vmprof("report --format json").arg(&file)));
        let stack = |line: &str| {
            let (frames, count) = line.rsplit_once(' ').unwrap();
            (frames.split(';').map(str::to_owned).collect(), count.parse().unwrap())
        };
        let stacks: Vec<(_, u64)> =
            run(vmprof("report --format folded").arg(&file)).lines().map(stack).collect();
        let total = report.samples.total
            + report.off_cpu.as_ref().map_or(0, |off_cpu| off_cpu.samples.total);
        assert_eq!(stacks.iter().map(|(_, count)| count).sum::<u64>(), total);
        Self { _directory: directory, file, report, stacks, output }
    }

    /// The stored listing of a hot method.
    pub fn bytecodes(&self, method: &str) -> Vec<(u32, String)> {
        let profile = vmprof::profile::file::open(&self.file).unwrap();
        let mut stored =
            profile.bytecodes.iter().filter(|(id, _)| profile.functions[*id].name == method);
        stored
            .next()
            .unwrap()
            .1
            .instructions
            .iter()
            .map(|instruction| (instruction.index.0, instruction.text.clone()))
            .collect()
    }

    pub fn text(&self) -> String {
        run(vmprof("report --details").arg(&self.file))
    }

    /// The text report with its line breaks and padding taken out.
    pub fn get_normalized_text(&self) -> String {
        self.text().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    pub fn count(&self, matches: impl Fn(&[String]) -> bool) -> u64 {
        self.stacks.iter().filter(|(stack, _)| matches(stack)).map(|(_, count)| count).sum()
    }

    pub fn percent(&self, matches: impl Fn(&[String]) -> bool) -> f64 {
        self.report.percent(self.count(matches))
    }

    /// The share of samples whose stack has these frames in this order, with any others between.
    pub fn percent_through(&self, names: &[&str]) -> f64 {
        self.percent(|stack| {
            let mut frames = stack.iter();
            names.iter().all(|name| frames.any(|frame| frame == name))
        })
    }

    /// Judged by the C library's known first frames, not by vmprof's own verdict.
    pub fn percent_complete(&self) -> f64 {
        const ROOTS: [&str; 6] = [
            "_start",
            "clone",
            "clone3",
            "entry_SYSCALL_64_after_hwframe",
            "asm_exc_page_fault",
            "ret_from_fork_asm",
        ];
        self.percent(|stack| {
            let is_launcher =
                stack.get(1).is_some_and(|second| second.starts_with("__libc_start_main"));
            ROOTS.contains(&&*stack[0]) || is_launcher && stack[0] != "[truncated]"
        })
    }
}
