// The TypeScript compiler at work on real sources: its own library of declarations and its installer.

const path = require("node:path");
const { serve } = require("./harness.js");

const library = path.join(process.argv[2], "lib");
const typescript = require(path.join(library, "typescript.js"));
const sources = ["typescript.d.ts", "_tsserver.js", "_typingsInstaller.js"];
const options = {
  allowJs: true,
  checkJs: true,
  strict: true,
  target: 99,
  outDir: "unused",
  types: [],
};
let programs = 0;

function compile() {
  const program = typescript.createProgram(
    sources.map((it) => path.join(library, it)),
    options,
  );
  typescript.getPreEmitDiagnostics(program);
  program.emit(undefined, () => {});
  programs++;
}

// Its first compilation, in which every tier has its part, is left to be profiled.
let rounds = 0;
serve(() => rounds++ > 0 && compile(), { warmUpMillis: 0, measure: () => ({ programs }) });
