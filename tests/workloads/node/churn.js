// Makes, optimises, deoptimises and drops functions, and collects their code. Needs --expose-gc.
// Each `inner<N>` is only ever called by `outer<N>`.

const vm = require("node:vm");
const { serve } = require("./harness.js");

const kept = [];
let generation = 0;

function make(id) {
  const padding = "state = (state + index) | 0;\n".repeat(id % 7);
  const source = `
    function inner${id}(box, index) {
      let state = box.value;
      ${padding}
      return [state ^ index, index];
    }
    return function outer${id}(box, rounds) {
      let total = 0;
      for (let index = 0; index < rounds; index++) total ^= inner${id}(box, index)[0];
      return total;
    };`;
  return vm.compileFunction(source, [], { filename: `made${id}.js` })();
}

function round() {
  const fresh = make(generation++);
  // Survivors among the dead make the collector move code.
  if (generation % 5 === 0) kept[(generation / 5) % 16] = fresh;
  for (const outer of [fresh, kept[generation % 16] ?? fresh]) {
    for (let call = 0; call < 100; call++) outer({ value: call }, 2000);
    outer({ other: 0, value: 0.5 }, 20_000);
  }
  if (generation % 8 === 0) globalThis.gc();
}

serve(round, { warmUpMillis: 200, measure: () => ({ generation }) });
