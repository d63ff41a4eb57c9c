//! The counters, against `jstat`, `jcmd` and call sites whose states are known.

use std::collections::BTreeMap;

use vmprof_tests::{Jdk, Workload};

use super::{jdks, start};
use crate::support::{Capture, Counters, assert_near, run};

/// By its column titles. Those that the collector lacks are left out.
fn jstat(jdk: &Jdk, workload: &Workload) -> BTreeMap<String, f64> {
    let mut columns = BTreeMap::new();
    for option in ["-gc", "-class", "-compiler"] {
        let table = run(jdk.tool("jstat").args([
            "-J-Xshare:auto",
            "-J-Xint",
            option,
            &workload.pid().to_string(),
        ]));
        let [titles, values] =
            [0, 1].map(|line| table.lines().nth(line).unwrap().split_whitespace());
        let parse =
            |(title, value): (_, &str)| Some((format!("{option} {title}"), value.parse().ok()?));
        columns.extend(titles.zip(values).filter_map(parse));
    }
    columns
}

fn assert_equal_to_jstat(jdk: &Jdk, collector: &str) {
    const SECOND: f64 = 1e9;
    // Without -Xbatch, the compilers would go on between one tool's reading and the other's.
    let mut workload =
        start(jdk, &format!("-Xbatch -XX:TieredStopAtLevel=1 -Xmx64m {collector} Sites"));
    let before = jstat(jdk, &workload);
    let counters = Counters::during(&mut workload);
    let after = jstat(jdk, &workload);
    let sum = |names: &str| {
        let named = counters
            .counters
            .iter()
            .filter(|counter| names.split(" + ").any(|name| name == counter.name));
        named.map(|counter| counter.value as f64).sum::<f64>()
    };
    // jstat rounds seconds to two or three places, and kilobytes to one.
    for (column, names, unit, rounding) in [
        ("-gc YGC", "young collections", 1.0, 0.0),
        ("-gc YGCT", "young collections time", SECOND, 0.001),
        ("-gc FGC", "full collections", 1.0, 0.0),
        ("-gc FGCT", "full collections time", SECOND, 0.001),
        ("-class Loaded", "classes loaded", 1.0, 0.0),
        ("-class Unloaded", "classes unloaded", 1.0, 0.0),
        ("-class Time", "classes loaded time", SECOND, 0.01),
        ("-compiler Compiled", "standard compilations + on-stack replacements", 1.0, 0.0),
        ("-compiler Failed", "failed compilations", 1.0, 0.0),
        ("-compiler Time", "standard compilations time + on-stack replacements time", SECOND, 0.01),
    ] {
        assert_near(names, sum(names) / unit, after[column] - before[column], rounding);
    }
    for (column, name) in [
        ("EC", "eden capacity"),
        ("OC", "old capacity"),
        ("OU", "old used"),
        ("MU", "metaspace used"),
    ] {
        assert_near(name, sum(name) / 1024.0, after[&format!("-gc {column}")], 0.1);
    }
    assert!(
        sum("young collections") > 0.0
            && sum("classes loaded") > 0.0
            && sum("standard compilations") > 0.0
    );
    assert!(
        sum("full collections") >= 2.0 && sum("safepoints") >= 3.0 && sum("threads started") >= 1.0
    );
}

fn assert_code_is_counted(jdk: &Jdk) {
    let only = "-XX:CompileCommand=quiet -XX:CompileCommand=compileonly,Sites::calls";
    let workload = start(jdk, &format!("-Xbatch -XX:TieredStopAtLevel=1 -XX:-Inline {only} Sites"));
    let counters = Counters::of(&workload, 1);
    let states = ["statically bound", "monomorphic", "megamorphic", "unlinked"];
    assert_eq!(states.map(|state| counters.value("call sites", state)), [1, 3, 1, 1]);
    assert_eq!(["c1", "c2"].map(|tier| counters.value("compiled methods", tier)), [1, 0]);

    let capture = Capture::attach(&workload, 0.1);
    assert_eq!(capture.report.counter("monomorphic").value, 3);
    assert!(capture.get_normalized_text().contains("call sites monomorphic 3 50.00%"));

    if jdk.release > 8 {
        // As in `7 1 0 Sites.calls(…)I [0x7f00, 0x7f20 - 0x7f80]`.
        let list = run(jdk.tool("jcmd").args([&workload.pid().to_string(), "Compiler.codelist"]));
        let line = list.lines().find(|line| line.contains("Sites.calls")).unwrap();
        let (start, end) = line.rsplit_once(", ").unwrap().1.split_once(" - ").unwrap();
        let address =
            |text: &str| i64::from_str_radix(text[2..].trim_end_matches(']'), 16).unwrap();
        assert_eq!(counters.value("compiled code", "c1"), address(end) - address(start));
    }
}

#[test]
fn events_equal_jstat_and_compiled_code_is_counted() {
    for jdk in jdks() {
        assert_equal_to_jstat(&jdk, "-XX:+UseG1GC");
        assert_equal_to_jstat(&jdk, "-XX:+UseSerialGC");
        assert_code_is_counted(&jdk);

        let counters = Counters::of(&start(&jdk, "-XX:-UsePerfData Sites"), 1);
        assert!(counters.notes[0].contains("start it without -XX:-UsePerfData"));
        assert!(counters.counters.iter().all(|counter| counter.kind == "static"));
    }
}
