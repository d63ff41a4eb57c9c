//! `capture_facts FILE`: what the benchmark needs to know of a capture, and no report says.

use anyhow::{Context, Result};
use vmprof::profile::{Profile, file};

fn main() -> Result<()> {
    let mut profile = file::open(std::env::args().nth(1).context("give a capture")?.as_ref())?;
    let times = || profile.samples.iter().map(|sample| profile.start.unix_micros + sample.micros);
    let [first, last] = [times().min(), times().max()].map(|value| value.unwrap_or(0) as f64 / 1e6);
    let with_code = size_of_file(&profile)?;
    (profile.bytecodes, profile.machine_codes) = Default::default();
    let (samples, code_bytes) = (profile.samples.len(), with_code - size_of_file(&profile)?);
    println!("samples={samples} first={first} last={last} code_bytes={code_bytes}");
    Ok(())
}

fn size_of_file(profile: &Profile) -> Result<f64> {
    let mut bytes = Vec::new();
    file::write(profile, &mut bytes)?;
    Ok(bytes.len() as f64)
}
