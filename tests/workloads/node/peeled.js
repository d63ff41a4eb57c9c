// An innermost loop, which Maglev peels, with nearly all of its time in one line of its body.

const { serve } = require("./harness.js");

const values = Array.from({ length: 1000 }, (_, index) => 1e6 + index * 1.37);

function remainder(value) {
  return value % 3.1; // inlined
}

// biome-ignore format: a loop's mark must stay on its line
function sumRemainders() {
  let sum = 0;
  for (let index = 0; index < values.length; index++) { // header
    sum += (values[index] % 7.3) / (remainder(values[index]) + 1.5); // body
  }
  return sum;
}

serve(() => {
  globalThis.sum = sumRemainders();
});
