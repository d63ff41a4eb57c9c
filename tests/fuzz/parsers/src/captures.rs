//! Capture files, and the records inside their checksums, through every view.

use std::io::sink;
use std::time::Duration;

use vmprof::analysis::summary::Summary;
use vmprof::format;
use vmprof::profile::*;

use crate::Parser;
use vmprof::analysis::diff::Diff;

const REAL: &[u8] = include_bytes!("../../../../vmprof-user/tests/captures/version-1.vmprof");

pub const CAPTURE: Parser = Parser {
    seeds: || {
        let mut small = Vec::new();
        file::write(&load(&encode(&small_capture())), &mut small).unwrap();
        vec![REAL.to_vec(), small]
    },
    read: |bytes| file::read(bytes).is_ok(),
};

pub const RECORDS: Parser = Parser {
    seeds: || vec![encode(&small_capture()), encode(&Vec::from_iter(real().to_records()))],
    read: |bytes| {
        let mut profile = load(bytes);
        let has_samples = !profile.samples.is_empty();
        show(&profile);
        follow(&profile);
        let from = Some(Duration::from_millis(1));
        let _ = profile.narrow(&Filter { from, excluding: vec!["a".into()], ..Filter::default() });
        let _ = profile.merge(load(bytes));
        format::text::write(&profile, true, &mut sink()).unwrap();
        compare([&load(bytes), &profile]);
        has_samples
    },
};

fn real() -> Profile {
    file::read(REAL).unwrap()
}

/// One of each record, so that a run is quick and every change counts.
fn small_capture() -> Vec<Record> {
    let real = real();
    let function = |name, kind, section| Function {
        file: Some("Cart.java".into()),
        ..Function::new(name, kind, section)
    };
    let bytecodes = Some(BytecodeRange { from: BytecodeIndex(0), to: BytecodeIndex(2) });
    let position = Some(Position { bytecodes, line: Some(3), column: Some(1), exact: true });
    let scope = |function| Scope { function: Id::at(function), position };
    let code =
        |value| Code { function: Id::at(value), tier: Some("c2".into()), address: 64, size: 8 };
    let frame = |code, scopes| Frame { code: Id::at(code), offset: 1, scopes };
    let stack = |index: usize| {
        let caller =
            index.checked_sub(1).map_or(Caller::Root, |value| Caller::Stack(Id::at(value)));
        EncodedStack::new(Id::at(index), Stack { caller, frame: Id::at(index) })
    };
    let sample = |index: usize| EncodedSample {
        micros_since_previous: 1000,
        thread: Id::at(0),
        stack: Id::at(index.saturating_sub(12)),
        weight_nanos: 1_000_000,
    };
    let reading = |micros| Record::Reading(CounterSample { counter: Id::at(0), micros, value: 5 });
    let instruction = Instruction { index: BytecodeIndex(0), line: Some(3), text: "iadd".into() };
    vec![
        Record::Start(real.start),
        Record::Host(Host::default()),
        Record::Process(Id::at(0), real.processes[Id::at(0)].clone()),
        Record::Origin(Id::at(0), ServiceIdentity::default()),
        Record::Thread(Id::at(0), real.threads[Id::at(0)].clone()),
        Record::Functions(vec![
            function("Cart.total", FunctionKind::Method, CodeCategory::Generated),
            function("pic", FunctionKind::Pic, CodeCategory::Generated)
                .with_role(FunctionTag::Dispatch("wide".into())),
            function("sweep", FunctionKind::Native, CodeCategory::Vm)
                .with_role(FunctionTag::Activity("gc".into())),
        ]),
        Record::Codes((0..3).map(code).collect()),
        Record::Frames((0..3).map(|value| frame(value, vec![scope(value)])).collect()),
        Record::Renamed(Id::at(0), frame(0, vec![scope(0), scope(0)])),
        Record::Stacks((0..3).map(stack).collect()),
        Record::Samples((0..15).map(sample).collect()),
        Record::Waits(vec![(sample(14), 9)]),
        Record::Counter(real.counters[Id::at(0)].clone()),
        reading(0),
        reading(9000),
        Record::Bytecode(Id::at(0), Bytecode { bytes: vec![96], instructions: vec![instruction] }),
        Record::MachineCode(Id::at(0), b"\x55\x48\x89\xe5\x75\xfb\x5d\xc3".into()),
        Record::Note("note".into()),
        Record::Progress(real.progress),
    ]
}

fn encode(records: &[Record]) -> Vec<u8> {
    records.iter().flat_map(|record| postcard::to_stdvec(record).unwrap()).collect()
}

/// As far as its records are good.
fn load(mut bytes: &[u8]) -> Profile {
    let mut profile = Profile::default();
    while let Ok((record, rest)) = postcard::take_from_bytes(bytes)
        && profile.apply(record).is_ok()
    {
        bytes = rest;
    }
    profile
}

fn show(profile: &Profile) {
    let (summary, roots) = (Summary::new(profile), format::sources::SourceRoots::default());
    let sources = roots.search(profile);
    format::write_json(&summary, &mut sink()).unwrap();
    format::text::write(profile, true, &mut sink()).unwrap();
    format::folded::write(profile, &mut sink()).unwrap();
    format::pprof::write(profile, &mut sink()).unwrap();
    format::firefox::write(profile, &mut sink()).unwrap();
    format::html::report::write(profile, &sources, &mut sink()).unwrap();
    format::otlp::encode_requests(profile, &Default::default()).for_each(drop);
    for symbol in summary.symbols.iter().take(2) {
        if let Ok(annotation) = format::annotate::Annotation::new(profile, symbol.name, &sources) {
            annotation.write(true, &mut sink()).unwrap();
        }
    }
}

fn follow(profile: &Profile) {
    let mut top = format::top::Top::default();
    top.add(profile.to_records().collect());
    top.update().unwrap();
    assert_eq!(top.render_screen(80, 24).len(), 24);
}

fn compare(profiles: [&Profile; 2]) {
    let diff = Diff::new(profiles);
    diff.write_text(&mut sink()).unwrap();
    format::html::diff::write(&diff, &mut sink()).unwrap();
}
