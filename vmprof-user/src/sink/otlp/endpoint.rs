//! Where profiles are sent.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use anyhow::{Error, Result, anyhow, ensure};
use ureq::http::Uri;

const SIGNAL_PATH: &str = "/v1development/profiles";
const EXAMPLE: &str = "give the receiver's OTLP/HTTP URL, such as http://localhost:4318";

#[derive(Clone)]
pub struct Endpoint(Uri);

impl Endpoint {
    pub(super) fn uri(&self) -> &Uri {
        &self.0
    }

    pub(super) fn is_https(&self) -> bool {
        self.0.scheme_str() == Some("https")
    }

    pub(super) fn is_loopback(&self) -> bool {
        let host = self.0.host().unwrap_or_default().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost")
            || host.parse().is_ok_and(|ip_addr: IpAddr| ip_addr.is_loopback())
    }
}

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let uri: Uri =
            text.parse().map_err(|error| anyhow!("it is no URL ({error}); {EXAMPLE}"))?;
        let (Some(scheme @ ("http" | "https")), Some(authority)) =
            (uri.scheme_str(), uri.authority())
        else {
            return Err(anyhow!("it does not start with http:// or https://; {EXAMPLE}"));
        };
        ensure!(
            !authority.as_str().contains('@'),
            "other users can see a password in a URL; \
             put an Authorization header in OTEL_EXPORTER_OTLP_HEADERS"
        );
        ensure!(!authority.host().is_empty(), "it has no host; {EXAMPLE}");
        let has_port = authority.as_str() != authority.host();
        ensure!(
            !has_port || authority.port_u16().is_some_and(|port| port > 0),
            "its port is not a number from 1 to 65535; {EXAMPLE}"
        );
        let path = uri.path().trim_end_matches('/');
        let signal = if path.ends_with("/profiles") { "" } else { SIGNAL_PATH };
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        Ok(Self(format!("{scheme}://{authority}{path}{signal}{query}").parse()?))
    }
}

/// Without the query, which may hold a token.
impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.0.to_string().split('?').next().unwrap_or_default())
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
