// Works for 200 ms of CPU time under one title, then for 600 ms under another.
function spin(millis) {
  const end = process.cpuUsage().user + millis * 1000;
  let hash = 0;
  while (process.cpuUsage().user < end) {
    for (let index = 0; index < 100_000; index++) hash = (hash * 31 + index) | 0;
  }
  return hash;
}

const warmUp = () => spin(200) + 1;
const serve = () => spin(600) + 1;

process.title = "shop: warming up";
warmUp();
process.title = "shop: worker 1";
serve();
