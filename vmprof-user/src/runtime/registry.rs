//! The list of supported VMs.

use std::sync::Arc;

use super::api::{AttachOptions, Attached, RuntimeKind};
use super::support::{CommandSyntax, LaunchOptions};
use super::{cog, export, hotspot, jit_symbols, jsc, v8};
use crate::arch::{Mapping, Memory};
use crate::binary::Module;

/// Every VM that vmprof reads directly, in the order of detection.
pub static RUNTIMES: &[&RuntimeKind] =
    &[&hotspot::KIND, &cog::KIND, &v8::KIND, &jsc::KIND, &export::KIND];

/// The command line syntax of each known launcher.
pub static COMMAND_SYNTAXES: [&[CommandSyntax]; 4] = [
    hotspot::COMMAND_SYNTAXES,
    cog::COMMAND_SYNTAXES,
    v8::COMMAND_SYNTAXES,
    jit_symbols::COMMAND_SYNTAXES,
];

/// Returns the VM that `module` is a binary of, if any.
pub fn detect_runtime(module: &Module) -> Option<&'static RuntimeKind> {
    RUNTIMES.iter().copied().find(|kind| (kind.detect)(module))
}

/// Returns whether `mapping`, which holds no code, locates the code of a VM.
pub fn is_marker_mapping(mapping: &Mapping) -> bool {
    export::is_marker_mapping(mapping)
}

/// Attaches to the VM that created `marker_mapping`. Returns `None` for any other mapping.
pub fn attach_by_marker(
    marker_mapping: &Mapping,
    memory: &Arc<dyn Memory>,
    options: AttachOptions,
) -> Option<(&'static RuntimeKind, Attached)> {
    let attach =
        || (&export::KIND, export::attach(marker_mapping.range.start, memory.clone(), options));
    export::is_marker_mapping(marker_mapping).then(attach)
}

/// Lists the launch options of every VM.
pub fn list_launch_options() -> impl Iterator<Item = &'static LaunchOptions> {
    COMMAND_SYNTAXES.iter().copied().flatten().filter_map(|syntax| syntax.launch_options.as_ref())
}
