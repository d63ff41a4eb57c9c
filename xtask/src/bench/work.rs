//! What the profilers are measured on.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;
use vmprof_tests::{Jdk, Workload, output_of, source};

use super::tools::{Tools, with_words};
use crate::shell::command;

#[derive(Clone, Copy, PartialEq)]
pub enum Vm {
    Java,
    Node,
}

pub struct Work {
    pub vm: Vm,
    program: PathBuf,
    /// What follows the flags that a profiler needs.
    arguments: Vec<PathBuf>,
    pub is_pinned: bool,
    _sources: Option<TempDir>,
}

impl Work {
    /// `words` are any flags, the workload's class, and its arguments.
    pub fn java(jdk: &Jdk, words: &str) -> Self {
        let java = jdk.java(words);
        let (program, arguments) =
            (java.get_program().into(), java.get_args().map(Into::into).collect());
        Self { vm: Vm::Java, program, arguments, is_pinned: false, _sources: None }
    }

    /// javac on one of the JDK's packages and those below it, again and again.
    pub fn javac(jdk: &Jdk, package: &str, warm_up_seconds: u32) -> Result<Self> {
        let (sources, archive) = (TempDir::new()?, jdk.home.join("lib/src.zip"));
        let mut unpack = jdk.tool("jar");
        output_of(
            unpack.arg("xf").arg(archive).arg(format!("java.base/{package}")).current_dir(&sources),
        )?;
        let (root, list) = (sources.path().display(), sources.path().join("list"));
        fs::write(list, output_of(&mut command(&format!("find {root} -name *.java")))?)?;
        let words = format!(
            "Compiling {warm_up_seconds} --patch-module=java.base={root}/java.base -d {root}/out @{root}/list"
        );
        let work = Self::java(jdk, &words);
        Ok(Self { _sources: Some(sources), ..work })
    }

    /// A script that runs the TypeScript compiler.
    pub fn typescript(tools: &Tools, script: &str) -> Self {
        let arguments = vec![source(script), tools.typescript.clone()];
        Self {
            vm: Vm::Node,
            program: tools.node.clone(),
            arguments,
            is_pinned: false,
            _sources: None,
        }
    }

    pub fn start(&self, flags: &str, directory: &Path) -> Result<Workload> {
        let mut target = Command::new(&self.program);
        if self.is_pinned {
            target = command("taskset --cpu-list 0");
            target.arg(&self.program);
        }
        Workload::start(with_words(target, flags).args(&self.arguments).current_dir(directory))
    }
}
