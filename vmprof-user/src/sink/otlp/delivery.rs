//! The thread that posts the queue's requests, one at a time, and tries again where OTLP says to.

use std::time::{Duration, Instant};

use super::client::{Client, Outcome};
use super::endpoint::Endpoint;
use super::queue::{EncodedRequest, Queue};
use crate::format::display;

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// How long one request is tried, and the longest `Retry-After` that is honoured.
const MAX_RETRYING: Duration = Duration::from_secs(300);
/// A trouble that lasts is told again after this.
const REMINDER: Duration = Duration::from_secs(600);

pub struct Delivery {
    client: Client,
    queue: Queue,
    endpoint: Endpoint,
    backoff: Duration,
    /// What was last warned of and when, until all is well again.
    last_error: Option<(String, Instant)>,
}

impl Delivery {
    pub fn new(client: Client, queue: Queue, endpoint: Endpoint) -> Self {
        Self { client, queue, endpoint, backoff: FIRST_BACKOFF, last_error: None }
    }

    pub fn run(mut self) {
        let mut is_in_time = true;
        while let Some(encoded_request) = self.queue.pop() {
            let ending =
                if is_in_time { self.deliver(&encoded_request) } else { Ending::OutOfTime };
            is_in_time = !matches!(ending, Ending::OutOfTime);
            self.queue.count(|account| match ending {
                Ending::Sent { rejected_profiles }
                    if rejected_profiles < encoded_request.profiles =>
                {
                    account.sent_samples += encoded_request.samples;
                    account.sent_profiles += encoded_request.profiles;
                    account.rejected_profiles += rejected_profiles;
                }
                _ => account.dropped_samples += encoded_request.samples,
            });
        }
    }

    fn deliver(&mut self, encoded_request: &EncodedRequest) -> Ending {
        let start = Instant::now();
        loop {
            match self.client.post(&encoded_request.gzipped) {
                Outcome::Accepted { rejected_profiles, warning } => {
                    self.backoff = FIRST_BACKOFF;
                    self.log_failure(
                        warning.map(|warning| format!("sent to {}, but {warning}", self.endpoint)),
                    );
                    return Ending::Sent { rejected_profiles };
                }
                Outcome::Refused(cause) => {
                    self.log_failure(Some(format!("cannot send to {}: {cause}", self.endpoint)));
                    return Ending::Dropped;
                }
                Outcome::Retry { cause, after } => {
                    self.log_failure(Some(format!(
                        "cannot send to {} yet: {cause}",
                        self.endpoint
                    )));
                    // Before giving up too, because the receiver's wish holds for the next request.
                    if !self.back_off(after.unwrap_or_default().min(MAX_RETRYING)) {
                        return Ending::OutOfTime;
                    }
                    if start.elapsed() > MAX_RETRYING {
                        return Ending::Dropped;
                    }
                }
            }
        }
    }

    fn back_off(&mut self, asked: Duration) -> bool {
        // Jitter keeps a fleet from coming back all at once.
        let jittered = self.backoff.mul_f64(0.5 + fastrand::f64());
        self.backoff = MAX_BACKOFF.min(self.backoff * 2);
        self.queue.pause(asked, asked + jittered)
    }

    /// Only what is news, so that a long outage does not fill the log.
    fn log_failure(&mut self, last_error: Option<String>) {
        let dropped = match self.queue.count(|account| account.dropped_samples) {
            0 => String::new(),
            dropped => format!(" ({} dropped so far)", display::format_sample_count(dropped)),
        };
        match (&self.last_error, &last_error) {
            (Some((told, when)), Some(text)) if told == text && when.elapsed() < REMINDER => return,
            (_, Some(last_error)) => log::warn!("{last_error}{dropped}"),
            (Some(_), None) => log::info!("{} takes profiles again{dropped}", self.endpoint),
            (None, None) => {}
        }
        self.last_error = last_error.map(|last_error| (last_error, Instant::now()));
    }
}

#[derive(Clone, Copy)]
enum Ending {
    Sent {
        rejected_profiles: u64,
    },
    Dropped,
    /// The program ends before the next attempt is due.
    OutOfTime,
}
