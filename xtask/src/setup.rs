//! Installs what the tasks need, if it is missing. System packages are Debian's.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use vmprof_tests::{java_property, output_of, release_of};

use crate::shell::{as_root, command, exists, run, target_directory};

pub fn packages(names: &[&str]) -> Result<()> {
    let is_installed = |name: &&str| {
        output_of(command("dpkg-query --show --showformat=${db:Status-Status}").arg(name))
            .is_ok_and(|text| text == "installed")
    };
    let missing: Vec<_> = names.iter().filter(|name| !is_installed(name)).copied().collect();
    if missing.is_empty() {
        return Ok(());
    }
    if !exists("apt-get") {
        eprintln!(
            "This is not Debian, so it is assumed that the equivalents of these are installed: {}",
            missing.join(" ")
        );
        return Ok(());
    }
    eprintln!("Installing {}", missing.join(" "));
    let apt = |words: &str| {
        let mut apt = as_root("env");
        apt.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"])
            .args(words.split(' '))
            .stdout(std::io::stderr());
        apt
    };
    // One unreachable repository fails the update, though the others may have all that is needed.
    if let Err(error) = run(&mut apt("update")) {
        eprintln!("{error}");
    }
    run(apt("install --yes --no-install-recommends").args(missing))
}

pub fn test_tools() -> Result<()> {
    // Without its debug symbols, the C library's inner functions have no names.
    packages(&["binutils", "gcc", "libc6-dbg", "libc6-dev", "sudo", "util-linux"])
}

pub fn rust_components() -> Result<()> {
    match output_of(&mut command("cargo fmt --version"))
        .and(output_of(&mut command("cargo clippy --version")))
    {
        Ok(_) => Ok(()),
        Err(_) => run(&mut command("rustup component add rustfmt clippy")),
    }
}

/// The home of the JDK whose `javac` is on the `PATH`.
pub fn system_jdk() -> Result<PathBuf> {
    if !exists("javac") {
        packages(&["default-jdk-headless"])?;
    }
    Ok(java_property("javac".as_ref(), "java.home")?.trim_end_matches("/jre").into())
}

pub fn system_jdk_with_sources() -> Result<PathBuf> {
    let home = system_jdk()?;
    if !home.join("lib/src.zip").exists() && !home.join("src.zip").exists() {
        packages(&[&format!("openjdk-{}-source", release_of(&home)?)])?;
    }
    Ok(home)
}

pub fn conda_jdk(release: u32) -> Result<PathBuf> {
    // Its dependencies are for graphics and sound.
    let prefix = conda_package(&format!("openjdk={release} --no-deps"))?;
    let home = [prefix.join("lib/jvm"), prefix.clone()]
        .into_iter()
        .find(|path| path.join("bin/javac").exists());
    home.with_context(|| format!("there is no JDK in {}", prefix.display()))
}

/// Gives its prefix. `words` are the package and any options.
pub fn conda_package(words: &str) -> Result<PathBuf> {
    let name = words.split(' ').next().unwrap_or_default();
    let prefix = target_directory()?.join("conda").join(name.replace('=', "-"));
    if !prefix.join("bin").exists() {
        ensure!(exists("micromamba"), "{name} comes from conda-forge; install micromamba");
        run(command(&format!(
            "micromamba create --yes --quiet --channel conda-forge {words} --prefix"
        ))
        .arg(&prefix))?;
    }
    Ok(prefix)
}

/// Gives the package's own directory.
pub fn npm_package(name: &str, release: u32) -> Result<PathBuf> {
    let prefix = target_directory()?.join(format!("npm/{name}-{release}"));
    if !prefix.join("node_modules/.package-lock.json").exists() {
        if !exists("npm") {
            packages(&["npm"])?;
        }
        let mut install =
            command("npm install --ignore-scripts --no-audit --no-fund --loglevel=error --prefix");
        run(install.arg(&prefix).arg(format!("{name}@{release}")).stdout(std::io::stderr()))?;
    }
    Ok(prefix.join("node_modules").join(name))
}

/// A goal of Maven's dependency plugin, which writes to the current directory.
pub fn maven(goal: &str) -> Result<Command> {
    if !exists("mvn") {
        packages(&["maven"])?;
    }
    Ok(command(&format!("mvn --quiet --batch-mode dependency:{goal} -DoutputDirectory=.")))
}

pub fn maven_jar(group: &str, name: &str, version: &str) -> Result<PathBuf> {
    let directory = target_directory()?.join(format!("{name}-{version}"));
    let jar = directory.join(format!("{name}-{version}.jar"));
    if !jar.exists() {
        std::fs::create_dir_all(&directory)?;
        run(maven("copy")?
            .arg(format!("-Dartifact={group}:{name}:{version}"))
            .current_dir(directory))?;
    }
    Ok(jar)
}
