//! How each profiler is set up, started and stopped, as its own manual advises.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal};
use tempfile::{TempDir, TempPath};
use vmprof_tests::{Workload, output_of};

use super::RATE;
use super::metered::{Cost, Metered};
use super::setting::Setting;
use super::tools::{ASYNC_PROFILER, Tools, with_words};
use super::work::Vm;
use crate::shell::command;

/// Every profiler's file. Only the JVM's tools care about its ending.
pub const RECORDING: &str = "recording.jfr";

/// An empty directory for one recording. It goes with the guard.
pub fn directory() -> Result<(TempDir, PathBuf)> {
    let guard = TempDir::new()?;
    let directory = guard.path().join("files");
    fs::create_dir(&directory)?;
    Ok((guard, directory))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Profiler {
    Vmprof,
    OffCpu,
    Perf,
    /// With the bytes of stack that it copies.
    PerfDwarf(u32),
    Samply,
    Async,
    Jfr,
    CpuProf,
    /// The profiler of `--cpu-prof`, which a workload switches on and off at a signal.
    Inspector,
}

pub const ON_JAVA: [Profiler; 6] = [
    Profiler::Vmprof,
    Profiler::Perf,
    Profiler::PerfDwarf(8192),
    Profiler::Samply,
    Profiler::Async,
    Profiler::Jfr,
];

impl Profiler {
    pub fn name(self) -> String {
        match self {
            Self::Vmprof => "vmprof",
            Self::OffCpu => "vmprof --off-cpu",
            Self::Perf => "perf, frame pointers",
            Self::PerfDwarf(_) => "perf, DWARF",
            Self::Samply => "samply",
            Self::Async => return format!("async-profiler {ASYNC_PROFILER}"),
            Self::Jfr => "JFR",
            Self::CpuProf | Self::Inspector => "node --cpu-prof",
        }
        .to_owned()
    }

    pub fn is_of_perf_family(self) -> bool {
        matches!(self, Self::Perf | Self::PerfDwarf(_) | Self::Samply)
    }

    /// Where there are no hardware counters, samply asks for this even of root.
    pub fn setting(self) -> Result<Option<Setting>> {
        (self == Self::Samply).then(|| Setting::change("perf_event_paranoid", "1")).transpose()
    }

    /// What the target must be started with.
    pub fn flags(self, vm: Vm) -> String {
        match (self, vm) {
            (_, Vm::Java) if self.is_of_perf_family() => "-XX:+PreserveFramePointer",
            (_, Vm::Node) if self.is_of_perf_family() => {
                "--perf-prof --interpreted-frames-native-stack"
            }
            (Self::Jfr, _) => "-XX:FlightRecorderOptions=stackdepth=2048",
            (Self::CpuProf, _) => {
                let micros = 1_000_000 / RATE;
                return format!(
                    "--cpu-prof --cpu-prof-interval={micros} --cpu-prof-name={RECORDING}"
                );
            }
            _ => "",
        }
        .to_owned()
    }

    /// Parts of the names of its own functions inside the target.
    pub fn own_code(self) -> &'static [&'static str] {
        match self {
            Self::Async => &["Profiler::", "PerfEvents::", "Recording::"],
            Self::Jfr => &["Jfr", "jdk.jfr.", "SR_handler"],
            Self::CpuProf => &["Profiler", "SamplingEventsProcessor", "sampler::", "ProfileNode"],
            _ => &[],
        }
    }

    /// `None` if it runs inside the target. `target` is `-p PID`, or `--` and a command.
    pub fn recorder(self, tools: &Tools, target: &str) -> Option<Command> {
        let perf = |stacks: &str| {
            perf(&format!("record -q -N -k mono {stacks} -e cpu-clock -F {RATE} -o {RECORDING}"))
        };
        let vmprof = |option| tools.vmprof(&format!("{option} -F {RATE} --save {RECORDING}"));
        let recorder = match self {
            Self::Vmprof => vmprof(""),
            Self::OffCpu => vmprof("--off-cpu"),
            Self::Perf => perf("-g"),
            Self::PerfDwarf(bytes) => perf(&format!("--call-graph dwarf,{bytes}")),
            Self::Samply => with_words(
                Command::new(&tools.samply),
                &format!(
                    "record --save-only --unstable-presymbolicate -r {RATE} -o {RECORDING}.gz"
                ),
            ),
            _ => return None,
        };
        Some(with_words(recorder, target))
    }

    /// Gives its process, if it has one.
    pub fn attach(
        self,
        tools: &Tools,
        target: &mut Workload,
        directory: &Path,
    ) -> Result<Option<Metered>> {
        let (pid, file) = (target.pid(), directory.join(RECORDING).display().to_string());
        match self {
            Self::Async => {
                let interval = 1_000_000_000 / RATE;
                let options = format!("start,quiet,event=cpu,interval={interval},jfr,file={file}");
                load_agent(tools, pid, &options)?;
            }
            Self::Jfr => {
                let sampling = "+jdk.ExecutionSample#enabled=true +jdk.ExecutionSample#period=1ms";
                let start =
                    format!("JFR.start name=bench settings=none {sampling} filename={file}");
                output_of(&mut tools.jcmd(pid, &start))?;
            }
            Self::Inspector => switch_inspector(target)?,
            _ => {}
        }
        let recorder = self.recorder(tools, &format!("-p {pid}"));
        recorder.map(|mut recorder| Metered::start(&mut recorder, directory)).transpose()
    }

    /// `jcmd` is not charged to anyone.
    pub fn detach(
        self,
        tools: &Tools,
        target: &mut Workload,
        process: Option<Metered>,
    ) -> Result<Cost> {
        match self {
            Self::Async => load_agent(tools, target.pid(), "stop,quiet")?,
            Self::Jfr => _ = output_of(&mut tools.jcmd(target.pid(), "JFR.stop name=bench"))?,
            Self::Inspector => switch_inspector(target)?,
            Self::CpuProf => target.finish()?,
            _ => {}
        }
        process.map_or(Ok(Cost::default()), Metered::interrupt)
    }

    /// What is left to run, after the recording, for a report that a person can read.
    pub fn report_steps(self, tools: &Tools, vm: Vm) -> Vec<Command> {
        match self {
            Self::Perf | Self::PerfDwarf(_) => {
                let inject = format!("inject --jit -i {RECORDING} -o {}", perf_input(vm));
                let report = format!("report --stdio --no-inline -i {}", perf_input(vm));
                (vm == Vm::Node)
                    .then_some(inject)
                    .into_iter()
                    .chain([report])
                    .map(|text| perf(&text))
                    .collect()
            }
            Self::Async => {
                vec![tools.converter(&format!("-o html {RECORDING} /dev/stdout"))]
            }
            Self::Jfr => {
                vec![with_words(tools.jdk.tool("jfr"), &format!("view hot-methods {RECORDING}"))]
            }
            _ => Vec::new(),
        }
    }

    /// Of all the files in its directory. A profiler that failed to start would look very cheap.
    pub fn bytes_written(self, directory: &Path) -> Result<f64> {
        let mut files = fs::read_dir(directory)?.flatten();
        let is_own = |file: fs::DirEntry| file.file_name().to_string_lossy().starts_with(RECORDING);
        ensure!(files.any(is_own), "{} recorded nothing", self.name());
        fs::read_dir(directory)?.map(|file| Ok(file?.metadata()?.len() as f64)).sum()
    }
}

/// What perf and samply name Java code by. It goes with the guard.
pub fn write_perf_map(tools: &Tools, pid: u32) -> Result<TempPath> {
    output_of(&mut tools.jcmd(pid, "Compiler.perfmap"))?;
    Ok(TempPath::try_from_path(format!("/tmp/perf-{pid}.map"))?)
}

/// Its cache of binaries lies outside its directory, and does not count.
pub fn perf(words: &str) -> Command {
    command(&format!("perf --buildid-dir ../cache {words}"))
}

pub fn perf_input(vm: Vm) -> &'static str {
    if vm == Vm::Node { "injected" } else { RECORDING }
}

fn load_agent(tools: &Tools, pid: u32, options: &str) -> Result<()> {
    let mut jcmd = tools.jcmd(pid, "JVMTI.agent_load");
    output_of(jcmd.arg(&tools.async_profiler).arg(format!("\"{options}\""))).map(drop)
}

fn switch_inspector(target: &mut Workload) -> Result<()> {
    let pid = Pid::from_raw(target.pid() as i32).context("no process")?;
    rustix::process::kill_process(pid, Signal::USR2)?;
    target.answer().map(drop)
}
