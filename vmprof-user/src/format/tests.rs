use std::time::Duration;

use crossterm::event::KeyCode;
use proptest::collection::vec;
use proptest::prelude::*;
use unicode_width::UnicodeWidthStr;

use super::display;
use super::*;
use crate::analysis::diff;
use crate::analysis::summary::Summary;
use crate::profile::{Filter, Profile, Record, file};
use crate::testing::{RELEASED_CAPTURES, create_seeded_config, generate_damaged};

fn render(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> String {
    let mut output = Vec::new();
    write(&mut output).unwrap();
    String::from_utf8(output).unwrap()
}

/// The records of a real capture, outside the checksums that would reveal any damage.
fn synthetic_records() -> Vec<u8> {
    let (mut rest, mut records) = (&RELEASED_CAPTURES[0][12..], Vec::new());
    while let Some((lengths, after)) = rest.split_first_chunk::<8>() {
        let body;
        (body, rest) = after.split_at(u64::from_le_bytes(*lengths) as u32 as usize);
        records.extend(zstd::decode_all(body).unwrap());
    }
    records
}

/// As far as its records are good.
fn load(mut records: &[u8]) -> Profile {
    let mut profile = Profile::default();
    while let Ok((record, rest)) = postcard::take_from_bytes(records)
        && profile.apply(record).is_ok()
    {
        records = rest;
    }
    profile
}

fn is_inert(text: &str) -> bool {
    !text.contains(|character: char| character.is_control() && character != '\n')
}

fn with_escapes(mut record: Record) -> Record {
    if let Record::Functions(functions) = &mut record {
        functions.iter_mut().for_each(|function| function.name.push_str("\x1b[2J\n日本"));
    }
    record
}

fn key() -> impl Strategy<Value = KeyCode> {
    use KeyCode::*;
    let letters = "/saw(e".chars().map(Char);
    proptest::sample::select(
        letters.chain([Enter, Esc, Up, Down, End, PageUp, Backspace]).collect::<Vec<_>>(),
    )
}

#[test]
fn the_sites_heading_names_only_what_the_runtime_has() {
    let heading = |has_lines: bool| {
        let mut profile = Profile::default();
        for mut record in load(&synthetic_records()).to_records() {
            if let Record::Frames(frames) = &mut record {
                let positions = frames
                    .iter_mut()
                    .flat_map(|frame| &mut frame.scopes)
                    .flat_map(|scope| &mut scope.position);
                positions.for_each(|position| position.line = position.line.filter(|_| has_lines));
            }
            profile.apply(record).unwrap();
        }
        let text = render(|output| text::write(&profile, false, output));
        text.split_once("Costliest call sites").unwrap().1.lines().nth(1).unwrap().to_owned()
    };
    assert!(heading(true).contains(" method:line @bytecode "));
    assert!(heading(false).contains(" method @bytecode "));
}

#[test]
fn the_text_report_of_a_real_capture() {
    let profile = file::read(RELEASED_CAPTURES[0]).unwrap();
    insta::assert_snapshot!(render(|output| text::write(&profile, true, output)));
}

#[test]
fn rows_under_a_hundredth_of_a_percent_are_folded() {
    let mut profile = file::read(RELEASED_CAPTURES[0]).unwrap();
    profile.samples.extend(vec![profile.samples[0]; 20_000]);
    let summary = Summary::new(&profile);
    let rare = summary.symbols.iter().filter(|symbol| {
        symbol.section == crate::profile::CodeCategory::Generated && (1..=2).contains(&symbol.own)
    });
    let row = format!("others ({}, each under 0.01%)", rare.count());
    assert!(
        render(|output| text::write(&profile, false, output))
            .lines()
            .any(|line| line.contains(&row) && line.ends_with("100.00%"))
    );
}

#[test]
fn long_names_lose_their_packages_first() {
    let name = "com.sun.tools.javac.code.Type$ClassType.accept";
    assert_eq!(
        [50, 36, 20].map(|width| display::shorten(name, width)),
        [name, "c.s.t.j.code.Type$ClassType.accept", "c.s.t…assType.accept"]
    );
}

proptest! {
    #![proptest_config(create_seeded_config(300))]

    #[test]
    fn any_profile_that_loads_gives_reports_that_add_up(bytes in generate_damaged(synthetic_records(), 6)) {
        let profile = load(&bytes);
        let total = profile.samples.len() as u64;
        let summary = Summary::new(&profile);
        prop_assert_eq!(summary.symbols.iter().map(|symbol| symbol.own).sum::<u64>(), total);
        prop_assert!(serde_json::from_str::<serde_json::Value>(&render(|output| write_json(&summary, output))).is_ok());
        let folded = render(|output| folded::write(&profile, output));
        prop_assert_eq!(folded.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum::<u64>(), total);
        let text = render(|output| text::write(&profile, true, output));
        prop_assert!(is_inert(&text));
    }

    #[test]
    fn any_profile_that_loads_can_be_viewed_in_every_way(bytes in generate_damaged(synthetic_records(), 6), from in 0..500u64) {
        let (mut profile, whole) = (load(&bytes), file::read(RELEASED_CAPTURES[0]).unwrap());
        let _ = profile.narrow(&Filter { from: Some(Duration::from_millis(from)), ..Filter::default() });
        let roots = sources::SourceRoots::default();
        let sources = roots.search(&profile);
        html::report::write(&profile, &sources, &mut io::sink()).unwrap();
        pprof::write(&profile, &mut io::sink()).unwrap();
        prop_assert!(serde_json::from_str::<serde_json::Value>(&render(|output| firefox::write(&profile, output))).is_ok());
        let diff = diff::Diff::new([&whole, &profile]);
        prop_assert!(is_inert(&render(|output| diff.write_text(output))));
        html::diff::write(&diff, &mut io::sink()).unwrap();
        for symbol in Summary::new(&profile).symbols.iter().take(3) {
            if let Ok(annotation) = annotate::Annotation::new(&profile, symbol.name, &sources) {
                prop_assert!(is_inert(&render(|output| annotation.write(true, output))));
            }
        }
    }

    #[test]
    fn the_live_view_fits_any_terminal_after_any_keys(keys in vec(key(), 0..30), width in 0..150usize, height in 0..40usize) {
        let mut top = top::Top::default();
        top.add(load(&synthetic_records()).to_records().map(with_escapes).collect());
        top.update().unwrap();
        for key in keys {
            top.handle_key(key);
            let screen = top.render_screen(width, height);
            prop_assert_eq!(screen.len(), height);
            prop_assert!(screen.iter().all(|(_, line)| line.width() <= width && !line.contains(char::is_control)));
        }
    }

    #[test]
    fn a_row_keeps_its_width_whatever_the_name(name in "[a-z.;\\n\\x1b日本é]{0,150}") {
        let columns = [table::Column::Rest, table::Column::Right(5)];
        prop_assert_eq!(render(|output| table::write_aligned_row(output, &columns, &[&name, "1"])).trim_end().width(), table::PAGE_WIDTH);
    }
}
