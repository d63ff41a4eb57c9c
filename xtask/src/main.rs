//! `cargo xtask`: builds, runs and tests vmprof, and installs what that takes.

mod bench;
mod collector;
mod dist;
mod ebpf;
mod fuzz;
mod guests;
mod imports;
mod inlining;
mod nodes;
mod setup;
mod shell;
mod truffle;
mod viewers;
mod writers;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use clap::Parser;
use rustix::fs::StatVfsMountFlags;
use vmprof_tests::{Jdk, Workload};

use crate::shell::{as_root, cargo, run};

const NEWEST_JDK: u32 = 25;
const ALL_JDKS: [u32; 5] = [8, 11, 17, 21, NEWEST_JDK];
/// An installer sets this for the tests once it has what the ignored ones need.
const INCLUDE_IGNORED: &str = "VMPROF_TEST_FULL";

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build and run vmprof; with no arguments, on a bundled Java workload
    Run {
        #[arg(last = true)]
        arguments: Vec<OsString>,
    },
    /// Run the tests whose names contain FILTER, or all
    Test { filter: Option<String> },
    /// Run the HotSpot tests on every supported JDK release (slow; needs micromamba)
    TestJdks {
        #[arg(default_value = "hotspot::")]
        filter: String,
    },
    /// Run the V8 tests on every supported node release (slow)
    TestNodes {
        #[arg(default_value = "v8::")]
        filter: String,
    },
    /// Run the perf-map and jitdump tests on every VM that writes them (slow; needs micromamba)
    TestWriters {
        #[arg(default_value = "listed::")]
        filter: String,
    },
    /// Run the Truffle test on GraalJS with its compiler (slow; needs micromamba)
    TestTruffle,
    /// Run vmprof on Debian's kernel in QEMU, for x86-64 and arm64 (slow)
    TestGuests { filter: Option<String> },
    /// Send profiles to a real OpenTelemetry Collector (slow)
    TestCollector,
    /// Install vmprof in each way that there is, and profile a JVM with it (slow)
    TestInstall,
    /// Run for 20 minutes, kill targets and vmprof, and damage memory and files (slow)
    Endurance {
        #[arg(default_value = "")]
        filter: String,
    },
    /// Fuzz the parsers
    Fuzz(fuzz::Options),
    /// Build a Debian package and a tarball
    Dist,
    /// Check formatting, lints and the order of imports, and that the committed BPF object matches its source
    Lint,
    /// Rebuild the committed BPF object
    BuildEbpf,
    /// Measure vmprof's cost beside its peers' (slow; needs micromamba)
    Bench(bench::Options),
    /// Measure how often an unflagged JVM's samples get the true inlined method (slow; needs micromamba)
    MeasureInlining(inlining::Options),
}

/// How many releases of a VM the tests run on.
#[derive(Clone, Copy, PartialEq)]
enum Matrix {
    Quick,
    Full,
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Run { arguments } if arguments.is_empty() => demonstrate(),
        Task::Run { arguments } => {
            let vmprof = build_vmprof("quick")?;
            let needs_root = !["report", "help", "-h", "--help", "-V", "--version"]
                .iter()
                .any(|text| arguments[0] == *text);
            let mut command = if needs_root { as_root(vmprof) } else { Command::new(vmprof) };
            // Becoming vmprof hands it the signals and the exit status.
            Err(command.args(arguments).exec().into())
        }
        Task::Endurance { filter } => test(Some(format!("endurance::{filter}")), |tests| {
            install_default_vms(tests.env(INCLUDE_IGNORED, "1").env("RUST_TEST_NOCAPTURE", "1"))
        }),
        Task::Test { filter } => test(filter, |tests| {
            install_default_vms(tests)?;
            writers::install(tests, Matrix::Quick)?;
            viewers::install(tests)
        }),
        Task::TestJdks { filter } => test(Some(filter), |tests| {
            let jdks = ALL_JDKS
                .into_iter()
                .map(setup::conda_jdk)
                .chain([setup::system_jdk_with_sources()]);
            let jdks = jdks.collect::<Result<Vec<_>>>()?;
            install_kotlin(tests)?.env("VMPROF_TEST_JDKS", std::env::join_paths(jdks)?);
            Ok(())
        }),
        Task::TestNodes { filter } => {
            test(Some(filter), |tests| nodes::install(tests, Matrix::Full))
        }
        Task::TestWriters { filter } => {
            test(Some(filter), |tests| writers::install(tests, Matrix::Full))
        }
        Task::TestTruffle => test(Some("truffle::".to_owned()), truffle::install),
        Task::TestGuests { filter } => guests::test(filter),
        Task::TestCollector => collector::test(),
        Task::TestInstall => dist::test(),
        Task::Fuzz(options) => fuzz::run(&options),
        Task::Dist => dist::build().map(drop),
        Task::Lint => {
            setup::rust_components()?;
            run(&mut cargo("fmt --all --check"))?;
            run(&mut cargo("clippy --locked --workspace --all-targets -- -D warnings"))?;
            run(&mut cargo("test --locked --package xtask"))?;
            imports::check_imports()?;
            viewers::lint()?;
            writers::lint()?;
            collector::lint()?;
            fuzz::lint()?;
            ebpf::check()
        }
        Task::BuildEbpf => ebpf::update(),
        Task::Bench(options) => bench::run(&options),
        Task::MeasureInlining(options) => inlining::measure(&options),
    }
}

