//! Boots Debian's kernel in QEMU for each CPU, and runs `tests/guests` there.

mod debian;
mod image;

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};

use self::debian::System;
use crate::setup;
use crate::shell::command;

/// A guest that hangs is ended after this long.
const MAX_SECONDS: u32 = 1200;

/// The guest's clock counts instructions. So a busy host does not skew it, and a timer can
/// interrupt any instruction, not only the first of a basic block.
const COUNTED: &str = "-smp 1 -icount shift=2,sleep=off";
/// With such a clock, QEMU 7.2 hangs when a second CPU starts.
const TWO_CPUS: &str = "-smp 2";

struct Guest {
    /// A filter may begin with it.
    name: &'static str,
    /// As Rust, gcc and QEMU spell it.
    cpu: &'static str,
    /// As Debian spells it.
    architecture: &'static str,
    emulator_package: &'static str,
    machine: &'static str,
    console: &'static str,
    /// The packages of the VMs that it profiles.
    vms: &'static [&'static str],
}

const GUESTS: [Guest; 2] = [
    Guest {
        name: "x86-64",
        cpu: "x86_64",
        architecture: "amd64",
        emulator_package: "qemu-system-x86",
        machine: "-machine q35 -cpu qemu64",
        console: "ttyS0",
        vms: &[],
    },
    Guest {
        name: "arm64",
        cpu: "aarch64",
        architecture: "arm64",
        emulator_package: "qemu-system-arm",
        // The architected cipher for pointer authentication, and SVE, are very slow to emulate.
        machine: "-machine virt -cpu max,pauth-impdef=on,sve=off",
        console: "ttyAMA0",
        vms: &["openjdk-17-jre-headless", "nodejs"],
    },
];

/// `filter` is part of a test's name, a guest's name, or both, as in `arm64::hotspot`.
pub fn test(filter: Option<String>) -> Result<()> {
    let filter = filter.unwrap_or_default();
    let (first, rest) = filter.split_once("::").unwrap_or((&filter, ""));
    match GUESTS.iter().find(|guest| guest.name == first) {
        Some(guest) => guest.test(rest),
        None => GUESTS.iter().try_for_each(|guest| guest.test(&filter)),
    }
}

impl Guest {
    fn is_foreign(&self) -> bool {
        self.cpu != std::env::consts::ARCH
    }

    fn test(&self, filter: &str) -> Result<()> {
        setup::packages(&["cpio", self.emulator_package])?;
        let system = System::install(self)?;
        let image = image::build(self, &system)?;
        let is_hotplug = filter.starts_with("hotplug");
        if !is_hotplug {
            let skip = if self.vms.is_empty() { "--skip vms::" } else { "" };
            self.boot(
                &system,
                image.path(),
                COUNTED,
                &format!("--skip hotplug:: {skip} {filter}"),
            )?;
        }
        if is_hotplug || filter.is_empty() {
            self.boot(
                &system,
                image.path(),
                TWO_CPUS,
                if is_hotplug { filter } else { "hotplug::" },
            )?;
        }
        Ok(())
    }

    /// `selection` are arguments for the test program.
    fn boot(&self, system: &System, image: &Path, cpus: &str, selection: &str) -> Result<()> {
        eprintln!("Booting the {} guest with {cpus}", self.name);
        let mut qemu = command(&format!(
            "timeout --foreground {MAX_SECONDS} qemu-system-{} {} -accel tcg {cpus} -m 3G \
             -nic none -display none -serial stdio -no-reboot",
            self.cpu, self.machine
        ));
        let options =
            "rdinit=/bin/init quiet panic=-1 no_timer_check cryptomgr.notests vmprof.guest";
        qemu.arg("-append");
        qemu.arg(format!("console={} {options} SELECTION=\"{selection}\"", self.console));
        qemu.arg("-kernel").arg(&system.kernel).arg("-initrd").arg(image);

        let mut qemu = qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
        let mut has_passed = false;
        for line in BufReader::new(qemu.stdout.take().context("no console")?).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
            has_passed |= line.starts_with("test result: ok.");
            println!("{line}");
        }
        let status = qemu.wait()?;
        ensure!(status.success(), "the {} guest ended with {status}", self.name);
        ensure!(has_passed, "the tests failed in the {} guest", self.name);
        Ok(())
    }
}
