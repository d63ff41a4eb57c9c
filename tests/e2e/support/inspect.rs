//! What `vmprof counters` and `vmprof shapes` print as JSON.

use std::process::Stdio;

use rustix::process::Signal;
use serde::Deserialize;
use vmprof_tests::Workload;

use super::{run, signal, vmprof, wait_until};

#[derive(Debug, Deserialize)]
pub struct Counters {
    pub counters: Vec<Counter>,
    pub notes: Vec<String>,
}

#[derive(Debug, Deserialize)]
pub struct Counter {
    pub group: String,
    pub name: String,
    pub method: Option<String>,
    pub kind: String,
    pub value: i64,
}

impl Counters {
    pub fn of(workload: &Workload, millis: u32) -> Self {
        let words = format!("counters --format json -d {millis}ms --pid {}", workload.pid());
        serde_json::from_str(&run(&mut vmprof(&words))).unwrap()
    }

    /// Over the work that it does for one line of input.
    pub fn during(workload: &mut Workload) -> Self {
        let mut command = vmprof(&format!("counters --format json --pid {}", workload.pid()));
        let child = command.stdout(Stdio::piped()).spawn().unwrap();
        // It catches signals once it has taken its first reading.
        wait_until(|| {
            let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
            let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
            u64::from_str_radix(caught.trim(), 16).unwrap() >> (Signal::INT.as_raw() - 1) & 1 == 1
        });
        workload.answer().unwrap();
        signal(&child, Signal::INT);
        serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap()
    }

    #[track_caller]
    pub fn value(&self, group: &str, name: &str) -> i64 {
        let found =
            self.counters.iter().find(|counter| counter.group == group && counter.name == name);
        found.unwrap_or_else(|| panic!("{name} is not among {:?}", self.counters)).value
    }
}

#[derive(Debug, Deserialize)]
pub struct Shapes {
    pub dead_objects: String,
    pub approximate: bool,
    pub overlapped_by_collection: bool,
    pub skipped_bytes: u64,
    pub external_bytes: u64,
    pub shapes: Vec<Shape>,
    pub top: Shape,
    pub all: Shape,
}

#[derive(Debug, Deserialize)]
pub struct Shape {
    pub name: String,
    pub objects: u64,
    pub bytes: u64,
    references: Stored,
    primitives: Stored,
}

#[derive(Debug, Deserialize)]
struct Stored {
    fields: Bytes,
    array_capacity: Bytes,
    array_used: Bytes,
}

#[derive(Debug, Deserialize)]
struct Bytes {
    total: u64,
    average: f64,
}

impl Shapes {
    /// Also checks the order, and the sums in every column.
    pub fn of(workload: &Workload, options: &str) -> Self {
        let words = format!("shapes --format json {options} --pid {}", workload.pid());
        let report: Self = serde_json::from_str(&run(&mut vmprof(&words))).unwrap();
        assert!(report.shapes.is_sorted_by_key(|shape| std::cmp::Reverse(shape.bytes)));
        for (column, sum) in report.top.totals().into_iter().enumerate() {
            assert_eq!(report.shapes.iter().map(|shape| shape.totals()[column]).sum::<u64>(), sum);
        }
        assert!(!options.is_empty() || report.top.totals() == report.all.totals());
        report
    }

    /// The largest of that name.
    #[track_caller]
    pub fn named(&self, name: &str) -> &Shape {
        let found = self.shapes.iter().find(|shape| shape.name == name);
        found.unwrap_or_else(|| panic!("there is no shape {name}"))
    }
}

impl Shape {
    fn storage(&self) -> [[&Bytes; 3]; 2] {
        [&self.references, &self.primitives]
            .map(|stored| [&stored.fields, &stored.array_capacity, &stored.array_used])
    }

    fn totals(&self) -> Vec<u64> {
        let storage = self.storage().into_iter().flatten().map(|bytes| bytes.total);
        [self.objects, self.bytes].into_iter().chain(storage).collect()
    }

    /// Fields, array capacity and used size in whole bytes: for references, then for primitives.
    pub fn averages(&self) -> [[u64; 3]; 2] {
        self.storage().map(|kind| kind.map(|bytes| bytes.average.round() as u64))
    }
}
