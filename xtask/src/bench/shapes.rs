//! How long a 2 GB heap takes to walk, and how long its JVM stands still meanwhile.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use vmprof_tests::{Workload, output_of};

use super::table::Table;
use super::tools::Tools;

/// Of each of three classes; they take 160 bytes together.
const THOUSANDS: u32 = 12_500;

pub fn run(tools: &Tools, rounds: u32) -> Result<()> {
    let words = format!("-XX:+UseG1GC -Xms3g -Xmx3g Planted {THOUSANDS} watch");
    let mut workload = Workload::start(&mut tools.jdk.java(&words))?;
    let (pid, mut table) = (workload.pid(), Table::default());
    let mut commands = [
        ("vmprof shapes", tools.vmprof(&format!("shapes --format json --pid {pid}"))),
        ("GC.class_histogram", tools.jcmd(pid, "GC.class_histogram")),
        // This one does not collect first.
        ("the same with -all", tools.jcmd(pid, "GC.class_histogram -all")),
    ];
    for _ in 0..rounds {
        for (name, command) in &mut commands {
            workload.measurements()?;
            let started = Instant::now();
            let output = output_of(command)?;
            table.add(name, "Time, s", started.elapsed().as_secs_f64());
            let pause = *workload.measurements()?.get("pause").context("it gave no pause")?;
            table.add(name, "Longest pause, ms", pause / 1e6);
            ensure!(output.contains(&format!("{THOUSANDS}000")), "{name} missed planted objects");
        }
    }
    table.print(&format!("A heap of 2 GB and {} million objects, under G1", 3 * THOUSANDS / 1000));
    Ok(())
}
