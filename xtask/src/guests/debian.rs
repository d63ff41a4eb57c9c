//! A guest's kernel and files, from the packages of the host's Debian release.
//!
//! apt keeps a state of its own for each guest, so the host's is not touched.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use vmprof_tests::output_of;

use super::Guest;
use crate::shell::{command, exists, run, target_directory};

const BASE_PACKAGES: [&str; 4] = ["busybox-static", "libc6-dbg", "libgcc-s1", "util-linux"];
/// The guest keeps all its files in memory.
const UNUSED: [&str; 4] = ["usr/share/doc", "usr/share/fonts", "usr/share/locale", "usr/share/man"];

pub struct System {
    pub kernel: PathBuf,
    pub root: PathBuf,
}

impl System {
    pub fn install(guest: &Guest) -> Result<Self> {
        let packages = [&BASE_PACKAGES, guest.vms].concat();
        let directory = target_directory()?.join("guests").join(guest.name);
        let system = Self { kernel: directory.join("vmlinuz"), root: directory.join("root") };
        let (list, requested) = (directory.join("packages"), packages.join("\n"));
        if fs::read_to_string(&list).is_ok_and(|text| text == requested) {
            return Ok(system);
        }
        ensure!(exists("apt-get"), "the guests are made from Debian's packages, which takes apt");
        eprintln!("Downloading Debian's kernel and {} for {}", packages.join(" "), guest.name);
        if directory.exists() {
            fs::remove_dir_all(&directory)?;
        }
        fs::create_dir_all(&system.root)?;
        let apt = Apt::new(guest.architecture, &directory)?;
        fs::copy(apt.kernel()?, &system.kernel)?;
        run(apt.get("install --download-only --yes --no-install-recommends").args(packages))?;
        unpack_all(&apt.state.path().join("archives"), &system.root)?;
        for unused in UNUSED.map(|text| system.root.join(text)).iter().filter(|path| path.exists())
        {
            fs::remove_dir_all(unused)?;
        }
        fs::write(list, requested)?;
        Ok(system)
    }
}

struct Apt {
    architecture: &'static str,
    state: TempDir,
}

impl Apt {
    fn new(architecture: &'static str, parent: &Path) -> Result<Self> {
        let apt = Self { architecture, state: TempDir::new_in(parent)? };
        for directory in ["lists/partial", "archives/partial", "kernel"] {
            fs::create_dir_all(apt.state.path().join(directory))?;
        }
        fs::write(apt.state.path().join("status"), "")?;
        // One unreachable repository fails the update, though the others may have all that is needed.
        if let Err(error) = run(&mut apt.get("update")) {
            eprintln!("{error}");
        }
        Ok(apt)
    }

    fn tool(&self, line: &str) -> Command {
        let (mut tool, state) = (command(line), self.state.path().display());
        for option in [
            format!("Dir::State={state}"),
            format!("Dir::State::status={state}/status"),
            format!("Dir::Cache={state}"),
            format!("APT::Architecture={}", self.architecture),
            format!("APT::Architectures={}", self.architecture),
        ] {
            tool.args(["-o", &option]);
        }
        tool
    }

    fn get(&self, words: &str) -> Command {
        self.tool(&format!("apt-get -qq {words}"))
    }

    /// Without the tools that its package depends on.
    fn kernel(&self) -> Result<PathBuf> {
        let newest = format!("apt-cache depends linux-image-{}", self.architecture);
        let dependencies = output_of(&mut self.tool(&newest))?;
        let mut lines = dependencies.lines();
        let release = lines.find_map(|line| line.trim().strip_prefix("Depends: linux-image-"));
        let release = release.context("apt knows no Debian kernel")?;
        let directory = self.state.path().join("kernel");
        run(self.get(&format!("download linux-image-{release}")).current_dir(&directory))?;
        unpack_all(&directory, &directory)?;
        Ok(directory.join(format!("boot/vmlinuz-{release}")))
    }
}

fn unpack_all(archives: &Path, root: &Path) -> Result<()> {
    for entry in fs::read_dir(archives)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "deb") {
            run(command("dpkg-deb --extract").arg(path).arg(root))?;
        }
    }
    Ok(())
}
