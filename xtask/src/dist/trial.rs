//! Installs vmprof in each way that `docs/install.md` gives, and profiles a JVM with it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::process::{getgid, getuid};
use tempfile::TempDir;
use vmprof_tests::{Jdk, Workload, output_of};

use super::machine::Machine;
use crate::setup;
use crate::shell::{command, forget_own_package, run, target_directory, workspace};

pub fn test() -> Result<()> {
    setup::packages(&["git", "util-linux"])?;
    let (packages, scratch) = (super::build()?, TempDir::new()?);
    let jdk = Jdk::at(&setup::system_jdk()?)?;
    // Out of the target directory, which will be hidden.
    let download = |path: &Path| -> Result<PathBuf> {
        let copy = scratch.path().join(path.file_name().unwrap_or_default());
        Ok(fs::copy(path, &copy).map(|_| copy)?)
    };
    try_deb(&download(&packages.deb)?, &jdk).context("with the Debian package")?;
    try_tarball(&download(&packages.tarball)?, &jdk).context("with the tarball")?;
    try_cargo(scratch.path(), &jdk).context("with `cargo install`")
}

fn try_deb(deb: &Path, jdk: &Jdk) -> Result<()> {
    let is_on_host = || fs::read("/usr/bin/vmprof").ok();
    let (before, machine) = (is_on_host(), Machine::new()?);
    ["/etc", "/usr", "/var"].into_iter().try_for_each(|text| machine.overlay(text))?;
    machine.hide_development()?;
    output_of(machine.command("dpkg --no-triggers --install").arg(deb))?;
    ensure!(is_on_host() == before, "it was installed outside the namespace");
    check_files(&machine, "/usr", "vendor-completions")?;
    profile(&machine, "/usr".as_ref(), jdk)?;
    output_of(&mut machine.command("dpkg --no-triggers --remove vmprof"))?;
    ensure!(!machine.has("/usr/share/doc/vmprof"), "removing it leaves files behind");
    Ok(())
}

fn try_tarball(tarball: &Path, jdk: &Jdk) -> Result<()> {
    let machine = Machine::new()?;
    machine.overlay("/usr/local")?;
    machine.hide_development()?;
    let mut tar = machine.command("tar -C /usr/local --strip-components=1 --no-overwrite-dir -xzf");
    run(tar.arg(tarball))?;
    check_files(&machine, "/usr/local", "site-functions")?;
    profile(&machine, "/usr/local".as_ref(), jdk)
}

/// From the last commit, as a user who clones the repository gets it.
fn try_cargo(scratch: &Path, jdk: &Jdk) -> Result<()> {
    let [repository, target, root] =
        ["vmprof.git", "target", "root"].map(|text| scratch.join(text));
    run(command("git clone --quiet --bare").arg(workspace()).arg(&repository))?;
    let machine = Machine::new()?;
    // The dependencies are built already.
    fs::create_dir_all(target.join("release"))?;
    machine.bind(&target_directory()?.join("release"), &target.join("release"))?;
    // Or Cargo would keep a clone from each run.
    let usual_home = || Some(std::env::home_dir()?.join(".cargo"));
    let home = std::env::var_os("CARGO_HOME").map(PathBuf::from).or_else(usual_home);
    let clones = home.context("cannot find Cargo's home; set CARGO_HOME")?.join("git");
    fs::create_dir_all(&clones)?;
    machine.empty(&clones)?;
    machine.hide_development()?;

    let (user, group) = (getuid().as_raw(), getgid().as_raw());
    let mut install = machine.command(&format!("--setuid={user} --setgid={group} env"));
    let kept = ["HOME", "CARGO_HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN"].into_iter();
    install
        .arg("--unset=RUSTC_BOOTSTRAP")
        .args(kept.filter_map(|name| Some(format!("{name}={}", std::env::var(name).ok()?))))
        .args(["cargo", "install", "--locked", "--git"])
        .args([&format!("file://{}", repository.display()), "vmprof"])
        .args(["--root".as_ref(), &*root, "--target-dir".as_ref(), &target]);
    forget_own_package(&mut install);
    run(&mut install)?;
    profile(&machine, &root, jdk)
}

fn check_files(machine: &Machine, prefix: &str, zsh_directory: &str) -> Result<()> {
    let mut files = vec![
        "man/man1/vmprof.1.gz".to_owned(),
        "bash-completion/completions/vmprof".to_owned(),
        "fish/vendor_completions.d/vmprof.fish".to_owned(),
        format!("zsh/{zsh_directory}/_vmprof"),
    ];
    let examples = fs::read_dir(workspace().join("packaging")).into_iter().flatten().flatten();
    let examples = examples.map(|entry| format!("examples/{}", entry.file_name().display()));
    let docs = ["copyright", "README.md", "docs/install.md"].map(str::to_owned);
    files.extend(examples.chain(docs).map(|name| format!("doc/vmprof/{name}")));
    for file in files {
        ensure!(machine.has(format!("{prefix}/share/{file}")), "{prefix}/share/{file} is missing");
    }
    Ok(())
}

fn profile(machine: &Machine, prefix: &Path, jdk: &Jdk) -> Result<()> {
    let (workload, vmprof) = (Workload::start(&mut jdk.java("Shop"))?, prefix.join("bin/vmprof"));
    let words = format!("--pid {} -d 2s --format folded", workload.pid());
    let folded = output_of(machine.command("").arg(&vmprof).args(words.split(' ')))?;
    let samples_in = |method| -> u64 {
        let stacks = folded.lines().filter(|line| line.contains(method));
        stacks.filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum()
    };
    let (total, main, callee) = (samples_in(""), samples_in("Shop.main"), samples_in("Shop.total"));
    let result = format!("{}: {total} samples, {main} under Shop.main", vmprof.display());
    ensure!(main >= 100 && callee > 0, "{result}, and {callee} under Shop.total");
    eprintln!("{result}");
    Ok(())
}
