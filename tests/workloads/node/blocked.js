// Blocks for ever under a frame of each tier. Needs --allow-natives-syntax.

const { writeSync } = require("node:fs");

const callIntrinsic = (name, target) => new Function("target", `%${name}(target)`)(target);
const lock = new Int32Array(new SharedArrayBuffer(4));

function interpreted(isBlocking) {
  if (isBlocking) {
    writeSync(1, "ready\n");
    Atomics.wait(lock, 0, 0);
  }
  return 1;
}

function baseline(isBlocking) {
  return interpreted(isBlocking) + 1;
}

function optimized(isBlocking) {
  return baseline(isBlocking) + 1;
}

callIntrinsic("NeverOptimizeFunction", interpreted);
callIntrinsic("NeverOptimizeFunction", baseline);
callIntrinsic("PrepareFunctionForOptimization", optimized);
optimized(false);
callIntrinsic("CompileBaseline", baseline);
callIntrinsic("OptimizeFunctionOnNextCall", optimized);
optimized(true);
