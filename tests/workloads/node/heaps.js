// Holds the kind of heap that its first argument names. Each line of input answers with V8's own
// sizes. Needs --expose-gc.

const path = require("node:path");
const { getHeapStatistics } = require("node:v8");

const [kind, argument] = process.argv.slice(2);
const COUNT = Number(argument) || 100_000;
const createArray = (count, create) => Array.from({ length: count }, (_, index) => create(index));
const createText = (index, length, encoding = "latin1") =>
  Buffer.alloc(length, `private text ${index}`).toString(encoding);

class YoungArray extends Array {}
class YoungObject {}

const heaps = {
  strings: () => [
    createArray(COUNT, (index) => createText(index, 200)),
    createArray(COUNT / 10, (index) => createText(index, 200, "utf16le")),
    createArray(COUNT, (index) => `${createText(index, 20)} and ${index}`),
    createArray(COUNT / 10, (index) => createText(index, 100).slice(20)),
    createArray(20, (index) => createText(index, 150_000 + 30_000 * index)),
  ],
  collections: () => {
    const keys = createArray(COUNT, (index) => ({ index }));
    return [
      keys,
      new Map(keys.entries()),
      new Set(keys),
      new WeakMap(keys.map((key) => [key, 1])),
      new WeakSet(keys),
    ];
  },
  buffers: () => [
    createArray(100, () => new Uint8Array(500_000)),
    createArray(COUNT / 10, () => new Uint8Array(32)),
    // node keeps strings of this length outside the heap.
    createArray(5, (index) => createText(index, 4_000_000)),
  ],
  values: () => [
    createArray(COUNT, (index) => () => index),
    createArray(COUNT, (index) => [index + 0.5, BigInt(index) << 200n, Symbol()]),
    createArray(COUNT / 10, (index) => ({ [`key${index}`]: index, [1000 * index]: 0 })),
    createArray(COUNT, () => [1, 2, 3]),
    createArray(COUNT / 10, (index) => new Proxy({ index }, {})),
  ],
  compiler: () => {
    const typescript = require(path.join(argument, "lib", "typescript.js"));
    const program = typescript.createProgram([path.join(argument, "lib", "typescript.d.ts")], {});
    typescript.getPreEmitDiagnostics(program);
    return program;
  },
};

globalThis.retained = heaps[kind]();
process.stdin.on("data", () => {
  const { arrayBuffers } = process.memoryUsage();
  console.log(`used=${getHeapStatistics().used_heap_size} arrayBuffers=${arrayBuffers}`);
});
console.log("collecting");
globalThis.gc();
globalThis.gc();
// These stay in the young generation, the first on a page of its own.
globalThis.young = [new YoungArray(100_000), createArray(5000, () => new YoungObject())];
// Sweeping and compilation finish on other threads.
setTimeout(() => console.log("ready"), 200);
