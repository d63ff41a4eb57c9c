//! Where things are in one build of V8.
//!
//! Most offsets come from its `v8dbg_` constants. Three come from the machine code of functions that
//! use them. The rest is known only for the releases listed here, so others are refused.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use iced_x86::{Decoder, DecoderOptions, Instruction, MemorySize, Mnemonic, OpKind};

use crate::arch::{Address, Memory};
use crate::binary::LoadedModule;

pub const BUILTIN_PREFIX: &str = "Builtins_";
/// As clang and gcc spell it.
pub const BUILTIN_TABLE: [&str; 2] = [
    "_ZN2v88internal12_GLOBAL__N_116builtin_metadataE",
    "_ZN2v88internal12_GLOBAL__N_1L16builtin_metadataE",
];
pub const BYTECODE_SIZES: &str = "_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE";
pub const VERSION: &str = "_ZN2v88internal7Version15version_string_E";
const MARK_COMPACT: &str = "_ZN2v88internal4Heap11MarkCompactEv";
/// It only passes the call on to the isolate's heap.
const HEAP_CALL: &str = "_ZN2v87Isolate24AddNearHeapLimitCallback";
const BUILTINS_GETTER: &str = "_ZNK2v88internal7Isolate18embedded_blob_codeEv";

/// By major and minor version. In node 20, 22, 24 and 26.
const RELEASES: [(&str, u32); 4] = [("11.3.", 11), ("12.4.", 12), ("13.6.", 13), ("14.6.", 14)];

/// The few that are needed, found in one pass over the binary's hundreds of thousands.
pub struct Symbols(pub BTreeMap<String, Range<Address>>);

impl Symbols {
    pub fn from_module(binary: &LoadedModule) -> Self {
        let requested = [
            "v8dbg_",
            BUILTIN_PREFIX,
            BUILTIN_TABLE[0],
            BUILTIN_TABLE[1],
            BYTECODE_SIZES,
            VERSION,
            MARK_COMPACT,
            HEAP_CALL,
            BUILTINS_GETTER,
        ];
        Self(binary.find_symbols_starting_with(&requested).into_iter().collect())
    }

    /// Gives each one's name without the prefix.
    pub fn with_prefix<'a>(
        &'a self,
        prefix: &'a str,
    ) -> impl Iterator<Item = (&'a str, &'a Range<Address>)> {
        let from = self.0.range(prefix.to_owned()..);
        from.map_while(move |(name, extent)| Some((name.strip_prefix(prefix)?, extent)))
    }

    pub fn find_first(&self, prefix: &str) -> Option<Range<Address>> {
        Some(self.with_prefix(prefix).next()?.1.clone())
    }

    pub fn read_content(&self, prefix: &str, memory: &dyn Memory) -> Option<Vec<u8>> {
        self.find_first(prefix)
            .and_then(|range| memory.read_bytes(range.start, range.end - range.start))
    }
}

#[derive(Default)]
pub struct Layout {
    pub version: String,
    pub major: u32,
    pub types: Types,
    pub isolate: IsolateLayout,
    pub code: CodeLayout,
    pub page: PageLayout,
    /// The types of WebAssembly's frames, and of its calls to JavaScript, as a frame holds them.
    pub wasm_frames: [u64; 2],

    pub descriptors: u64,
    pub buffer_length: u64,
    pub buffer_data: u64,
    pub function_shared: u64,
    pub shared_name: u64,
    pub shared_script: u64,
    pub shared_literal_id: u64,
    pub bytecode_data: u64,
    pub bytecode_constants: u64,
    pub bytecode_positions: u64,
}

