// Runs hot code with a secret in each position that a profiler could copy it from.
const { mix } = await import(
  "data:text/javascript,export function mix(n) { let h = 0; for (let i = 0; i < n; i++) h = h * 31 + i | 0; return h + 'SECRET_IN_MODULE'.length }"
);

const tokens = { "SECRET-IN-KEY": 1 };

function sign(body) {
  let total = 0;
  for (let index = 0; index < 100_000; index++) total += body.length;
  return total + body.indexOf("postgres://app:SECRET_IN_LITERAL@db/shop") + tokens["SECRET-IN-KEY"];
}

for (let round = 0; process.cpuUsage().user < 500_000; round++) {
  sign(`request ${round}`);
  mix(100_000);
}
