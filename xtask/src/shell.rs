//! Running other programs.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

pub fn workspace() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("")
}

/// Found from this program's own path, so that it follows Cargo's configuration.
pub fn target_directory() -> Result<PathBuf> {
    Ok(std::env::current_exe()?
        .ancestors()
        .nth(2)
        .context("xtask is not in a target directory")?
        .to_owned())
}

pub fn run(command: &mut Command) -> Result<()> {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let line = words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ");
    let status = command.status().with_context(|| format!("cannot run `{line}`"))?;
    ensure!(status.success(), "`{line}` ended with {status}");
    Ok(())
}

/// `line` is split at spaces.
pub fn command(line: &str) -> Command {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words);
    command
}

pub fn cargo(words: &str) -> Command {
    let mut cargo = command(&format!("cargo {words}"));
    forget_own_package(&mut cargo);
    cargo.current_dir(workspace());
    cargo
}

/// Build scripts watch these variables, and `cargo run` set them for xtask itself.
pub fn forget_own_package(command: &mut Command) {
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"]
            .iter()
            .any(|text| name.to_string_lossy().starts_with(text))
        {
            command.env_remove(name);
        }
    }
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// It keeps the caller's `PATH`, so that a command to be profiled is found as the caller would find it.
pub fn as_root(program: impl AsRef<OsStr>) -> Command {
    if is_root() {
        return Command::new(program);
    }
    let mut path = std::ffi::OsString::from("PATH=");
    path.extend([std::env::var_os("PATH").unwrap_or_default(), ":/usr/sbin:/sbin".into()]);
    let mut sudo = command("sudo --preserve-env=RUST_LOG env");
    sudo.arg(path).arg(program);
    sudo
}

pub fn exists(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|directory| directory.join(program).is_file())
}
