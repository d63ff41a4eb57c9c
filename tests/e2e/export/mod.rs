//! VMs that export their code zone.

mod other_writers;
mod tiny_vm;

use std::path::{Path, PathBuf};

/// Something that Cargo built from `vmprof-export`.
pub fn built(name: &str) -> PathBuf {
    let directory = std::env::var_os("VMPROF_TEST_EXPORT");
    Path::new(&directory.expect("VMPROF_TEST_EXPORT is not set; use `cargo xtask test`")).join(name)
}

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("vmprof-export").join(name)
}
