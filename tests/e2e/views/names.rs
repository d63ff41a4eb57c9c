//! A name that is meant to break a report stays text in every one.

use std::fs;

use vmprof::profile::{Profile, Record, file};

use super::exports::{Profiler, speedscope};
use super::{capture_of, export, node, pprof, shop};
use crate::support::{Capture, run, vmprof};

const HOSTILE: &str = "</script><img src=x onerror=alert(1)>;\n\x1b[2J\u{202e}\"";
const ESCAPED: &str = r#"</script><img src=x onerror=alert(1)>;\n\u{1b}[2J\u{202e}""#;

/// A real capture, with that at the end of every text that came from the target.
fn hostile_capture() -> Capture {
    let mut profile = Profile::default();
    for mut record in file::open(&shop().file).unwrap().to_records() {
        let texts: Vec<&mut String> = match &mut record {
            Record::Process(_, process) => vec![&mut process.command],
            Record::Thread(_, thread) => vec![&mut thread.name],
            Record::Counter(counter) => vec![&mut counter.name],
            Record::Bytecode(_, bytecode) => {
                bytecode.instructions.iter_mut().map(|instruction| &mut instruction.text).collect()
            }
            Record::Functions(functions) => (functions.iter_mut())
                .flat_map(|function| {
                    [Some(&mut function.name), function.signature.as_mut(), function.file.as_mut()]
                })
                .flatten()
                .collect(),
            _ => Vec::new(),
        };
        texts.into_iter().for_each(|text| text.push_str(HOSTILE));
        profile.apply(record).unwrap();
    }
    let mut bytes = Vec::new();
    file::write(&profile, &mut bytes).unwrap();
    capture_of(&bytes)
}

#[track_caller]
fn assert_inert(text: &str, expected: &str) {
    assert!(text.contains(expected), "{text}");
    assert!(
        !text.contains(|character: char| character.is_control() && character != '\n'
            || character == '\u{202e}')
    );
}

#[test]
fn in_a_terminal() {
    let capture = hostile_capture();
    let (name, end) = (format!("Shop.total{ESCAPED}"), &ESCAPED[ESCAPED.len() - 20..]);
    assert_inert(&capture.text(), end);
    assert_inert(&run(vmprof("annotate").arg(&capture.file).arg(&name)), &name);
    assert_inert(&run(vmprof("diff").args([&capture.file; 2])), end);
    let refusal = vmprof("annotate").arg(&capture.file).arg("Shop").output().unwrap();
    assert_inert(&String::from_utf8(refusal.stderr).unwrap(), &name);
}

#[test]
fn in_other_viewers() {
    let (capture, name) = (hostile_capture(), format!("Shop.total{ESCAPED}"));
    assert!(capture.report.symbol(&format!("Shop.total{HOSTILE}")).own > 0);
    assert_inert(&pprof("-top", &export(&capture, "shop.pprof", "")), &name);
    let functions = Profiler::load(&export(&capture, "shop.firefox.json", "")).functions();
    assert!(functions.iter().any(|function| function["name"] == name));

    let (folded, in_folded) = (export(&capture, "shop.folded", ""), ESCAPED.replace(';', ":"));
    assert_inert(&fs::read_to_string(&folded).unwrap(), &in_folded);
    let rows = speedscope(&folded);
    assert!(
        !rows.is_empty() && rows.iter().all(|(name, _)| name.ends_with(&in_folded)),
        "{rows:?}"
    );
}

#[test]
fn in_the_browser() {
    let capture = hostile_capture();
    let (report, diff) =
        (export(&capture, "report.html", ""), capture.file.with_file_name("diff.html"));
    run(vmprof("diff").args([&capture.file; 2]).arg("-o").arg(&diff));
    run(node("names.js").arg(ESCAPED).args([report, diff]));
}
