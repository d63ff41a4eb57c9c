//! OpenTelemetry profiles: a resource for each process, with a profile for each kind of time.

mod conventions;
mod dictionary;
pub mod messages;
mod options;
#[cfg(test)]
mod tests;

use foldhash::HashMap;
use prost::Message;

use self::conventions::{SCHEMA_URL, get_guest_frame_type, list_resource_attributes};
use self::dictionary::Dictionary;
use self::messages::{Request, ResourceProfiles, Scope, ScopeProfiles, Value};
pub use self::options::Options;
use crate::analysis::activity::Activities;
use crate::analysis::get_distinct_names;
use crate::profile::{Id, Process, Profile, Sample, SampleType, Thread};

/// Requests are cut at the first sample past this. A Collector may pass them on by gRPC, whose
/// usual limit is 4 MiB.
const FULL_REQUEST_BYTES: usize = 3 << 20;
/// The most that a sample's value and time take.
const OBSERVATION_BYTES: usize = 18;
/// The most that the stack, attributes and framing of a sample take.
const IDENTITY_BYTES: usize = 32;

/// The samples of one process, of one kind of time.
#[derive(Clone, Copy, PartialEq)]
struct ProfileKey {
    process: Id<Process>,
    time: SampleType,
}

/// Between them they have each sample once, so a profile without samples gives none.
pub fn encode_requests<'a>(
    profile: &'a Profile,
    options: &'a Options,
) -> impl Iterator<Item = Request> {
    let part = |time| {
        move |sample: &'a Sample| {
            (ProfileKey { process: profile.threads[sample.thread].process, time }, sample)
        }
    };
    let waits = profile.waits.iter().flatten().map(part(SampleType::OffCpu));
    let mut samples: Vec<_> =
        profile.samples.iter().map(part(SampleType::Cpu)).chain(waits).collect();
    samples.sort_by_key(|(part, _)| part.process);
    let last_micros = samples.iter().map(|(_, sample)| sample.micros.saturating_add(1)).max();
    let micros = profile.progress.micros.max(last_micros.unwrap_or(0));

    let (activities, mut lost) = (Activities::new(profile), profile.progress.lost);
    let (names, mut samples) = (get_distinct_names(profile), samples.into_iter().peekable());
    std::iter::from_fn(move || {
        samples.peek()?;
        let mut builder = Builder::new(profile, options, &activities, Dictionary::new(&names));
        while let Some(&(part, first)) = samples.peek().filter(|_| !builder.is_full()) {
            let mut encoded = builder.start(part, first, micros, std::mem::take(&mut lost));
            while let Some((_, sample)) = samples.next_if(|pair| pair.0 == part) {
                builder.add(sample, &mut encoded);
                if builder.is_full() {
                    break;
                }
            }
            builder.finish_request(part.process, encoded);
        }
        Some(builder.finish())
    })
}

struct Builder<'a> {
    profile: &'a Profile,
    options: &'a Options,
    activities: &'a Activities<'a>,
    dictionary: Dictionary<'a>,
    resources: Vec<(Id<Process>, ResourceProfiles)>,
    /// Outside the dictionary.
    bytes: usize,
    /// Of the part being added.
    guest_frame_type: Option<&'a str>,
    /// Where the part has each stack, thread and activity.
    positions: HashMap<(u32, Id<Thread>, usize), usize>,
}

impl<'a> Builder<'a> {
    fn new(
        profile: &'a Profile,
        options: &'a Options,
        activities: &'a Activities,
        dictionary: Dictionary<'a>,
    ) -> Self {
        Self {
            profile,
            options,
            activities,
            dictionary,
            resources: Vec::new(),
            bytes: 0,
            guest_frame_type: None,
            positions: HashMap::default(),
        }
    }

    fn is_full(&self) -> bool {
        self.bytes + self.dictionary.get_encoded_size() >= FULL_REQUEST_BYTES
    }

