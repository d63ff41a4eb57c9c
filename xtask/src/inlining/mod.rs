//! Measures how often a sample of a JVM without `DebugNonSafepoints` gets the true inlined method.
//!
//! Each program runs with the flag. The ignored test in `runtime/hotspot/accuracy.rs` then decodes
//! its samples with and without the flag's descriptors.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use vmprof_tests::{Workload, named_numbers, output_of};

use crate::setup;
use crate::shell::{as_root, cargo, run, target_directory, workspace};

const LIBRARIES: [[&str; 3]; 7] = [
    ["com.google.code.gson", "gson", "2.13.2"],
    ["com.google.re2j", "re2j", "1.8"],
    ["com.h2database", "h2", "2.3.232"],
    ["org.apache.commons", "commons-math3", "3.6.1"],
    ["org.commonmark", "commonmark", "0.24.0"],
    ["org.jsoup", "jsoup", "1.21.2"],
    ["org.mozilla", "rhino", "1.7.15"],
];
/// The cases of `Programs.java`.
const PROGRAMS: &str =
    "gson,h2,jsoup,re2j,rhino,commonmark,commons-math,arrays,collections,regex,streams,decimals";
const COLLECTORS: [&str; 2] = ["G1", "Serial"];
const JVM_OPTIONS: [&str; 3] =
    ["-Xmx48m", "-XX:+UnlockDiagnosticVMOptions", "-XX:+DebugNonSafepoints"];

/// The title, numerator and denominator of each percentage.
const COLUMNS: [[&str; 3]; 7] = [
    ["shown", "valid_shown", "valid"],
    ["or listed", "valid_covered", "valid"],
    ["valid", "valid", "compiled"],
    ["raw shown", "shown", "compiled"],
    ["or listed", "covered", "compiled"],
    ["suffixed", "suffixed", "compiled"],
    ["stub caller", "stub_under_true_caller", "stub"],
];
/// In percent, for the first two columns.
const TARGETS: [f64; 2] = [85.0, 99.0];

/// The options of `cargo xtask measure-inlining`.
#[derive(clap::Args)]
pub struct Options {
    /// The programs to run
    #[arg(long, value_delimiter = ',', default_value = PROGRAMS)]
    programs: Vec<String>,
    /// The JDK releases to run them on
    #[arg(long, value_delimiter = ',', default_value = "17,25")]
    jdks: Vec<u32>,
    /// Seconds for which each program runs before it is profiled
    #[arg(long, default_value_t = 7)]
    warmup: u32,
    /// Seconds for which each program is profiled
    #[arg(long, default_value_t = 2)]
    duration: u32,
}

/// Sample counts by the names that the decoder prints.
type Counts = BTreeMap<String, f64>;

/// Prints one row for each run, and the mean of the programs for each JDK and collector.
pub fn measure(options: &Options) -> Result<()> {
    let decoder = build_decoder()?;
    let directory = TempDir::new()?;
    let mut paths = vec![directory.path().to_owned()];
    for [group, name, version] in LIBRARIES {
        paths.push(setup::maven_jar(group, name, version)?);
    }
    let class_path = std::env::join_paths(paths)?;
    println!("{:28}{}", "", COLUMNS.map(|[title, ..]| format!("{title:>12}")).concat());
    for &release in &options.jdks {
        let tools = setup::conda_jdk(release)?.join("bin");
        let mut javac = Command::new(tools.join("javac"));
        javac.arg("-cp").arg(&class_path).arg("-d").arg(directory.path());
        run(javac.arg(workspace().join("xtask/src/inlining/Programs.java")))?;
        for collector in COLLECTORS {
            let mut runs = Vec::new();
            for program in &options.programs {
                let mut java = Command::new(tools.join("java"));
                java.args(JVM_OPTIONS).arg(format!("-XX:+Use{collector}GC"));
                java.arg("-cp").arg(&class_path).args(["Programs", program]);
                let workload = Workload::start(java.arg(options.warmup.to_string()))?;
                runs.push(decode_samples(&workload, options.duration, &decoder)?);
                print_row(&format!("{release} {collector} {program}"), &runs[runs.len() - 1..]);
            }
            let means = print_row(&format!("{release} {collector} mean"), &runs);
            for (mean, target) in means.into_iter().zip(TARGETS) {
                if mean < target {
                    println!("Missed: {mean:.1}% is below the target of {target}%");
                }
            }
        }
    }
    Ok(())
}

/// Builds vmprof, and returns the executable of its unit tests.
fn build_decoder() -> Result<PathBuf> {
    // The same packages as for the tests, or their dependencies would be built again.
    let build = |arguments| cargo(&format!("{arguments} --locked --workspace --exclude xtask"));
    run(&mut build("build --bin vmprof"))?;
    let mut tests = build("test --lib --no-run --message-format json");
    let messages = output_of(tests.stderr(Stdio::inherit()))?;
    let executable = messages.lines().find_map(|line| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        let executable = message["executable"].as_str()?;
        (message["target"]["name"] == "vmprof").then(|| executable.into())
    });
    executable.context("cargo built no unit tests for the package vmprof")
}

fn decode_samples(workload: &Workload, duration_seconds: u32, decoder: &Path) -> Result<Counts> {
    let (directory, pid) = (TempDir::new()?, workload.pid());
    let capture = directory.path().join("capture.vmprof");
    let mut record = as_root(target_directory()?.join("debug/vmprof"));
    record.args(["record", "--pid", &pid.to_string(), "-d", &format!("{duration_seconds}s"), "-o"]);
    output_of(record.arg(&capture))?;
    // Both decodings must see the same code.
    kill_process(Pid::from_raw(pid.try_into()?).context("the JVM has PID 0")?, Signal::STOP)?;
    let mut capture_variable = OsString::from("VMPROF_TEST_CAPTURE=");
    capture_variable.push(&capture);
    let mut decode = as_root("env");
    decode.arg(capture_variable).arg(format!("VMPROF_TEST_PID={pid}")).arg(decoder);
    named_numbers(&output_of(decode.args(["--ignored", "--nocapture", "measure_inlining"]))?)
}

/// Prints and returns the mean of each column over the `runs` that have samples for it.
fn print_row(title: &str, runs: &[Counts]) -> [f64; COLUMNS.len()] {
    let means = COLUMNS.map(|[_, numerator, denominator]| {
        let sampled = runs.iter().filter(|counts| counts[denominator] > 0.0);
        let shares: Vec<_> =
            sampled.map(|counts| counts[numerator] / counts[denominator]).collect();
        100.0 * shares.iter().sum::<f64>() / shares.len() as f64
    });
    println!("{title:28}{}", means.map(|mean| format!("{mean:>12.1}")).concat());
    means
}
