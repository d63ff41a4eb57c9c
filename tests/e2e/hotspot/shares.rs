//! Methods, loops, opcodes and call sites get the time that they really took.

use vmprof::profile::file;
use vmprof_tests::Jdk;

use super::{DEBUG_NON_SAFEPOINTS, attach, jdks, start};
use crate::support::timed::Timed;
use crate::support::{Symbol, lines_marked, run};

const INLINED_METHODS: &[(&str, &[&str])] = &[
    ("Inlined.light", &["light"]),
    ("Inlined.heavy", &["heavy"]),
    ("Inlined.outer", &["first", "second"]),
];

fn timed(jdk: &Jdk, words: &str) -> Timed {
    Timed::attach(start(jdk, words), 5.0)
}

fn is_exact(method: &Symbol) -> bool {
    2 * method.ranges.iter().filter(|range| range.exact).map(|range| range.samples).sum::<u64>()
        > method.own
}

#[test]
fn methods_and_loops_match_their_own_clocks_in_each_tier() {
    const LOOPS: &[&str] = &["first", "second", "third"];
    for jdk in jdks() {
        for (flags, tier, exact) in [
            ("", "c2", false),
            (DEBUG_NON_SAFEPOINTS, "c2", true),
            ("-XX:TieredStopAtLevel=1", "c1", false),
            ("-Xint -Dsize=40000", "interpreter", true),
        ] {
            let timed = timed(&jdk, &format!("{flags} Phases"));
            let capture = &timed.capture;
            let methods = [
                ("Phases.hash", &["hash"][..]),
                ("Phases.collatz", &["collatz"]),
                ("Phases.threeLoops", LOOPS),
            ];
            timed.assert_method_shares("Phases.main", &methods);
            let method = capture.report.symbol("Phases.threeLoops");
            timed.assert_loop_shares("Phases.threeLoops", "java/Phases.java", LOOPS);
            assert_eq!(
                (method.signature.as_deref(), &*method.kind, &*method.section),
                (Some("(J)J"), "method", "generated")
            );
            assert!(method.tiers[tier] * 10 > method.own * 8, "{:?}", method.tiers);
            assert_eq!(is_exact(method), exact);
            assert_eq!(capture.report.capture.processes[0].runtime, "hotspot");
        }
    }
}

#[test]
fn inlined_loops_without_safepoints_are_approximate_until_the_named_flag_is_set() {
    for jdk in jdks() {
        let unflagged = timed(&jdk, "-XX:+UseParallelGC Inlined");
        unflagged.assert_method_shares("Inlined.main", INLINED_METHODS);
        unflagged.assert_loop_shares("Inlined.outer", "java/Inlined.java", &["first", "second"]);
        let unflagged = unflagged.capture;
        assert!(
            !is_exact(&unflagged.report.symbols[0]) && unflagged.report.symbols[0].unplaced < 50
        );
        assert!(unflagged.get_normalized_text().contains(DEBUG_NON_SAFEPOINTS));

        let timed = timed(&jdk, &format!("-XX:+UseParallelGC {DEBUG_NON_SAFEPOINTS} Inlined"));
        let capture = &timed.capture;
        timed.assert_method_shares("Inlined.main", INLINED_METHODS);
        timed.assert_loop_shares("Inlined.outer", "java/Inlined.java", &["first", "second"]);
        assert!(!capture.get_normalized_text().contains("approximate"));

        let profile = file::open(&capture.file).unwrap();
        let is_heavy = |frame| profile.get_function(frame).name == "Inlined.heavy";
        assert!(
            profile.frames.values().any(|frame| is_heavy(frame) && frame.scopes.len() > 1),
            "it was not inlined"
        );
    }
}

