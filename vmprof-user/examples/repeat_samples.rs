//! `repeat_samples FILE COUNT OUTPUT`: a longer capture of the same stacks, for the benchmark.

use std::fs::File;

use anyhow::{Context, Result, bail};
use vmprof::profile::{Sample, file};

fn main() -> Result<()> {
    let [_, input, count, output] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("give a capture, a number of samples and a file to write");
    };
    let mut profile = file::open(input.as_ref())?;
    let (len, mut random) = (profile.samples.len() as u64, fastrand::Rng::with_seed(1));
    let (count, micros): (u64, _) = (count.parse()?, profile.progress.micros);
    // In their own order, they would compress far better than real ones.
    let samples = (0..count).map(|index| {
        let sample = random.choice(&profile.samples)?;
        Some(Sample { micros: index * micros / len, ..*sample })
    });
    profile.samples = samples.collect::<Option<_>>().context("the capture has no samples")?;
    profile.progress.micros = count * micros / len;
    Ok(file::write(&profile, File::create(output)?)?)
}
