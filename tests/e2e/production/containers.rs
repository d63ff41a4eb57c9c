//! Targets, and vmprof itself, in namespaces and on layered file systems.

use std::fs;

use super::{as_nobody, report_on, script, stage};
use crate::hotspot::jdks;
use crate::support::{assert_refused, compile, run};

#[test]
fn from_inside_one_container_it_names_jvms_that_are_each_number_one_of_another() {
    let (stage, jdk) = (stage(), jdks().next().unwrap());
    let (home, classes) = (jdk.home.display(), jdk.classes.path().display());
    run(&mut script(
        &stage,
        &format!(
            r#"contain() {{
                sleep 60 | unshare --pid --fork --mount-proc sh -c '
                    mount --bind {classes} /mnt; mount --bind {home} /srv; mount -t tmpfs tmpfs /tmp; cd /
                    exec /srv/bin/java -cp /mnt $0' $1 > $1.log &
                until grep -qs ready $1.log; do sleep 0.05; done
            }}
            contain Steady
            contain Shop
            vmprof record --name '^\S+/java ' -d 2s -o capture"#
        ),
    ));
    for (class, method, other) in
        [("Steady", "Steady.parse", "Shop."), ("Shop", "Shop.total", "Steady.")]
    {
        let report = report_on(&stage.path("capture"), &format!("--process {class}"));
        assert!(
            report.symbol(method).total > 50 && report.percent_symbolized() > 99.0,
            "{:?}",
            report.samples
        );
        assert!(!report.symbols.iter().any(|symbol| symbol.name.starts_with(other)));
        assert!(report.capture.processes[0].pid > 1 && report.threads[0].name == "main");
    }
}

#[test]
fn code_from_overlayfs_keeps_its_names_when_it_is_replaced() {
    let stage = stage();
    compile("c/native.c", "-Dspin=impostor", &stage.path("successor"));
    let least = as_nobody("bpf perfmon sys_ptrace");
    run(&mut script(
        &stage,
        &format!(
            r#"mkdir lower layers merged
            mount -t tmpfs tmpfs layers
            mkdir layers/upper layers/work
            cp native lower
            mount -t overlay overlay -o lowerdir=lower,upperdir=layers/upper,workdir=layers/work merged
            env SECONDS=30 merged/native busy >/dev/null &
            sleep 0.1
            {least} vmprof record --pid $! -d 300ms -o before
            rm merged/native
            cp successor merged/native
            vmprof record --pid $! -d 300ms -o after
            {least} vmprof record --pid $! -d 300ms -o after-with-less"#
        ),
    ));
    for name in ["before", "after", "after-with-less"] {
        let report = report_on(&stage.path(name), "");
        assert!(report.percent(report.symbol("spin").total) > 95.0, "{name}");
    }
}

#[test]
fn a_deleted_library_is_named_or_the_report_says_what_that_takes() {
    let stage = stage();
    let libc = run(std::process::Command::new("cc").arg("-print-file-name=libc.so.6"));
    fs::copy(libc.trim(), stage.path("libc.so.6")).unwrap();
    let least = "bpf perfmon sys_ptrace";
    let (less, enough) =
        (as_nobody(least), as_nobody(&format!("{least} dac_read_search checkpoint_restore")));
    run(&mut script(
        &stage,
        &format!(
            r#"env SECONDS=30 LD_LIBRARY_PATH=$PWD native allocate >/dev/null &
            sleep 0.1
            rm libc.so.6
            {less} vmprof record --pid $! -d 300ms -o less
            {enough} vmprof record --pid $! -d 300ms -o enough"#
        ),
    ));
    let (less, enough) = (report_on(&stage.path("less"), ""), report_on(&stage.path("enough"), ""));
    assert!(enough.percent(enough.symbol("malloc").total) > 10.0 && enough.notes.is_empty());
    assert!(
        less.notes[0].contains("libc.so.6 cannot be opened")
            && less.notes[0].contains("CAP_CHECKPOINT_RESTORE")
    );
}

#[test]
fn the_proc_of_another_namespace_is_refused() {
    let stage = stage();
    let mut command = script(&stage, "unshare --pid --fork vmprof --pid 1 -d 1s");
    assert_refused(&mut command, "another PID namespace", "mount -t proc");
}
