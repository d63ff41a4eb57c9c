//! Refuses kernels on which the sampler can deadlock the machine.
//!
//! With hardened usercopy, `bpf_probe_read_user` into the ring buffer calls `find_vmap_area`, which
//! takes `vmap_area_lock`. If the timer interrupts the holder of that lock, every CPU ends up spinning
//! on it. Linux 5.19 added the call, and commit d319f344561d skips it while page faults are disabled.
//! Distributions backport both changes, so the kernel's machine code decides wherever it is readable.

use std::fs;
use std::ops::Range;

use anyhow::{Result, bail};

use super::btf;
use crate::arch::{Address, HostInstruction, Instruction};

/// Major, minor and patch level.
type Version = [u32; 3];

const AFFECTED_VERSIONS: [Range<Version>; 2] = [[5, 19, 0]..[6, 1, 36], [6, 2, 0]..[6, 3, 10]];
/// Depending on inlining, the call is in one of these functions or in a `.part.N` of one.
const USERCOPY_CHECKS: [&str; 2] = ["__check_object_size", "check_heap_object"];
const MAX_FUNCTION_BYTES: u64 = 16 << 10;

/// Reads a range of kernel addresses.
pub type KernelReader<'a> = &'a mut dyn FnMut(Range<u64>) -> Option<Vec<u8>>;

/// Returns the kernel's release, as `uname -r` prints it.
pub fn get_release() -> String {
    read_proc_file("sys/kernel/osrelease").trim().to_owned()
}

/// Fails if sampling could deadlock the running kernel. Call it before any timer starts.
pub fn check_usercopy_deadlock(read_kernel: KernelReader) -> Result<()> {
    let release = get_release();
    let (build, signature) =
        (read_proc_file("sys/kernel/version"), read_proc_file("version_signature"));
    let version = parse_upstream_version(&release, &build, &signature);
    let is_affected_version = AFFECTED_VERSIONS.iter().any(|range| range.contains(&version));
    let may_have_backport = version < AFFECTED_VERSIONS[0].start;
    if !is_affected_version && !may_have_backport {
        return Ok(());
    }
    if is_hardening_disabled(&read_proc_file("cmdline")) {
        return Ok(());
    }
    let evidence = match has_unguarded_lookup(&read_proc_file("kallsyms"), read_kernel) {
        Some(true) => "lacks the fix (commit d319f344561d)",
        None if is_affected_version => {
            "may lack the fix (commit d319f344561d), which vmprof can detect only with CAP_SYSLOG \
             and kernel.kptr_restrict below 2"
        }
        Some(false) | None => return Ok(()),
    };
    bail!(
        "sampling can deadlock the whole machine on Linux {release}, which has hardened usercopy \
         and {evidence}; upgrade to Linux 6.1.36, 6.3.10 or later, boot with \
         hardened_usercopy=off, or accept the risk with --skip-kernel-check"
    )
}

/// Returns an empty string for a file that this kernel does not have.
fn read_proc_file(name: &str) -> String {
    fs::read_to_string(format!("/proc/{name}")).unwrap_or_default()
}

/// Debian and Ubuntu keep the patch level of `release` at 0. Debian has the real one in `build`
/// (`uname -v`), and Ubuntu at the end of `signature` (`/proc/version_signature`).
fn parse_upstream_version(release: &str, build: &str, signature: &str) -> Version {
    let parse = |text: &str| {
        let mut numbers = text.split(|character: char| !character.is_ascii_digit());
        [(); 3].map(|()| numbers.next().and_then(|number| number.parse().ok()).unwrap_or(0))
    };
    let version = parse(release);
    let debian = build.split_once("Debian ").map(|(_, rest)| rest);
    let candidates = debian.into_iter().chain(signature.split_whitespace().last()).map(parse);
    candidates.filter(|candidate| candidate[..2] == version[..2]).fold(version, Ord::max)
}

