// Functions and loops that time themselves. Tests find the lines by their comments.

const { lap, serve } = require("./harness.js");

const SIZE = Number(process.argv[2] ?? 400_000);
const table = new Int32Array(4096);
const mixed = Array.from({ length: 64 }, (_, index) => ({ [`own${index}`]: 0, weight: index }));
const alike = Array.from({ length: 64 }, (_, index) => ({ weight: index }));
const results = new Int32Array(1);

function hash(rounds) {
  let state = 1;
  for (let round = 0; round < rounds; round++) {
    state = (Math.imul(state ^ (state >> 13), 0x5bd1e995) + round) | 0;
  }
  return state;
}

// biome-ignore format: a loop's mark must stay on its line
function threeLoops(rounds) {
  let state = 7;
  for (let round = 0; round < rounds; round++) { // first
    state = ((state << 5) + (state >> 7) + round) | 0; // first
  }
  lap('first');
  for (let round = 0; round < rounds; round++) { // second
    state = (table[state & 4095] + (state << 3) + round) | 0; // second
  }
  lap('second');
  for (let round = 0; round < 3 * rounds; round++) { // third
    state = ((state << 7) - (state >> 3) + round) | 0; // third
  }
  lap('third');
  return state;
}

function weigh(rounds) {
  let total = 0;
  for (let round = 0; round < rounds; round++) {
    total ^= alike[round & 63].weight;
    // Several times, because in baseline code one costs hardly more than the access above.
    for (let step = 0; step < 5; step++) {
      total ^= mixed[(round + step) & 63].weight; // megamorphic
    }
  }
  return total;
}

// Called through a table, so that each keeps code of its own.
const phases = [
  [hash, 3],
  [threeLoops, 1],
  [weigh, 0.1],
];

serve(() => {
  lap("eventLoop");
  for (const [phase, scale] of phases) {
    results[0] ^= phase(Math.floor(scale * SIZE));
    lap(phase.name);
  }
});