/// The instance types in an object's map.
#[derive(Default)]
pub struct Types {
    pub map: u16,
    pub shared: u16,
    pub script: u16,
    pub scope_info: u16,
    pub bytecode_array: u16,
    pub interpreter_data: u16,
    pub code: u16,
    pub instruction_stream: u16,
    /// Plain and trusted.
    pub byte_arrays: [u16; 2],
    pub fixed_array: u16,
    pub double_array: u16,
    pub property_array: u16,
    pub array: u16,
    /// The first of several.
    pub function: u16,
    pub array_buffer: u16,
    /// That of fillers of one or two words, and that of larger free space.
    pub fillers: [u16; 2],
    /// `Map`, `Set`, `WeakMap` and `WeakSet`.
    pub collections: [u16; 4],
    /// The first and the last.
    pub contexts: [u16; 2],
    /// The C++ class of each type that has a `v8dbg_type_` constant.
    pub class_names: BTreeMap<u16, String>,
}

#[derive(Default)]
pub struct IsolateLayout {
    pub heap: u64,
    /// From the isolate, like the next.
    pub full_collections: u64,
    pub builtins: u64,
}

#[derive(Default)]
pub struct CodeLayout {
    /// In an instruction stream, before its instructions.
    pub stream_header: u64,
    /// Deoptimisation data, or Sparkplug's bytecode. Its table of positions follows.
    pub data: u64,
    pub size: u64,
    pub flags: u64,
    pub regexp_kind: u32,
    /// Maglev and TurboFan follow.
    pub sparkplug_kind: u32,
    /// Indexes into the deoptimisation data.
    pub literals: u64,
    pub shared: u64,
    pub inlinings: u64,
}

/// Indexes of words in a page's description.
#[derive(Default)]
pub struct PageLayout {
    pub heap: usize,
    pub start: usize,
    pub end: usize,
    pub owner: usize,
    /// In its owner's list. The previous one follows.
    pub next: usize,
}

impl Layout {
    pub fn new(symbols: &Symbols, memory: &dyn Memory) -> Result<Self> {
        ensure!(
            symbols.find_first(BUILTIN_PREFIX).is_some(),
            "its binary is stripped of the symbols that vmprof needs; use an unstripped node or install its debug file"
        );
        // Their names end in C++ types that change. `|` separates what releases have called one.
        let constant = |names: &str| {
            let found =
                names.split('|').find_map(|name| symbols.find_first(&format!("v8dbg_{name}")));
            let value = found.and_then(|range| memory.read_value::<u16>(range.start));
            value.with_context(|| format!("it has no constant v8dbg_{names}"))
        };
        let offset = |names: &str| constant(names).map(u64::from);
        let kind = |class: &str| constant(&format!("type_{class}__"));
        ensure!(constant("TaggedSize")? == 8, "it was built with pointer compression");
        let version = symbols
            .find_first(VERSION)
            .and_then(|range| memory.read_c_string(memory.read_pointer(range.start)?));
        let version = version.context("it has not finished starting")?;
        let Some(&(_, major)) = RELEASES.iter().find(|(prefix, _)| version.starts_with(prefix))
        else {
            bail!("its version is {version}, and vmprof reads those of node 20, 22, 24 and 26");
        };
        let by_age = |oldest, newer| if major == 11 { oldest } else { newer };
        Ok(Self {
            version,
            major,
            types: Types {
                map: kind("Map")?,
                shared: kind("SharedFunctionInfo")?,
                script: kind("Script")?,
                scope_info: kind("ScopeInfo")?,
                bytecode_array: kind("BytecodeArray")?,
                interpreter_data: kind("InterpreterData")?,
                code: kind("Code")?,
                fixed_array: kind("FixedArray")?,
                double_array: kind("FixedDoubleArray")?,
                property_array: kind("PropertyArray")?,
                array: kind("JSArray")?,
                function: kind("JSFunction")?,
                // From V8 13 on, neither has a constant.
                fillers: kind("FeedbackVector")
                    .map(|kind| [1, 2].map(|step| kind.wrapping_add(step)))?,
                array_buffer: kind("JSArrayBuffer")?,
                collections: [
                    kind("JSMap")?,
                    kind("JSSet")?,
                    kind("JSWeakMap")?,
                    kind("JSWeakSet")?,
                ],
                contexts: [constant("FirstContextType")?, constant("LastContextType")?],
                class_names: read_class_names(symbols, memory),
                instruction_stream: kind("InstructionStream")?,
                byte_arrays: [kind("ByteArray")?, kind("TrustedByteArray").or(kind("ByteArray"))?],
            },
            isolate: IsolateLayout::read(symbols, memory)
                .context("its isolate has an unknown layout")?,
            code: CodeLayout {
                stream_header: offset("class_InstructionStream__instruction_start__")?,
                data: by_age(16, 8),
                size: offset("class_Code__instruction_size__").unwrap_or(56),
                flags: offset("class_Code__flags__").unwrap_or(48),
                regexp_kind: if major >= 14 { 4 } else { 3 },
                sparkplug_kind: constant("CodeKindBaseline")?.into(),
                literals: offset("DeoptimizationDataLiteralArrayIndex")?,
                shared: offset(
                    "DeoptimizationDataSharedFunctionInfoIndex|DeoptimizationDataWrappedShared",
                )?,
                inlinings: offset("DeoptimizationDataInliningPositionsIndex")?,
            },
            page: match major {
                11 => PageLayout { heap: 2, start: 3, end: 4, owner: 8, next: 33 },
                12 => PageLayout { heap: 3, start: 4, end: 5, owner: 9, next: 33 },
                13 => PageLayout { heap: 8, start: 9, end: 7, owner: 10, next: 33 },
                _ => PageLayout { heap: 8, start: 9, end: 7, owner: 10, next: 32 },
            },
            wasm_frames: [
                2 * offset("frametype_WasmFrame")?,
                2 * offset("frametype_WasmToJsFrame")?,
            ],
            descriptors: offset("class_DescriptorArray__header_size__")?,
            buffer_length: offset("class_JSArrayBuffer__byte_length__")?,
            buffer_data: offset("class_JSArrayBuffer__backing_store__")?,
            function_shared: offset("class_JSFunction__shared__")?,
            shared_name: offset("class_SharedFunctionInfo__name_or_scope_info__")?,
            shared_script: offset("class_SharedFunctionInfo__script_")?,
            shared_literal_id: offset("class_SharedFunctionInfo__flags__")? + 4,
            bytecode_data: offset("class_BytecodeArray__data__")?,
            bytecode_constants: by_age(16, 40),
            bytecode_positions: by_age(32, 24),
        })
    }
}

