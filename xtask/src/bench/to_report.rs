//! What it costs to get from a running VM to a finished report. Each turn has a new target.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use vmprof_tests::{Jdk, output_of};

use super::accuracy::{Accuracy, folded_stacks};
use super::metered::{Cost, Metered, cost_of};
use super::profilers::{self, ON_JAVA, Profiler, RECORDING};
use super::table::Table;
use super::tools::Tools;
use super::work::{Vm, Work};
use crate::setup;

/// Of the vmprof that measures a peer inside its target. It has no factor in common with the peer's.
const METER_RATE: u64 = 499;
/// The kernel delivers the signals of such a peer in these.
const SIGNAL_CODE: [&str; 2] = ["arch_do_signal_or_restart", "sys_rt_sigreturn"];
const CPU: &str = "CPU, s";
/// A turn that takes more CPU than this is measured only once.
const MAX_REPEATED_SECONDS: f64 = 60.0;
const MAIN_PEERS: [Profiler; 3] = [Profiler::Vmprof, Profiler::Perf, Profiler::Async];

pub fn usual(tools: &Tools, rounds: u32) -> Result<()> {
    let (node, on_node) = (Work::typescript(tools, "node/compiler.js"), &ON_JAVA[..4]);
    let table = compare(tools, &node, &[on_node, &[Profiler::CpuProf]].concat(), 10, rounds)?;
    table.print("10 s of the TypeScript compiler, to a finished report");
    let table = compare(tools, &Work::javac(&tools.jdk, "java/util", 0)?, &ON_JAVA, 10, rounds)?;
    table.print("10 s of javac, to a finished report");
    Ok(())
}

pub fn untuned(tools: &Tools, rounds: u32) -> Result<()> {
    let javac = Work::javac(&tools.jdk, "java/util", 0)?;
    compare(tools, &javac, &MAIN_PEERS, 1, rounds)?.print("1 s of javac");

    // Each class has two methods, which these have compiled at their first call.
    let flags = "-Xbatch -XX:TieredStopAtLevel=1 -XX:CompileThresholdScaling=0.005 -XX:ReservedCodeCacheSize=512m";
    let many = Work::java(&tools.jdk, &format!("{flags} Many 25000"));
    compare(tools, &many, &MAIN_PEERS, 5, rounds)?
        .print("5 s of a JVM with 50,000 compiled methods");

    let debugged = Jdk::at(&setup::system_jdk_with_sources()?)?;
    setup::packages(&[&format!("openjdk-{}-dbg", debugged.release)])?;
    let javac = Work::javac(&debugged, "java/util", 0)?;
    compare(tools, &javac, &MAIN_PEERS, 5, rounds)?
        .print("5 s of javac on a JVM with all its DWARF");

    let mut table = Table::default();
    for round in 0..rounds {
        for &profiler in &ON_JAVA[..4] {
            let (_guard, directory) = profilers::directory()?;
            let _setting = profiler.setting()?;
            let launch = format!("-- {} {} -e 0", tools.node.display(), profiler.flags(Vm::Node));
            let cost =
                cost_of(profiler.recorder(tools, &launch).into_iter().collect(), &directory)?;
            let turn = Turn { tools, profiler, vm: Vm::Node, directory: &directory };
            turn.report(cost, round == 0, &mut table)?;
        }
    }
    table.print("`node -e 0` from start to end; CPU and memory include node's own");
    Ok(())
}

fn compare(
    tools: &Tools,
    work: &Work,
    all: &[Profiler],
    seconds: u64,
    rounds: u32,
) -> Result<Table> {
    let mut table = Table::default();
    for round in 0..rounds {
        for &profiler in all {
            if table.highest(&profiler.name(), CPU) > MAX_REPEATED_SECONDS {
                continue;
            }
            let (_guard, directory) = profilers::directory()?;
            let turn = Turn { tools, profiler, vm: work.vm, directory: &directory };
            turn.take(work, Duration::from_secs(seconds), round == 0, &mut table)?;
        }
    }
    Ok(table)
}

