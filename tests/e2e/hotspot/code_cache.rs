//! The code cache: its listing, and right names while it is flushed and reused.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use vmprof::profile::file;

use super::{attach, collectors, jdks, start};
use crate::support::{Capture, run, vmprof, wait_until};

#[derive(Deserialize)]
struct Zone {
    constituents: Vec<Constituent>,
}

#[derive(Deserialize)]
struct Constituent {
    name: String,
    kind: String,
    start: u64,
    size: u64,
    id: Option<u64>,
}

/// The name without the parts of generated classes that differ from run to run.
fn stable(name: &str) -> String {
    let (class, method) = name.rsplit_once('.').unwrap();
    let class = class.split('/').next().unwrap();
    let class = class
        .split_once("$$Lambda")
        .map_or(class.to_owned(), |(host, _)| format!("{host}$$Lambda"));
    format!("{class}.{method}")
}

/// `12 4 0 a.B.c(I)V [0xheader, 0xcode - 0xend]`, where JDK 11 leaves out the 4.
fn parse_codelist_line(line: &str) -> Option<(u64, String, u64, u64)> {
    let (method, addresses) = line.rsplit_once(" [")?;
    let addresses: Vec<_> = addresses
        .split([',', ' ', '-', ']'])
        .filter_map(|text| u64::from_str_radix(text.strip_prefix("0x")?, 16).ok())
        .collect();
    let name = method.split('(').next()?.rsplit(' ').next()?;
    Some((method.split(' ').next()?.parse().ok()?, stable(name), addresses[1], addresses[2]))
}

#[test]
fn the_zone_is_what_jcmd_lists() {
    for jdk in jdks() {
        let workload = start(&jdk, "Shop");
        let pid = workload.pid().to_string();
        let zone = || {
            serde_json::from_str::<Zone>(&run(vmprof("zone --format json --pid").arg(&pid)))
                .unwrap()
                .constituents
        };
        let all = zone();
        assert!(all.windows(2).all(|pair| pair[0].start + pair[0].size <= pair[1].start));
        for (name, kind) in [
            ("Shop.total", "method"),
            ("lmul", "interpreter"),
            ("call_stub", "stub"),
            ("itable stub #0", "pic"),
        ] {
            assert!(
                all.iter().any(|constituent| constituent.name == name && constituent.kind == kind),
                "no {name}"
            );
        }
        assert!(run(vmprof("zone --pid").arg(&pid)).contains("Shop.total"));
        // JDK 8 has no such command.
        if jdk.release > 8 {
            let listed = || -> BTreeSet<_> {
                run(jdk.tool("jcmd").args([&pid, "Compiler.codelist"]))
                    .lines()
                    .filter_map(parse_codelist_line)
                    .collect()
            };
            wait_until(|| {
                let (before, ours, after) = (listed(), zone(), listed());
                let ours: BTreeSet<_> = ours
                    .into_iter()
                    .filter_map(|constituent| {
                        Some((
                            constituent.id?,
                            constituent.name,
                            constituent.start,
                            constituent.start + constituent.size,
                        ))
                    })
                    .collect();
                let is_quiet = before == after;
                assert!(
                    !is_quiet || ours == before,
                    "{:?}",
                    ours.symmetric_difference(&before).collect::<Vec<_>>()
                );
                is_quiet && ours.len() > 100
            });
        }
    }
}

/// Of a capture of `Churn`: the samples whose class is the right one and the wrong one, and the classes.
pub fn check_twins(capture: &Capture) -> (u64, u64, BTreeSet<u32>) {
    let (mut right, mut wrong, mut twins) = (0, 0, BTreeSet::new());
    for (stack, count) in capture.stacks.iter().filter(|(stack, _)| stack[0] != "[truncated]") {
        let number = stack.iter().find_map(|stack| {
            stack.strip_prefix("Twin")?.strip_suffix(".applyAsLong")?.parse::<u32>().ok()
        });
        let Some(number) = number else { continue };
        let bits = stack
            .iter()
            .filter_map(|frame| ["Churn.zero", "Churn.one"].iter().position(|text| text == frame));
        let spelled = bits.rev().fold(0, |value, bit| 2 * value + bit as u32);
        *(if spelled == number % 64 { &mut right } else { &mut wrong }) += count;
        twins.insert(number);
    }

    (right, wrong, twins)
}

#[test]
fn classes_that_take_over_each_others_addresses_keep_their_own_samples() {
    for jdk in jdks() {
        let tiny_cache = "-XX:ReservedCodeCacheSize=4m -Xmx64m";
        let variants = collectors(&jdk).into_iter().chain(["-Xint", "-XX:-UsePerfData"]);
        for flags in variants {
            let capture = attach(&jdk, &format!("{tiny_cache} {flags} Churn"), 4.0);
            let (right, wrong, twins) = check_twins(&capture);
            let profile = file::open(&capture.file).unwrap();
            let mut owners = BTreeMap::<_, BTreeSet<_>>::new();
            for code in profile.codes.values().filter(|code| code.tier.is_some()) {
                owners
                    .entry(code.address)
                    .or_default()
                    .insert(&profile.functions[code.function].name);
            }
            let reused = owners.values().filter(|names| names.len() > 1).count();
            println!(
                "{right} right, {wrong} wrong, {} classes, {reused} addresses reused, {:?}",
                twins.len(),
                capture.report.samples
            );
            assert!(wrong == 0 && right > 500 && twins.len() > 30);
            assert!(reused > 0 || flags == "-Xint");
        }
    }
}
