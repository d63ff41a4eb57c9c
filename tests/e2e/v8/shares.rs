//! Functions, loops, opcodes and property accesses get the time that they really took.

use super::nodes;
use crate::support::timed::Timed;
use crate::support::{Site, lines_marked};

const FILE: &str = "node/phases.js";
const LOOPS: &[&str] = &["first", "second", "third"];

#[test]
fn functions_loops_and_a_megamorphic_access_match_their_own_clocks_in_each_tier() {
    for node in nodes() {
        let mut tiers = vec![
            ("turbofan", "phases.js"),
            ("sparkplug", "--max-optimized-bytecode-size=0 --no-maglev phases.js 100000"),
            ("ignition", "--jitless --no-warnings phases.js 100000"),
        ];
        // Earlier releases are built without it. A peeled loop has no lines.
        let maglev = ("maglev", "--no-turbofan --no-maglev-loop-peeling phases.js");
        tiers.extend((node.release >= 24 && !node.maglev_lacks_positions()).then_some(maglev));
        for (tier, words) in tiers {
            let mut timed = Timed::attach(node.start(words), 3.0);
            // Sparkplug leaves even arithmetic to builtins.
            timed.has_callees = true;
            let (capture, report) = (&timed.capture, &timed.capture.report);
            let functions = [("hash", &["hash"][..]), ("threeLoops", LOOPS), ("weigh", &["weigh"])];
            timed.assert_method_shares("repeatFor", &functions);
            timed.assert_loop_shares("threeLoops", FILE, LOOPS);

            let function = report.symbol("threeLoops");
            assert!(function.tiers[tier] * 10 > function.own * 9, "{:?}", function.tiers);
            assert!(function.file.as_ref().unwrap().ends_with(FILE));
            let has_bytecodes = ["ignition", "sparkplug"].contains(&tier);
            assert_eq!(function.ranges[0].from.is_some(), has_bytecodes);
            assert_eq!(report.capture.processes[0].runtime, "v8");

            if tier == "ignition" {
                assert!(
                    report.opcodes.iter().take(20).any(|opcode| opcode.name == "ShiftRightSmi")
                );
                let listing = capture.bytecodes("weigh");
                assert!(listing.iter().any(|(_, text)| text == "GetNamedProperty weight"));
            } else {
                // Sparkplug calls a builtin for every access, and the same one in any state.
                let is_rival = |site: &&Site| tier != "sparkplug" || site.method == "weigh";
                let site = report.sites.iter().find(is_rival).unwrap();
                let line = lines_marked(FILE, "// megamorphic")[0];
                assert_eq!((&*site.method, site.line), ("weigh", Some(line)));
                assert!(site.state == "megamorphic" || tier == "sparkplug");
            }
        }
    }
}

#[test]
fn a_peeled_maglev_loop_is_an_approximate_range_and_not_its_header_line() {
    let find_line = |mark| lines_marked("node/peeled.js", mark)[0];
    for node in nodes().filter(|node| node.release >= 24 && !node.maglev_lacks_positions()) {
        let capture = node.attach("--no-turbofan peeled.js", 1.0);
        let function = capture.report.symbol("sumRemainders");
        assert!(function.tiers["maglev"] * 10 > function.own * 9, "{:?}", function.tiers);
        let on_header =
            function.ranges.iter().filter(|range| range.line == Some(find_line("// header")));
        assert!(on_header.map(|range| range.total).sum::<u64>() * 100 <= function.total);

        let range = function.ranges.iter().max_by_key(|range| range.total).unwrap();
        assert!(
            !range.exact && range.line.is_none() && range.total * 10 > function.total * 9,
            "{range:?}"
        );
        let listing = capture.bytecodes("sumRemainders");
        let in_range =
            listing.iter().filter(|(index, _)| (range.from..range.to).contains(&Some(*index)));
        let opcodes: Vec<_> = in_range.map(|(_, text)| text.split(' ').next().unwrap()).collect();
        assert!(opcodes.contains(&"Mod") && opcodes.last() == Some(&"JumpLoop"), "{opcodes:?}");

        // An inlined function keeps its own positions.
        let inlined = capture.report.symbol("remainder");
        assert!(inlined.samples_on(&[find_line("// inlined")]) * 10 > inlined.own * 9);
    }
}
