//! Fuzzes the parsers with cargo-fuzz, on stable Rust.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use vmprof_tests::output_of;

use crate::setup;
use crate::shell::{self, cargo, command, target_directory, workspace};

const CARGO_FUZZ: &str = "0.13.2";
const LIMITS: &str = "-timeout=10 -rss_limit_mb=1024";
/// Without a sanitizer, libFuzzer does not see an allocation that is never touched.
const MAX_ADDRESS_SPACE: u64 = 2 << 30;

#[derive(clap::Args)]
pub struct Options {
    /// Files in tests/fuzz/targets, without their extension; by default, all
    parsers: Vec<String>,
    /// For each parser
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
}

pub fn run(options: &Options) -> Result<()> {
    setup::packages(&["g++", "util-linux"])?;
    let all = output_of(&mut cargo_fuzz("list")?)?;
    let all: Vec<_> = all.lines().map(str::to_owned).collect();
    for parser in &options.parsers {
        ensure!(
            all.contains(parser),
            "there is no parser {parser}; choose from {}",
            all.join(", ")
        );
    }
    let (directory, mut failed) = (target_directory()?.join("fuzz"), Vec::new());
    // So that the dependencies are the ones that are shipped.
    fs::copy(workspace().join("Cargo.lock"), workspace().join("tests/fuzz/Cargo.lock"))?;
    // The parsers have no unsafe code, so a sanitizer would only slow them down.
    let mut build = cargo_fuzz("build --release --sanitizer none --codegen-units 16 --target-dir")?;
    shell::run(build.arg(&directory))?;
    let host = output_of(&mut command("rustc --print host-tuple"))?;
    for parser in if options.parsers.is_empty() { &all } else { &options.parsers } {
        let corpus = directory.join("corpus").join(parser);
        fs::create_dir_all(&corpus)?;
        let mut fuzzer = command(&format!("prlimit --as={MAX_ADDRESS_SPACE}"));
        fuzzer
            .arg(directory.join(host.trim()).join("release").join(parser))
            .args(LIMITS.split(' '))
            .args(["-verbosity=0", "-print_funcs=0", "-print_final_stats=1"])
            .arg(format!("-max_total_time={}", options.seconds))
            .arg(format!("-artifact_prefix={}/{parser}-", directory.display()))
            .arg(&corpus)
            // Some parsers take a file, which is quicker to make in memory.
            .env("TMPDIR", "/dev/shm")
            .env("VMPROF_FUZZ_CORPUS", &corpus);
        eprintln!("Fuzzing {parser}");
        if shell::run(&mut fuzzer).is_err() {
            failed.push(&**parser);
        }
    }
    let (failed, directory) = (failed.join(", "), directory.display());
    ensure!(failed.is_empty(), "these failed, on inputs that are now in {directory}: {failed}");
    Ok(())
}

/// `tests/fuzz/parsers` is checked with the rest of the main workspace.
pub fn lint() -> Result<()> {
    shell::run(&mut cargo("fmt --check --manifest-path tests/fuzz/Cargo.toml"))
}

fn cargo_fuzz(words: &str) -> Result<Command> {
    let root = target_directory()?.join(format!("cargo-fuzz-{CARGO_FUZZ}"));
    if !root.join("bin/cargo-fuzz").exists() {
        let install = format!("install --locked --debug cargo-fuzz@{CARGO_FUZZ} --root");
        shell::run(cargo(&install).arg(&root))?;
    }
    let (subcommand, options) = words.split_once(' ').unwrap_or((words, ""));
    let mut fuzz = cargo(format!("fuzz {subcommand} --fuzz-dir tests/fuzz {options}").trim_end());
    let path = std::env::var_os("PATH").unwrap_or_default();
    let path = [root.join("bin")].into_iter().chain(std::env::split_paths(&path));
    fuzz.env("PATH", std::env::join_paths(path)?);
    Ok(fuzz)
}
