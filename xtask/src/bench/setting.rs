//! A setting of the kernel that a peer's manual asks for, changed only while that peer runs.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};

/// The old value comes back when this is dropped.
pub struct Setting {
    path: String,
    old: String,
}

impl Setting {
    pub fn change(name: &str, value: &str) -> Result<Self> {
        let path = format!("/proc/sys/kernel/{name}");
        let old = fs::read_to_string(&path)?;
        write(&path, value).with_context(|| format!("cannot write {path}"))?;
        Ok(Self { path, old })
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        if let Err(error) = write(&self.path, &self.old) {
            eprintln!("cannot set {} back to {}: {error}", self.path, self.old.trim());
        }
    }
}

/// The kernel keeps the depth of stacks fixed until it has freed the last program that takes them.
fn write(path: &str, value: &str) -> std::io::Result<()> {
    fs::write(path, value).or_else(|_| {
        sleep(Duration::from_secs(2));
        fs::write(path, value)
    })
}
