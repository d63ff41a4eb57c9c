//! The VMs that publish their code for profilers, which the tests profile.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::Matrix;
use crate::setup::packages;
use crate::shell::{command, exists, run, target_directory, workspace};

const WORKLOADS: &str = "tests/workloads/listed";
const PYTHON_PACKAGES: &str = "wasmtime==51.0.0 ruff==0.17.8 mypy==2.5.0";
const BUN_FROM_ITS_MAKERS: &str = "@oven/bun-linux-x64@1.5.0";

pub fn install(tests: &mut Command, matrix: Matrix) -> Result<()> {
    tests.env("VMPROF_TEST_WRITERS", prefix("")?);
    if !exists("jsc") {
        packages(&["libjavascriptcoregtk-4.0-bin"])?;
    }
    if exists("micromamba") {
        python()?;
        conda("python-3.11", "python=3.11")?;
        conda("bun", "bun=1.3")?;
    }
    if matrix == Matrix::Full {
        tests.env(crate::INCLUDE_IGNORED, "1");
        conda("erlang", "erlang=29")?;
        conda("ruby", "ruby=4.0")?;
        conda("dotnet", "dotnet-sdk=10")?;
        let bun = prefix("bun-npm")?;
        if !bun.join("node_modules").exists() {
            let mut install = command("npm install --silent --ignore-scripts --no-save --prefix");
            run(install.arg(bun).arg(BUN_FROM_ITS_MAKERS))?;
        }
    }
    Ok(())
}

/// The Erlang, Ruby and C# workloads are checked by their compilers, in the tests that run them.
pub fn lint() -> Result<()> {
    let (programs, cache) = (python()?, prefix("mypy-cache")?);
    let check = |program: PathBuf, words: &str| {
        let mut check = Command::new(program);
        run(check.args(words.split(' ')).env("MYPY_CACHE_DIR", &cache).current_dir(workspace()))
    };
    for words in ["check --extend-select ANN,B,UP", "format --check"] {
        check(programs.join("ruff"), &format!("{words} --no-cache --quiet {WORKLOADS}"))?;
    }
    check(programs.join("mypy"), &format!("--strict --no-error-summary {WORKLOADS}"))?;
    // The viewers' lint has installed it.
    check(
        workspace().join("tests/viewers/node_modules/.bin/tsc"),
        &format!("--project {WORKLOADS}"),
    )?;
    packages(&["gcc", "libc6-dev"])?;
    let flags = "-fanalyzer -Wall -Wextra -Werror -I vmprof-export/include -S -o /dev/null";
    let files = [
        "vmprof-export/examples/stack_vm",
        "tests/workloads/c/raw_export",
        "tests/workloads/c/blank_jit",
        "tests/workloads/c/fork_children",
        "tests/workloads/c/waits",
    ];
    files.iter().try_for_each(|file| check("gcc".into(), &format!("{flags} {file}.c")))
}

fn prefix(name: &str) -> Result<PathBuf> {
    Ok(target_directory()?.join("writers").join(name))
}

/// Gives the directory of its programs.
fn conda(name: &str, package: &str) -> Result<PathBuf> {
    let prefix = prefix(name)?;
    if !prefix.join("conda-meta/history").exists() {
        ensure!(exists("micromamba"), "{package} comes from conda-forge; install micromamba");
        let mut create = command("micromamba create --yes --quiet --channel conda-forge --prefix");
        run(create.arg(&prefix).arg(package))?;
    }
    Ok(prefix.join("bin"))
}

fn python() -> Result<PathBuf> {
    let programs = conda("python", "python=3.13")?;
    if !programs.join("mypy").exists() {
        let words = "-m pip install --quiet --no-compile --root-user-action ignore";
        let words = words.split(' ').chain(PYTHON_PACKAGES.split(' '));
        run(Command::new(programs.join("python")).args(words))?;
    }
    Ok(programs)
}
