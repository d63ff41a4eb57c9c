//! The OpenTelemetry Collector in `tests/collector`, built from its Go modules.

use std::process::Command;

use anyhow::{Result, ensure};
use vmprof_tests::output_of;

use crate::setup;
use crate::shell::{command, exists, run, target_directory, workspace};

pub fn test() -> Result<()> {
    crate::test(Some("otlp::collector::".to_owned()), |tests| {
        setup::packages(&["openssl"])?;
        let collector = target_directory()?.join("collector");
        run(go("go build -buildvcs=false -o")?.arg(&collector))?;
        run(&mut go("go vet")?)?;
        tests.env("VMPROF_TEST_COLLECTOR", collector).env("VMPROF_TEST_JDKS", setup::system_jdk()?);
        tests.env(crate::INCLUDE_IGNORED, "1");
        Ok(())
    })
}

/// `go vet` needs all the modules, so it is left to [`test`].
pub fn lint() -> Result<()> {
    let changes = output_of(&mut go("gofmt -d . ../workloads/go")?)?;
    ensure!(changes.is_empty(), "{changes}run `gofmt -w tests`");
    run(&mut go("go vet ../workloads/go/shares.go")?)
}

fn go(line: &str) -> Result<Command> {
    if !exists("go") {
        setup::packages(&["golang-go"])?;
    }
    let mut go = command(line);
    go.current_dir(workspace().join("tests/collector"));
    Ok(go)
}
