//! One attempt to post a request, and what OTLP/HTTP makes of its result.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use prost::Message;
use ureq::http::header::{CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER};
use ureq::http::{HeaderMap, HeaderValue, Response, StatusCode};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Body, Error, Proxy};

use super::endpoint::Endpoint;
use super::settings::Settings;
use crate::format::display::clip;
use crate::format::otlp::messages;

const PROTOBUF: &str = "application/x-protobuf";
const MAX_RESPONSE_BYTES: u64 = 64 << 10;
const MAX_QUOTED_COLUMNS: usize = 200;
const CHECK_URL: &str = "check that the URL is that of an OTLP/HTTP receiver, usually on port 4318";

/// Each `String` is a cause and its fix.
pub enum Outcome {
    Accepted { rejected_profiles: u64, warning: Option<String> },
    Retry { cause: String, after: Option<Duration> },
    Refused(String),
}

pub struct Client {
    agent: Agent,
    endpoint: Endpoint,
    headers: HeaderMap,
}

impl Client {
    pub fn new(endpoint: Endpoint, settings: &Settings) -> Result<Self> {
        #[expect(deprecated, reason = "it only lacks post-quantum key exchange")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut tls = TlsConfig::builder().unversioned_rustls_crypto_provider(provider);
        let proxy = Proxy::try_from_env().filter(|_| !endpoint.is_loopback());
        if endpoint.is_https() {
            tls = tls.root_certs(load_trusted_roots(settings.certificates.as_deref())?);
        }
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(proxy)
            .user_agent(concat!("vmprof/", env!("CARGO_PKG_VERSION")))
            .timeout_global(Some(settings.timeout))
            .http_status_as_error(false)
            // A redirect would take the headers to a host that the user did not name.
            .max_redirects(0);
        Ok(Self { agent: config.build().into(), endpoint, headers: settings.headers.clone() })
    }

    pub fn post(&self, gzipped: &[u8]) -> Outcome {
        let mut request = self.agent.post(self.endpoint.uri());
        if let Some(headers) = request.headers_mut() {
            headers.extend(self.headers.clone());
            headers.insert(CONTENT_TYPE, HeaderValue::from_static(PROTOBUF));
            headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        request
            .send(gzipped)
            .map_or_else(classify_error, |response| self.classify_response(response))
    }

    fn classify_response(&self, mut response: Response<Body>) -> Outcome {
        let (status, mut body) = (response.status(), Vec::new());
        // The status stands, even if the body is cut short.
        let _ = response.body_mut().as_reader().take(MAX_RESPONSE_BYTES).read_to_end(&mut body);
        if status.is_success() {
            return match messages::Response::decode(&*body) {
                Ok(other_response) => {
                    self.classify_success(other_response.partial_success.unwrap_or_default())
                }
                Err(_) if response.body().mime_type() == Some("text/html") => {
                    Outcome::Refused(format!("it answers with a web page; {CHECK_URL}"))
                }
                Err(_) => self.classify_success(Default::default()),
            };
        }
        let message = match messages::Status::decode(&*body) {
            Ok(status) => status.message,
            Err(_) => String::from_utf8_lossy(&body).into_owned(),
        };
        let cause = format!("it answers {status}{}; {}", self.quote(&message), suggest_fix(status));
        match status.as_u16() {
            408 | 429 | 502 | 503 | 504 => {
                Outcome::Retry { cause, after: parse_retry_after(response.headers()) }
            }
            _ => Outcome::Refused(cause),
        }
    }

    fn classify_success(&self, partial: messages::PartialSuccess) -> Outcome {
        let rejected_profiles = partial.rejected_profiles.try_into().unwrap_or(0);
        let verb = if rejected_profiles > 0 { "rejects some profiles" } else { "warns" };
        let warning = (rejected_profiles > 0 || !partial.message.is_empty())
            .then(|| format!("it {verb}{}; see the receiver's log", self.quote(&partial.message)));
        Outcome::Accepted { rejected_profiles, warning }
    }

    /// The receiver's own words, which may repeat a header.
    fn quote(&self, message: &str) -> String {
        let mut message = message.trim().to_owned();
        for value in self.headers.values().map(|header| String::from_utf8_lossy(header.as_bytes()))
        {
            // The last word, so that a token is also hidden without its `Bearer`.
            if let Some(secret) = value.split_whitespace().next_back() {
                message = message.replace(secret, "***");
            }
        }
        match clip(&message, MAX_QUOTED_COLUMNS) {
            "" => String::new(),
            message => format!(" (\"{message}\")"),
        }
    }
}

fn load_trusted_roots(file: Option<&Path>) -> Result<RootCerts> {
    let found = match file {
        Some(_) => rustls_native_certs::load_certs_from_paths(file, None),
        None => rustls_native_certs::load_native_certs(),
    };
    let place = file.map_or("the system's store".into(), |file| file.display().to_string());
    let cause = found.errors.first().map(|error| format!(" ({error})")).unwrap_or_default();
    ensure!(
        !found.certs.is_empty(),
        "there is no certificate in {place}{cause}; set OTEL_EXPORTER_OTLP_CERTIFICATE to a PEM \
         file with the receiver's certificate authority"
    );
    Ok(found.certs.iter().map(|der| Certificate::from_der(der).to_owned()).into())
}

fn classify_error(error: Error) -> Outcome {
    let tls = match &error {
        Error::Rustls(error) => Some(error),
        Error::Io(error) => error.get_ref().and_then(|entry| entry.downcast_ref()),
        _ => None,
    };
    let retry = |cause| Outcome::Retry { cause, after: None };
    match (tls, &error) {
        (Some(tls @ rustls::Error::InvalidCertificate(_)), _) => Outcome::Refused(format!(
            "{tls}; check the host's name, or name its authority in OTEL_EXPORTER_OTLP_CERTIFICATE"
        )),
        (Some(tls), _) => {
            Outcome::Refused(format!("TLS fails ({tls}); check that it speaks https"))
        }
        (_, Error::Timeout(_)) => retry(
            "it does not answer in time; check it, or raise OTEL_EXPORTER_OTLP_TIMEOUT".into(),
        ),
        (_, Error::Protocol(_) | Error::LargeResponseHeader(..)) => {
            Outcome::Refused(format!("its answer is not HTTP/1.1; {CHECK_URL}"))
        }
        (_, Error::Io(error)) => retry(format!("{error}; check that it runs, and the URL")),
        _ => retry(format!("{error}; check the URL and any proxy")),
    }
}

fn suggest_fix(status: StatusCode) -> &'static str {
    match status.as_u16() {
        300..400 => "give the URL that it redirects to",
        400 => "check that it reads the profiles of OTLP 1.10 or later",
        401 | 403 => "check the credentials in OTEL_EXPORTER_OTLP_HEADERS",
        404 => "check the URL, and that the receiver has a pipeline for profiles",
        405 | 415 => CHECK_URL,
        413 => "let it take requests of 4 MiB",
        429 => "raise its limits, or lower the rate with -F",
        _ => "see the receiver's log",
    }
}

pub fn parse_retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?;
    let until = || httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok();
    value.parse().ok().map(Duration::from_secs).or_else(until)
}
