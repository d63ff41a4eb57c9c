// The TypeScript compiler on one small program, again and again. It reports the mean time of a run,
// and SIGUSR2 switches the profiler of `--cpu-prof` on or off.

const { Session } = require("node:inspector/promises");
const path = require("node:path");
const { serve } = require("./harness.js");

const library = path.join(process.argv[2], "lib");
const typescript = require(path.join(library, "typescript.js"));
const options = {
  allowJs: true,
  checkJs: true,
  lib: ["lib.es5.d.ts"],
  outDir: "unused",
  types: [],
  noResolve: true,
};
let millis = [];

function compile() {
  const start = performance.now();
  const program = typescript.createProgram([path.join(library, "_tsserver.js")], options);
  typescript.getPreEmitDiagnostics(program);
  program.emit(undefined, () => {});
  millis.push(performance.now() - start);
}

function measure() {
  const nanos = (1e6 * millis.reduce((sum, it) => sum + it, 0)) / Math.max(1, millis.length);
  millis = [];
  return { nanos };
}

const session = new Session();
let isProfiling = false;
session.connect();
process.on("SIGUSR2", () => {
  isProfiling = !isProfiling;
  if (isProfiling) {
    session.post("Profiler.enable");
    session.post("Profiler.setSamplingInterval", { interval: 1003 });
    session.post("Profiler.start");
  } else {
    session.post("Profiler.stop");
    session.post("Profiler.disable");
  }
});
serve(compile, { warmUpMillis: 10_000, measure });
