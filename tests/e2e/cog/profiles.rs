//! Captures of the Smalltalk workload, against its own clock and the VM's own parameters.

use super::cogs;
use crate::support::{Capture, Symbol, assert_near};

/// Judged by the workload's own first method, not by vmprof's verdict.
fn percent_complete(capture: &Capture) -> f64 {
    let is_complete = |stack: &[String]| match stack.iter().any(|frame| frame.contains(">>")) {
        true => {
            stack[0] != "[truncated]" && stack.iter().any(|stack| stack.ends_with(">>newProcess"))
        }
        false => stack[0] != "[truncated]",
    };
    capture.percent(is_complete)
}

/// The samples, with those of callees, before the method's first send of `lap:`, which ends its first loop.
fn samples_of_first_loop(capture: &Capture, method: &Symbol) -> u64 {
    let listing = capture.bytecodes(&method.name);
    let (lap, _) = listing.iter().find(|(_, text)| text == "send: lap:").unwrap();
    method.ranges.iter().filter(|range| range.to <= Some(*lap)).map(|range| range.total).sum()
}

#[test]
#[cfg_attr(not(feature = "cog"), ignore = "needs VMPROF_COG_VM and VMPROF_COG_IMAGE")]
fn methods_blocks_loops_and_sends_match_their_own_clock() {
    for cog in cogs() {
        let (capture, times) = Capture::during(&mut cog.start("phases"));
        let (report, all) = (&capture.report, times.values().sum::<f64>());
        let loops = times["first"] + times["second"];
        for (method, time) in [
            ("Load>>fib:", times["fib"]),
            ("Load>>twoLoops:", loops),
            ("Load>>blocks:", times["blocks"]),
            ("Load>>dispatch:", times["dispatch"]),
            ("Load>>allocate:", times["allocate"]),
            ("Load class>>divide:", times["divide"]),
        ] {
            let share =
                report.symbol(method).total as f64 / report.symbol("Load>>phases").total as f64;
            assert_near(method, 100.0 * share, 100.0 * time / all, 2.0);
        }
        let method = report.symbol("Load>>twoLoops:");
        let first = samples_of_first_loop(&capture, method) as f64 / method.total as f64;
        assert_near("first loop", 100.0 * first, 100.0 * times["first"] / loops, 5.0);

        println!(
            "named {:.2}, whole {:.2}",
            report.percent_symbolized(),
            percent_complete(&capture)
        );
        assert!(report.percent_symbolized() >= 99.5 && percent_complete(&capture) >= 99.0);
        assert_eq!(report.capture.processes[0].runtime, "cog");
        assert!(report.symbol("[] in Load>>blocks:").own > 100);
        assert!(capture.percent_through(&["Load>>allocate:", "doScavenge"]) > 0.0);
        assert!(capture.percent_through(&["Load>>dispatch:", "PIC few"]) > 0.0);
        let is_planted =
            |state: &str, method: &str| (state, method) == ("megamorphic", "Load>>dispatch:");
        assert!(report.sites.iter().any(|site| is_planted(&site.state, &site.method)));
    }
}

#[test]
#[cfg_attr(not(feature = "cog"), ignore = "needs VMPROF_COG_VM and VMPROF_COG_IMAGE")]
fn a_deep_recursion_is_complete_or_visibly_truncated() {
    for cog in cogs() {
        let (capture, _) = Capture::during(&mut cog.start("deep"));
        let depth =
            |stack: &[String]| stack.iter().filter(|stack| *stack == "Load>>descend:").count();
        let is_complete = |stack: &[String]| stack[0] != "[truncated]";
        let is_at_bottom = |stack: &[String]| stack.last().unwrap() == "Load class>>divide:";
        for whole in [30, 700] {
            assert!(
                capture.percent(|capture| is_complete(capture) && depth(capture) == whole) > 20.0,
                "{whole}"
            );
        }
        assert!(capture.percent(|capture| !is_complete(capture) && depth(capture) > 700) > 20.0);
        let is_wrong =
            |values: &[String]| is_at_bottom(values) && ![30, 700].contains(&depth(values));
        assert_eq!(capture.count(|capture| is_complete(capture) && is_wrong(capture)), 0);
    }
}

#[test]
#[cfg_attr(not(feature = "cog"), ignore = "needs VMPROF_COG_VM and VMPROF_COG_IMAGE")]
fn samples_carry_their_process() {
    for cog in cogs() {
        let report = Capture::during(&mut cog.start("processes")).0.report;
        for (name, priority, method) in [
            ("a Process that counts rabbits", 33, "Load>>fib:"),
            ("divider", 32, "Load class>>divide:"),
        ] {
            let process = report.threads.iter().find(|thread| thread.name == name).unwrap();
            assert_eq!(process.priority, Some(priority));
            let own = report.percent(report.symbol(method).total);
            assert_near(name, report.percent(process.samples), own, 2.0);
        }
    }
}

