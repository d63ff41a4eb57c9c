//! The programs that the benchmark runs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use vmprof_tests::{Jdk, named_numbers, output_of};

use crate::shell::{self, cargo, target_directory};
use crate::{NEWEST_JDK, build_vmprof, nodes, setup};

pub const ASYNC_PROFILER: &str = "4.6";
/// The newest on Maven Central.
const CONVERTER: &str = "4.5";

pub struct Tools {
    target_directory: PathBuf,
    pub jdk: Jdk,
    pub node: PathBuf,
    pub typescript: PathBuf,
    pub samply: PathBuf,
    pub async_profiler: PathBuf,
    converter: PathBuf,
}

pub fn build() -> Result<()> {
    build_vmprof("release")?;
    shell::run(&mut cargo("build --locked --package vmprof --examples"))
}

impl Tools {
    pub fn install() -> Result<Self> {
        if !shell::exists("perf") {
            setup::packages(&["linux-perf"])?;
        }
        let jdk = Jdk::at(&setup::conda_jdk(NEWEST_JDK)?)?;
        let jar = setup::maven_jar("tools.profiler", "async-profiler", ASYNC_PROFILER)?;
        let async_profiler = jar.with_file_name("linux-x64/libasyncProfiler.so");
        if !async_profiler.exists() {
            let directory = jar.with_file_name("");
            shell::run(
                jdk.tool("jar").arg("xf").arg(&jar).arg("linux-x64").current_dir(directory),
            )?;
        }
        Ok(Self {
            target_directory: target_directory()?,
            jdk,
            node: nodes::static_node(nodes::USUAL)?,
            typescript: nodes::typescript()?,
            samply: setup::conda_package("samply")?.join("bin/samply"),
            async_profiler,
            converter: setup::maven_jar("tools.profiler", "jfr-converter", CONVERTER)?,
        })
    }

    pub fn vmprof(&self, words: &str) -> Command {
        with_words(Command::new(self.target_directory.join("release/vmprof")), words)
    }

    /// One of the examples of the `vmprof` crate.
    pub fn example(&self, name: &str) -> Command {
        Command::new(self.target_directory.join("debug/examples").join(name))
    }

    pub fn facts_of(&self, capture: &Path) -> Result<BTreeMap<String, f64>> {
        named_numbers(&output_of(self.example("capture_facts").arg(capture))?)
    }

    pub fn converter(&self, words: &str) -> Command {
        let mut java = self.jdk.tool("java");
        java.arg("-jar").arg(&self.converter);
        with_words(java, words)
    }

    pub fn jcmd(&self, pid: u32, words: &str) -> Command {
        with_words(self.jdk.tool("jcmd"), &format!("{pid} {words}"))
    }
}

pub fn with_words(mut command: Command, words: &str) -> Command {
    command.args(words.split_whitespace());
    command
}