#[test]
fn without_the_flag_an_inlined_method_gets_its_own_loops_and_not_its_neighbours_time() {
    for jdk in jdks().filter(|jdk| jdk.release > 8) {
        // G1 gives these loops a safepoint every thousand rounds.
        let timed = timed(&jdk, "-XX:+UseG1GC Inlined");
        timed.assert_method_shares("Inlined.main", INLINED_METHODS);
        timed.assert_loop_shares("Inlined.outer", "java/Inlined.java", &["first", "second"]);

        // The next safepoint after this loop's allocation is in `write`, which does next to nothing.
        let report = attach(&jdk, "Shop", 2.0).report;
        let count_self_samples = |method: &str| -> u64 {
            let rows =
                report.symbols.iter().filter(|row| row.name.split(' ').next() == Some(method));
            rows.map(|row| row.own).sum()
        };
        assert!(
            count_self_samples("java.io.FileOutputStream.write") < count_self_samples("Shop.print")
        );
    }
}

#[test]
fn the_interpreter_gives_opcodes_and_the_bytecodes_that_javap_lists() {
    for jdk in jdks() {
        let capture = attach(&jdk, "-Xint -Dwarmup=1 Shop", 3.0);
        let report = &capture.report;
        assert_eq!(
            report.opcodes.iter().map(|opcode| opcode.samples).sum::<u64>(),
            report.activities["interpreter"]
        );
        assert!(
            report
                .opcodes
                .iter()
                .any(|opcode| opcode.name == "invokeinterface" && opcode.samples > 20)
        );
        assert!(report.opcodes.iter().any(|opcode| opcode.called > 0));
        let without_method = report
            .symbols
            .iter()
            .filter(|symbol| symbol.kind == "interpreter")
            .map(|symbol| symbol.own);
        assert!(
            report.percent(without_method.sum()) < 5.0 && capture.percent_complete() > 99.5,
            "{:?}",
            report.samples
        );

        let javap =
            run(jdk.tool("javap").args(["-c", "-p"]).arg(jdk.classes.path().join("Shop.class")));
        let lines = javap.lines().skip_while(|line| !line.contains(" total(")).skip(2);
        let expected: Vec<(u32, _)> = lines
            .map_while(|line| line.trim().split_once(": "))
            .map(|(index, text)| (index.parse().unwrap(), text.split(' ').next().unwrap()))
            .collect();
        let profile = file::open(&capture.file).unwrap();
        let (_, kept) = profile
            .bytecodes
            .iter()
            .find(|(id, _)| profile.functions[*id].name == "Shop.total")
            .unwrap();
        let listed: Vec<_> = kept
            .instructions
            .iter()
            .map(|instruction| (instruction.index.0, instruction.text.split(' ').next().unwrap()))
            .collect();
        assert_eq!(listed, expected);
        assert!(capture.text().contains("invokeinterface Shop$Priced.price"));

        let call = expected.iter().find(|(_, name)| *name == "invokeinterface").unwrap().0;
        let costliest =
            report.symbol("Shop.total").ranges.iter().max_by_key(|range| range.total).unwrap();
        let line = lines_marked("java/Shop.java", "// interface call")[0];
        assert_eq!(
            (costliest.from, costliest.to, costliest.line),
            (Some(call), Some(call + 5), Some(line))
        );
    }
}

#[test]
fn dispatch_stubs_are_pics_and_their_call_sites_pay() {
    for jdk in jdks() {
        let report = attach(&jdk, "Shop", 3.0).report;
        for (stub, method, mark) in [
            ("itable stub", "Shop.total", "// interface call"),
            ("vtable stub", "Shop.weigh", "// virtual call"),
        ] {
            let site = report.sites.iter().find(|site| site.method == method).unwrap();
            assert_eq!(
                (site.line, &*site.state),
                (Some(lines_marked("java/Shop.java", mark)[0]), "megamorphic")
            );
            let pic = report.symbols.iter().find(|symbol| symbol.name.starts_with(stub)).unwrap();
            assert!(pic.kind == "pic" && site.samples * 2 > pic.own, "{site:?} {pic:?}");
        }
        assert_eq!(
            report.sites.iter().map(|site| site.samples).sum::<u64>(),
            report.activities["pic"]
        );
    }
}
