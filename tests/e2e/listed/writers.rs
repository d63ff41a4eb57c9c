//! Real VMs, against their own clocks and the calls that their workloads make.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use tempfile::TempDir;
use vmprof_tests::{Workload, source};

use super::{installed, remove_lists};
use crate::support::{Capture, assert_near, lines_marked, run, vmprof};
use crate::v8::{Node, nodes};

/// `calls` lead to the heavy function, root first, and `light` is its sibling.
fn assert_profile(
    capture: &Capture,
    [heavy_time, light_time]: [f64; 2],
    calls: &[&str],
    light: &str,
) {
    let report = &capture.report;
    remove_lists(report.capture.processes[0].pid);
    let (heavy, callers) = calls.split_last().unwrap();
    let totals = [heavy, light].map(|name| report.symbol(name).total);
    let share = 100.0 * totals[0] as f64 / (totals[0] + totals[1]) as f64;
    assert_near(heavy, share, 100.0 * heavy_time / (heavy_time + light_time), 5.0);

    let generated = report.symbols.iter().filter(|symbol| symbol.section == "generated");
    let named: u64 = generated.map(|symbol| symbol.own).sum();
    let unnamed = report.samples.missed.get("unknown code").copied().unwrap_or(0);
    let is_complete = |stack: &[String]| {
        // Functions with the same name, such as `<module>`, have their file added.
        let mut names = stack.iter().filter_map(|frame| frame.split(" in ").next());
        stack[0] != "[truncated]" && calls.iter().all(|call| names.any(|name| name == *call))
    };
    let whole = capture.count(is_complete);
    println!("{named} named and {unnamed} not; {whole} of {} whole under {callers:?}", totals[0]);
    assert!(
        named > 200 && unnamed * 99 <= named && whole * 100 >= totals[0] * 99,
        "{}",
        capture.text()
    );
}

fn attach(command: &mut Command, list: &str, calls: &[&str], light: &str) -> Capture {
    let (capture, times) = Capture::during(&mut Workload::start(command).unwrap());
    assert_profile(&capture, [times["heavy"], times["light"]], calls, light);
    assert_eq!(capture.report.capture.processes[0].runtime, list);
    capture
}

fn hint(command: &mut Command) -> String {
    Capture::during(&mut Workload::start(command).unwrap()).0.get_normalized_text()
}

const PYTHON: &str = "python/bin/python";
const PYTHON_CALLS: [&str; 5] = ["Py_BytesMain", "<module>", "serve", "timed", "heavy"];

#[test]
#[cfg_attr(feature = "no-conda", ignore = "needs micromamba")]
fn cpython_with_a_perf_map() {
    let directory = TempDir::new().unwrap();
    let mut python = installed(PYTHON, &directory);
    python.args(["-X", "perf"]).arg(source("listed/shares.py"));
    let capture = attach(&mut python, "perf-map", &PYTHON_CALLS, "light");
    let heavy = capture.report.symbol("heavy");
    assert!(
        heavy.tiers["interpreter"] > 100 && heavy.file.as_ref().unwrap().ends_with("shares.py")
    );
}

/// It writes the records of its hot functions only as it exits.
#[test]
#[cfg_attr(feature = "no-conda", ignore = "needs micromamba")]
fn cpython_with_a_buffered_jitdump() {
    let directory = TempDir::new().unwrap();
    let (python, input) = (installed(PYTHON, &directory), directory.path().join("input"));
    fs::write(&input, "\n").unwrap();
    let capture = Capture::record(|command| {
        command.arg("--").arg(python.get_program()).args(["-B", "-X", "perf_jit"]);
        run(command.arg(source("listed/shares.py")).stdin(fs::File::open(input).unwrap()))
    });
    let times =
        capture.output.split_whitespace().filter_map(|text| text.split_once('=')?.1.parse().ok());
    assert_profile(&capture, Vec::from_iter(times).try_into().unwrap(), &PYTHON_CALLS, "light");
    assert!(
        capture.report.symbol("heavy").own > 100
            && !capture.get_normalized_text().contains("no name")
    );
}

#[test]
#[cfg_attr(feature = "no-conda", ignore = "needs micromamba")]
fn wasmtime_with_perf_map_jitdump_or_neither() {
    let directory = TempDir::new().unwrap();
    let wasmtime = |switch: &str| {
        let mut python = installed(PYTHON, &directory);
        python.arg(source("listed/shares_wasm.py")).arg(switch);
        python
    };
    for (switch, list) in [("perfmap", "perf-map"), ("jitdump", "jitdump")] {
        let calls = ["Py_BytesMain", "wasmtime_func_call", "heavy"];
        let capture = attach(&mut wasmtime(switch), list, &calls, "light");
        assert!(capture.percent_through(&["heavy", "spin"]) > 60.0);
    }
    assert!(
        hint(&mut wasmtime("none")).contains("start wasmtime with its profiler set to jitdump")
    );
}

#[test]
#[ignore = "run by `cargo xtask test-writers`"]
fn erlang() {
    let (directory, file) = (TempDir::new().unwrap(), "listed/shares.erl");
    run(installed("erlang/bin/erlc", &directory)
        .args(["-Werror", "+warn_missing_spec"])
        .arg(source(file)));
    let erl = |switches: &str| {
        let mut erl = installed("erlang/bin/erl", &directory);
        erl.args(switches.split_whitespace()).args(["-noshell", "-s", "shares", "main"]);
        erl
    };
    let calls =
        ["erts_beamasm:normal_exit/0", "shares:serve/1", "shares:rounds/2", "shares:heavy/2"];
    attach(&mut erl("+JPperf map"), "perf-map", &calls, "shares:light/2");
    let capture = attach(&mut erl("+JPperf true"), "jitdump", &calls, "shares:light/2");
    let heavy = capture.report.symbol("shares:heavy/2");
    assert!(heavy.samples_on(&lines_marked(file, "Total * 31")) * 10 > heavy.own * 8, "{heavy:?}");
    assert!(hint(&mut erl("")).contains("start Erlang with +JPperf true"));
}

