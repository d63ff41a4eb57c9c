use proptest::prelude::*;

use super::*;
use crate::testing::{RELEASED_CAPTURES, create_seeded_config, generate_damaged};

const NEWEST: &[u8] = RELEASED_CAPTURES[RELEASED_CAPTURES.len() - 1];

#[test]
fn a_capture_of_each_format_version_opens_whole() {
    assert_eq!(RELEASED_CAPTURES.len(), file::VERSION as usize, "add a capture of the new version");
    for (bytes, version) in RELEASED_CAPTURES.iter().zip(1u32..) {
        assert_eq!(bytes[8..12], version.to_le_bytes());
        let profile = file::read(*bytes).unwrap();
        assert!(profile.progress.finished);
        let Profile {
            samples,
            threads,
            functions,
            codes,
            frames,
            stacks,
            readings,
            bytecodes,
            machine_codes,
            ..
        } = &profile;
        let tables = [threads.len(), functions.len(), codes.len(), frames.len(), stacks.len()];
        let rest = [samples.len(), readings.len(), bytecodes.len(), machine_codes.len()];
        insta::assert_snapshot!(
            format!("version_{version}"),
            format!("{tables:?} {rest:?}\n{:?}\n{:?}", profile.start, samples.last())
        );
    }
}

#[test]
fn a_profile_written_again_is_the_same() {
    let (profile, mut bytes) = (file::read(NEWEST).unwrap(), Vec::new());
    file::write(&profile, &mut bytes).unwrap();
    assert!(file::read(&bytes[..]).unwrap() == profile);
}

#[test]
fn records_of_later_releases_are_skipped() {
    let last_record =
        Record::Function(Id::at(0), Function::new("", FunctionKind::Method, CodeCategory::Rest));
    let last_variant = postcard::to_stdvec(&last_record).unwrap()[0];
    assert_eq!(u32::from(last_variant) + 1, Record::VARIANT_COUNT);
    let unknown = vec![last_variant + 1, 0xff, 0xff];
    let note = postcard::to_stdvec(&Record::Note("after".to_owned())).unwrap();
    let records = postcard::to_stdvec(&(unknown, note)).unwrap();
    let chunk = zstd::bulk::compress(&records, 1).unwrap();
    let length = chunk.len() as u32;
    let bytes = [NEWEST, &length.to_le_bytes(), &(!length).to_le_bytes(), &chunk].concat();
    assert_eq!(file::read(&bytes[..]).unwrap().notes.last().unwrap(), "after");
}

#[test]
fn old_captures_identify_processes_by_host_and_command() {
    let read = |command: &str| {
        let mut profile = file::read(RELEASED_CAPTURES[1]).unwrap();
        let process =
            Process { command: command.to_owned(), ..profile.processes[Id::at(0)].clone() };
        profile.apply(Record::Process(Id::at(0), process)).unwrap();
        profile.derive_instances();
        profile.get_process_key(Id::at(0))
    };
    assert_eq!(read("first"), read("first"));
    assert_ne!(read("first"), read("second"));
}

#[test]
fn a_small_file_that_would_fill_the_memory_is_refused() {
    let mut bytes = Vec::new();
    let mut writer = file::Writer::new(&mut bytes).unwrap();
    writer.write_header().unwrap();
    (0..20).for_each(|_| writer.add(&Record::Note(" ".repeat(4 << 20))).unwrap());
    assert!(file::read(&bytes[..]).unwrap_err().to_string().contains("expands more than"));
}

#[test]
fn merging_keeps_every_stack_and_shares_functions() {
    let (single, mut merged) = (file::read(NEWEST).unwrap(), file::read(NEWEST).unwrap());
    merged.merge(file::read(NEWEST).unwrap()).unwrap();
    let names = |profile: &Profile| -> Vec<Vec<String>> {
        let stack = |sample: &Sample| {
            profile
                .walk(sample.stack)
                .map(|frame| profile.get_function(frame).name.clone())
                .collect()
        };
        profile.samples.iter().map(stack).collect()
    };
    assert_eq!(names(&merged), [names(&single), names(&single)].concat());
    assert_eq!(merged.functions, single.functions);

    let other_rate = Profile { start: CaptureHeader { rate: 5, ..single.start }, ..single };
    assert!(merged.merge(other_rate).unwrap_err().to_string().contains("at 5 Hz"));
}

proptest! {
    #![proptest_config(create_seeded_config(200))]

    #[test]
    fn a_file_cut_anywhere_gives_its_first_samples(len in 0..NEWEST.len()) {
        let first_chunk_bytes = u32::from_le_bytes(NEWEST[12..16].try_into().unwrap()) as usize;
        let result = file::read(&NEWEST[..len]);
        prop_assert_eq!(result.is_ok(), len >= 20 + first_chunk_bytes);
        if let Ok(profile) = result {
            prop_assert!(!profile.progress.finished);
            prop_assert!(file::read(NEWEST).unwrap().samples.starts_with(&profile.samples));
        }
    }

    #[test]
    fn damage_never_passes_for_data(bytes in generate_damaged(NEWEST.to_vec(), 3)) {
        let result = file::read(&bytes[..]);
        prop_assert!(result.is_ok() || bytes != NEWEST);
        if let Ok(profile) = result {
            prop_assert!(profile == file::read(NEWEST).unwrap());
        }
    }
}
