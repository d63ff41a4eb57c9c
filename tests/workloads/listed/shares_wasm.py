"""Like shares.py, with the work in WebAssembly. Its argument is `perfmap` or `jitdump`."""

import sys
from collections.abc import Callable
from pathlib import Path

import wasmtime
from shares import serve

config = wasmtime.Config()
config.profiler = sys.argv[1]
store = wasmtime.Store(wasmtime.Engine(config))
module = wasmtime.Module(
    store.engine, Path(__file__).with_name("shares.wat").read_text()
)
exports = wasmtime.Instance(store, module, []).exports(store)


def exported(name: str) -> Callable[[], int]:
    function = exports[name]
    assert isinstance(function, wasmtime.Func)
    return lambda: int(function(store))


serve(exported("heavy"), exported("light"))
