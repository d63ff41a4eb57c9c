//! What the environment says about sending. None of it turns sending on.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use percent_encoding::percent_decode_str;
use ureq::http::{HeaderMap, HeaderName, HeaderValue};

use crate::format::otlp::Options;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Settings {
    pub headers: HeaderMap,
    /// The certificate authorities to trust, in place of the system's.
    pub certificates: Option<PathBuf>,
    /// For one attempt, and for all that is left at the end.
    pub timeout: Duration,
    pub encoding: Options,
}

struct Variable {
    name: String,
    value: String,
}

impl Settings {
    /// `environment` gives a variable's value.
    pub fn read(environment: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let variable = |name: &str| {
            let value = environment(name).filter(|value| !value.is_empty())?;
            Some(Variable { name: name.to_owned(), value })
        };
        let exporter = |option| {
            variable(&format!("OTEL_EXPORTER_OTLP_PROFILES_{option}"))
                .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{option}")))
        };
        let attributes = variable("OTEL_RESOURCE_ATTRIBUTES");
        let mut resource_attributes =
            attributes.map_or(Ok(Vec::new()), |variable| variable.parse_pairs())?;
        let service = variable("OTEL_SERVICE_NAME");
        resource_attributes
            .extend(service.map(|variable| ("service.name".to_owned(), variable.value)));
        let has_command_lines = variable("VMPROF_OTLP_COMMAND_LINES")
            .map_or(Ok(false), |variable| variable.parse_flag())?;
        Ok(Self {
            headers: exporter("HEADERS")
                .map_or(Ok(HeaderMap::new()), |variable| variable.parse_headers())?,
            certificates: exporter("CERTIFICATE").map(|variable| variable.value.into()),
            timeout: exporter("TIMEOUT")
                .map_or(Ok(DEFAULT_TIMEOUT), |variable| variable.parse_milliseconds())?,
            encoding: Options { resource_attributes, has_command_lines },
        })
    }
}

/// No error quotes the value, which may be a secret.
impl Variable {
    fn parse_pairs(&self) -> Result<Vec<(String, String)>> {
        let decode = |text: &str| Some(percent_decode_str(text.trim()).decode_utf8().ok()?.into());
        let pair = |entry: &str| {
            let (key, value) = entry.split_once('=').filter(|(key, _)| !key.trim().is_empty())?;
            Some((decode(key)?, decode(value)?))
        };
        let entries = self.value.split(',').filter(|entry| !entry.trim().is_empty());
        entries
            .enumerate()
            .map(|(index, text)| pair(text).ok_or_else(|| self.create_entry_error(index)))
            .collect()
    }

    fn parse_headers(&self) -> Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        for (index, (name, value)) in self.parse_pairs()?.into_iter().enumerate() {
            let (Ok(name), Ok(mut value)) =
                (HeaderName::try_from(name), HeaderValue::try_from(value))
            else {
                return Err(self.create_entry_error(index));
            };
            value.set_sensitive(true);
            headers.try_append(name, value).map_err(|_| self.create_entry_error(index))?;
        }
        Ok(headers)
    }

    fn create_entry_error(&self, index: usize) -> anyhow::Error {
        let (name, number) = (&self.name, index + 1);
        anyhow!(
            "entry {number} of {name} is not valid; write key=value,key=value, with %2C for a comma"
        )
    }

    fn parse_milliseconds(&self) -> Result<Duration> {
        let number = self.value.trim().parse::<u32>().ok().filter(|&number| number > 0);
        let fix =
            || format!("{} is not a number above 0; give milliseconds, such as 10000", self.name);
        Ok(Duration::from_millis(number.with_context(fix)?.into()))
    }

    fn parse_flag(&self) -> Result<bool> {
        match self.value.to_lowercase().parse() {
            Ok(flag) => Ok(flag),
            Err(_) => bail!("{} is not valid; set it to true or false", self.name),
        }
    }
}