    fn start(
        &mut self,
        part: ProfileKey,
        first: &Sample,
        micros: u64,
        lost: u64,
    ) -> messages::Profile {
        self.guest_frame_type = get_guest_frame_type(&self.profile.processes[part.process]);
        self.positions = HashMap::default();
        // Pyroscope and Elastic take CPU time only as counts with a period, and Pyroscope takes
        // several values in a sample only as `off_cpu` with no period.
        let dictionary = &mut self.dictionary;
        let (sample_type, period_type) = match part.time {
            SampleType::Cpu => (
                dictionary.add_value_type("samples", "count"),
                Some(dictionary.add_value_type("cpu", "nanoseconds")),
            ),
            SampleType::OffCpu => (dictionary.add_value_type("off_cpu", "nanoseconds"), None),
        };
        let lost = (lost > 0).then(|| Value::Number(lost.try_into().unwrap_or(i64::MAX)));
        let lost = lost.map(|value| self.dictionary.add_attribute("vmprof.samples.lost", value));
        let encoded = messages::Profile {
            sample_type,
            samples: Vec::new(),
            unix_nanos: self.to_unix_nanos(0),
            duration_nanos: micros.saturating_mul(1000),
            period_type,
            period: period_type.map_or(0, |_| first.weight_nanos.into()),
            // With it, a back end can tell that a retry brought a profile twice.
            id: fastrand::u128(1..).to_le_bytes().into(),
            attributes: lost.into_iter().collect(),
        };
        self.bytes += encoded.encoded_len();
        encoded
    }

    fn add(&mut self, sample: &Sample, to: &mut messages::Profile) {
        let stack = self.dictionary.add_stack(self.profile, sample.stack, self.guest_frame_type);
        let activity = self.activities.classify_stack(sample.stack);
        let position =
            self.positions.entry((stack, sample.thread, activity)).or_insert_with(|| {
                let thread = &self.profile.threads[sample.thread];
                let attributes = [
                    ("thread.id", Value::Number(thread.tid.into())),
                    ("thread.name", Value::text(&thread.format_title())),
                    ("vmprof.activity", Value::text(self.activities.names[activity])),
                ];
                let attributes =
                    attributes.map(|(key, value)| self.dictionary.add_attribute(key, value)).into();
                to.samples.push(messages::Sample { stack, attributes, ..Default::default() });
                self.bytes += IDENTITY_BYTES;
                to.samples.len() - 1
            });
        let encoded = &mut to.samples[*position];
        // Without values, each timestamp counts as one period.
        encoded.values.extend(to.period_type.is_none().then(|| sample.nanos()));
        encoded.unix_nanos.push(self.to_unix_nanos(sample.micros));
        self.bytes += OBSERVATION_BYTES;
    }

    fn finish_request(&mut self, process: Id<Process>, encoded: messages::Profile) {
        if let Some((_, resource)) = self.resources.last_mut().filter(|pair| pair.0 == process) {
            return resource.scoped.profiles.push(encoded);
        }
        let scope = Scope { name: "vmprof".into(), version: env!("CARGO_PKG_VERSION").into() };
        let mut resource = ResourceProfiles {
            resource: list_resource_attributes(self.profile, process, self.options),
            scoped: ScopeProfiles { scope, profiles: Vec::new(), schema_url: SCHEMA_URL.into() },
            schema_url: SCHEMA_URL.into(),
        };
        self.bytes += resource.encoded_len();
        resource.scoped.profiles.push(encoded);
        self.resources.push((process, resource));
    }

    fn finish(self) -> Request {
        let resources = self.resources.into_iter().map(|(_, resource)| resource).collect();
        Request { resources, dictionary: self.dictionary.into_message() }
    }

    fn to_unix_nanos(&self, micros: u64) -> u64 {
        self.profile.start.unix_micros.saturating_add(micros).saturating_mul(1000)
    }
}

impl Request {
    pub fn profiles(&self) -> impl Iterator<Item = &messages::Profile> {
        self.resources.iter().flat_map(|resource| &resource.scoped.profiles)
    }
}
