// How a workload talks to its test. It prints "ready", answers each line of input with the CPU time
// of its phases since the last one, and exits at the end of its input.

const micros = new Map();
let lastLap = 0;

/** Charges the CPU time since the last lap to a phase. */
function lap(phase) {
  const { user, system } = process.cpuUsage();
  micros.set(phase, (micros.get(phase) ?? 0) + user + system - lastLap);
  lastLap = user + system;
}

function phaseTimes() {
  const times = Object.fromEntries(micros);
  micros.clear();
  return times;
}

/** Calls `round` for ever. `measure` gives the names and numbers of an answer. */
function serve(round, { warmUpMillis = 700, measure = phaseTimes } = {}) {
  const repeatFor = (millis) => {
    const end = performance.now() + millis;
    do round();
    while (performance.now() < end);
  };
  stampLog();
  repeatFor(warmUpMillis);
  process.stdin.on("end", () => process.exit());
  process.stdin.on("data", () => {
    console.log(
      Object.entries(measure())
        .map((pair) => pair.join("="))
        .join(" "),
    );
  });
  console.log("ready");
  setImmediate(function again() {
    repeatFor(20);
    setImmediate(again);
  });
}

/** Puts the time of day into V8's log, whose own clock starts at no known time. */
function stampLog() {
  for (let round = 0; round < 5; round++) {
    const filename = `clock-${Math.round((performance.timeOrigin + performance.now()) * 1000)}`;
    require("node:vm").runInThisContext("0", { filename });
  }
}

module.exports = { lap, serve };
