//! Processes and frames in the terms of OpenTelemetry's semantic conventions.

use std::collections::BTreeMap;

use super::messages::{KeyValue, Resource, Value};
use super::options::Options;
use crate::profile::{
    Architecture, CodeCategory, Frame, Function, FunctionKind, Id, Process, Profile,
};

pub const SCHEMA_URL: &str = "https://opentelemetry.io/schemas/1.43.0";

/// A runtime's id or the first word of its title, and the conventions' name for its frames.
const FRAME_TYPES: [(&str, &str); 8] = [
    ("hotspot", "jvm"),
    ("v8", "v8js"),
    ("cpython", "cpython"),
    ("ruby", "ruby"),
    ("php", "php"),
    ("erlang", "beam"),
    (".net", "dotnet"),
    ("luajit", "luajit"),
];

pub fn list_resource_attributes(profile: &Profile, id: Id<Process>, options: &Options) -> Resource {
    let (process, origin) = (&profile.processes[id], profile.origins.get(&id.index()));
    let runtime = process.runtimes.first();
    let path = origin.and_then(|identity| identity.executable.as_deref());
    let program = path.and_then(|path| path.rsplit('/').next());
    let unknown_service = format!("unknown_service:{}", program.unwrap_or(process.program()));
    let architecture = match profile.host.architecture {
        Architecture::X86_64 => "amd64",
        Architecture::Arm64 => "arm64",
    };
    let texts = [
        ("host.name", Some(&*profile.host.name)),
        ("host.arch", Some(architecture)),
        ("os.type", Some("linux")),
        ("process.executable.name", program),
        ("process.executable.path", path),
        ("process.command_line", options.has_command_lines.then_some(&*process.command)),
        ("process.runtime.name", runtime.map(|runtime| &*runtime.id)),
        ("process.runtime.description", runtime.map(|runtime| &*runtime.title)),
        ("container.id", origin.and_then(|identity| identity.container.as_deref())),
        (
            "service.name",
            origin.and_then(|identity| identity.service.as_deref()).or(Some(&unknown_service)),
        ),
    ];
    let texts = texts.into_iter().filter_map(|(key, text)| Some((key, text?)));
    let given = options.resource_attributes.iter().map(|(key, text)| (&**key, &**text));
    let texts = texts.chain(given).filter(|(_, text)| !text.is_empty());
    let pids = [
        ("process.pid", Some(process.pid)),
        ("process.vpid", origin.map(|identity| identity.namespace_pid)),
    ];
    let pids = pids.into_iter().filter_map(|(key, pid)| Some((key, Value::Number(pid?.into()))));
    // The last value of a key wins.
    let mut attributes = BTreeMap::new();
    attributes.extend(pids.chain(texts.map(|(key, text)| (key, Value::text(text)))));
    let pair = |(key, value): (&str, Value)| KeyValue { key: key.to_owned(), value: value.into() };
    Resource { attributes: attributes.into_iter().map(pair).collect() }
}

/// The frame type of a process's guest code. The conventions allow others than those that they list.
pub fn get_guest_frame_type(process: &Process) -> Option<&str> {
    let runtime = process.runtimes.first()?;
    let word = runtime.title.split(' ').next().unwrap_or_default();
    let known =
        FRAME_TYPES.iter().find(|(name, _)| runtime.id == *name || word.eq_ignore_ascii_case(name));
    Some(known.map_or(&runtime.id, |(_, frame_type)| frame_type))
}

pub fn get_frame_type<'a>(
    profile: &Profile,
    frame: &Frame,
    guest: Option<&'a str>,
) -> Option<&'a str> {
    let function = profile.get_function(frame);
    match (function.module.as_deref(), function.kind, function.section) {
        (Some(Function::KERNEL), ..) => Some("kernel"),
        (None, FunctionKind::Unknown, _) => None,
        (.., CodeCategory::Generated) => guest,
        _ => Some("native"),
    }
}
