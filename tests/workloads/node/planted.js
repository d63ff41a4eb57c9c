// Holds objects of known shapes. Each line of input collects, and answers with the number of each
// class in a heap snapshot. Needs --expose-gc.

const { getHeapSnapshot } = require("node:v8");
const { json } = require("node:stream/consumers");

const COUNT = Number(process.argv[2] ?? 100_000);

class Point {
  constructor(x) {
    this.x = x;
    this.y = -x;
  }
}

class Pixel extends Point {
  colour = "red";
}

/** Once these are plentiful, V8 shrinks them to fit, and later properties go outside. */
class Late {
  first = 0;
}

class Samples extends Array {}

const many = (count, make) => Array.from({ length: count }, (_, index) => make(index));
globalThis.planted = [
  // The dead among them leave gaps.
  many(2 * COUNT, (index) => new Point(index)).filter((point) => point.x % 2 === 0),
  many(COUNT / 2, (index) => new Pixel(index)),
  many(COUNT / 4, () => new Late()).map((late) => Object.assign(late, { second: 1 })),
  many(COUNT / 10, () => {
    const samples = new Samples();
    samples.push(0.5);
    return samples;
  }),
];

async function census() {
  const { snapshot, nodes, strings } = await json(getHeapSnapshot());
  const counts = new Map(["Point", "Pixel", "Late", "Samples"].map((name) => [name, 0]));
  const object = snapshot.meta.node_types[0].indexOf("object");
  for (let node = 0; node < nodes.length; node += snapshot.meta.node_fields.length) {
    const name = strings[nodes[node + 1]];
    if (nodes[node] === object && counts.has(name)) counts.set(name, counts.get(name) + 1);
  }
  console.log([...counts].map((pair) => pair.join("=")).join(" "));
}

// The second waits for the first one's sweeping, and finds nothing more to sweep.
globalThis.gc();
globalThis.gc();
process.stdin.on("data", census);
console.log("ready");
