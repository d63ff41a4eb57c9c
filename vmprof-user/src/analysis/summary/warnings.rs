//! What the reader of a report should know before trusting it.

use std::collections::BTreeMap;

use super::caveats::describe_caveats;
use super::{OFF_CPU, Summary};
use crate::analysis::shares::{format_share, sort_by_count};
use crate::profile::{Function, FunctionKind};

pub fn list_warnings(summary: &Summary) -> Vec<String> {
    let Summary { samples, symbols, .. } = summary;
    let mut warnings = describe_caveats(summary.profile, samples);
    warnings.extend(describe_idle_time(summary));

    let mut unnamed = BTreeMap::new();
    for symbol in symbols.iter().filter(|symbol| symbol.kind == FunctionKind::Unknown) {
        symbol.module.iter().for_each(|&module| *unnamed.entry(module).or_default() += symbol.own);
    }
    for (module, count) in sort_by_count(&unnamed).filter(|&(_, count)| count * 100 > samples.total)
    {
        let fix = match module {
            Function::KERNEL => "that takes a kernel with CONFIG_KALLSYMS",
            _ => "install its debug symbols",
        };
        warnings.push(format!(
            "{} of the samples are in {module} but have no symbol; {fix}.",
            format_share(count, samples.total)
        ));
    }
    warnings
}

fn describe_idle_time(Summary { capture, .. }: &Summary) -> Option<String> {
    let (elapsed, running) = (capture.seconds, capture.cpu_seconds);
    let warning = if capture.throttled_seconds > elapsed / 10.0 {
        "The target was held back by its cgroup's CPU limit; faster code or a higher limit would both help."
    } else if capture.run_queue_seconds > running.max(elapsed / 10.0) {
        "The target was mostly waiting for a CPU: there were more busy threads than cores."
    } else if running < elapsed / 2.0 && !capture.has_waits && capture.time != OFF_CPU {
        "The target was mostly waiting (asleep, on locks or on I/O). This report shows only the time that it ran; \
         a capture with --off-cpu shows the rest."
    } else {
        return None;
    };
    Some(warning.to_owned())
}
