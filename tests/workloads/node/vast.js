// One function whose baseline code fills several of V8's pages, and runs evenly through them.

const { serve } = require("./harness.js");

const steps = "state = (state + 12345) ^ (state >> 3);\n".repeat(48_000);
const source = `return function vast(state) { ${steps} return state; };`;
const vast = require("node:vm").compileFunction(source)();

serve(() => vast(1));
