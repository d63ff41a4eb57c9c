//! What limits the trust in a profile. Every format carries these sentences.

use super::samples::{Samples, count_samples};
use crate::analysis::shares::format_share;
use crate::analysis::stack_counts::StackCounts;
use crate::profile::Profile;

/// Lists the notes of `profile`, then its dropped samples and approximate positions.
pub fn list_caveats(profile: &Profile) -> Vec<String> {
    describe_caveats(profile, &count_samples(&StackCounts::new(profile)))
}

/// Like [`list_caveats`], for `samples` that have been counted already.
pub fn describe_caveats(profile: &Profile, samples: &Samples) -> Vec<String> {
    let mut caveats = profile.notes.clone();
    if !profile.progress.finished {
        caveats.push(
            "The capture did not finish: this is what had been written when it stopped.".to_owned(),
        );
    }
    if samples.lost > 0 {
        let dropped = format_share(samples.lost, samples.lost.saturating_add(samples.total));
        caveats.push(format!(
            "{dropped} of the samples were lost because vmprof fell behind; lower the rate with -F."
        ));
    }
    let processes = profile.processes.iter().filter(|&(id, _)| profile.includes_process(id));
    let mut runtimes = processes.filter_map(|(_, process)| process.runtimes.first());
    let fix = runtimes.find_map(|runtime| runtime.exact_position_hint.as_ref());
    // Even a VM that describes all its code leaves a few samples approximate.
    let min_count = if fix.is_some() { 1 } else { samples.total.div_ceil(100).max(1) };
    if samples.approximate >= min_count {
        caveats.push(format!(
            "{} of the samples have an approximate position (~), and may be attributed to the caller \
             of an inlined method.{}",
            format_share(samples.approximate, samples.total),
            fix.map(|fix| format!(" For exact ones, {fix}.")).unwrap_or_default()
        ));
    }
    if profile.functions.values().any(|function| !function.inlines().is_empty()) {
        caveats.push(
            "A name with (+ inlined …) has samples that may belong to any of those methods."
                .to_owned(),
        );
    }
    caveats
}
