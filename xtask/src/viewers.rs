//! The programs with which the tests open reports, and the checkers of the HTML report's script.

use std::process::Command;

use anyhow::{Result, anyhow};
use vmprof_tests::output_of;

use crate::setup::packages;
use crate::shell::{command, exists, run, workspace};

const DIRECTORY: &str = "tests/viewers";

pub fn install(tests: &mut Command) -> Result<()> {
    install_programs(&[("go", "golang-go")])?;
    // Go builds its tool on first use, which takes as long as the other installations.
    let pprof = std::thread::spawn(|| output_of(&mut command("go tool -n pprof")));
    install_programs(&[("chromium", "chromium"), ("man", "man-db"), ("tmux", "tmux")])?;
    node_modules()?;
    // By their paths, because sudo gives the tests another PATH.
    let pprof = pprof.join().map_err(|_| anyhow!("cannot build pprof"))??;
    let node = output_of(&mut command("node --print process.execPath"))?;
    tests.env("VMPROF_TEST_PPROF", pprof.trim()).env("VMPROF_TEST_VIEWER_NODE", node.trim());
    let go_root = output_of(&mut command("go env GOROOT"))?;
    tests.env("VMPROF_TEST_GO", format!("{}/bin/go", go_root.trim()));
    Ok(())
}

pub fn lint() -> Result<()> {
    node_modules()?;
    for line in ["biome ci --error-on-warnings", "tsc --project tests/viewers"] {
        run(command(&format!("{DIRECTORY}/node_modules/.bin/{line}")).current_dir(workspace()))?;
    }
    Ok(())
}

/// Each program, and the package that has it.
fn install_programs(programs: &[(&str, &str)]) -> Result<()> {
    let missing = programs.iter().filter(|(program, _)| !exists(program));
    packages(&missing.map(|&(_, package)| package).collect::<Vec<_>>())
}

fn node_modules() -> Result<()> {
    install_programs(&[("npm", "npm")])?;
    let directory = workspace().join(DIRECTORY);
    let modified =
        |name| directory.join(name).metadata().and_then(|metadata| metadata.modified()).ok();
    if modified("node_modules/.package-lock.json") < modified("package-lock.json") {
        let mut install = command("npm ci --ignore-scripts --no-audit --no-fund --loglevel=error");
        run(install.current_dir(&directory))?;
    }
    Ok(())
}
