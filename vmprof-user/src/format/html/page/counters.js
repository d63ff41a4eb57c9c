// The counters, over the selected time.

import { byId, count, drawing, table } from "./dom.js";

/** @import { Counter, Model } from "./model.js" */

/**
 * Interpolated between readings, as `--from` and `--to` do.
 * @type {(counter: Counter, micros: number) => number}
 */
function valueAt({ kind, points }, micros) {
  const last = points.findLastIndex(([time]) => time <= micros);
  if (last < 0) return kind !== "dynamic" ? points[0][1] : 0;
  const [start, first] = points[last];
  const [end, second] = points[last + 1] ?? [Infinity, first];
  return first + Math.round(((second - first) * (micros - start)) / (end - start));
}

/**
 * Events by their rate, and sizes by their value.
 * @type {(counter: Counter, from: number, to: number) => SVGElement}
 */
function sparkline(counter, from, to) {
  const inside = counter.points.filter(([time]) => from < time && time < to);
  const points = [[from, valueAt(counter, from)], ...inside, [to, valueAt(counter, to)]];
  const steps = points.slice(1).map(([end, value], index) => {
    const [start, earlier] = points[index];
    return [end, counter.kind !== "dynamic" ? value : (value - earlier) / Math.max(1, end - start)];
  });
  const highest = steps.reduce((most, [, level]) => Math.max(most, level), 0) || 1;
  const outline = steps.map(
    ([end, level]) => `V${1 - level / highest}H${(end - from) / Math.max(1, to - from)}`,
  );
  return drawing(1, 1, [["fill: var(--blue)", `M0 1${outline.join("")}V1z`]]);
}

/** @param {Model} model */
export function showCounters(model) {
  const [from, to] = [model.span.first, model.span.end].map(
    (bucket) => 1e6 * model.secondsAt(bucket),
  );
  const hasSeveralProcesses = new Set(model.counters.map(({ pid }) => pid)).size > 1;
  const rows = model.counters.map((counter) => {
    const isStatic = counter.kind !== "dynamic";
    const [scale, unit] = counter.unit === "ns" ? [1e6, "ms"] : [1, counter.unit];
    // Events count from zero, even if the first reading already has some.
    const first = from === 0 && !isStatic ? 0 : valueAt(counter, from) / scale;
    const last = valueAt(counter, to) / scale;
    return { counter, isStatic, unit, last, change: last - first };
  });
  /** @type {Parameters<typeof table<(typeof rows)[0]>>[0]} */
  const columns = [
    [
      "group",
      "",
      ({ counter: { group, pid } }) => (hasSeveralProcesses ? `${pid} ${group}` : group),
    ],
    ["name", "", ({ counter }) => counter.name],
    ["value", "number", (row) => count(row.isStatic ? row.last : row.change)],
    ["", "", ({ unit }) => (unit === "count" ? "" : unit)],
    [
      "per second",
      "number",
      (row) => (row.isStatic ? "" : count((1e6 * row.change) / Math.max(1, to - from))),
    ],
    [
      "change",
      "number",
      (row) => (row.isStatic ? `${row.change > 0 ? "+" : ""}${count(row.change)}` : ""),
    ],
    ["over time, for all threads", "name", ({ counter }) => sparkline(counter, from, to)],
  ];
  byId("counters-panel").replaceChildren(table(columns, rows));
}