/// Reads the constants `v8dbg_type_CLASS__TYPE`.
fn read_class_names(symbols: &Symbols, memory: &dyn Memory) -> BTreeMap<u16, String> {
    let entries = symbols.with_prefix("v8dbg_type_").filter_map(|(name, extent)| {
        Some((memory.read_value(extent.start)?, name.split_once("__")?.0.to_owned()))
    });
    entries.collect()
}

impl IsolateLayout {
    fn read(symbols: &Symbols, memory: &dyn Memory) -> Option<Self> {
        let first = |function, requested: fn(&Instruction) -> Option<u64>| {
            let code = symbols.read_content(function, memory)?;
            Decoder::new(64, &code, DecoderOptions::NONE)
                .into_iter()
                .find_map(|instruction| requested(&instruction))
        };
        let heap = first(HEAP_CALL, |instruction| {
            instruction.try_immediate(1).ok().filter(|_| instruction.mnemonic() == Mnemonic::Add)
        })?;
        let count = first(MARK_COMPACT, |instruction| {
            let counts = instruction.mnemonic() == Mnemonic::Inc
                || instruction.mnemonic() == Mnemonic::Add
                    && instruction.try_immediate(1).is_ok_and(|value| value == 1);
            let is_field = instruction.op0_kind() == OpKind::Memory
                && instruction.memory_size() == MemorySize::UInt32;
            (counts && is_field).then(|| instruction.memory_displacement64())
        })?;
        let builtins = first(BUILTINS_GETTER, |instruction| {
            (instruction.op1_kind() == OpKind::Memory).then(|| instruction.memory_displacement64())
        })?;
        Some(Self { heap, full_collections: heap.wrapping_add(count), builtins })
    }
}
