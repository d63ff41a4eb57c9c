//! The goals that have no peer: a capture that never ends, and the highest rate.

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use vmprof_tests::output_of;

use super::metered::Metered;
use super::profilers::{self, RECORDING};
use super::table::Table;
use super::tools::Tools;
use super::work::Work;

const INTERVAL: Duration = Duration::from_secs(10);
const BURST: Duration = Duration::from_secs(4);

fn busy_jvm(tools: &Tools) -> Result<Work> {
    let cpus = std::thread::available_parallelism()?;
    Ok(Work::java(&tools.jdk, &format!("-XX:MaxRecursiveInlineLevel=0 Deep 60 {cpus}")))
}

/// Each round is one more interval of the same capture. The first does not count.
pub fn continuous(tools: &Tools, rounds: u32) -> Result<()> {
    let mut table = Table::default();
    for (name, work) in [
        ("60 frames on each core", busy_jvm(tools)?),
        ("javac", Work::javac(&tools.jdk, "java/util", 0)?),
    ] {
        let (_guard, directory) = profilers::directory()?;
        let target = work.start("", &directory)?;
        let words = format!("record -p {} -F 99 --every 10s -o {{time}}.vmprof", target.pid());
        let vmprof = Metered::start(&mut tools.vmprof(&words), &directory)?;
        sleep(INTERVAL);
        for _ in 0..rounds {
            let [before, _] = vmprof.cpu_seconds()?;
            sleep(INTERVAL);
            let seconds = vmprof.cpu_seconds()?[0] - before;
            table.add(name, "Of one core, %", 100.0 * seconds / INTERVAL.as_secs_f64());
        }
        table.add(name, "Memory, MB", vmprof.interrupt()?.megabytes);
    }
    table.print("A series of captures at 99 Hz");
    Ok(())
}

pub fn highest_rate(tools: &Tools, rounds: u32) -> Result<()> {
    let (mut table, (_guard, directory)) = (Table::default(), profilers::directory()?);
    for (name, work, rates) in [
        ("60 frames on each core", busy_jvm(tools)?, &[20_000, 30_000, 40_000][..]),
        ("javac, warm", Work::javac(&tools.jdk, "java/util", 20)?, &[20_000]),
    ] {
        let target = work.start("", &directory)?;
        for rate in rates.repeat(rounds as usize) {
            let words = format!("record -p {} -F {rate} -o {RECORDING}", target.pid());
            let vmprof = Metered::start(&mut tools.vmprof(&words), &directory)?;
            sleep(BURST);
            let [_, busiest] = vmprof.cpu_seconds()?;
            vmprof.interrupt()?;
            let [total, lost, truncated, seconds] = counts(tools, &directory)?;
            let row = format!("{name}, {rate} Hz");
            table.add(&row, "Samples a second", total / seconds);
            table.add(&row, "Lost", lost);
            table.add(&row, "Truncated", truncated);
            table.add(&row, "Busiest thread, µs a sample", 1e6 * busiest / total);
        }
    }
    table.print("High rates");
    Ok(())
}

fn counts(tools: &Tools, directory: &Path) -> Result<[f64; 4]> {
    let mut report = tools.vmprof(&format!("report {RECORDING} --format json"));
    let report: serde_json::Value =
        serde_json::from_str(&output_of(report.current_dir(directory))?)?;
    let number = |path| report.pointer(path).and_then(|value| value.as_f64()).context(path);
    Ok([
        number("/samples/total")?,
        number("/samples/lost")?,
        number("/samples/truncated")?,
        number("/capture/seconds")?,
    ])
}
