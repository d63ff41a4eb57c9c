//! This machine as a user's would be, in a mount namespace that ends with the value.

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use vmprof_tests::output_of;

use crate::shell::{as_root, command, run, target_directory, workspace};

/// The start of the name of anything that only the build of the sampler may need.
const SAMPLER_TOOLS: [&str; 6] = ["bpf-linker", "clang", "libclang", "libLLVM", "llvm-", "nightly"];

pub struct Machine {
    /// Holds the namespace until its input is closed.
    holder: Child,
    pid: String,
    layers: TempDir,
}

impl Machine {
    pub fn new() -> Result<Self> {
        let mut unshare = as_root("unshare");
        unshare.args(["--mount", "--propagation=private", "sh", "-c", "echo $$; exec cat"]);
        let mut holder = unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let pid = BufReader::new(holder.stdout.take().context("no output")?).lines().next();
        let pid = pid.context("cannot make a mount namespace; run this where root may")??;
        let machine = Self { holder, pid, layers: TempDir::new()? };
        machine.empty(machine.layers.path())?;
        Ok(machine)
    }

    /// Runs as root. `line` is split at spaces.
    pub fn command(&self, line: &str) -> Command {
        let mut nsenter = as_root("nsenter");
        nsenter.args(["--mount", "--target", &self.pid]).args(line.split_whitespace());
        nsenter
    }

    pub fn has(&self, path: impl AsRef<OsStr>) -> bool {
        run(self.command("test -s").arg(path)).is_ok()
    }

    /// From here on, changes to the directory are seen in this namespace alone.
    pub fn overlay(&self, directory: &str) -> Result<()> {
        let layer = format!("{}{directory}", self.layers.path().display());
        let [upper, work] = ["upper", "work"].map(|name| format!("{layer}/{name}"));
        run(self.command("mkdir --parents").args([&upper, &work]))?;
        let options = format!("lowerdir={directory},upperdir={upper},workdir={work}");
        run(self.command("mount --types overlay overlay --options").args([&options, directory]))
    }

    pub fn bind(&self, from: &Path, to: &Path) -> Result<()> {
        run(self.command("mount --bind").args([from, to]))
    }

    pub fn empty(&self, directory: &Path) -> Result<()> {
        run(self.command("mount --types tmpfs tmpfs").arg(directory))
    }

    /// The checkout, LLVM, bpf-linker, nightly Rust and the standard library's source.
    pub fn hide_development(&self) -> Result<()> {
        let sysroot = PathBuf::from(output_of(&mut command("rustc --print sysroot"))?.trim());
        let libraries = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
        let mut places =
            Vec::from_iter(std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()));
        places.extend(["/usr/lib".into(), libraries.into(), sysroot.with_file_name("")]);
        let entries = places.iter().flat_map(fs::read_dir).flatten().flatten();
        let tools = entries.filter(|entry| {
            let name = entry.file_name();
            // A link leads nowhere once its target is hidden.
            SAMPLER_TOOLS.iter().any(|tool| name.to_string_lossy().starts_with(tool))
                && !entry.path().is_symlink()
        });
        let others = [sysroot.join("lib/rustlib/src"), target_directory()?, workspace()];
        for path in tools.map(|entry| entry.path()).chain(others).filter(|path| path.exists()) {
            match path.is_dir() {
                true => self.empty(&path)?,
                false => self.bind("/dev/null".as_ref(), &path)?,
            }
        }
        for tool in ["bpf-linker", "clang", "llvm-config"] {
            let is_hidden = output_of(self.command(tool).arg("--version")).is_err();
            ensure!(is_hidden, "{tool} cannot be hidden; take it off the PATH");
        }
        ensure!(!self.has(workspace().join("Cargo.toml")), "the checkout cannot be hidden");
        Ok(())
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.holder.wait();
    }
}
