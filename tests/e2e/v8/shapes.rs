//! Shapes and counters, against a heap snapshot and the workload's own count.

use std::time::Instant;

use serde_json::Value;

use super::{Node, nodes};
use crate::support::{Shapes, assert_near, run, vmprof};

#[test]
fn planted_objects_are_counted_as_in_a_heap_snapshot() {
    for node in nodes() {
        let mut workload = node.start("--expose-gc planted.js");
        let json =
            run(&mut vmprof(&format!("shapes --format json --top 9999 --pid {}", workload.pid())));
        let report: Value = serde_json::from_str(&json).unwrap();
        let snapshot = workload.measurements().unwrap();
        let average = |name: &str, path: &str| {
            let shapes = report["shapes"].as_array().unwrap();
            let shape = shapes
                .iter()
                .find(|value| value["name"] == name)
                .unwrap_or_else(|| panic!("{name}: {:?}", &shapes[..8]));
            let objects = shape["objects"].as_f64().unwrap();
            let expected = snapshot[name.split(' ').next().unwrap()];
            assert_near(name, objects, expected, expected / 100.0);
            (shape.pointer(path).unwrap().as_f64().unwrap() / objects).round() as u64
        };
        assert_eq!(average("Point {x, y}", "/bytes"), 40);
        assert_eq!(average("Pixel {x, y, colour}", "/references/fields/total"), 24);
        // An array of properties grows by three slots, and a new `Array` has room for four.
        assert_eq!(average("Late {first, second}", "/references/array_capacity/total"), 24);
        assert_eq!(average("Late {first, second}", "/references/array_used/total"), 8);
        assert_eq!(average("Samples", "/primitives/array_capacity/total"), 32);
        assert_eq!(average("Samples", "/primitives/array_used/total"), 8);
    }
}

/// Returns the shapes of the heap `kind` of `heaps.js`, after comparing their sum with V8's own.
fn read_checked_shapes(node: &Node, kind: &str) -> (Shapes, f64) {
    let mut workload = node.start(&format!("--expose-gc heaps.js {kind}"));
    let shapes = Shapes::of(&workload, "");
    let expected = workload.measurements().unwrap();
    let heap_bytes = (shapes.all.bytes - shapes.external_bytes) as f64;
    // V8 11 counts the unused parts of its allocation buffers as used.
    let buffer_bytes = if node.release == 20 { 512e3 } else { 0.0 };
    assert_near("heap bytes", heap_bytes, expected["used"], 0.01 * expected["used"] + buffer_bytes);
    assert!(shapes.named("YoungArray").bytes > 800_000);
    assert!(shapes.named("YoungObject").objects >= 5000);
    assert!(shapes.skipped_bytes < 100_000, "{} bytes were skipped", shapes.skipped_bytes);
    assert!(shapes.shapes.iter().all(|shape| !shape.name.contains("private text")));
    (shapes, expected["arrayBuffers"])
}

#[test]
fn the_total_is_the_used_heap_size() {
    for node in nodes() {
        for kind in ["values", "compiler TYPESCRIPT"] {
            read_checked_shapes(&node, kind);
        }
    }
}

#[test]
fn strings_tables_and_buffers_are_attributed() {
    for node in nodes() {
        let (strings, _) = read_checked_shapes(&node, "strings");
        assert!(!strings.approximate);
        assert!(strings.named("(string)").bytes > 100_000 * 216 + 8_000_000);
        assert!(strings.named("(concatenated string)").objects >= 100_000);

        let (collections, _) = read_checked_shapes(&node, "collections");
        for (name, entry_bytes) in [("Map", 24), ("Set", 16), ("WeakMap", 16), ("WeakSet", 16)] {
            let shape = collections.named(name);
            let used_bytes = (shape.averages()[0][2] * shape.objects) as f64;
            assert_near(name, used_bytes, 1e5 * f64::from(entry_bytes), 50_000.0);
        }
        assert!(collections.named("(hash table)").bytes < 500_000);

        let (buffers, expected_bytes) = read_checked_shapes(&node, "buffers");
        let shape = buffers.named("ArrayBuffer");
        let buffer_bytes = (shape.averages()[1][1] * shape.objects) as f64;
        assert_near("buffer bytes", buffer_bytes, expected_bytes, 0.01 * expected_bytes);
        // node's own sources are external strings too.
        assert_near("external bytes", buffers.external_bytes as f64, 72e6, 1.5e6);
    }
}

#[test]
fn counters_need_no_sample() {
    for node in nodes() {
        let mut workload = node.start("--expose-gc churn.js");
        let (first, started) = (workload.measurements().unwrap()["generation"], Instant::now());
        let json =
            run(&mut vmprof(&format!("counters --format json -d 2s --pid {}", workload.pid())));
        let generations = workload.measurements().unwrap()["generation"] - first;
        let generations = generations * 2.0 / started.elapsed().as_secs_f64();
        let report: Value = serde_json::from_str(&json).unwrap();
        let value = |name: &str| {
            let found =
                report["counters"].as_array().unwrap().iter().find(|value| value["name"] == name);
            found.unwrap_or_else(|| panic!("{name}: {json}"))["value"].as_f64().unwrap()
        };
        // It collects once in eight generations.
        assert_near(
            "collections",
            value("full collections"),
            generations / 8.0,
            2.0 + generations / 60.0,
        );
        assert!(value("sparkplug") > 0.0 && value("old generation") > 1e6);
    }
}
