//! `vmprof annotate`, against `objdump`, `javap` and the JSON report.

use std::process::Command;

use vmprof::format::annotate::{Ambiguous, Annotation};
use vmprof::format::sources::SourceRoots;
use vmprof_tests::source;

use super::{jdk, number, shop};
use crate::support::{Capture, Native, run, vmprof};

/// The columns of numbers before the code.
const MARGIN: usize = 31;

fn annotate(capture: &Capture, name: &str, options: &str) -> String {
    run(vmprof(&format!("annotate {options} --source"))
        .arg(source(""))
        .arg(&capture.file)
        .arg(name))
}

/// The own samples and the code of each row in the part whose title starts so.
fn rows<'a>(text: &'a str, title: &str) -> impl Iterator<Item = (u64, &'a str)> {
    let part = text.split("\n\n").find(|part| part.starts_with(title));
    let lines = part.unwrap_or_else(|| panic!("no {title} in {text}")).lines().skip(2);
    lines.filter(|line| line.starts_with(' ')).map(|line| {
        (if line[..9].trim().is_empty() { 0 } else { number(&line[..9]) }, line[MARGIN..].trim())
    })
}

#[test]
fn a_method_shows_its_source_bytecodes_and_machine_code() {
    let capture = shop();
    let (text, symbol) =
        (annotate(&capture, "total", "--all"), capture.report.symbol("Shop.total"));
    assert_eq!(rows(&text, "Bytecodes").map(|(samples, _)| samples).sum::<u64>(), symbol.own);

    let jdk = jdk();
    let javap =
        run(jdk.tool("javap").args(["-c", "-p", "-cp"]).arg(jdk.classes.path()).arg("Shop"));
    let listing = javap.split("\n\n").find(|method| method.contains(" total(")).unwrap();
    let opcode = |line: &str| {
        let mut words = line.split_whitespace();
        let index: u32 = words.next()?.trim_end_matches(':').parse().ok()?;
        Some((index, words.next().filter(|&word| word != "|")?.to_owned()))
    };
    assert_eq!(
        rows(&text, "Bytecodes").filter_map(|(_, code)| opcode(code)).collect::<Vec<_>>(),
        listing.lines().filter_map(opcode).collect::<Vec<_>>()
    );

    let machine_code = text.split_once("\nMachine code (c").unwrap().1;
    for expected in ["sum += item.price(); // interface call", "invokeinterface", "-> itable stub"]
    {
        assert!(machine_code.contains(expected), "no {expected} in {machine_code}");
    }
    let blocks =
        machine_code.lines().filter_map(|line| line.strip_prefix("Block ")?.split_once(": "));
    let in_blocks: u64 = blocks.map(|(_, sum)| number(sum.split(' ').next().unwrap())).sum();
    let compiled = symbol.tiers.iter().filter(|(tier, _)| *tier != "interpreter");
    assert_eq!(in_blocks, compiled.map(|(_, samples)| samples).sum::<u64>());
}

#[test]
fn a_native_function_is_disassembled_as_objdump_does_though_its_binary_is_gone() {
    let native = Native::build();
    let capture = native.attach("busy", 0.5);
    let objdump = run(Command::new("objdump")
        .args(["--disassemble=spin", "--no-show-raw-insn", "-Mintel"])
        .arg(&native.program));
    drop(native);
    let text = annotate(&capture, "mix", "--all");
    let instruction = |line: &str| {
        let mut words = line.split_whitespace();
        let address = u64::from_str_radix(words.next()?.trim_end_matches(':'), 16).ok()?;
        let is_padding = line.contains("nop") || line.contains("xchg");
        Some((address, if is_padding { "nop" } else { words.next()? }.replace("movabs", "mov")))
    };
    let machine_code = || rows(&text, "Machine code (native, inlined into spin)");
    assert_eq!(
        machine_code().filter_map(|(_, code)| instruction(code)).collect::<Vec<_>>(),
        objdump
            .lines()
            .filter(|line| line.contains(":\t"))
            .filter_map(instruction)
            .collect::<Vec<_>>()
    );
    assert_eq!(
        machine_code().map(|(samples, _)| samples).sum::<u64>(),
        capture.report.symbol("mix").own + capture.report.symbol("spin").own
    );
    let (samples, hottest) = rows(&text, "Lines").max().unwrap();
    assert!(hottest.contains("/* mixing */") && samples > 100, "{text}");
    assert!(text.contains("jumped back to"), "{text}");
}

