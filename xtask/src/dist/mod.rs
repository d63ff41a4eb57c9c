//! The Debian package and the tarball.

mod licences;
mod machine;
mod trial;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;
pub use trial::test;
use vmprof_tests::output_of;

use crate::setup;
use crate::shell::{command, run, target_directory, workspace};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const DESCRIPTION: &str = "\
eBPF profiler for language VMs
 vmprof attaches to a VM that is already running, and says where its time goes:
 native functions, JIT methods, stubs, and bytecode ranges inside a method.";

pub struct Packages {
    deb: PathBuf,
    tarball: PathBuf,
}

pub fn build() -> Result<Packages> {
    setup::packages(&["dpkg-dev"])?;
    let (vmprof, directory) = (crate::build_vmprof("release")?, target_directory()?.join("dist"));
    fs::create_dir_all(&directory)?;
    let packages =
        Packages { deb: deb(&vmprof, &directory)?, tarball: tarball(&vmprof, &directory)? };
    println!("{}\n{}", packages.deb.display(), packages.tarball.display());
    Ok(packages)
}

fn deb(vmprof: &Path, directory: &Path) -> Result<PathBuf> {
    let stage = TempDir::new()?;
    let root = stage.path().join("root");
    lay_out(vmprof, &root.join("usr"), "zsh/vendor-completions")?;
    let architecture = output_of(&mut command("dpkg --print-architecture"))?;
    let size = output_of(command("du --summarize --block-size=1K --apparent-size").arg(&root))?;
    // It only works in what looks like a source package.
    write(&stage.path().join("debian/control"), "")?;
    let libraries = output_of(command("dpkg-shlibdeps -O").arg(vmprof).current_dir(&stage))?;
    let fields = [
        ("Package", "vmprof"),
        ("Version", VERSION),
        ("Architecture", architecture.trim()),
        ("Maintainer", &maintainer()),
        ("Installed-Size", size.split('\t').next().unwrap_or_default()),
        ("Depends", libraries.trim().strip_prefix("shlibs:Depends=").context("no libraries")?),
        ("Suggests", "ca-certificates, libc6-dbg"),
        ("Section", "devel"),
        ("Priority", "optional"),
        ("Description", DESCRIPTION),
    ];
    let control = fields.map(|(name, value)| format!("{name}: {value}\n")).concat();
    write(&root.join("DEBIAN/control"), &control)?;
    set_modes(&root)?;
    let deb = directory.join(format!("vmprof_{VERSION}_{}.deb", architecture.trim()));
    output_of(command("dpkg-deb --root-owner-group --build").arg(&root).arg(&deb))?;
    Ok(deb)
}

/// Whoever builds the package, by the variables that Debian's tools read.
fn maintainer() -> String {
    let name = std::env::var("DEBFULLNAME").unwrap_or_else(|_| "The vmprof authors".to_owned());
    std::env::var("DEBEMAIL").map_or_else(|_| name.clone(), |email| format!("{name} <{email}>"))
}

fn tarball(vmprof: &Path, directory: &Path) -> Result<PathBuf> {
    let stage = TempDir::new()?;
    let name = format!("vmprof-{VERSION}-{}-linux", std::env::consts::ARCH);
    lay_out(vmprof, &stage.path().join(&name), "zsh/site-functions")?;
    set_modes(&stage.path().join(&name))?;
    let tarball = directory.join(format!("{name}.tar.gz"));
    let mut tar = command("tar --create --gzip --sort=name --owner=root:0 --group=root:0 --file");
    run(tar.arg(&tarball).arg(name).current_dir(&stage))?;
    Ok(tarball)
}

/// All that is installed, under a prefix such as `/usr`.
fn lay_out(vmprof: &Path, prefix: &Path, zsh_directory: &str) -> Result<()> {
    let (share, docs) = (prefix.join("share"), prefix.join("share/doc/vmprof"));
    let generated = [
        ("man", "man/man1/vmprof.1"),
        ("completions bash", "bash-completion/completions/vmprof"),
        ("completions fish", "fish/vendor_completions.d/vmprof.fish"),
        ("completions zsh", &format!("{zsh_directory}/_vmprof")),
    ];
    for (words, path) in generated {
        write(&share.join(path), &output_of(Command::new(vmprof).args(words.split(' ')))?)?;
    }
    run(command("gzip --best --no-name").arg(share.join(generated[0].1)))?;
    write(&docs.join("copyright"), &licences::notices()?)?;
    let copied = [
        (vmprof, prefix.join("bin/vmprof")),
        ("README.md".as_ref(), docs.join("README.md")),
        ("LICENSE".as_ref(), docs.join("LICENSE")),
        ("docs".as_ref(), docs.join("docs")),
        ("packaging".as_ref(), docs.join("examples")),
    ];
    fs::create_dir(prefix.join("bin"))?;
    for (from, to) in copied.iter().filter(|(from, _)| workspace().join(from).exists()) {
        run(command("cp --recursive").arg(workspace().join(from)).arg(to))?;
    }
    Ok(())
}

/// Whatever the builder's umask is.
fn set_modes(directory: &Path) -> Result<()> {
    run(command("chmod --recursive u=rwX,go=rX").arg(directory))
}

fn write(path: &Path, text: &str) -> Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}
