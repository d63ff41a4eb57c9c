// Time in everything that is not plain JavaScript. The argument picks one kind.

const fs = require("node:fs");
const { Worker, isMainThread, workerData } = require("node:worker_threads");
const { serve } = require("./harness.js");

const zeroes = fs.openSync("/dev/zero");
const buffer = Buffer.alloc(1 << 20);
const text = "the quick brown fox jumps over the lazy dog ".repeat(2000);
const numbers = Array.from({ length: 5000 }, (_, index) => (index * 7919) % 5003);
let survivors = [];

/** Its one function counts its argument down to zero. */
function countdownModule() {
  const section = (id, ...bytes) => [id, bytes.length, ...bytes];
  const body = [0, 0x03, 0x40, 0x20, 0, 0x41, 1, 0x6b, 0x22, 0, 0x0d, 0, 0x0b, 0x0b];
  return new WebAssembly.Module(
    Uint8Array.of(
      0,
      0x61,
      0x73,
      0x6d,
      1,
      0,
      0,
      0,
      ...section(1, 1, 0x60, 1, 0x7f, 0),
      ...section(3, 1, 0),
      ...section(7, 1, 1, 0x66, 0, 0),
      ...section(10, 1, body.length, ...body),
    ),
  );
}
const countdown = new WebAssembly.Instance(countdownModule()).exports.f;

function spin() {
  let state = 1;
  for (let round = 0; round < 1_000_000; round++) state = Math.imul(state, 31) ^ round;
  return state;
}

function descend(depth) {
  return depth === 0 ? spin() : descend(depth - 1) + 1;
}

function compare(left, right) {
  return left - right;
}

function revive(_, value) {
  for (let round = 0; round < 200; round++) buffer[round] ^= round;
  return value;
}

const kinds = {
  read: () => fs.readSync(zeroes, buffer),
  match: () => /[a-z]+ [a-z]+ cat/.test(text),
  sort: () => numbers.slice().sort(compare),
  parse: () => JSON.parse(`[${numbers}]`, revive),
  wasm: () => countdown(1_000_000),
  deep: () => descend(700),
  allocate() {
    survivors.push(numbers.map((value) => ({ value })));
    if (survivors.length > 300) survivors = [];
  },
  // Each worker lives for a moment, and the next gets its addresses.
  async workers() {
    for (let turn = 0; ; turn++) {
      const worker = new Worker(__filename, { workerData: turn % 2 });
      await new Promise((resolve) => worker.on("exit", resolve));
    }
  },
};

function evenWorker(end) {
  while (performance.now() < end) spin();
}

function oddWorker(end) {
  while (performance.now() < end) kinds.sort();
}

if (!isMainThread) {
  [evenWorker, oddWorker][workerData](performance.now() + 400);
} else if (process.argv[2] === "workers") {
  kinds.workers();
  process.stdin.on("end", () => process.exit()).resume();
  console.log("ready");
} else {
  serve(kinds[process.argv[2]], { warmUpMillis: 300 });
}
