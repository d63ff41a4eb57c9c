//! Sends profiles to an OpenTelemetry receiver, without ever holding up the capture.
//!
//! One thread encodes them into a bounded queue, and another posts them from there. So what waits
//! for a receiver that is down is compressed, and its size is known.

mod client;
mod delivery;
mod endpoint;
mod queue;
mod settings;
#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use self::client::Client;
use self::delivery::Delivery;
pub use self::endpoint::Endpoint;
use self::queue::{EncodedRequest, Queue};
use self::settings::Settings;
use crate::format::display;
use crate::format::otlp::messages::Request;
use crate::format::otlp::{Options, encode_requests};
use crate::profile::Profile;

const MAX_QUEUED_BYTES: usize = 32 << 20;
/// Encoding takes far less time than sampling, so only a starved thread lets these pile up.
const MAX_UNENCODED_PROFILES: usize = 8;

pub struct Exporter {
    endpoint: Endpoint,
    encoder: SyncSender<Profile>,
    queue: Queue,
    timeout: Duration,
}

impl Exporter {
    /// Reads the standard variables. It connects only when there is something to send.
    pub fn start(endpoint: Endpoint) -> Result<Self> {
        let variable = |name: &str| Some(std::env::var_os(name)?.to_string_lossy().into_owned());
        let settings = Settings::read(variable)?;
        let queue = Queue::new(MAX_QUEUED_BYTES);
        let client = Client::new(endpoint.clone(), &settings)?;
        let delivery = Delivery::new(client, queue.clone(), endpoint.clone());
        spawn("otlp-post", move || delivery.run())?;
        let (encoder, profiles) = mpsc::sync_channel(MAX_UNENCODED_PROFILES);
        let encoded = queue.clone();
        spawn("otlp-encode", move || encode(profiles, &settings.encoding, &encoded))?;
        Ok(Self { endpoint, encoder, queue, timeout: settings.timeout })
    }

    /// Never waits: what does not fit is dropped, and counted.
    pub fn send(&self, profile: Profile) {
        let samples = (profile.samples.len() + profile.waits.as_ref().map_or(0, Vec::len)) as u64;
        self.queue.count(|account| account.samples += samples);
        if self.encoder.try_send(profile).is_err() {
            self.queue.count(|account| account.dropped_samples += samples);
        }
    }

    /// Gives what is left one timeout to go out. Fails if there were samples and none arrived.
    pub fn finish(self) -> Result<()> {
        let (account, endpoint) = (self.queue.close(self.timeout), self.endpoint);
        let dropped = display::format_count(account.dropped_samples);
        ensure!(
            account.sent_samples > 0 || account.samples == 0,
            "sent nothing to {endpoint}, and dropped {}; check the receiver, or keep the captures \
             with -o",
            display::format_sample_count(account.dropped_samples)
        );
        let rejected = match account.rejected_profiles {
            0 => String::new(),
            rejected => format!("; it rejected {rejected} of {} profiles", account.sent_profiles),
        };
        let is_complete = account.dropped_samples == 0 && rejected.is_empty();
        log::log!(
            if is_complete { log::Level::Info } else { log::Level::Warn },
            "sent {} to {endpoint}, and dropped {dropped}{rejected}",
            display::format_sample_count(account.sent_samples)
        );
        Ok(())
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = thread::Builder::new().name(name.to_owned()).spawn(work);
    thread.map(drop).context("cannot start a thread; raise the limit on processes")
}

fn encode(profiles: Receiver<Profile>, options: &Options, queue: &Queue) {
    let mut was_full = false;
    for profile in profiles {
        // Writing to memory does not fail.
        for encoded_request in
            encode_requests(&profile, options).flat_map(|request| compress_request(&request))
        {
            if queue.push(encoded_request) && !std::mem::replace(&mut was_full, true) {
                log::warn!(
                    "{} MiB of profiles wait for the receiver, so the oldest are dropped; \
                     check the receiver, or lower the rate with -F",
                    MAX_QUEUED_BYTES >> 20
                );
            }
        }
    }
}

fn compress_request(request: &Request) -> io::Result<EncodedRequest> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::new(2));
    encoder.write_all(&request.encode_to_vec())?;
    let mut gzipped = encoder.finish()?;
    gzipped.shrink_to_fit();
    let samples = request.profiles().flat_map(|profile| &profile.samples);
    let samples = samples.map(|sample| sample.unix_nanos.len() as u64).sum();
    Ok(EncodedRequest { gzipped, profiles: request.profiles().count() as u64, samples })
}
