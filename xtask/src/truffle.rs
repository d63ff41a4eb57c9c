//! GraalJS and the Graal compiler, from Maven Central.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::setup;
use crate::shell::{run, target_directory};

/// Each release of Graal runs on one of the JDK.
const RELEASES: [(u32, &str); 2] = [(21, "23.1.8"), (25, "25.0.2")];
const ARTIFACTS: [(&str, &str); 4] = [
    ("polyglot", "polyglot"),
    ("js", "js-language"),
    ("truffle", "truffle-runtime"),
    ("compiler", "compiler"),
];

pub fn install(tests: &mut Command) -> Result<()> {
    let mut paths = Vec::new();
    for (jdk, graal) in RELEASES {
        paths.extend([setup::conda_jdk(jdk)?, jars(graal)?]);
    }
    // Pairs of a JDK's home and the directory of its jars.
    tests.env("VMPROF_TEST_TRUFFLE", std::env::join_paths(paths)?).env(crate::INCLUDE_IGNORED, "1");
    Ok(())
}

fn jars(version: &str) -> Result<PathBuf> {
    let directory = target_directory()?.join(format!("graaljs-{version}"));
    let name = format!("compiler-{version}.jar");
    let compiler = directory.join("compiler").join(&name);
    if !compiler.exists() {
        let dependencies = ARTIFACTS.map(|(group, artifact)| {
            format!(
                "<dependency><groupId>org.graalvm.{group}</groupId><artifactId>{artifact}</artifactId>\
                 <version>{version}</version></dependency>"
            )
        });
        let project = format!(
            "<project><modelVersion>4.0.0</modelVersion><groupId>vmprof</groupId>\
             <artifactId>tests</artifactId><version>1</version>\
             <dependencies>{}</dependencies></project>",
            dependencies.concat()
        );
        fs::create_dir_all(directory.join("compiler"))?;
        fs::write(directory.join("pom.xml"), project)?;
        run(setup::maven("copy-dependencies")?.current_dir(&directory))?;
        // It replaces a module of the JDK, and so goes on a path of its own.
        fs::rename(directory.join(name), compiler)?;
    }
    Ok(directory)
}