/// Builds the `vmprof` binary with the Cargo `profile`, and returns its path.
fn build_vmprof(profile: &str) -> Result<PathBuf> {
    run(&mut cargo(&format!("build --locked --package vmprof --profile {profile}")))?;
    Ok(shell::target_directory()?.join(profile).join("vmprof"))
}

fn install_default_vms(tests: &mut Command) -> Result<()> {
    let jdk = match shell::exists("micromamba") {
        true => setup::conda_jdk(NEWEST_JDK)?,
        false => setup::system_jdk_with_sources()?,
    };
    nodes::install(install_kotlin(tests)?.env("VMPROF_TEST_JDKS", jdk), Matrix::Quick)
}

fn install_kotlin(tests: &mut Command) -> Result<&mut Command> {
    let library = setup::maven_jar("org.jetbrains.kotlin", "kotlin-stdlib", "2.1.0")?;
    Ok(tests.env("VMPROF_TEST_KOTLIN", library))
}

fn demonstrate() -> Result<()> {
    let vmprof = build_vmprof("quick")?;
    let jdk = Jdk::at(&setup::system_jdk()?)?;
    let workload = Workload::start(&mut jdk.java("Shop"))?;
    let arguments = format!("--pid {} -d 3s --details", workload.pid());
    eprintln!("Started tests/workloads/java/Shop.java. Running: vmprof {arguments}\n");
    run(as_root(vmprof).args(arguments.split(' ')))
}

/// Returns the features that decide which tests are ignored. In CI, only Cog may be missing.
fn list_test_features() -> Vec<&'static str> {
    let is_ci = std::env::var_os("CI").is_some();
    let features = [
        ("cog", std::env::var_os("VMPROF_COG_VM").is_some()),
        ("no-conda", !is_ci && !shell::exists("micromamba")),
        ("no-cgroups", !is_ci && !has_writable_cpu_cgroups()),
    ];
    features.into_iter().filter_map(|(name, is_enabled)| is_enabled.then_some(name)).collect()
}

fn has_writable_cpu_cgroups() -> bool {
    let controllers = std::fs::read_to_string("/sys/fs/cgroup/cgroup.subtree_control");
    let has_unified_controller =
        controllers.is_ok_and(|list| list.split_whitespace().any(|name| name == "cpu"));
    let root = if has_unified_controller { "/sys/fs/cgroup" } else { "/sys/fs/cgroup/cpu" };
    rustix::fs::statvfs(root).is_ok_and(|stat| !stat.f_flag.contains(StatVfsMountFlags::RDONLY))
}

/// `install` gets what the end-to-end tests need, and tells them where through their environment.
fn test(filter: Option<String>, install: impl FnOnce(&mut Command) -> Result<()>) -> Result<()> {
    setup::test_tools()?;
    // Always the same packages, or their dependencies would be built again with other features.
    let features = list_test_features();
    let on_all = |words| {
        let mut command = cargo(&format!("{words} --locked --workspace --exclude xtask"));
        command.args(features.iter().map(|name| format!("--features=vmprof-tests/{name}")));
        command
    };
    let (mut end_to_end, built) =
        (on_all("test --test e2e"), shell::target_directory()?.join("debug"));
    install(&mut end_to_end)?;
    run(&mut on_all("build --all-targets"))?;
    end_to_end.env("VMPROF", built.join("vmprof")).env("VMPROF_TEST_EXPORT", built);
    for words in ["test --lib --bins", "test --doc"] {
        run(on_all(words).args(&filter))?;
    }
    if !shell::is_root() {
        let given = end_to_end.get_envs().filter_map(|(name, value)| value.and(name.to_str()));
        let kept: Vec<_> = given.chain(["CI", "VMPROF_COG_VM", "VMPROF_COG_IMAGE"]).collect();
        // Or vmprof would launch the workloads as the caller, who may not read them.
        let sudo = format!("sudo --preserve-env={} env -u SUDO_UID", kept.join(","));
        end_to_end.env("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER", sudo);
    }

    let is_full = end_to_end.get_envs().any(|(name, _)| name == INCLUDE_IGNORED);
    // One at a time, because they measure shares of CPU time.
    end_to_end.args(&filter).args(["--", "--test-threads=1"]);
    run(end_to_end.args(is_full.then_some("--include-ignored")))
}