#[test]
#[cfg_attr(not(feature = "cog"), ignore = "needs VMPROF_COG_VM and VMPROF_COG_IMAGE")]
fn samples_in_the_interpreter_go_to_their_method() {
    for cog in cogs() {
        let (capture, _) = Capture::during(&mut cog.start("-cogmaxlits 60 interpreted"));
        let method = capture.report.symbol("Load>>wordy:");
        assert!(capture.report.percent(method.tiers["interpreter"]) > 50.0, "{:?}", method.tiers);
        assert!(method.ranges.len() > 50 && method.unplaced * 10 < method.own);
        assert!(capture.percent_through(&["Load>>interpreted", "Load>>wordy:"]) > 50.0);
    }
}

/// Two sets of methods take turns in a zone that holds neither. Gives compactions a second.
fn churn(cog: &super::Cog, mode: &str) -> (Capture, f64) {
    let mut workload = cog.start(&format!("-codesize 256k {mode}"));
    workload.measurements().unwrap();
    let (capture, counts) = Capture::during(&mut workload);
    for (driver, own, other) in [("Alpha", "Alpha>>", "Omega>>"), ("Omega", "Omega>>", "Alpha>>")] {
        let driver = format!("Load>>run{driver}:for:");
        let under_driver = |class: &str| {
            capture.count(|capture| {
                capture.contains(&driver) && capture.iter().any(|text| text.starts_with(class))
            })
        };
        assert!(under_driver(own) > 50 && under_driver(other) == 0);
    }
    let rate = counts["compactions"] / capture.report.capture.seconds;
    println!("{rate:.1} compactions a second: {:?}", capture.report.samples);
    (capture, rate)
}

#[test]
#[cfg_attr(not(feature = "cog"), ignore = "needs VMPROF_COG_VM and VMPROF_COG_IMAGE")]
fn hundreds_of_compactions_a_second_give_no_wrong_name() {
    for cog in cogs() {
        let (capture, rate) = churn(&cog, "fastChurn");
        assert!(rate >= 200.0 && capture.report.samples.missed["code moved"] > 0);
    }
}

#[test]
#[cfg_attr(not(feature = "cog"), ignore = "needs VMPROF_COG_VM and VMPROF_COG_IMAGE")]
fn five_compactions_a_second_leave_nearly_all_symbolized() {
    for cog in cogs() {
        let (capture, rate) = churn(&cog, "slowChurn");
        assert!(rate >= 4.5 && capture.report.percent_symbolized() >= 99.0);
    }
}

#[test]
#[cfg_attr(not(feature = "cog"), ignore = "needs VMPROF_COG_VM and VMPROF_COG_IMAGE")]
fn the_counters_equal_the_vm_parameters() {
    const MILLISECOND: f64 = 1e6;
    for cog in cogs() {
        let mut workload = cog.start("-codesize 256k counted");
        let before = workload.measurements().unwrap();
        let (capture, after) = Capture::during(&mut workload);
        let ours = |name: &str| capture.report.counter(name).value as f64;
        // The image goes on for a moment after it has read them, to print them.
        for (number, name, unit, slack) in [
            ("7", "full collections", 1.0, 0.0),
            ("8", "full collections time", MILLISECOND, 1.0),
            ("9", "scavenges", 1.0, 0.0),
            ("10", "scavenges time", MILLISECOND, 1.0),
            ("11", "tenures", 1.0, 0.0),
            ("22", "root-table overflows", 1.0, 0.0),
            ("56", "process switches", 1.0, 4.0),
            ("57", "event-processing calls", 1.0, 2.0),
            ("59", "event checks", 1.0, 4.0),
            ("60", "stack overflows", 1.0, 4.0),
            ("61", "stack-page divorces", 1.0, 0.0),
            ("62", "compactions", 1.0, 1.0),
            ("63", "compactions time", MILLISECOND, 2.0),
        ] {
            assert_near(name, ours(name) / unit, after[number] - before[number], slack);
        }
        // The heartbeat asks for these even while the image waits, in and outside the capture.
        assert_near(
            "interrupt checks",
            ours("interrupt checks"),
            after["58"] - before["58"],
            500.0,
        );
        for (number, name) in
            [("42", "stack pages"), ("44", "eden"), ("46", "code zone"), ("54", "free old space")]
        {
            assert_near(name, ours(name), after[number], 0.0);
        }
        assert!(ours("scavenges") > 10.0 && ours("stack-page divorces") > 10.0);
    }
}
