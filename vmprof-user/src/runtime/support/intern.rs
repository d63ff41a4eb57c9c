//! Tiers and counters have `'static` names, which some VMs choose as they run.

use std::collections::BTreeSet;
use std::sync::Mutex;

/// They are never freed, so a target must not be able to make more than this.
const MAX_LABELS: usize = 1 << 16;
const MAX_LABEL_BYTES: usize = 256;

pub fn intern_static(text: &str) -> Option<&'static str> {
    static LABELS: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let text = &text[..text.floor_char_boundary(MAX_LABEL_BYTES)];
    let mut labels = LABELS.lock().ok()?;
    if !labels.contains(text) && labels.len() < MAX_LABELS {
        labels.insert(text.to_owned().leak());
    }
    labels.get(text).copied()
}
