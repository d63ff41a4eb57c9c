//! What a real OpenTelemetry Collector decodes, against vmprof's own report of the same capture.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command};

use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;
use vmprof_tests::{Jdk, Workload};

use super::{Series, record, unused_address};
use crate::support::{Native, run, wait_until};

/// As `tests/collector/printer.go` writes it.
#[derive(Deserialize)]
struct Profile {
    resource: Value,
    scope: String,
    kind: String,
    start: u64,
    duration: u64,
    period: u64,
    samples: Vec<Sample>,
}

#[derive(Deserialize)]
struct Sample {
    attributes: Value,
    #[serde(deserialize_with = "deserialize_nullable")]
    values: Vec<u64>,
    times: Vec<u64>,
    calls: Vec<Call>,
}

/// Go writes an empty slice as null.
fn deserialize_nullable<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Vec<u64>, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}

#[derive(Deserialize)]
struct Call {
    name: String,
    file: String,
    line: u32,
    module: String,
    attributes: Value,
}

struct Collector {
    child: Child,
    address: SocketAddr,
    directory: TempDir,
}

impl Collector {
    /// `directory` is its working directory.
    fn start(directory: TempDir, tls: Value) -> Self {
        let address = unused_address();
        let config = json!({
            "receivers": { "otlp": { "protocols": { "http": { "endpoint": address, "tls": tls } } } },
            "exporters": { "printer": {} },
            "service": {
                "pipelines": { "profiles": { "receivers": ["otlp"], "exporters": ["printer"] } },
            },
        });
        fs::write(directory.path().join("config.yaml"), config.to_string()).unwrap();
        let child = Command::new(std::env::var_os("VMPROF_TEST_COLLECTOR").unwrap())
            .args(["--config=config.yaml", "--feature-gates=service.profilesSupport"])
            .current_dir(&directory)
            .stdout(File::create(directory.path().join("profiles")).unwrap())
            .spawn();
        let collector = Self { child: child.unwrap(), address, directory };
        wait_until(|| TcpStream::connect(address).is_ok());
        collector
    }

