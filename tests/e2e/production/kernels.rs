//! Kernel versions, configurations and namespaces, imitated with bind mounts over `/proc`.

use std::fs;
use std::process::Command;

use super::{report_on, script, stage};
use crate::support::{Native, assert_near, assert_refused, run};

const AFFECTED_RELEASES: [&str; 5] = ["5.19.17", "6.0.0-6-amd64", "6.1.35", "6.2.16", "6.3.9"];
const RHEL_9: &str = "5.14.0-427.13.1.el9_4.x86_64";

/// The running kernel's symbols, as a process without `CAP_SYSLOG` sees them.
const HIDDEN_SYMBOLS: &str = "0 T find_vmap_area\n0 T __check_object_size\n";
const UNHARDENED_SYMBOLS: &str = "0 T find_vmap_area\n";

/// Returns a script that runs `command` with the given contents for files under `/proc`.
fn override_proc(directory: &Native, files: &[(&str, &str)], command: &str) -> Command {
    let mut mounts = String::new();
    for (index, (path, content)) in files.iter().enumerate() {
        fs::write(directory.path(&format!("proc-{index}")), content).unwrap();
        mounts += &format!("mount --bind proc-{index} /proc/{path}\n");
    }
    script(directory, &(mounts + command))
}

/// Returns the running kernel's symbols, renamed so that an unconditional call of `vfs_read` from
/// `ksys_read` stands for the unfixed usercopy check.
fn create_unfixed_symbols() -> String {
    let symbols = fs::read_to_string("/proc/kallsyms").unwrap();
    symbols
        .replace(" find_vmap_area\n", " unused\n")
        .replace(" vfs_read\n", " find_vmap_area\n")
        .replace(" ksys_read\n", " check_heap_object\n")
}

#[test]
fn kernel_that_can_deadlock_is_refused_unless_check_is_skipped() {
    let (directory, unfixed_symbols) = (stage(), create_unfixed_symbols());
    let unverifiable = AFFECTED_RELEASES.map(|release| (release, HIDDEN_SYMBOLS, "CAP_SYSLOG"));
    let unfixed = ["6.2.16", RHEL_9].map(|release| (release, &*unfixed_symbols, "lacks the fix"));
    for (release, symbols, cause) in unverifiable.into_iter().chain(unfixed) {
        let files = [("sys/kernel/osrelease", release), ("kallsyms", symbols)];
        let mut capture = override_proc(&directory, &files, "vmprof -- true");
        assert_refused(&mut capture, cause, "--skip-kernel-check");
    }
    let files = [("sys/kernel/osrelease", "6.2.16"), ("kallsyms", HIDDEN_SYMBOLS)];
    let doctor = override_proc(&directory, &files, "vmprof doctor").output().unwrap();
    assert_eq!(doctor.status.code(), Some(1));
    assert!(doctor.stdout.starts_with(b"FAILED   kernel        sampling can deadlock"));
    let skipped = "vmprof doctor --skip-kernel-check; vmprof --skip-kernel-check -- true";
    assert!(run(&mut override_proc(&directory, &files, skipped)).contains("Samples"));
}

#[test]
fn fixed_unhardened_and_vendor_kernels_are_accepted() {
    let directory = stage();
    let (affected, hidden) = (("sys/kernel/osrelease", "6.2.16"), ("kallsyms", HIDDEN_SYMBOLS));
    let debian_version = ("sys/kernel/version", "#1 SMP Debian 6.1.38-1 (2023-07-14)");
    for files in [
        &[affected][..],
        &[affected, ("kallsyms", UNHARDENED_SYMBOLS)],
        &[affected, hidden, ("cmdline", "ro hardened_usercopy=off")],
        &[("sys/kernel/osrelease", "6.1.0-10-amd64"), debian_version, hidden],
        &[("sys/kernel/osrelease", "6.3.10"), hidden],
        &[("sys/kernel/osrelease", RHEL_9)],
        &[("sys/kernel/osrelease", RHEL_9), hidden],
    ] {
        let report = run(&mut override_proc(&directory, files, "vmprof -- true"));
        assert!(report.contains("Samples"), "{files:?}");
    }
}

#[test]
fn capture_in_time_namespace_has_all_samples() {
    let directory = stage();
    for offset in [-5, 100_000] {
        let command = format!(
            "SECONDS=0.5 unshare --time --fork --monotonic={offset} vmprof record -o capture -- native busy"
        );
        run(&mut script(&directory, &command));
        let report = report_on(&directory.path("capture"), "");
        assert_near("rate", report.capture.achieved_rate, 997.0, 50.0);
        let profile = vmprof::profile::file::open(&directory.path("capture")).unwrap();
        let last_micros = profile.samples.last().unwrap().micros as f64;
        assert_near("last sample", last_micros, profile.progress.micros as f64, 50_000.0);
    }
}

#[test]
fn existing_children_are_found_without_proc_children() {
    let directory = stage();
    run(&mut script(
        &directory,
        r#"(busy 9 & touch started; wait) &
        parent=$!
        await started
        mkdir empty; mount --bind empty /proc/$parent/task/$parent
        vmprof record --pid $parent -d 500ms -o capture"#,
    ));
    assert!(report_on(&directory.path("capture"), "").symbol("mix").own > 200);
}
