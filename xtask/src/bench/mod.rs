//! What vmprof costs, beside its peers. `docs/performance.md` has the method and the goals.
//!
//! The profilers take turns, round after round, because only figures from one run compare.

mod accuracy;
mod alone;
mod metered;
mod profilers;
mod reports;
mod setting;
mod shapes;
mod slowdown;
mod table;
mod to_report;
mod tools;
mod work;

use anyhow::Result;

use self::tools::Tools;
use crate::shell::{self, as_root};

const RATE: u64 = 997;

#[derive(clap::Args)]
pub struct Options {
    /// What to measure [default: all]
    parts: Vec<Part>,
    /// How often each figure is measured; those that take long, half as often
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Set by the first stage, which builds and installs without privileges.
    #[arg(long, hide = true)]
    built: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    Stall,
    Switches,
    Throughput,
    Report,
    Untuned,
    Continuous,
    Rate,
    Formats,
    Shapes,
}

pub fn run(options: &Options) -> Result<()> {
    let parts = match &options.parts[..] {
        [] => <Part as clap::ValueEnum>::value_variants(),
        parts => parts,
    };
    let tools = Tools::install()?;
    if !options.built {
        tools::build()?;
        let mut second_stage = as_root(std::env::current_exe()?);
        return shell::run(second_stage.args(std::env::args_os().skip(1)).arg("--built"));
    }
    let (rounds, few) = (options.rounds, options.rounds.div_ceil(2));
    println!("{RATE} Hz unless it says otherwise. Medians, with their quartiles.");
    parts.iter().try_for_each(|part| match part {
        Part::Stall => slowdown::stall(&tools, rounds),
        Part::Switches => slowdown::switches(&tools, few),
        Part::Throughput => slowdown::throughput(&tools, rounds),
        Part::Report => to_report::usual(&tools, few),
        Part::Untuned => to_report::untuned(&tools, few),
        Part::Continuous => alone::continuous(&tools, few),
        Part::Rate => alone::highest_rate(&tools, few),
        Part::Formats => reports::run(&tools, few),
        Part::Shapes => shapes::run(&tools, few),
    })
}
