//! `vmprof shapes` against `instanceCount`, and the census against the zone.

use serde_json::Value;

use super::cogs;
use crate::support::{Counters, Shapes, run, vmprof};

#[test]
#[cfg_attr(not(feature = "cog"), ignore = "needs VMPROF_COG_VM and VMPROF_COG_IMAGE")]
fn planted_objects_equal_instance_count() {
    for cog in cogs() {
        let mut workload = cog.start("planted");
        let counts = workload.measurements().unwrap();
        let shapes = Shapes::of(&workload, "");
        assert!(!shapes.approximate);
        for (name, bytes, averages) in [
            ("PlantedPoint", 32, [[24, 0, 0], [0; 3]]),
            ("PlantedRow", 2424, [[8, 2400, 16], [0; 3]]),
            ("PlantedBytes", 24, [[0; 3], [0, 16, 11]]),
        ] {
            let shape = shapes.named(name);
            assert_eq!(shape.objects as f64, counts[name], "{name}");
            assert_eq!(
                (shape.bytes, shape.averages()),
                (bytes * shape.objects, averages),
                "{name}"
            );
        }
        assert_eq!(shapes.named("CompiledMethod").objects as f64, counts["CompiledMethod"]);
    }
}

#[test]
#[cfg_attr(not(feature = "cog"), ignore = "needs VMPROF_COG_VM and VMPROF_COG_IMAGE")]
fn the_census_adds_up_the_zone() {
    for cog in cogs() {
        let mut workload = cog.start("zone");
        workload.answer().unwrap();
        let counters = Counters::of(&workload, 1);
        let zone = run(&mut vmprof(&format!("zone --format json --pid {}", workload.pid())));
        let zone: Value = serde_json::from_str(&zone).unwrap();
        let of_kind = |kind: &'static str| {
            zone["constituents"]
                .as_array()
                .unwrap()
                .iter()
                .filter(move |value| value["kind"] == kind)
        };
        let bytes = |kind| of_kind(kind).map(|value| value["size"].as_i64().unwrap()).sum::<i64>();
        let code = |name| counters.value("compiled code", name);
        assert_eq!(counters.value("compiled methods", "jit"), of_kind("method").count() as i64);
        assert_eq!(
            (code("jit"), code("closed PICs") + code("open PICs")),
            (bytes("method"), bytes("pic"))
        );

        // A closed PIC serves at most one send, and an open one any number.
        let closed = of_kind("pic").filter(|value| value.get("cases").is_some()).count() as i64;
        let sites = |state| counters.value("call sites", state);
        assert!((closed * 3 / 4..=closed).contains(&sites("polymorphic")), "{closed} {counters:?}");
        assert!(sites("megamorphic") > 0 && sites("monomorphic") > closed && sites("unlinked") > 0);
    }
}
