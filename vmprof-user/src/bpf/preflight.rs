//! What a capture needs of the kernel and of vmprof's privileges, checked before anything is loaded.

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, Rlimit};
use rustix::thread::CapabilitySet;

pub fn has_capability(capability: CapabilitySet) -> bool {
    rustix::thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(capability))
}

pub fn check_privileges() -> Result<()> {
    let needed = [(CapabilitySet::BPF, "CAP_BPF"), (CapabilitySet::PERFMON, "CAP_PERFMON")];
    let missing: Vec<_> =
        needed.iter().filter(|pair| !has_capability(pair.0)).map(|pair| pair.1).collect();
    ensure!(
        missing.is_empty() || has_capability(CapabilitySet::SYS_ADMIN),
        "no permission to load the sampler; run vmprof with sudo, or give it {}",
        missing.join(" and ")
    );
    Ok(())
}

/// With another namespace's, each PID would name one process in `/proc` and another in the kernel.
pub fn check_proc_namespace() -> Result<()> {
    let fix = "mount one with `mount -t proc proc /proc`";
    let own = std::fs::read_link("/proc/self")
        .with_context(|| format!("no /proc shows vmprof; {fix}"))?;
    ensure!(
        own.as_os_str() == &*std::process::id().to_string(),
        "/proc belongs to another PID namespace than vmprof; {fix}"
    );
    Ok(())
}

/// Each process takes six descriptors, and each binary one. Gives the limit as it was.
pub fn raise_descriptor_limit() -> Rlimit {
    let limit = rustix::process::getrlimit(Resource::Nofile);
    // If it fails, a process that cannot be opened says so.
    let _ =
        rustix::process::setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    limit
}