/// The last `hardened_usercopy=` before any `--` counts, with the kernel's spellings of false.
fn is_hardening_disabled(boot_parameters: &str) -> bool {
    let parameters = boot_parameters.split_whitespace().take_while(|parameter| *parameter != "--");
    let value = parameters.filter_map(|word| word.strip_prefix("hardened_usercopy=")).last();
    value.is_some_and(|value| {
        ["0", "n", "of"].iter().any(|prefix| value.to_lowercase().starts_with(prefix))
    })
}

/// Returns whether a usercopy check calls `find_vmap_area` without reading
/// `current->pagefault_disabled`, or `None` if the kernel's code is unreadable.
fn has_unguarded_lookup(kallsyms: &str, read_kernel: KernelReader) -> Option<bool> {
    let symbols: Vec<_> = kallsyms.lines().filter_map(parse_symbol).collect();
    let &(lookup_address, _) = symbols.iter().find(|(_, name)| *name == "find_vmap_area")?;
    let mut checks = symbols.iter().filter(|(_, name)| is_usercopy_check(name)).peekable();
    if checks.peek().is_none() {
        // The kernel was built without CONFIG_HARDENED_USERCOPY.
        return Some(false);
    }
    let guard_offset = btf::find_kernel_offset("task_struct.pagefault_disabled")?;
    for &(start, _) in checks {
        // Hidden addresses are all zero, so no symbol follows.
        let end = symbols.iter().map(|symbol| symbol.0).filter(|&next| next > start).min()?;
        let code = read_kernel(start..end.min(start.saturating_add(MAX_FUNCTION_BYTES)))?;
        let instructions: Vec<_> = HostInstruction::decode(&code, Address(start)).collect();
        let calls_lookup = |instruction: &HostInstruction| {
            instruction.flow().target() == Some(Address(lookup_address))
        };
        let reads_guard = |instruction: &HostInstruction| {
            instruction.get_u32_field_offset() == Some(guard_offset)
        };
        if instructions.iter().any(calls_lookup) && !instructions.iter().any(reads_guard) {
            return Some(true);
        }
    }
    Some(false)
}

fn parse_symbol(line: &str) -> Option<(u64, &str)> {
    let mut fields = line.split_whitespace();
    Some((u64::from_str_radix(fields.next()?, 16).ok()?, fields.nth(1)?))
}

fn is_usercopy_check(symbol: &str) -> bool {
    let name = symbol.split('.').next().unwrap_or_default();
    USERCOPY_CHECKS.contains(&name) && !symbol.ends_with(".cold")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn upstream_version_includes_distribution_patch_level() {
        for (release, build, signature, expected) in [
            ("6.1.0-9-amd64", "#1 SMP Debian 6.1.27-1 (2023-05-08)", "", [6, 1, 27]),
            ("6.1.0-0.deb11.13-arm64", "#1 SMP Debian 6.1.55-1~bpo11+1", "", [6, 1, 55]),
            ("6.2.0-39-generic", "#40-Ubuntu", "Ubuntu 6.2.0-39.40-generic 6.2.16\n", [6, 2, 16]),
            ("6.1.25-37.47.amzn2023.x86_64", "#1 SMP", "", [6, 1, 25]),
            ("5.14.0-427.13.1.el9_4.x86_64", "#1 SMP", "", [5, 14, 0]),
            ("6.1.0-custom", "#1 SMP Debian 12.2.0", "", [6, 1, 0]),
        ] {
            assert_eq!(parse_upstream_version(release, build, signature), expected, "{release}");
        }
    }

    #[test]
    fn last_boot_parameter_decides_hardening() {
        for (parameters, expected) in [
            ("quiet hardened_usercopy=off", true),
            ("hardened_usercopy=N ro", true),
            ("hardened_usercopy=off hardened_usercopy=on", false),
            ("ro -- hardened_usercopy=off", false),
            ("quiet", false),
        ] {
            assert_eq!(is_hardening_disabled(parameters), expected, "{parameters}");
        }
    }
}
