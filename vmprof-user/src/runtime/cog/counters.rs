//! The statistics that the image reads as VM parameters.

use super::layout::Symbols;
use super::vm::Vm;
use crate::arch::{Address, Memory};
use crate::profile::Counter;
use crate::profile::CounterKind::Level;
use crate::runtime::counters::CounterValue;

/// Group, name and variable. The VM counts time in microseconds.
const EVENTS: [(&str, &str, &str); 14] = [
    ("gc", "full collections", "statFullGCs"),
    ("gc", "full collections time", "statFullGCUsecs"),
    ("gc", "scavenges", "statScavenges"),
    ("gc", "scavenges time", "statScavengeGCUsecs"),
    ("tenuring", "tenures", "statTenures"),
    ("events", "root-table overflows", "statRootTableOverflows"),
    ("code", "compactions", "statCodeCompactionCount"),
    ("code", "compactions time", "statCodeCompactionUsecs"),
    ("events", "process switches", "statProcessSwitch"),
    ("events", "event-processing calls", "statIOProcessEvents"),
    ("events", "interrupt checks", "statForceInterruptCheck"),
    ("events", "event checks", "statCheckForEvents"),
    ("stack", "stack overflows", "statStackOverflow"),
    ("stack", "stack-page divorces", "statStackPageDivorce"),
];

enum Source {
    Variable(Address),
    Constant(u64),
}

pub struct Counters(Vec<(CounterValue, Source)>);

impl Counters {
    pub fn new(symbols: &dyn Symbols, vm: &Vm) -> Self {
        let variable = |name| symbols.find_address(name).map(Source::Variable);
        let mut counters = Vec::new();
        for (group, name, symbol) in EVENTS {
            // The compiler drops a variable that the VM never writes.
            counters.push((
                CounterValue::from_event_count(group, name),
                variable(symbol).unwrap_or(Source::Constant(0)),
            ));
        }
        let eden = symbols
            .find_address("eden")
            .and_then(|eden| vm.memory.read_value::<[Address; 2]>(eden));
        let (pages, zone) = (&vm.layout.pages, &vm.layout.zone);
        let sizes = [
            (
                "memory",
                "eden",
                Counter::BYTES,
                eden.map(|[start, limit]| Source::Constant(limit - start)),
            ),
            ("memory", "old space", Counter::BYTES, variable("totalHeapSizeIncludingBridges")),
            ("memory", "free old space", Counter::BYTES, variable("totalFreeOldSpace")),
            ("code", "code zone", Counter::BYTES, Some(Source::Constant(zone.end - zone.start))),
            (
                "stack",
                "stack pages",
                Counter::COUNT,
                Some(Source::Constant((pages.end - pages.start) / pages.page_bytes)),
            ),
        ];
        counters.extend(sizes.into_iter().filter_map(|(group, name, unit, source)| {
            Some((CounterValue::new(group, name, unit, Level), source?))
        }));
        Self(counters)
    }

    pub fn read(&self, memory: &dyn Memory) -> Vec<CounterValue> {
        let read = |(counter, source): &(CounterValue, Source)| {
            let value = match *source {
                Source::Variable(address) => memory.read_value(address)?,
                Source::Constant(value) => value as i64,
            };
            Some(CounterValue {
                value: if counter.unit == Counter::NANOS {
                    value.wrapping_mul(1000)
                } else {
                    value
                },
                ..*counter
            })
        };
        self.0.iter().filter_map(read).collect()
    }
}
