//! Receivers that are well, slow, down, busy or unwilling.

use std::time::Duration;

use prost::Message;
use vmprof::format::otlp::messages::{PartialSuccess, Response, Status};

use super::mock::{Answer, Mock, Received};
use super::{Series, record, unused_address};
use crate::support::{Native, assert_near, run};

const OK: fn(usize) -> Answer = |_| Answer::bare("200 OK");
const SHORT_TIMEOUT: (&str, &str) = ("OTEL_EXPORTER_OTLP_TIMEOUT", "700");

/// Three intervals.
fn send(url: &str, variables: &[(&str, &str)]) -> Series {
    let native = Native::build();
    let workload = native.start("busy --password=swordfish");
    let mut command = record(&workload, &format!("--every 1s -d 2300ms --otlp {url}"));
    Series::run(command.envs(variables.iter().copied()))
}

fn samples(received: &[Received]) -> Vec<u64> {
    received.iter().map(Received::samples).collect()
}

/// Whatever the receiver did, the capture kept its pace and all its samples.
#[track_caller]
fn assert_undisturbed(series: &Series) {
    let report = series.report();
    assert_eq!((series.files().len(), report.samples.lost), (3, 0));
    assert_near("seconds", report.capture.seconds, 2.3, 0.2);
    assert_near("samples per CPU-second", report.capture.achieved_rate, 997.0, 100.0);
}

#[test]
fn each_interval_is_sent_whole_with_the_headers_and_no_command_line() {
    let (mock, proxy) = (Mock::start(OK), Mock::start(OK));
    let variables = [
        ("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Bearer%20hunter2"),
        ("HTTP_PROXY", &proxy.url),
        ("RUST_LOG", "trace"),
    ];
    let series = send(&format!("{}/otlp/", mock.url), &variables);
    let received = mock.take();
    assert!(series.has_succeeded && !series.log.contains("hunter2"));
    assert_eq!(samples(&received), series.samples());
    assert_eq!(series.stack_counts("sent"), series.report().samples.total);
    assert_eq!(series.stack_counts("dropped"), 0);
    for request in received {
        assert_eq!(request.line, "POST /otlp/v1development/profiles HTTP/1.1");
        let headers = ["authorization", "content-type", "content-encoding"];
        let headers = headers.map(|name| &request.headers[name]);
        assert_eq!(headers, ["Bearer hunter2", "application/x-protobuf", "gzip"]);
        assert!(request.mentions("__libc_start_main") && !request.mentions("swordfish"));
    }
}

#[test]
fn nothing_is_sent_unless_asked() {
    let (mock, native) = (Mock::start(OK), Native::build());
    let workload = native.start("busy --password=swordfish");
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*mock.url),
        ("OTEL_EXPORTER_OTLP_PROFILES_ENDPOINT", &mock.url),
        ("OTEL_PROFILES_EXPORTER", "otlp"),
        ("VMPROF_OTLP_COMMAND_LINES", "true"),
    ];
    let words = "-d 200ms";
    assert!(Series::run(record(&workload, words).envs(variables)).has_succeeded);
    assert!(mock.take().is_empty());

    for (option, expected) in [("", "native …"), ("--keep-args", "busy --password=swordfish")] {
        run(record(&workload, &format!("{words} {option} --otlp {}", mock.url)).envs(variables));
        let [request] = &mock.take()[..] else { panic!("not one request") };
        assert!(request.mentions(expected) && request.mentions("swordfish") != option.is_empty());
    }
}

#[test]
fn a_receiver_that_never_answers_stalls_neither_sampling_nor_the_end() {
    let series = send(&Mock::start(|_| Answer::Never).url, &[SHORT_TIMEOUT]);
    assert_undisturbed(&series);
    assert!(!series.has_succeeded && series.took < Duration::from_secs(6));
    series.assert_logged("raise OTEL_EXPORTER_OTLP_TIMEOUT");
    assert_eq!(series.stack_counts("dropped"), series.report().samples.total);
}

#[test]
fn a_receiver_that_is_down_is_named_once_and_costs_no_sample() {
    let series = send(&format!("http://{}", unused_address()), &[SHORT_TIMEOUT]);
    assert_undisturbed(&series);
    assert!(!series.has_succeeded && series.took < Duration::from_secs(6));
    assert_eq!(series.log.matches("Connection refused").count(), 1);
    assert_eq!(series.stack_counts("dropped"), series.report().samples.total);
}

#[test]
fn a_busy_receiver_gets_everything_when_it_said_to_come_back() {
    let mock = Mock::start(|index| match index {
        0 => Answer::bare("429 Too Many Requests\nRetry-After: 2"),
        2 => Answer::bare("408 Request Timeout\nRetry-After: 1"),
        3 => Answer::bare("503 Service Unavailable\nRetry-After: 1"),
        5 => Answer::HangUp,
        _ => OK(index),
    });
    let (series, received) = (send(&mock.url, &[]), mock.take());
    assert_undisturbed(&series);
    assert!(series.has_succeeded);
    let saved = series.samples();
    assert_eq!(samples(&received), [0, 0, 1, 1, 1, 2, 2].map(|interval| saved[interval]));
    for (failure, least_millis) in [(0, 2000), (2, 1000), (3, 1000), (5, 500)] {
        let attempts = &received[failure..];
        assert!(attempts[0].body == attempts[1].body);
        assert!((attempts[1].time - attempts[0].time).as_millis() >= least_millis);
    }
    series.assert_logged("takes profiles again");
    assert_eq!(series.stack_counts("dropped"), 0);
}

#[test]
fn a_refusal_is_counted_and_not_tried_again() {
    let mock = Mock::start(|index| match index {
        0 => {
            let message = "bad token hunter2\x1b[2J".to_owned();
            Answer::With("400 Bad Request", Status { message }.encode_to_vec())
        }
        1 => Answer::bare("500 Internal Server Error\nRetry-After: 1"),
        _ => OK(index),
    });
    let series = send(&mock.url, &[("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Bearer hunter2")]);
    let saved = series.samples();
    assert!(series.has_succeeded && !series.log.contains('\x1b'));
    assert_eq!(samples(&mock.take()), saved);
    series.assert_logged("400 Bad Request (\"bad token ***");
    assert_eq!(
        [series.stack_counts("sent"), series.stack_counts("dropped")],
        [saved[2], saved[0] + saved[1]]
    );
}

#[test]
fn what_a_success_rejects_is_dropped_and_a_redirect_is_not_followed() {
    fn partial(rejected_profiles: i64, message: &str) -> Answer {
        let partial_success = Some(PartialSuccess { rejected_profiles, message: message.into() });
        Answer::With("200 OK", Response { partial_success }.encode_to_vec())
    }
    let mock = Mock::start(|index| match index {
        0 => partial(1, "too old"),
        1 => Answer::bare("307 Temporary Redirect\nLocation: /elsewhere"),
        _ => partial(0, "nearly full"),
    });
    let series = send(&mock.url, &[]);
    let saved = series.samples();
    assert_eq!(samples(&mock.take()), saved);
    series.assert_logged("rejects some profiles (\"too old\")");
    series.assert_logged("give the URL that it redirects to");
    series.assert_logged("warns (\"nearly full\")");
    assert_eq!(
        [series.stack_counts("sent"), series.stack_counts("dropped")],
        [saved[2], saved[0] + saved[1]]
    );
}