#[test]
#[ignore = "run by `cargo xtask test-writers`"]
fn ruby() {
    let directory = TempDir::new().unwrap();
    let ruby = |switches: &str| {
        let mut ruby = installed("ruby/bin/ruby", &directory);
        ruby.args(switches.split(' ')).arg(source("listed/shares.rb")).stderr(Stdio::null());
        ruby
    };
    assert_eq!(run(&mut ruby("-w -c")), "Syntax OK\n");
    for tier in ["yjit", "zjit"] {
        let mut ruby = ruby(&format!("--{tier} --{tier}-perf"));
        let capture = attach(&mut ruby, "perf-map", &["ruby_run_node", "heavy"], "light");
        assert!(
            capture.report.symbol("heavy").tiers[tier] > 100 && capture.percent_complete() > 99.0
        );
    }
    assert!(hint(&mut ruby("--yjit")).contains("start Ruby with --yjit-perf"));
}

#[test]
#[ignore = "run by `cargo xtask test-writers`"]
fn dotnet() {
    let directory = TempDir::new().unwrap();
    let dotnet = || installed("dotnet/lib/dotnet/dotnet", &directory);
    // The compiler alone, because `dotnet build` wants packages from NuGet.
    let compile = r#"home=${0%/*}; "$0" "$home"/sdk/*/Roslyn/bincore/csc.dll -optimize -warnaserror \
        -warn:9999 -nullable -lib:$(echo "$home"/packs/Microsoft.NETCore.App.Ref/*/ref/*) \
        -r:System.Runtime.dll,System.Console.dll -out:Shares.dll "$1""#;
    let mut shell = Command::new("sh");
    shell.args(["-c", compile]).arg(dotnet().get_program()).arg(source("listed/Shares.cs"));
    run(shell.current_dir(&directory));
    let options =
        r#"{"runtimeOptions":{"framework":{"name":"Microsoft.NETCore.App","version":"10.0.0"}}}"#;
    fs::write(directory.path().join("Shares.runtimeconfig.json"), options).unwrap();

    // It gives up its jitdump at the second record, unless it lists stubs one by one.
    for (granularity, list) in [("0", "perf-map"), ("2", "jitdump")] {
        let mut dotnet = dotnet();
        dotnet.env("DOTNET_PerfMapEnabled", "1").env("DOTNET_PerfMapStubGranularity", granularity);
        let calls = ["coreclr_execute_assembly", "Shares.Main", "Shares.Heavy"];
        let capture = attach(dotnet.arg("Shares.dll"), list, &calls, "Shares.Light");
        assert!(["osr", "tier1"].iter().any(|&text| capture.report.activities.contains_key(text)));
    }
    assert!(hint(dotnet().arg("Shares.dll")).contains("start .NET with DOTNET_PerfMapEnabled=1"));
}

#[test]
#[cfg_attr(feature = "no-conda", ignore = "needs micromamba")]
fn cpython_is_told_to_use_perf_option_only_if_it_has_one() {
    let directory = TempDir::new().unwrap();
    for (program, has_option) in [(PYTHON, true), ("python-3.11/bin/python", false)] {
        let script = "print('ready', flush=True); input()";
        let workload =
            Workload::start(installed(program, &directory).args(["-c", script])).unwrap();
        let findings = run(&mut vmprof(&format!("doctor --format json --pid {}", workload.pid())));
        let hints = ["start CPython with -X perf", "start CPython 3.12 or later"];
        assert_eq!(
            hints.map(|hint| findings.contains(hint)),
            [has_option, !has_option],
            "{findings}"
        );
    }
}

#[test]
fn stripped_node_has_working_hint_and_true_jitdump_lines() {
    let (node, directory) = (nodes().next().unwrap(), TempDir::new().unwrap());
    let stripped = Node { program: directory.path().join("server"), ..node };
    run(Command::new("strip").arg(&node.program).arg("-o").arg(&stripped.program));
    let start = |flags: &str| {
        let mut command = stripped.command(&format!("--no-maglev {flags} phases.js"));
        Workload::start(command.current_dir(&directory)).unwrap()
    };
    assert!(
        Capture::attach(&start(""), 0.3)
            .get_normalized_text()
            .contains("start V8 with --perf-basic-prof")
    );
    let workload = start("--perf-basic-prof");
    let report = Capture::attach(&workload, 0.5).report;
    remove_lists(workload.pid());
    assert!(report.percent(report.symbol("threeLoops").own) > 10.0);

    // V8 flushes its jitdump at exit, so the lines are compared over a whole run.
    let script = source("listed/lines.js");
    let count_samples = |program: &Path, flags: &str| {
        let capture = Capture::record(|command| {
            command.current_dir(&directory).arg("--").arg(program).args(flags.split(' '));
            run(command.arg(&script))
        });
        let work = capture.report.symbol("work");
        100.0 * work.samples_on(&lines_marked("listed/lines.js", "// divides")) as f64
            / work.own as f64
    };
    let expected = count_samples(&node.program, "--no-maglev --no-turbo-inlining");
    let actual = count_samples(&stripped.program, "--no-maglev --no-turbo-inlining --perf-prof");
    assert!(expected > 40.0);
    assert_near("share of the division", actual, expected, 10.0);
}
