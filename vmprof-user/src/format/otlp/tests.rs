use std::collections::BTreeMap;

use super::super::folded;
use super::*;
use crate::profile::{Caller, Code, CodeCategory, Frame, Function, FunctionKind, Stack, file};
use crate::testing::RELEASED_CAPTURES;

fn capture() -> Profile {
    file::read(RELEASED_CAPTURES[0]).unwrap()
}

fn encoded(profile: &Profile) -> Vec<Request> {
    encode_requests(profile, &Options::default()).collect()
}

/// The number of samples for each stack, named as in the folded format.
fn fold(requests: &[Request]) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for request in requests {
        let tables = &request.dictionary;
        for sample in request.profiles().flat_map(|profile| &profile.samples) {
            let locations = tables.stacks[sample.stack as usize].locations.iter();
            let lines = locations.flat_map(|&location| &tables.locations[location as usize].lines);
            let names = lines.map(|line| tables.functions[line.function as usize].name as usize);
            let names: Vec<_> =
                names.rev().map(|name| tables.strings[name].replace(';', ":")).collect();
            *counts.entry(names.join(";")).or_default() += sample.unix_nanos.len();
        }
    }
    counts
}

#[test]
fn requests_are_cut_to_size_and_keep_every_stack() {
    let mut profile = capture();
    let frame = profile.stacks[profile.samples[0].stack].frame;
    let stack = profile.stacks.push(Stack { caller: Caller::Truncated, frame });
    profile.samples.push(Sample { stack, ..profile.samples[0] });
    profile.samples = profile.samples.iter().copied().cycle().take(400_000).collect();
    let requests = encoded(&profile);
    assert!(requests.len() > 1);
    assert!(requests.iter().all(|request| request.encoded_len() < 4 << 20));

    let mut text = Vec::new();
    folded::write(&profile, &mut text).unwrap();
    let lines = str::from_utf8(&text).unwrap().lines().map(|line| line.rsplit_once(' ').unwrap());
    let expected = lines.map(|(stack, count)| (stack.to_owned(), count.parse().unwrap()));
    assert_eq!(fold(&requests), expected.collect());
}

/// Returns a request with CPU time, repeated waits, a truncated stack and an unresolved frame.
fn create_mixed_request() -> (Profile, Request) {
    let mut profile = capture();
    let function = profile.functions.push(Function::new(
        "[code moved]",
        FunctionKind::Unknown,
        CodeCategory::Rest,
    ));
    let code = profile.codes.push(Code { function, tier: None, address: 0, size: 0 });
    let scopes = vec![crate::profile::Scope { function, position: None }];
    let frame = profile.frames.push(Frame { code, offset: 0, scopes });
    let stack = profile.stacks.push(Stack { caller: Caller::Truncated, frame });
    profile.samples.extend([Sample { stack, ..profile.samples[0] }; 2]);
    profile.waits = Some(vec![Sample { weight_nanos: 1000, count: 7, ..profile.samples[0] }; 2]);
    let [request] = encoded(&profile).try_into().expect("not one request");
    (profile, request)
}

/// Returns `SAMPLE_TYPE:UNIT:PERIOD_TYPE:UNIT`, by which back ends recognise a profile.
fn format_profile_type(request: &Request, profile: &messages::Profile) -> String {
    let types = [profile.sample_type, profile.period_type.unwrap_or_default()];
    let indexes = types.into_iter().flat_map(|value_type| [value_type.name, value_type.unit]);
    Vec::from_iter(indexes.map(|index| &*request.dictionary.strings[index as usize])).join(":")
}

/// The rules are those of `pkg/ingester/otlp/convert.go`.
#[test]
fn payload_meets_pyroscope_constraints() {
    let (profile, request) = create_mixed_request();
    let [cpu, off_cpu] = &request.resources[0].scoped.profiles[..] else {
        panic!("not two profiles")
    };
    assert_eq!(format_profile_type(&request, cpu), "samples:count:cpu:nanoseconds");
    // With a period, it rejects more than one value, and counts the timestamps if there is none.
    assert!(
        cpu.samples.iter().all(|sample| sample.values.is_empty() && !sample.unix_nanos.is_empty())
    );
    let count: u64 = cpu.samples.iter().map(|sample| sample.unix_nanos.len() as u64).sum();
    assert_eq!(count * cpu.period, profile.samples.iter().map(Sample::nanos).sum::<u64>());

    assert_eq!(
        (&*format_profile_type(&request, off_cpu), off_cpu.period),
        ("off_cpu:nanoseconds::", 0)
    );
    let [wait] = &off_cpu.samples[..] else { panic!("not one sample") };
    assert_eq!((&wait.values[..], wait.unix_nanos.len()), (&[7000, 7000][..], 2));
}

/// The rules are those of the Collector's `elasticsearchexporter`.
#[test]
fn payload_meets_elastic_constraints() {
    let (_, request) = create_mixed_request();
    let (tables, cpu) = (&request.dictionary, request.profiles().next().unwrap());
    assert_eq!(format_profile_type(&request, cpu), "samples:count:cpu:nanoseconds");
    // It repeats each event as often as its value says.
    assert!(cpu.period > 0 && cpu.samples.iter().all(|sample| sample.values.is_empty()));
    assert!(tables.strings.iter().any(|name| name == "[truncated]"));
    for location in &tables.locations[1..] {
        let mut keys =
            location.attributes.iter().map(|&index| tables.attributes[index as usize].key);
        assert!(
            keys.any(|key| tables.strings[key as usize] == "profile.frame.type"),
            "{location:?}"
        );
    }
}

#[test]
fn each_process_is_a_resource() {
    let mut profile = capture();
    let process = Process { pid: 1, command: "/bin/other --key".into(), runtimes: Vec::new() };
    let process = profile.processes.push(process);
    let thread = profile.threads.push(Thread { process, tid: 1, name: "".into(), priority: None });
    profile.samples[1].thread = thread;
    let requests = encoded(&profile);
    let [_, other] = &requests[0].resources[..] else { panic!("not two resources") };
    let service =
        other.resource.attributes.iter().find(|key_value| key_value.key == "service.name").unwrap();
    assert_eq!(service.value, Value::text("unknown_service:other").into());
    assert_eq!(other.scoped.profiles[0].samples[0].unix_nanos.len(), 1);
}

#[test]
fn nothing_is_sent_without_samples() {
    assert!(encoded(&Profile { samples: Vec::new(), ..capture() }).is_empty());
}
