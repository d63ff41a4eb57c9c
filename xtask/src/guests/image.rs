//! A guest's initial RAM disk: Debian's files, vmprof, the tests and their workloads.
//!
//! Compilers are too slow in an emulator, so the workloads are built here.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result};
use tempfile::{NamedTempFile, TempDir};
use vmprof_tests::{output_of, source};

use super::Guest;
use super::debian::System;
use crate::setup;
use crate::shell::{cargo, command, run, target_directory};

const C_FLAGS: &str = "-O2 -g -fomit-frame-pointer -pthread -Wall -Wextra -Werror";
/// Each build is named by its source and its flags, with nothing between them.
const C_BUILDS: [(&str, &str); 4] = [
    ("c/blank_jit.c", ""),
    ("c/native.c", ""),
    ("c/native.c", "-static"),
    ("c/native.c", "-fno-asynchronous-unwind-tables -fno-unwind-tables"),
];
const ARM64_C_BUILDS: [(&str, &str); 2] = [
    ("c/native.c", "-mbranch-protection=standard"),
    (
        "c/native.c",
        "-mbranch-protection=standard -fno-asynchronous-unwind-tables -fno-unwind-tables",
    ),
];

pub fn build(guest: &Guest, system: &System) -> Result<NamedTempFile> {
    let parent = target_directory()?.join("guests");
    let own = TempDir::new_in(&parent)?;
    let root = own.path();
    for directory in ["bin", "dev", "etc", "proc", "sys", "tmp", "var/tmp", "workloads"] {
        fs::create_dir_all(root.join(directory))?;
    }
    install_compiler(guest)?;
    add_programs(guest, &root.join("bin"))?;
    add_workloads(guest, &root.join("workloads"))?;
    // Tests read their workloads' sources where those were at compile time.
    let sources = root.join(source("c").strip_prefix("/")?.parent().context("no parent")?);
    fs::create_dir_all(sources.parent().context("no parent")?)?;
    symlink("/workloads", sources)?;
    symlink("busybox", root.join("bin/init"))?;
    fs::write(root.join("etc/inittab"), inittab())?;

    let image = NamedTempFile::new_in(parent)?;
    // The kernel unpacks one archive after the other.
    append_archive(&system.root, image.as_file())?;
    append_archive(root, image.as_file())?;
    Ok(image)
}

/// The kernel passes `SELECTION` on from its command line.
fn inittab() -> String {
    let steps = [
        "mount -t proc proc /proc",
        "mount -t sysfs sysfs /sys",
        "mount -t devtmpfs devtmpfs /dev",
        "ln -s busybox /bin/sh",
        "uname -srvm",
        // On a terminal, vmprof would draw its progress.
        "env VMPROF=/bin/vmprof /bin/guests --test-threads=1 --nocapture $SELECTION 2>&1 | cat",
        "poweroff -f",
    ];
    steps.map(|step| format!("::sysinit:/bin/busybox {step}\n")).concat()
}

fn rust_target(guest: &Guest) -> String {
    format!("{}-unknown-linux-gnu", guest.cpu)
}

fn c_compiler(guest: &Guest) -> String {
    format!("{}-linux-gnu-gcc", guest.cpu)
}

fn install_compiler(guest: &Guest) -> Result<()> {
    if !guest.is_foreign() {
        return setup::test_tools();
    }
    let compiler = format!("gcc-{}-linux-gnu", guest.cpu.replace('_', "-"));
    setup::packages(&[&compiler, &format!("libc6-dev-{}-cross", guest.architecture)])?;
    let target = rust_target(guest);
    let library = output_of(command("rustc --print target-libdir --target").arg(&target))?;
    match Path::new(library.trim()).exists() {
        true => Ok(()),
        false => run(command("rustup target add").arg(target)),
    }
}

fn add_programs(guest: &Guest, directory: &Path) -> Result<()> {
    // The same packages as for the other tests, or their dependencies would be built again.
    let mut build = cargo("build --locked --workspace --exclude xtask --bin vmprof --test guests");
    if guest.is_foreign() {
        let target = rust_target(guest);
        let linker = format!("target.{target}.linker='{}'", c_compiler(guest));
        build.args(["--target", &target, "--config", &linker]);
    }
    build.arg("--message-format=json-render-diagnostics").stderr(Stdio::inherit());
    let messages = output_of(&mut build)?;
    for name in ["vmprof", "guests"] {
        let mut built = messages.split(r#""executable":""#).skip(1);
        let program = built.find_map(|rest| {
            let path = Path::new(rest.split('"').next()?);
            path.file_name()?.to_str()?.starts_with(name).then_some(path)
        });
        fs::copy(program.with_context(|| format!("{name} was not built"))?, directory.join(name))?;
    }
    Ok(())
}

fn add_workloads(guest: &Guest, directory: &Path) -> Result<()> {
    run(command("cp --recursive").arg(source(".")).arg(directory))?;
    let own = if guest.cpu == "aarch64" { &ARM64_C_BUILDS[..] } else { &[] };
    for (file, flags) in C_BUILDS.iter().chain(own) {
        let mut compile = command(&format!("{} {C_FLAGS}", c_compiler(guest)));
        compile.args(flags.split_whitespace()).arg(source(file));
        run(compile.arg("-o").arg(directory.join(format!("{file}{flags}.built"))))?;
    }
    if !guest.vms.is_empty() {
        let mut javac = std::process::Command::new(setup::system_jdk()?.join("bin/javac"));
        for entry in fs::read_dir(source("java"))? {
            javac.arg(entry?.path());
        }
        run(javac.args(["--release", "17", "-d"]).arg(directory.join("classes")))?;
    }
    Ok(())
}

fn append_archive(root: &Path, image: &File) -> Result<()> {
    let mut find =
        command("find . -mindepth 1").current_dir(root).stdout(Stdio::piped()).spawn()?;
    let mut cpio = command("cpio --create --quiet --format=newc --owner=0:0");
    cpio.current_dir(root).stdin(find.stdout.take().context("no output")?);
    run(cpio.stdout(image.try_clone()?))?;
    Ok(find.wait().map(drop)?)
}
