//! vmprof, run as a user runs it, on real processes. They need root: use `cargo xtask test`.

mod capture_file;
mod cog;
mod commands;
mod endurance;
mod export;
mod hot_feed;
mod hotspot;
mod input;
mod listed;
mod native_code;
mod otlp;
mod production;
mod sampling;
mod stacks;
mod support;
mod truffle;
mod v8;
mod views;
