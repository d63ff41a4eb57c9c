//! How much of a recording is named and whole, by one rule for every profiler.

use std::path::Path;

use anyhow::Result;
use vmprof_tests::output_of;

use super::profilers::{Profiler, RECORDING, perf, perf_input};
use super::tools::Tools;
use super::work::Vm;

/// A stack of the main thread is whole if it gets to one of these, or to a Java `main`.
const ROOTS: [&str; 4] = ["JavaMain", "uv_run", "node::Start", "_start"];
/// As Java, the kernel and node call it.
const MAIN_THREADS: [&str; 3] = ["main", "java", "MainThread"];

#[derive(Default)]
pub struct Accuracy {
    pub samples: u64,
    named: u64,
    on_main_thread: u64,
    whole: u64,
}

impl Accuracy {
    /// `None` for a file that only a browser reads.
    pub fn of(profiler: Profiler, tools: &Tools, vm: Vm, directory: &Path) -> Result<Option<Self>> {
        let mut accuracy = Self::default();
        let text = |mut command: std::process::Command| output_of(command.current_dir(directory));
        match profiler {
            Profiler::Vmprof => {
                let folded = format!("report {RECORDING} --format folded");
                folded_stacks(&text(tools.vmprof(&folded))?)
                    .for_each(|folded_stack| accuracy.add_leaf(folded_stack));
                let main = format!("{folded} --thread ^({})$", MAIN_THREADS.join("|"));
                folded_stacks(&text(tools.vmprof(&main))?)
                    .for_each(|folded_stack| accuracy.add_main(folded_stack));
            }
            Profiler::Async | Profiler::Jfr => {
                let folded =
                    tools.converter(&format!("-o collapsed --threads {RECORDING} /dev/stdout"));
                for stack in folded_stacks(&text(folded)?) {
                    accuracy.add(stack.0.contains("[main tid="), stack);
                }
            }
            Profiler::Perf | Profiler::PerfDwarf(_) => {
                let script = format!(
                    "script --no-inline --max-stack 2048 -F comm,ip,sym -i {}",
                    perf_input(vm)
                );
                for sample in text(perf(&script))?.split("\n\n") {
                    let Some((thread, frames)) = sample.split_once('\n') else { continue };
                    let names = frames.lines().rev().filter_map(|line| line.trim().split_once(' '));
                    let stack: Vec<_> = names.map(|(_, name)| name.replace(';', "")).collect();
                    accuracy.add(MAIN_THREADS.contains(&thread.trim()), (&stack.join(";"), 1));
                }
            }
            _ => return Ok(None),
        }
        Ok(Some(accuracy))
    }

    pub fn percent_symbolized(&self) -> f64 {
        100.0 * self.named as f64 / self.samples as f64
    }

    pub fn percent_complete(&self) -> f64 {
        100.0 * self.whole as f64 / self.on_main_thread as f64
    }

    fn add(&mut self, is_main: bool, stack: (&str, u64)) {
        self.add_leaf(stack);
        if is_main {
            self.add_main(stack);
        }
    }

    fn add_leaf(&mut self, (stack, count): (&str, u64)) {
        let leaf = stack.rsplit(';').next().unwrap_or_default();
        let is_named = !leaf.starts_with(['[', '/']) && !leaf.contains("+0x") && leaf != "unknown";
        self.samples += count;
        self.named += count * u64::from(is_named);
    }

    fn add_main(&mut self, (stack, count): (&str, u64)) {
        let is_root = |frame: &str| {
            let name = frame.split("_[").next().unwrap_or_default();
            ROOTS.contains(&name) || name.ends_with(".main")
        };
        self.on_main_thread += count;
        self.whole += count * u64::from(stack.split(';').any(is_root));
    }
}

/// Each with its count.
pub fn folded_stacks(text: &str) -> impl Iterator<Item = (&str, u64)> {
    let pairs = text.lines().filter_map(|line| line.rsplit_once(' '));
    pairs.filter_map(|(stack, count)| Some((stack, count.parse().ok()?)))
}
