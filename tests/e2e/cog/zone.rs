//! `vmprof zone` against primitive 253.

use serde::Deserialize;

use super::cogs;
use crate::support::{run, vmprof};

#[derive(Deserialize)]
struct Zone {
    constituents: Vec<Constituent>,
}

#[derive(Deserialize)]
struct Constituent {
    name: String,
    start: u64,
    #[serde(default)]
    map: Vec<(u64, u64)>,
    #[serde(default)]
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    class: Option<String>,
    target: String,
}

impl Constituent {
    /// As the workload prints it. The primitive often misses the class of a PIC's first case.
    fn line(&self, with_first_class: bool) -> String {
        let pairs = self.map.iter().map(|(address, bytecode)| format!("{address} {bytecode} "));
        let cases = self.cases.iter().enumerate().map(|(index, Case { class, target })| {
            let class = class.as_deref().filter(|_| index > 0 || with_first_class);
            let target = if target.starts_with('(') { "?" } else { target };
            format!(";{};{target}", class.unwrap_or("?"))
        });
        let (pairs, cases): (String, String) = (pairs.collect(), cases.collect());
        format!("{} {pairs};{}{cases}", self.start, self.name)
    }
}

#[test]
#[cfg_attr(not(feature = "cog"), ignore = "needs VMPROF_COG_VM and VMPROF_COG_IMAGE")]
fn the_zone_equals_primitive_253() {
    for cog in cogs() {
        let mut workload = cog.start("zone");
        // Printing the list compiles and links more code, until all that it needs is there.
        let mut listed = String::new();
        let is_stable = (0..20).any(|_| {
            let next = workload.answer().unwrap();
            std::mem::replace(&mut listed, next) == listed
        });
        assert!(is_stable);
        let json = run(&mut vmprof(&format!("zone --format json --pid {}", workload.pid())));
        let ours = serde_json::from_str::<Zone>(&json).unwrap().constituents;

        // It also marks the zone's start, first free byte and end.
        let is_constituent = |text: &&str| {
            ![";CogCode", ";CCFree", ";CCEnd"].iter().any(|mark| text.ends_with(mark))
        };
        let theirs: Vec<_> = listed
            .strip_prefix("zone=")
            .unwrap()
            .split_terminator('\t')
            .filter(is_constituent)
            .collect();
        let differences: Vec<_> = ours
            .iter()
            .zip(&theirs)
            .map(|(constituent, line)| {
                (constituent.line(line.split(';').nth(2) != Some("?")), line)
            })
            .filter(|(a, b)| a != *b)
            .collect();
        assert_eq!(differences.len(), 0, "{:#?}", &differences[..differences.len().min(8)]);
        assert_eq!(ours.len(), theirs.len());
        let pairs: usize = ours.iter().map(|constituent| constituent.map.len()).sum();
        let cases: usize = ours.iter().map(|constituent| constituent.cases.len()).sum();
        println!("{} constituents, {pairs} pairs, {cases} cases", ours.len());
        assert!(pairs > 5000 && cases > 100);
    }
}
