//! The settings of a capture.

use std::time::Duration;

use super::discovery::Target;
use crate::runtime::{ArgumentPolicy, LiteralPolicy};

pub struct Options {
    pub target: Target,
    pub follows_children: bool,
    pub off_cpu: bool,
    pub rate: u32,
    pub schedule: Schedule,
    pub skips_kernel_check: bool,
    pub arguments: ArgumentPolicy,
    pub literals: LiteralPolicy,
}

#[derive(Clone, Copy, Default)]
pub struct Schedule {
    /// From the first sample.
    pub duration: Option<Duration>,
    /// The length of an interval. Each is a profile of its own, from a start to a finish.
    pub every: Option<Duration>,
    pub count: Option<u64>,
    /// No interval begins while the targets use less, in percent of one core.
    pub when_cpu: Option<f64>,
}
