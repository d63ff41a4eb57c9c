//! The VMs that can list their code, and the switch that makes each one do so.

use crate::binary::Module;
use crate::runtime::jsc;

pub struct JitProducer {
    pub name: &'static str,
    recognises: fn(&Module) -> bool,
    pub enable_flag: &'static str,
    /// Why its list may leave out code that runs, and what to do, as the rest of a sentence.
    pub coverage_hint: Option<&'static str>,
    /// Whether all its code only calls its interpreter.
    pub has_trampolines: bool,
    /// Whether it flushes its jitdump only at exit, so that `switch` chooses a perf map.
    pub buffers_jitdump: bool,
}

const fn define_producer(
    name: &'static str,
    recognises: fn(&Module) -> bool,
    switch: &'static str,
) -> JitProducer {
    JitProducer {
        name,
        recognises,
        enable_flag: switch,
        coverage_hint: None,
        has_trampolines: false,
        buffers_jitdump: false,
    }
}

/// An engine goes before the languages that may embed it.
static WRITERS: [JitProducer; 13] = [
    define_producer(
        "wasmtime",
        |module| module.exports_symbol("wasmtime_module_new"),
        "with its profiler set to jitdump or perfmap",
    ),
    define_producer(
        "Bun",
        |module| jsc::detect(module) && module.exports_symbol("napi_create_function"),
        "with BUN_JSC_useJITDump=1",
    ),
    define_producer("JavaScriptCore", jsc::detect, "with JSC_useJITDump=1"),
    JitProducer {
        buffers_jitdump: true,
        ..define_producer(
            "V8",
            |module| module.exports_symbol("v8dbg_SmiTag"),
            "with --perf-basic-prof",
        )
    },
    define_producer("Erlang", |module| module.exports_symbol("enif_alloc"), "with +JPperf true"),
    JitProducer {
        coverage_hint: Some("lists no precompiled code, so start it with DOTNET_ReadyToRun=0"),
        ..define_producer(
            ".NET",
            |module| module.exports_symbol("coreclr_initialize"),
            "with DOTNET_PerfMapEnabled=1",
        )
    },
    define_producer("Mono", |module| module.exports_symbol("mono_jit_init"), "with --jitmap"),
    define_producer(
        "Julia",
        |module| module.exports_symbol("ijl_gc_collect"),
        "with ENABLE_JITPROFILING=1",
    ),
    define_producer(
        "LuaJIT",
        |module| module.exports_symbol("luaJIT_setmode"),
        "from a build with LUAJIT_USE_PERFTOOLS",
    ),
    define_producer(
        "PHP",
        |module| module.exports_symbol("zend_execute"),
        "with -d opcache.jit_debug=0x30",
    ),
    define_producer(
        "Ruby",
        |module| module.exports_symbol("ruby_init"),
        "with --yjit-perf (Ruby 3.3 or later) or --zjit-perf (4.0 or later)",
    ),
    JitProducer {
        buffers_jitdump: true,
        has_trampolines: true,
        ..define_producer(
            "CPython",
            |module| module.exports_symbol("PyUnstable_PerfMapState_Init"),
            "with -X perf",
        )
    },
    define_producer(
        "CPython",
        |module| module.exports_symbol("Py_Initialize"),
        "3.12 or later instead, because this release cannot write a perf map",
    ),
];

pub fn detect(module: &Module) -> Option<&'static JitProducer> {
    WRITERS.iter().find(|producer| (producer.recognises)(module))
}

impl JitProducer {
    /// Of several in one process, the lowest is taken to have made its JIT code.
    pub fn get_rank(&self) -> Option<usize> {
        WRITERS.iter().position(|producer| producer.name == self.name)
    }
}
