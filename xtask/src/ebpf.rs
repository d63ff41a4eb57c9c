//! The BPF object is committed, so that building vmprof takes only stable Rust.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, SectionKind};
use vmprof_tests::output_of;

use crate::setup;
use crate::shell::{cargo, command, run, target_directory, workspace};

/// The object's bytes depend on all three, and the linker's LLVM must be the compiler's.
const RUST: &str = "1.95.0";
const LINKER: &str = "0.13.0";
const LLVM: u32 = 22;

fn committed() -> PathBuf {
    workspace().join("vmprof-user/sampler.bpf.o")
}

pub fn update() -> Result<()> {
    fs::write(committed(), Toolchain::install()?.build()?)?;
    Ok(())
}

pub fn check() -> Result<()> {
    let toolchain = Toolchain::install()?;
    run(&mut toolchain.cargo("fmt --check")?)?;
    run(&mut toolchain.cargo("clippy --locked --release -- -D warnings")?)?;
    ensure!(
        loaded_sections(&toolchain.build()?)? == loaded_sections(&fs::read(committed())?)?,
        "vmprof-user/sampler.bpf.o does not match its source; run `cargo xtask build-ebpf` and commit it"
    );
    Ok(())
}

/// Symbol names are left out: they hash the path of the checkout.
fn loaded_sections(object: &[u8]) -> Result<Vec<(String, Vec<u8>)>> {
    let object = ElfFile64::<LittleEndian>::parse(object)?;
    let loaded = object.sections().filter(|section| section.kind() != SectionKind::Metadata);
    loaded.map(|section| Ok((section.name()?.to_owned(), section.data()?.to_vec()))).collect()
}

struct Toolchain {
    /// `None` if the current toolchain is the right release.
    rustup_name: Option<&'static str>,
    linker: PathBuf,
}

impl Toolchain {
    fn install() -> Result<Self> {
        let is_current = output_of(&mut command("rustc --version"))?.contains(&format!(" {RUST} "));
        let sysroot = output_of(&mut command("rustc --print sysroot"))?;
        if !is_current {
            run(&mut command(&format!(
                "rustup toolchain install {RUST} --profile minimal --component rust-src,clippy,rustfmt"
            )))?;
        } else if !Path::new(sysroot.trim()).join("lib/rustlib/src").exists() {
            run(&mut command("rustup component add rust-src"))?;
        }

        let root = target_directory()?.join(format!("bpf-linker-{LINKER}"));
        let linker = root.join("bin/bpf-linker");
        if !linker.exists() {
            setup::packages(&[&format!("llvm-{LLVM}-dev"), &format!("libpolly-{LLVM}-dev")])?;
            let path = format!("/usr/lib/llvm-{LLVM}/bin:{}", std::env::var("PATH")?);
            let mut install = cargo(&format!(
                "install bpf-linker@{LINKER} --locked --debug --no-default-features --features llvm-{LLVM} --root"
            ));
            run(install.arg(&root).env("PATH", path))?;
        }
        Ok(Self { rustup_name: (!is_current).then_some(RUST), linker })
    }

    fn cargo(&self, words: &str) -> Result<Command> {
        let mut cargo = cargo(words);
        cargo
            .current_dir(workspace().join("vmprof-ebpf"))
            .envs(self.rustup_name.map(|name| ("RUSTUP_TOOLCHAIN", name)))
            // The BPF target has no prebuilt `core`, and building one is an unstable feature.
            .env("RUSTC_BOOTSTRAP", "1")
            .env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", &self.linker)
            .env("CARGO_TARGET_DIR", target_directory()?.join("ebpf"))
            .env_remove("RUSTFLAGS");
        Ok(cargo)
    }

    fn build(&self) -> Result<Vec<u8>> {
        run(&mut self.cargo("build --locked --release")?)?;
        fs::read(target_directory()?.join("ebpf/bpfel-unknown-none/release/sampler"))
            .context("no object was built")
    }
}