    /// It prints a profile before it acknowledges it.
    fn profiles(&self, kind: &str) -> Vec<Profile> {
        let text = fs::read_to_string(self.directory.path().join("profiles")).unwrap();
        let profiles = text.lines().map(|line| serde_json::from_str::<Profile>(line).unwrap());
        profiles.filter(|profile| profile.kind == kind).collect()
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

const CPU: &str = "samples/count";

fn samples(profiles: &[Profile]) -> impl Iterator<Item = &Sample> {
    profiles.iter().flat_map(|profile| &profile.samples)
}

/// Removes the list from the `(+ inlined …)` at the end of `text`. Each interval has its own list,
/// and a merged report joins them.
fn strip_inlines(text: &str) -> String {
    text.split_inclusive(" (+ inlined ").next().unwrap_or_default().to_owned()
}

fn add_up<K: Ord>(counts: impl Iterator<Item = (K, u64)>) -> BTreeMap<K, u64> {
    let mut sums = BTreeMap::new();
    counts
        .filter(|count| count.1 > 0)
        .for_each(|(key, count)| *sums.entry(key).or_default() += count);
    sums
}

fn count_by<'a, K: Ord>(
    profiles: &'a [Profile],
    key: impl Fn(&'a Sample) -> K,
) -> BTreeMap<K, u64> {
    add_up(samples(profiles).map(|sample| (key(sample), sample.times.len() as u64)))
}

#[test]
#[ignore = "needs a Collector: use `cargo xtask test-collector`"]
fn it_decodes_the_stacks_lines_and_attributes_that_vmprof_reports() {
    let collector = Collector::start(TempDir::new().unwrap(), Value::Null);
    let home = PathBuf::from(std::env::var_os("VMPROF_TEST_JDKS").unwrap());
    let jdk = Jdk::at(&home).unwrap();
    let workload = Workload::start(jdk.java("Shop").env("OTEL_SERVICE_NAME", "shop")).unwrap();
    let words = format!("--every 1s --count 3 --off-cpu --otlp http://{}", collector.address);
    let given = ("OTEL_RESOURCE_ATTRIBUTES", "deployment.environment.name=a%2Cb");
    let series = Series::run(record(&workload, &words).envs([given]));
    let (profiles, report) = (collector.profiles(CPU), series.report());
    assert!(series.has_succeeded && report.samples.total > 500);
    println!("{} samples in {} stacks", report.samples.total, samples(&profiles).count());

    let total = |profile: &Profile| {
        profile.samples.iter().map(|sample| sample.times.len() as u64).sum::<u64>()
    };
    assert_eq!(profiles.iter().map(total).collect::<Vec<_>>(), series.samples());
    let fold = |sample: &Sample| {
        let names = sample.calls.iter().rev().map(|call| call.name.replace(';', ":"));
        strip_inlines(&Vec::from_iter(names).join(";"))
    };
    let folded = series.report_as("folded");
    let stacks = folded.lines().map(|line| line.rsplit_once(' ').unwrap());
    let stacks = stacks.map(|(stack, count)| (strip_inlines(stack), count.parse().unwrap()));
    let waits = collector.profiles("off_cpu/nanoseconds");
    let waiting = samples(&waits).map(|sample| {
        (
            format!("[off-cpu];{}", fold(sample)),
            sample.values.iter().sum::<u64>() / profiles[0].period,
        )
    });
    assert_eq!(add_up(count_by(&profiles, fold).into_iter().chain(waiting)), add_up(stacks));

    let by_text = |key| count_by(&profiles, |sample| sample.attributes[key].as_str().unwrap());
    let threads = report.threads.iter().map(|thread| (&*thread.name, thread.samples));
    assert_eq!(by_text("thread.name"), add_up(threads));
    let activities = report.activities.iter().map(|(name, &count)| (&**name, count));
    assert_eq!(by_text("vmprof.activity"), add_up(activities));

    let mut lines =
        count_by(&profiles, |sample| (strip_inlines(&sample.calls[0].name), sample.calls[0].line));
    lines.retain(|&(_, line), _| line > 0);
    let ranges = report.symbols.iter().flat_map(|symbol| {
        symbol
            .ranges
            .iter()
            .filter_map(|range| Some(((strip_inlines(&symbol.name), range.line?), range.samples)))
    });
    assert_eq!(lines, add_up(ranges));

    let places = |name: &str| -> BTreeSet<_> {
        let calls =
            samples(&profiles).flat_map(|sample| &sample.calls).filter(|call| call.name == name);
        calls
            .map(|call| (call.attributes["profile.frame.type"].as_str().unwrap(), &*call.module))
            .collect()
    };
    assert_eq!(places("Shop.total"), [("jvm", "")].into());
    assert_eq!(places("JavaMain"), [("native", "libjli.so")].into());
    assert_eq!(places("vfs_write"), [("kernel", "[kernel]")].into());
    let main =
        samples(&profiles).flat_map(|sample| &sample.calls).find(|call| call.name == "Shop.main");
    assert_eq!(main.unwrap().file, "Shop.java");

    let saved: Vec<_> =
        series.files().iter().map(|path| vmprof::profile::file::open(path).unwrap()).collect();
    let saved_waits = saved.iter().flat_map(|profile| profile.waits.as_ref().unwrap());
    let saved_samples = saved.iter().flat_map(|profile| &profile.samples);
    let nanos = |profiles| samples(profiles).flat_map(|sample| &sample.values).sum::<u64>();
    assert_eq!(
        profiles.iter().map(|profile| total(profile) * profile.period).sum::<u64>(),
        saved_samples.map(|sample| sample.nanos()).sum::<u64>()
    );
    assert_eq!(nanos(&waits), saved_waits.map(|sample| sample.nanos()).sum::<u64>());
    assert!(nanos(&waits) > 0);

    let pid = workload.pid();
    let resource = json!({
        "deployment.environment.name": "a,b",
        "host.arch": run(Command::new("dpkg").arg("--print-architecture")).trim(),
        "host.name": run(Command::new("uname").arg("-n")).trim(),
        "os.type": "linux",
        "process.executable.name": "java",
        "process.executable.path": fs::read_link(format!("/proc/{pid}/exe")).unwrap(),
        "process.pid": pid,
        "process.runtime.name": "hotspot",
        "process.vpid": pid,
        "service.name": "shop",
    });
    let cgroups = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    for profile in profiles.iter().chain(&waits) {
        let mut attributes = profile.resource.as_object().unwrap().clone();
        assert!(attributes.remove("process.runtime.description").is_some());
        assert!(
            attributes
                .remove("container.id")
                .is_none_or(|value| cgroups.contains(value.as_str().unwrap()))
        );
        assert_eq!((Value::Object(attributes), &*profile.scope), (resource.clone(), "vmprof"));
        let is_cpu = profile.kind == CPU;
        assert_eq!(1_000_000_000u64.checked_div(profile.period), is_cpu.then_some(997));
        assert!(
            saved
                .iter()
                .any(|other_profile| other_profile.start.unix_micros * 1000 == profile.start)
        );
        let span = profile.start..profile.start + profile.duration;
        for sample in &profile.samples {
            assert_eq!(sample.values.len(), if is_cpu { 0 } else { sample.times.len() });
            assert!(sample.times.iter().all(|time| span.contains(time)));
            assert!(sample.attributes["thread.id"].as_u64() > Some(0));
        }
    }
}

#[test]
#[ignore = "needs a Collector: use `cargo xtask test-collector`"]
fn https_takes_a_private_authority_only_when_it_is_named() {
    let directory = TempDir::new().unwrap();
    for words in [
        "-subj /CN=authority -keyout authority.key -out authority.pem",
        "-subj /CN=receiver -keyout receiver.key -out receiver.pem -CA authority.pem -CAkey authority.key \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ] {
        let words = format!("req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 {words}");
        run(Command::new("openssl").args(words.split(' ')).current_dir(&directory));
    }
    let authority = directory.path().join("authority.pem");
    let tls = json!({ "cert_file": "receiver.pem", "key_file": "receiver.key" });
    let (collector, native) = (Collector::start(directory, tls), Native::build());
    let workload = native.start("busy");
    let words = format!("-d 300ms --otlp https://{}", collector.address);

    let untrusted = Series::run(&mut record(&workload, &words));
    untrusted.assert_logged("OTEL_EXPORTER_OTLP_CERTIFICATE");
    assert!(!untrusted.has_succeeded && collector.profiles(CPU).is_empty());

    let trusted =
        Series::run(record(&workload, &words).env("OTEL_EXPORTER_OTLP_CERTIFICATE", authority));
    assert!(trusted.has_succeeded);
    let decoded =
        samples(&collector.profiles(CPU)).map(|sample| sample.times.len() as u64).sum::<u64>();
    assert_eq!(decoded, trusted.report().samples.total);
}
