//! Builds and runs the workloads, for the tests, the benchmark and the demonstration.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("workloads").join(name)
}

/// Runs a command that must succeed, and gives its standard output.
pub fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    ensure!(
        output.status.success(),
        "{command:?} failed: {}{}",
        text(&output.stdout),
        text(&output.stderr)
    );
    Ok(text(&output.stdout))
}

/// Of a line of `name=number` pairs.
pub fn named_numbers(line: &str) -> Result<BTreeMap<String, f64>> {
    let pairs = line.split_whitespace().filter_map(|pair| pair.split_once('='));
    pairs.map(|(name, value)| Ok((name.to_owned(), value.parse()?))).collect()
}

/// A JDK, with the Java workloads compiled by it.
pub struct Jdk {
    pub home: PathBuf,
    pub release: u32,
    pub classes: TempDir,
}

impl Jdk {
    pub fn at(home: &Path) -> Result<Self> {
        let jdk =
            Self { home: home.to_owned(), release: release_of(home)?, classes: TempDir::new()? };
        let sources: Vec<_> =
            fs::read_dir(source("java"))?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
        output_of(
            jdk.tool("javac")
                .args(["-Xlint:all", "-Werror", "-d"])
                .arg(jdk.classes.path())
                .args(sources),
        )?;
        Ok(jdk)
    }

    pub fn tool(&self, name: &str) -> Command {
        Command::new(self.home.join("bin").join(name))
    }

    /// `words` are any flags, the workload's class, and its arguments.
    pub fn java(&self, words: &str) -> Command {
        let mut command = self.tool("java");
        command.arg("-cp").arg(self.classes.path()).args(words.split_whitespace());
        command
    }
}

/// The feature number of the JDK at `home`, such as 8 or 21.
pub fn release_of(home: &Path) -> Result<u32> {
    let version = java_property(&home.join("bin/javac"), "java.specification.version")?;
    Ok(version.trim_start_matches("1.").parse()?)
}

pub fn java_property(javac: &Path, name: &str) -> Result<String> {
    let output = Command::new(javac).args(["-J-XshowSettings:properties", "-version"]).output();
    let output =
        output.with_context(|| format!("cannot run {}; install a JDK", javac.display()))?;
    let settings = String::from_utf8_lossy(&output.stderr);
    let value =
        settings.lines().find_map(|line| line.trim().strip_prefix(name)?.strip_prefix(" = "));
    value.map(str::to_owned).with_context(|| format!("{} has no {name}", javac.display()))
}

/// A running workload, which is killed when this is dropped.
pub struct Workload {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Workload {
    /// Returns once it has warmed up.
    pub fn start(command: &mut Command) -> Result<Self> {
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = child.with_context(|| format!("cannot run {command:?}"))?;
        let output = BufReader::new(child.stdout.take().context("no output")?);
        let mut workload = Self { child, output };
        workload.line_with("ready")?;
        Ok(workload)
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// What it prints for one line of input.
    pub fn answer(&mut self) -> Result<String> {
        self.child.stdin.as_ref().context("no input")?.write_all(b"\n")?;
        self.line_with("=")
    }

    /// Its own measurements since the last call.
    pub fn measurements(&mut self) -> Result<BTreeMap<String, f64>> {
        named_numbers(&self.answer()?)
    }

    /// Ends its input, and waits for it to exit.
    pub fn finish(&mut self) -> Result<()> {
        Ok(self.child.wait().map(drop)?)
    }

    /// Skips what the VM itself prints.
    fn line_with(&mut self, mark: &str) -> Result<String> {
        let mut lines = (&mut self.output).lines().map_while(Result::ok);
        lines
            .find(|line| line.contains(mark) && !line.starts_with(['[', ' ']))
            .context("the workload ended early")
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
