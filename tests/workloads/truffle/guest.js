// Plants objects of known shapes, and then times two functions for each line of input.

const kept = [];

class Point {
  constructor(index) {
    this.x = index;
    this.y = index;
  }
}

// It has more properties than an object has fields, so they spill into its arrays.
function wide(index) {
  return {
    a: kept,
    b: kept,
    c: kept,
    d: kept,
    e: kept,
    f: kept,
    i: index,
    j: index,
    k: index,
    größe: index + 0.5,
  };
}

for (let index = 0; index < 3000; index++) kept.push(new Point(index));
for (let index = 0; index < 2000; index++) kept.push(wide(index));

function stir(rounds) {
  let state = 1;
  for (let round = 0; round < rounds; round++) state = (Math.imul(state, 31) + round) | 0;
  return state;
}

function shake(rounds) {
  let state = 1;
  for (let round = 0; round < rounds; round++) state = ((state ^ (state << 5)) + (round >> 1)) | 0;
  return state;
}

for (let call = 0; call < 500; call++) kept[5000] = stir(10) + shake(10);

function time(work, millis) {
  const start = Date.now();
  while (Date.now() < start + millis) kept[5000] = work(5_000_000);
  return Date.now() - start;
}

globalThis.answer = () => `stir=${time(stir, 1500)} shake=${time(shake, 500)}`;
