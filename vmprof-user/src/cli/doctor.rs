//! `vmprof doctor`: what works here, what does not, and how to fix it.

use std::io::{self, Write};

use anyhow::{Result, bail};
use serde::Serialize;

use super::arguments::DoctorOptions;
use super::output_format::{self, ListFormat};
use crate::format::{self, write_sentence};
use crate::inspect::doctor::{self, Check, Status};
use crate::sink::Output;

#[derive(Serialize)]
struct Findings {
    /// Whether a capture would work.
    ok: bool,
    checks: Vec<Check>,
}

pub fn run(options: DoctorOptions) -> Result<()> {
    let DoctorOptions { pid, skip_kernel_check, format, output } = options;
    let format = output_format::choose(format, output.as_deref())?;
    let output = Output::for_report(output.as_deref())?;
    let mut checks = doctor::check_host(skip_kernel_check);
    checks.extend(pid.into_iter().flat_map(doctor::check_target));
    let failure = checks
        .iter()
        .find(|check| check.status == Status::Failed)
        .map(|check| check.detail.clone());
    let findings = Findings { ok: failure.is_none(), checks };
    output.write_atomically(|output| match format {
        ListFormat::Text => write_text(&findings.checks, output),
        ListFormat::Json => format::write_json(&findings, output),
    })?;
    failure.map_or(Ok(()), |detail| bail!("a capture would fail: {detail}"))
}

fn write_text(checks: &[Check], output: &mut dyn Write) -> io::Result<()> {
    checks.iter().try_for_each(|Check { name, status, detail }| {
        let status = match status {
            Status::Ok => "ok",
            Status::Limited => "limited",
            Status::Failed => "FAILED",
        };
        write_sentence(output, &format!("{status:9}{name:14}"), detail)
    })
}
