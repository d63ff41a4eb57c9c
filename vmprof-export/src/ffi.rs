//! The functions of `include/vmprof_export.h`, which has their contracts.
#![expect(unsafe_code, reason = "C passes raw pointers")]

use std::ffi::{CStr, c_char};
use std::num::NonZeroU64;

use crate::{CounterKind, Export, FrameRule, Id, MapEntry, Parts};

#[repr(C)]
struct Constituent {
    kind: u8,
    opcode: u8,
    start: usize,
    size: usize,
    /// Name, signature, file and tier.
    strings: [*const c_char; 4],
    map: *const MapEntry,
    map_count: usize,
    frames: *const FrameRule,
    frame_count: usize,
    pairs: *const [*const c_char; 2],
    pair_count: usize,
}

#[repr(C)]
struct Counter {
    /// Name, group, unit and method.
    strings: [*const c_char; 4],
    kind: u8,
}

/// # Safety
/// `pointer` is null, or a C string that outlives the result.
unsafe fn string<'a>(pointer: *const c_char) -> &'a [u8] {
    // SAFETY: the caller vouches for it.
    if pointer.is_null() { &[] } else { unsafe { CStr::from_ptr(pointer) }.to_bytes() }
}

/// # Safety
/// `pointer` is null, or points to `count` items that outlive the result.
unsafe fn list<'a, T>(pointer: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller vouches for it.
    if pointer.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(pointer, count) } }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vmprof_open(title: *const c_char, log_bytes: usize) -> Box<Export> {
    let log_bytes = if log_bytes == 0 { Export::USUAL_LOG_BYTES } else { log_bytes };
    // SAFETY: the header asks for a C string.
    Box::new(Export::new(&String::from_utf8_lossy(unsafe { string(title) }), log_bytes))
}

#[unsafe(no_mangle)]
extern "C" fn vmprof_close(export: Option<Box<Export>>) {
    drop(export);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vmprof_add(export: Option<&mut Export>, constituent: &Constituent) -> u64 {
    // SAFETY: the header asks for C strings, and for lists that match their counts.
    let id = export.and_then(|export| unsafe {
        let (map, frames) = (
            list(constituent.map, constituent.map_count),
            list(constituent.frames, constituent.frame_count),
        );
        let strings = constituent.strings.map(|value| string(value));
        let pairs = list(constituent.pairs, constituent.pair_count)
            .as_flattened()
            .iter()
            .map(|&value| string(value));
        let parts = Parts { size: constituent.size, opcode: constituent.opcode, map, frames };
        export.describe(
            constituent.kind,
            constituent.start,
            parts,
            strings.into_iter().chain(pairs),
        )
    });
    id.map_or(0, Id::number)
}

#[unsafe(no_mangle)]
extern "C" fn vmprof_moved(export: Option<&mut Export>, id: u64, start: usize) {
    if let Some((export, id)) = export.zip(NonZeroU64::new(id)) {
        export.moved(Id(id), start);
    }
}

#[unsafe(no_mangle)]
extern "C" fn vmprof_free(export: Option<&mut Export>, id: u64) {
    if let Some((export, id)) = export.zip(NonZeroU64::new(id)) {
        export.free(Id(id));
    }
}

#[unsafe(no_mangle)]
extern "C" fn vmprof_begin_moves(export: Option<&mut Export>) {
    export.into_iter().for_each(Export::begin_moves);
}

#[unsafe(no_mangle)]
extern "C" fn vmprof_end_moves(export: Option<&mut Export>) {
    export.into_iter().for_each(Export::end_moves);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vmprof_add_counter(
    export: Option<&mut Export>,
    counter: &Counter,
    value: usize,
) -> u64 {
    // SAFETY: the header asks for C strings.
    let strings = counter.strings.map(|value| unsafe { string(value) });
    let kinds = [CounterKind::Dynamic, CounterKind::Static, CounterKind::Level];
    let kind = kinds.get(usize::from(counter.kind));
    export
        .zip(kind)
        .and_then(|(export, &kind)| export.counter_at(kind, strings, value))
        .map_or(0, Id::number)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vmprof_add_shape(
    export: Option<&mut Export>,
    label: *const c_char,
    totals: usize,
) -> u64 {
    // SAFETY: the header asks for a C string.
    export
        .and_then(|export| export.shape_at(unsafe { string(label) }, totals))
        .map_or(0, Id::number)
}
