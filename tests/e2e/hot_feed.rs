//! `vmprof hot`.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Instant;

use serde_json::Value;

use crate::export::built;
use crate::support::{Native, assert_near, lines_marked, run, vmprof};
use crate::v8::nodes;

fn feed(words: &str) -> Vec<Value> {
    let lines = run(&mut vmprof(&format!("hot {words}")));
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_method_is_named_once_for_each_threshold_of_its_time() {
    let mut workload = nodes().next().unwrap().start("phases.js");
    workload.measurements().unwrap();
    let started = Instant::now();
    let lines = feed(&format!("--pid {} -d 2s --threshold 49", workload.pid()));
    let micros = workload.measurements().unwrap();
    let of =
        |method: &str| lines.iter().filter(|value| value["method"] == method).collect::<Vec<_>>();
    let expected = micros["hash"] / started.elapsed().as_micros() as f64 * 2.0 * 997.0 / 50.0;
    assert_near("lines for hash", of("hash").len() as f64, expected, 1.5 + expected / 5.0);

    let marked = ["first", "second", "third"]
        .map(|text| lines_marked("node/phases.js", &format!("// {text}")));
    let (marked, loops) = (marked.concat(), of("threeLoops"));
    // A loop that Maglev has peeled is an approximate range with no line.
    let is_in_loop = |range: &Value| match range["line"].as_u64() {
        Some(line) => marked.contains(&(line as u32)),
        None => range["exact"] == false,
    };
    assert!(loops.iter().all(|event| is_in_loop(&event["range"])), "{loops:?}");
    assert!(lines.iter().all(|value| value["samples"] == 50 && value["pid"] == workload.pid()));
    assert_eq!(loops.last().unwrap()["tier"], "turbofan");
}

#[test]
fn native_code_is_never_reported_as_hot() {
    let workload = Native::build().start("busy");
    assert_eq!(feed(&format!("--pid {} -d 500ms --threshold 1", workload.pid())), [Value::Null; 0]);
}

#[test]
fn the_example_vm_moves_a_method_up_its_tiers_from_the_feed() {
    let mut vm = Command::new(built("examples/tiny_vm"));
    let vm = vm.args(["3", "--promote-from-stdin"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut vm = vm.spawn().unwrap();
    let mut hot = vmprof(&format!("hot --pid {} --threshold 50", vm.id()));
    let mut hot = hot.stdout(vm.stdin.take().unwrap()).spawn().unwrap();
    let stderr_text = BufReader::new(vm.stdout.take().unwrap()).lines().map(Result::unwrap);
    let tiers: Vec<_> = stderr_text
        .filter_map(|stderr_text| Some(stderr_text.strip_prefix("promoted fib to ")?.to_owned()))
        .collect();
    assert!(vm.wait().unwrap().success() && hot.wait().unwrap().success());
    assert_eq!(tiers, ["baseline", "optimized"]);
}
