//! The parts of pprof's `profile.proto` that vmprof writes. Names are indexes into `strings`, and
//! ids count from 1.

use prost::Message;

/// Several of these in a row read as one, with their lists joined.
#[derive(Message)]
pub struct Profile {
    #[prost(message, repeated, tag = "1")]
    pub sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    pub samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    pub mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    pub locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    pub functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    pub strings: Vec<String>,
    #[prost(uint64, tag = "9")]
    pub time_nanos: u64,
    #[prost(uint64, tag = "10")]
    pub duration_nanos: u64,
    #[prost(message, optional, tag = "11")]
    pub period_type: Option<ValueType>,
    #[prost(uint64, tag = "12")]
    pub period: u64,
    #[prost(uint32, repeated, tag = "13")]
    pub comments: Vec<u32>,
    #[prost(uint32, tag = "14")]
    pub default_sample_type: u32,
}

#[derive(Clone, Copy, Message)]
pub struct ValueType {
    #[prost(uint32, tag = "1")]
    pub name: u32,
    #[prost(uint32, tag = "2")]
    pub unit: u32,
}

#[derive(Message)]
pub struct Sample {
    /// Location ids, leaf first, already packed as varints: most are shared with the sample before.
    #[prost(bytes = "vec", tag = "1")]
    pub locations: Vec<u8>,
    #[prost(uint64, repeated, tag = "2")]
    pub values: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    pub labels: Vec<Label>,
}

#[derive(Clone, Copy, Message)]
pub struct Label {
    #[prost(uint32, tag = "1")]
    pub key: u32,
    #[prost(uint32, tag = "2")]
    pub text: u32,
}

#[derive(Message)]
pub struct Mapping {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    #[prost(uint64, tag = "3")]
    pub limit: u64,
    #[prost(uint32, tag = "5")]
    pub file: u32,
    #[prost(bool, tag = "7")]
    pub has_functions: bool,
    #[prost(bool, tag = "8")]
    pub has_files: bool,
    #[prost(bool, tag = "9")]
    pub has_lines: bool,
    #[prost(bool, tag = "10")]
    pub has_inlined_frames: bool,
}

#[derive(Message)]
pub struct Location {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    #[prost(uint32, tag = "2")]
    pub mapping: u32,
    #[prost(uint64, tag = "3")]
    pub address: u64,
    /// Innermost first.
    #[prost(message, repeated, tag = "4")]
    pub lines: Vec<Line>,
}

#[derive(Message)]
pub struct Line {
    #[prost(uint32, tag = "1")]
    pub function: u32,
    #[prost(uint32, tag = "2")]
    pub line: u32,
    #[prost(uint32, tag = "3")]
    pub column: u32,
}

#[derive(Message)]
pub struct Function {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    #[prost(uint32, tag = "2")]
    pub name: u32,
    #[prost(uint32, tag = "3")]
    pub system_name: u32,
    #[prost(uint32, tag = "4")]
    pub file: u32,
}
