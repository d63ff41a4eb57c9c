//! How much code each tier has, and how large the heaps are.

use super::code::Tier;
use super::pages::{Page, Pages};
use super::vm::Vm;
use super::zone;
use crate::profile::{Counter, CounterKind};
use crate::runtime::counters::{CodeStats, CounterValue};

pub fn take(vm: &Vm) -> Vec<CounterValue> {
    let (heaps, mut code_stats) =
        (Pages::read_for_each_isolate(vm), CodeStats::new(&["sparkplug", "turbofan"], &[]));
    for header in heaps.iter().flat_map(|pages| zone::read_headers(vm, pages)) {
        let tier = header.get_tier(vm);
        if let Some(name) = tier.name().filter(|_| tier != Tier::InterpreterEntry) {
            code_stats.add_method(name, header.code.end - header.code.start);
        }
    }
    let size = |name, is_part: fn(&Page) -> bool| CounterValue {
        value: heaps
            .iter()
            .flat_map(|pages| &pages.all)
            .filter(|page| is_part(page))
            .map(Page::len)
            .sum::<u64>() as i64,
        ..CounterValue::new("memory", name, Counter::BYTES, CounterKind::Level)
    };
    let mut measurements = code_stats.into_measurements();
    measurements.extend([
        size("young generation", |page| page.is_young),
        size("old generation", |page| !page.is_young && !page.is_code),
        size("code space", |page| page.is_code),
    ]);
    measurements
}