#[test]
fn an_ambiguous_name_lists_candidates_that_each_work() {
    let capture = shop();
    let refusal = |name| {
        let output = vmprof("annotate").arg(&capture.file).arg(name).output().unwrap();
        assert_eq!((output.status.code(), &*output.stdout), (Some(1), &[][..]));
        String::from_utf8(output.stderr).unwrap()
    };
    let list = refusal("price");
    let mut names: Vec<_> = list.lines().skip(2).map(|line| line[11..].trim()).collect();
    names.sort_unstable();
    assert_eq!(names, ["Shop$Book.price", "Shop$Lamp.price", "Shop$Mug.price"]);
    for name in names {
        assert!(annotate(&capture, name, "").starts_with(&format!("Function  {name}()I\n")));
    }
    assert!(refusal("no.such.method").contains("no sampled function matches"));
}

#[test]
fn every_name_in_text_report_is_accepted() {
    let capture = shop();
    let (text, profile) = (capture.text(), vmprof::profile::file::open(&capture.file).unwrap());
    let plain = run(vmprof("report").arg(&capture.file));
    let is_table =
        |part: &&str| part.lines().nth(1).is_some_and(|heading| heading.starts_with("section "));
    let rows = plain.split("\n\n").filter(is_table).flat_map(|table| table.lines().skip(2));
    let roots = SourceRoots::default();
    let sources = roots.search(&profile);
    let (mut name_count, mut abbreviated_count) = (0, 0);
    for row in rows.filter(|row| !row.contains("each under 0.01%")) {
        let cells: Vec<_> =
            row.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).collect();
        let is_abbreviated = cells[2].contains('…') || cells[2].starts_with("j.");
        // Each look-up reads the whole profile, so most plain names are left out.
        name_count += 1;
        if !is_abbreviated && name_count % 10 != 0 || abbreviated_count > 40 {
            continue;
        }
        abbreviated_count += usize::from(is_abbreviated);
        match Annotation::new(&profile, cells[2], &sources) {
            Ok(annotation) => {
                let mut output = Vec::new();
                annotation.write(false, &mut output).unwrap();
                assert!(
                    String::from_utf8_lossy(&output)
                        .contains(&format!("Samples   {} sample", cells[3])),
                    "{row}"
                );
            }
            // Two names can have one abbreviation.
            Err(error) => {
                assert!(error.is::<Ambiguous>() && cells[2].contains('…'), "{row}: {error}")
            }
        }
    }
    assert!(abbreviated_count > 0, "{text}");
    let sites = plain.split("\n\n").find(|part| part.starts_with("Costliest call sites")).unwrap();
    let site =
        sites.lines().find(|row| row.contains("Shop.total:")).unwrap()[9..].split("  ").next();
    assert!(annotate(&capture, site.unwrap(), "").starts_with("Function  Shop.total("));
}

#[test]
fn source_that_cannot_have_run_is_not_shown() {
    let node = crate::v8::nodes().next().unwrap();
    let capture = Capture::launch(&node.command("--jitless --no-warnings titles.js"));
    assert!(annotate(&capture, "spin", "").contains("hash * 31"));
    let (directory, original) =
        (tempfile::tempdir().unwrap(), std::fs::read_to_string(source("node/titles.js")).unwrap());
    let narrow: String = original.lines().map(|_| "WRONG\n").collect();
    for (text, reason) in [(&*narrow, "which has 5 columns"), ("", "it has 0 lines")] {
        std::fs::write(directory.path().join("titles.js"), text).unwrap();
        let output =
            run(vmprof("annotate --source").arg(directory.path()).arg(&capture.file).arg("spin"));
        let sentences = output.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(sentences.contains(reason) && !output.contains("WRONG"), "{output}");
    }
}

#[test]
fn off_cpu_table_has_entry_of_synchronized_method() {
    let jdk = jdk();
    let java = jdk.java("Synchronized");
    let capture = Capture::record(|command| {
        run(command.args(["--off-cpu", "--"]).arg(java.get_program()).args(java.get_args()))
    });
    let text = annotate(&capture, "Synchronized.enter", "--only off-cpu");
    let entry =
        text.lines().find(|line| line.contains("entry")).unwrap_or_else(|| panic!("{text}"));
    assert!(number(&entry[18..MARGIN]) > 200, "{text}");
}