#[derive(Clone, Copy)]
struct Turn<'a> {
    tools: &'a Tools,
    profiler: Profiler,
    vm: Vm,
    directory: &'a Path,
}

impl Turn<'_> {
    fn take(&self, work: &Work, time: Duration, is_first: bool, table: &mut Table) -> Result<()> {
        let Self { tools, profiler, vm, directory } = *self;
        let _setting = profiler.setting()?;
        let mut target = work.start(&profiler.flags(vm), directory)?;
        let (pid, (_guard, aside)) = (target.pid(), profilers::directory()?);
        let mut meter = tools.vmprof(&format!("record -p {pid} -F {METER_RATE} -o {RECORDING}"));
        let meter = (!profiler.own_code().is_empty()).then(|| Metered::start(&mut meter, &aside));
        let (started, meter) = (unix_seconds()?, meter.transpose()?);
        let process = profiler.attach(tools, &mut target, directory)?;
        sleep(time);
        let needs_map = vm == Vm::Java && profiler.is_of_perf_family();
        let _map = needs_map.then(|| profilers::write_perf_map(tools, pid)).transpose()?;
        let mut cost = profiler.detach(tools, &mut target, process)?;
        let ended = unix_seconds()?;
        if let Some(meter) = meter {
            meter.interrupt()?;
            cost.cpu_seconds += self.seconds_in_own_code(&aside)?;
        }
        drop(target);
        self.report(cost, is_first, table)?;
        if profiler == Profiler::Vmprof {
            let (facts, name) = (tools.facts_of(&directory.join(RECORDING))?, profiler.name());
            let bytes = profiler.bytes_written(directory)? - facts["code_bytes"];
            table.add(&name, "Bytes a sample", bytes / facts["samples"]);
            table.add(&name, "To the first sample, ms", 1e3 * (facts["first"] - started));
            table.add(&name, "After the last, ms", 1e3 * (ended - facts["last"]));
        }
        Ok(())
    }

    fn seconds_in_own_code(&self, directory: &Path) -> Result<f64> {
        let mut report = self.tools.vmprof(&format!("report {RECORDING} --format folded"));
        let text = output_of(report.current_dir(directory))?;
        let is_own = |stack: &str| {
            self.profiler
                .own_code()
                .iter()
                .chain(&SIGNAL_CODE)
                .any(|own_code| stack.contains(own_code))
        };
        let samples: u64 = folded_stacks(&text)
            .filter(|folded_stack| is_own(folded_stack.0))
            .map(|folded_stack| folded_stack.1)
            .sum();
        Ok(samples as f64 / METER_RATE as f64)
    }

    fn report(&self, recording: Cost, is_first: bool, table: &mut Table) -> Result<()> {
        let (Self { tools, profiler, vm, directory }, name) = (*self, self.profiler.name());
        let cost = recording.then(cost_of(profiler.report_steps(tools, vm), directory)?);
        let bytes = profiler.bytes_written(directory)?;
        table.add(&name, CPU, cost.cpu_seconds);
        if cost.megabytes > 0.0 {
            table.add(&name, "Memory, MB", cost.megabytes);
        }
        table.add(&name, "Files, MB", bytes / 1e6);
        // Reading the stacks can take longer than all the rest.
        let accuracy = is_first.then(|| Accuracy::of(profiler, tools, vm, directory));
        if let Some(accuracy) = accuracy.transpose()?.flatten() {
            table.add(&name, "Named, %", accuracy.percent_symbolized());
            table.add(&name, "Whole, %", accuracy.percent_complete());
            if profiler != Profiler::Vmprof {
                table.add(&name, "Bytes a sample", bytes / accuracy.samples as f64);
            }
        }
        Ok(())
    }
}

fn unix_seconds() -> Result<f64> {
    Ok(SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64())
}
