//! `jsc` and Bun, against their own sampler and against loops of one opcode.

use std::process::Command;

use tempfile::TempDir;
use vmprof_tests::{Workload, source};

use super::{installed, remove_lists};
use crate::support::{Capture, assert_near};

#[derive(Clone, Copy)]
enum Engine {
    Jsc,
    Bun(&'static str),
}

const BUN: Engine = Engine::Bun("bun/bin/bun");

impl Engine {
    /// `option` is one of JavaScriptCore's own.
    fn command(self, what: &str, option: Option<(&str, &str)>, directory: &TempDir) -> Command {
        let (mut command, prefix) = match self {
            Self::Jsc => (Command::new("jsc"), "JSC_"),
            Self::Bun(path) => (installed(path, directory), "BUN_JSC_"),
        };
        let is_jsc = matches!(self, Self::Jsc);
        command.args((is_jsc && what == "shares").then_some("--sample"));
        command.arg(source("listed/engine.js")).args(is_jsc.then_some("--")).arg(what);
        command.envs(option.map(|(name, value)| (format!("{prefix}{name}"), value)));
        command.env("TMPDIR", directory.path());
        command
    }
}

fn assert_shares_match_its_sampler(engine: Engine) {
    let directory = TempDir::new().unwrap();
    let target = engine.command("shares", Some(("useJITDump", "1")), &directory);
    // `jsc` prints its samples to standard error.
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"exec "$0" "$@" 2>&1"#]).arg(target.get_program()).args(target.get_args());
    shell.envs(target.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let capture = Capture::launch(&shell);
    let report = &capture.report;
    remove_lists(report.capture.processes[0].pid);
    assert_eq!(report.capture.processes[0].runtime, "javascriptcore");
    // As in `346    'heavy#CcMzUM:2'`. Its sampler counts waiting too, so only these are compared.
    let rows = ["heavy", "medium", "light"].map(|name| {
        let symbol = report.symbol(name);
        let label = format!("'{name}{}:", symbol.signature.as_ref().unwrap());
        let line =
            capture.output.lines().find(|line| line.contains(&label)).expect(&capture.output);
        assert!(symbol.tiers["ftl"] > 0 && symbol.unplaced == symbol.own, "{symbol:?}");
        (name, symbol.own as f64, line.split_whitespace().next().unwrap().parse::<f64>().unwrap())
    });
    let sums = rows.iter().fold((0.0, 0.0), |sums, row| (sums.0 + row.1, sums.1 + row.2));
    for (name, ours, theirs) in rows {
        assert_near(name, 100.0 * ours / sums.0, 100.0 * theirs / sums.1, 5.0);
    }
    let unnamed = report.samples.missed.get("unknown code").copied().unwrap_or(0);
    let whole = capture
        .count(|capture| capture[0] != "[truncated]" && capture.contains(&"heavy".to_owned()));
    assert!(unnamed as f64 * 99.0 <= sums.0, "{}", capture.text());
    assert!(whole * 100 >= report.symbol("heavy").total * 99, "{whole}: {}", capture.text());
}

fn assert_each_opcode_gets_its_time(engine: Engine) {
    let directory = TempDir::new().unwrap();
    // The last two do their work in the VM's own code: in a slow path, and in a host function.
    let opcodes = ["op_mod", "op_bitxor", "op_get_by_id", "op_new_object", "op_eq", "op_call"];
    for (index, opcode) in opcodes.into_iter().enumerate() {
        let mut command = engine.command(opcode, Some(("useBaselineJIT", "0")), &directory);
        let capture = Capture::attach(&Workload::start(&mut command).unwrap(), 0.4);
        let (opcodes, first) = (&capture.report.opcodes, &capture.report.opcodes[0]);
        let all: u64 = opcodes.iter().map(|opcode| opcode.samples + opcode.called).sum();
        println!("{first:?} of {all} in the table, and {} in all", capture.report.samples.total);
        assert!(
            first.name == opcode && (first.samples + first.called) * 10 > all * 7,
            "{opcodes:?}"
        );
        assert!(index < 4 || first.called > first.samples, "{first:?}");
        assert!(
            capture.report.percent(all) > 70.0 && capture.percent_complete() > 95.0,
            "{}",
            capture.text()
        );
    }
}

fn assert_opcodes_and_hint_without_flags(engine: Engine, hint: &str) {
    let directory = TempDir::new().unwrap();
    let workload = Workload::start(&mut engine.command("op_call", None, &directory)).unwrap();
    let capture = Capture::attach(&workload, 0.3);
    let is_interpreted = |stack: &[String]| stack.iter().any(|frame| frame.starts_with("op_call"));
    assert!(
        capture.get_normalized_text().contains(hint) && capture.percent(is_interpreted) > 50.0,
        "{}",
        capture.text()
    );
}

#[test]
fn jsc_shares_match_its_sampler() {
    assert_shares_match_its_sampler(Engine::Jsc);
}

#[test]
fn jsc_opcodes_get_their_time() {
    assert_each_opcode_gets_its_time(Engine::Jsc);
    assert_opcodes_and_hint_without_flags(Engine::Jsc, "with JSC_useJITDump");
}

#[test]
#[cfg_attr(feature = "no-conda", ignore = "needs micromamba")]
fn bun_shares_match_its_sampler() {
    assert_shares_match_its_sampler(BUN);
}

#[test]
#[cfg_attr(feature = "no-conda", ignore = "needs micromamba")]
fn bun_opcodes_get_their_time() {
    assert_each_opcode_gets_its_time(BUN);
    assert_opcodes_and_hint_without_flags(BUN, "with BUN_JSC_useJITDump");
}

#[test]
#[ignore = "run by `cargo xtask test-writers`"]
fn the_release_of_bun_that_its_makers_build() {
    let bun = Engine::Bun("bun-npm/node_modules/@oven/bun-linux-x64/bin/bun");
    assert_shares_match_its_sampler(bun);
    assert_each_opcode_gets_its_time(bun);
}
