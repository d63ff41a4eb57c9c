//! What the commands that read a running VM without sampling it have in common.

use std::io::{self, Write};

use anyhow::{Context, Result, anyhow};
use serde::Serialize;

use super::arguments::InspectOptions;
use super::output_format::{self, ListFormat};
use crate::binary::ModuleCache;
use crate::format;
use crate::format::zone::Zone;
use crate::process::Process;
use crate::runtime::{AttachOptions, RUNTIMES, Runtime};
use crate::sink::Output;
use crate::unwind::AddressSpace;

pub struct Inspection {
    pub process: Process,
    pub runtime: Box<dyn Runtime>,
    pub format: ListFormat,
    output: Output,
}

impl Inspection {
    pub fn start(options: InspectOptions) -> Result<Self> {
        let InspectOptions { pid, literals, format, output } = options;
        let format = output_format::choose(format, output.as_deref())?;
        let process = Process::open_readable(pid)?;
        let output = Output::for_report(output.as_deref())?;
        let space = AddressSpace::open(&process, &mut ModuleCache::default());
        let space = space.ok_or_else(|| ended(pid))?;
        let options = AttachOptions {
            literals: literals.get_policy(),
            clock_offset: process.read_clock_offset(),
        };
        let (kind, attached) = space.attach(options).ok_or_else(|| {
            let known: Vec<_> = RUNTIMES.iter().map(|kind| kind.name).collect();
            anyhow!(
                "process {pid} runs no VM that vmprof knows; choose one that runs {}",
                known.join(" or ")
            )
        })?;
        let runtime =
            attached.with_context(|| format!("cannot read {} in process {pid}", kind.name))?;
        Ok(Self { process, runtime, format, output })
    }

    /// What went wrong in reading the VM.
    pub fn list_notes(&self) -> Vec<String> {
        let sentence = |warning_text| format!("Process {}: {warning_text}.", self.process.pid());
        self.runtime.list_warnings().into_iter().map(sentence).collect()
    }

    /// What was read of a process that has gone may be only a part.
    pub fn ensure_running(&self) -> Result<()> {
        self.process.read_image().map(drop).ok_or_else(|| ended(self.process.pid()))
    }

    pub fn write<T: Serialize>(
        self,
        result: &T,
        write_text: impl FnOnce(&T, &mut dyn Write) -> io::Result<()>,
    ) -> Result<()> {
        self.output.write_atomically(|output| match self.format {
            ListFormat::Text => write_text(result, output),
            ListFormat::Json => format::write_json(result, output),
        })
    }
}

fn ended(pid: u32) -> anyhow::Error {
    anyhow!("process {pid} ended while it was being read; choose one that is running")
}

pub fn run_zone(options: InspectOptions) -> Result<()> {
    let mut vm = Inspection::start(options)?;
    let unreadable = || format!("cannot read the code zone of process {}", vm.process.pid());
    let mut constituents = vm.runtime.list_code_zone().with_context(unreadable)?;
    constituents.sort_by_key(|constituent| constituent.start);
    let zone = Zone { runtime: vm.runtime.get_info().id, constituents };
    vm.write(&zone, Zone::write_text)
}
