use super::tables;
use crate::analysis::summary::CounterTotal;
use crate::profile::CounterKind;
use crate::profile::CounterKind::{Dynamic, Level, Static};

fn counter(
    kind: CounterKind,
    [group, name, unit]: [&'static str; 3],
    value: i64,
) -> CounterTotal<'static> {
    let before = (kind != Dynamic).then_some(100);
    CounterTotal { group, name, method: None, kind, unit, value, before, per_second: None }
}

fn lines(counters: &[CounterTotal]) -> Vec<String> {
    let mut output = Vec::new();
    tables::write(counters, 2.0, &mut output).unwrap();
    let squeezed = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    String::from_utf8(output)
        .unwrap()
        .lines()
        .filter(|line| !line.is_empty())
        .map(squeezed)
        .collect()
}

#[test]
fn counters_of_one_unit_are_sorted_and_totalled_and_their_tail_is_folded() {
    let sends = |(method, value)| CounterTotal {
        method: Some(method),
        ..counter(Dynamic, ["sites", "sends", "count"], value)
    };
    let mut counters = Vec::from(
        [("rare", 4), ("f\x1b[2J", 2_000), ("g", 7_985), ("kept", 6), ("seldom", 5)].map(sends),
    );
    counters.push(counter(Dynamic, ["sites", "copied", "bytes"], 64));
    let expected = [
        "Events count share per second time of elapsed average",
        "sites",
        "sends in g 7,985 79.85% 3,993",
        "sends in f\\u{1b}[2J 2,000 20.00% 1,000",
        "sends in kept 6 0.06% 3.0",
        "2 others 9 0.09% 4.5",
        "total 10,000 100.00% 5,000",
        "sites, in bytes",
        "copied 64 32.0",
    ];
    assert_eq!(lines(&counters), expected);
}

#[test]
fn times_join_their_events_and_sizes_have_no_total() {
    let counters = [
        counter(Dynamic, ["gc", "full", "count"], 2),
        counter(Dynamic, ["gc", "full time", "ns"], 500_000_000),
        counter(Dynamic, ["gc", "young", "count"], 9_998),
        counter(Static, ["methods", "slow", "count"], 100),
        counter(Static, ["methods", "fast", "count"], 300),
        counter(Level, ["memory", "used", "bytes"], 60),
        counter(Level, ["memory", "capacity", "bytes"], 100),
    ];
    let expected = [
        "gc",
        "young 9,998 99.98% 4,999",
        "full 2 0.02% 1.0 500.0 ms 25.00% 250.000 ms",
        "total 10,000 100.00% 5,000 500.0 ms 25.00%",
        "In the compiled code at the end share change",
        "methods",
        "fast 300 75.00% +200",
        "slow 100 25.00%",
        "total 400 100.00% +200",
        "Sizes before after change",
        "memory, in bytes",
        "used 100 60 -40",
        "capacity 100 100",
    ];
    assert_eq!(lines(&counters)[1..], expected);
}
