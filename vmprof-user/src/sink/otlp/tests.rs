use std::time::{Instant, SystemTime};

use ureq::http::HeaderMap;
use ureq::http::header::RETRY_AFTER;

use super::*;

fn settings(variables: &[(&str, &str)]) -> Result<Settings> {
    Settings::read(|name| Some(variables.iter().find(|variable| variable.0 == name)?.1.to_owned()))
}

#[test]
fn a_base_url_gets_the_path_for_profiles() {
    for (given, whole) in [
        ("http://localhost:4318", "http://localhost:4318/v1development/profiles"),
        ("https://[::1]/otlp/?key=1", "https://[::1]/otlp/v1development/profiles?key=1"),
        ("http://localhost/v1/profiles", "http://localhost/v1/profiles"),
    ] {
        let endpoint: Endpoint = given.parse().unwrap();
        assert_eq!(endpoint.uri(), whole);
        assert!(endpoint.is_loopback() && !format!("{endpoint} {endpoint:?}").contains("key"));
    }
    assert!(!"http://localhost.test".parse::<Endpoint>().unwrap().is_loopback());
}

#[test]
fn a_bad_url_is_refused_with_the_fix() {
    let refusal = |url: &str| url.parse::<Endpoint>().unwrap_err().to_string();
    for url in ["", "localhost:4318", "grpc://a", "http://", "http://:1", "http://a:70000", "a b"] {
        assert!(refusal(url).ends_with("such as http://localhost:4318"), "{url}");
    }
    assert!(refusal("https://me:secret@localhost").ends_with("OTEL_EXPORTER_OTLP_HEADERS"));
}

#[test]
fn the_variables_for_profiles_go_before_the_general_ones() {
    let read = settings(&[
        ("OTEL_EXPORTER_OTLP_HEADERS", "general=1"),
        ("OTEL_EXPORTER_OTLP_PROFILES_HEADERS", " Authorization = Basic%20YQ== ,list=a%2Cb,"),
        ("OTEL_EXPORTER_OTLP_PROFILES_TIMEOUT", ""),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "250"),
    ]);
    let Settings { headers, timeout, encoding, .. } = read.unwrap();
    assert_eq!(headers.len(), 2);
    assert_eq!([&headers["authorization"], &headers["list"]], ["Basic YQ==", "a,b"]);
    assert_eq!((timeout.as_millis(), encoding.has_command_lines), (250, false));
}

#[test]
fn a_bad_variable_is_named_but_not_quoted() {
    for variable in [
        ("OTEL_EXPORTER_OTLP_HEADERS", "a=b,Bearer secret"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "Authorization: secret=="),
        ("OTEL_EXPORTER_OTLP_HEADERS", "a=secret%0D%0Ab: c"),
        ("OTEL_RESOURCE_ATTRIBUTES", "=secret"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "10s"),
        ("VMPROF_OTLP_COMMAND_LINES", "secret"),
    ] {
        let error = format!("{:#}", settings(&[variable]).err().unwrap());
        assert!(error.contains(variable.0) && !error.contains("secret"), "{error}");
    }
}

#[test]
fn retry_after_is_seconds_or_a_date() {
    let seconds = |value: &str| {
        let headers = HeaderMap::from_iter([(RETRY_AFTER, value.parse().unwrap())]);
        client::parse_retry_after(&headers).map(|duration| duration.as_secs())
    };
    let in_a_minute = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(60));
    assert!(matches!(seconds(&in_a_minute), Some(50..=60)));
    assert_eq!(seconds("7"), Some(7));
    assert_eq!(seconds("soon").or(seconds("Sun, 06 Nov 1994 08:49:37 GMT")), None);
}

#[test]
fn a_full_queue_drops_its_oldest_and_counts_them() {
    let queue = Queue::new(100);
    let push = |bytes, samples| {
        queue.count(|account| account.samples += samples);
        queue.push(EncodedRequest { gzipped: vec![0; bytes], profiles: 1, samples })
    };
    assert_eq!([push(40, 1), push(40, 2), push(20, 4), push(70, 8)], [false, false, false, true]);
    assert_eq!(queue.count(|account| account.dropped_samples), 1 + 2);
    assert_eq!(queue.pop().unwrap().samples, 4);
    queue.count(|account| account.sent_samples += 4);
    let account = queue.close(Duration::ZERO);
    assert_eq!((account.sent_samples, account.dropped_samples), (4, 1 + 2 + 8));
}

#[test]
fn closing_cuts_a_backoff_short_but_not_what_the_receiver_asked_for() {
    let [sample_epoch, minute, hour] =
        [1, 600, 36_000].map(|tenths| Duration::from_millis(tenths * 100));
    let (queue, start) = (Queue::new(1), Instant::now());
    thread::scope(|scope| {
        let backoff = scope.spawn(|| queue.pause(sample_epoch * 10, hour));
        let throttled = scope.spawn(|| queue.pause(hour, hour));
        thread::sleep(sample_epoch * 5);
        queue.close(minute);
        assert!(backoff.join().unwrap() && !throttled.join().unwrap());
    });
    assert!((sample_epoch * 10..minute).contains(&start.elapsed()));
}
