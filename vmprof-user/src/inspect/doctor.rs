//! What a capture could do here, found by trying each step short of sampling.

use anyhow::Result;
use rustix::thread::CapabilitySet;
use serde::Serialize;

use crate::bpf::timers::{self, Timers};
use crate::bpf::{Features, Sampler, btf, kernel_check, preflight};
use crate::process::{Process, service_identity};
use crate::unwind::{ProcessUnwinder, UnwindContext};

const MAX_LISTED_BINARIES: usize = 6;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// A capture works, with less detail than it could have.
    Limited,
    Failed,
}

#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: Status,
    /// Unless all is well, with the fix.
    pub detail: String,
}

impl Check {
    fn new(name: &'static str, status: Status, detail: impl Into<String>) -> Self {
        Self { name, status, detail: detail.into() }
    }

    /// An error has the status `otherwise`.
    fn from_result(name: &'static str, otherwise: Status, outcome: Result<String>) -> Self {
        match outcome {
            Ok(detail) => Self::new(name, Status::Ok, detail),
            Err(error) => Self::new(name, otherwise, format!("{error:#}")),
        }
    }
}

pub fn check_host(skips_kernel_check: bool) -> Vec<Check> {
    let kernel =
        preflight::check_proc_namespace().and_then(|()| btf::read_kernel_offsets()).map(|_| {
            format!("Linux {} on {}, with BTF", kernel_check::get_release(), std::env::consts::ARCH)
        });
    let privileges =
        preflight::check_privileges().map(|()| "may load and run the sampler".to_owned());
    let mut checks = vec![
        Check::from_result("kernel", Status::Failed, kernel),
        Check::from_result("privileges", Status::Failed, privileges),
    ];
    if checks.iter().any(|check| check.status == Status::Failed) {
        return checks;
    }
    let mut deadlock_check = Ok(());
    let mut load_sampler = || {
        let (cpus, rate) = (timers::list_online_cpus()?.len(), timers::read_max_rate());
        let (mut sampler, ..) = Sampler::load(cpus, 1, Features::default())?;
        deadlock_check = sampler.check_kernel();
        Timers::open(&sampler.program, 1)?;
        Ok(format!("it loads, with a timer on each of {cpus} CPUs at up to {rate} Hz"))
    };
    checks.push(Check::from_result("sampler", Status::Failed, load_sampler()));
    if let Err(error) = deadlock_check {
        let status = if skips_kernel_check { Status::Limited } else { Status::Failed };
        checks[0] = Check::from_result("kernel", status, Err(error));
        // The off-CPU check would run the sampler on context switches.
        return checks;
    }
    let off_cpu = || {
        let mut sampler =
            Sampler::load(1, 1, Features { times_waits: true, ..Features::default() })?.0;
        sampler.enable_off_cpu(true).map(|()| "--off-cpu works".to_owned())
    };
    checks.push(Check::from_result("off-cpu", Status::Limited, off_cpu()));
    if !preflight::has_capability(CapabilitySet::SYS_PTRACE) {
        let detail = "only this user's own processes can be read; for others, run vmprof with sudo, \
                      or give it CAP_SYS_PTRACE";
        checks.push(Check::new("other users", Status::Limited, detail));
    }
    checks
}

pub fn check_target(pid: u32) -> Vec<Check> {
    let mut shared = UnwindContext::default();
    let opened = Process::open_readable(pid).and_then(|process| {
        let program = ProcessUnwinder::open(&process, &mut shared);
        let ended = || anyhow::anyhow!("process {pid} has ended; choose one that is running");
        Ok((program.ok_or_else(ended)?, process))
    });
    let (mut program, process) = match opened {
        Ok(opened) => opened,
        Err(error) => return vec![Check::from_result("target", Status::Failed, Err(error))],
    };
    let namespace_pid = service_identity::read(&process)
        .map(|identity| identity.namespace_pid)
        .filter(|&value| value != process.pid());
    let inside = namespace_pid
        .map(|namespace_pid| format!(" ({namespace_pid} in its own namespace)"))
        .unwrap_or_default();
    let arguments = process.read_arguments().unwrap_or_default();
    let command = shared.arguments.format_command(&arguments, process.read_executable().as_deref());
    let about = format!("pid {}{inside}: {command}", process.pid());
    let mut checks = vec![Check::new("target", Status::Ok, about)];
    if let [first, others @ ..] = &process.list_children()[..] {
        let count = others.len() + 1;
        let detail =
            format!("{count} will be sampled with it; check each by its own PID, such as {first}");
        checks.push(Check::new("children", Status::Ok, detail));
    }
    let limited = |name, detail| Check::new(name, Status::Limited, detail);

    let warnings = program.collect_warnings(&process, &mut shared.frames);
    let runtimes = program.list_runtimes();
    let is_read = program.runtime.is_some();
    for (index, runtime) in runtimes.iter().enumerate() {
        let expected = match (index == 0 && is_read, program.uses_jit_symbol_files()) {
            (true, false) => "methods, stubs and positions within methods, read from the VM itself",
            (true, true) => "its interpreter's methods and opcodes",
            (false, _) => "the names that the VM lists there for its JIT code",
        };
        checks.push(Check::new(
            "runtime",
            Status::Ok,
            format!("{}: expect {expected}", runtime.title),
        ));
        checks.extend(runtime.exact_position_hint.as_ref().map(|fix| {
            limited("positions", format!("some will be approximate; for exact ones, {fix}"))
        }));
    }
    match program.get_silent_jit_producer() {
        Some(writer) => checks.push(limited(
            "runtime",
            format!(
                "its generated or interpreted code will have no names; start {} {}",
                writer.name, writer.enable_flag
            ),
        )),
        None if runtimes.is_empty() && warnings.is_empty() => checks.push(Check::new(
            "runtime",
            Status::Ok,
            "no VM is recognised: expect native code only",
        )),
        None => {}
    }
    checks.extend(warnings.into_iter().map(|warning_text| limited("runtime", warning_text)));

    let modules = program.space.list_modules();
    let bare = modules.filter(|module| !module.module.has_all_symbols());
    let mut bare: Vec<_> =
        bare.map(|module| module.module.name()).filter(|text| text != "[vdso]").collect();
    bare.dedup();
    let more = bare.split_off(bare.len().min(MAX_LISTED_BINARIES)).len();
    let more = if more > 0 { format!(" and {more} more") } else { String::new() };
    checks.push(match bare.is_empty() {
        true => Check::new("native names", Status::Ok, "every binary has its symbols"),
        false => limited(
            "native names",
            format!(
                "only exported functions will be named in {}{more}; install their debug symbols",
                bare.join(", ")
            ),
        ),
    });
    checks
}
