// The differential flame graph of `../diff.rs`.

import { byId, finishPage, inputById, share } from "./dom.js";
import { Flame, measure } from "./flame.js";
import { unpack } from "./packet.js";
import { Tree, Weights } from "./tree.js";

/** @import { Box } from "./flame.js" */

/** A change of this many points has the full colour. */
const STRONGEST_POINTS = 5;

const { json, columns } = await unpack("diff");
const calls = new Tree(columns.ends);
const [before, after] = [columns.before, columns.after].map((own) => new Weights(calls, own));

/** @param {Box} box */
const points = (box) => 100 * (measure(box, after) / after.all - measure(box, before) / before.all);

const changes = new Flame({
  tree: calls,
  names: json.names,
  functionOf: (node) => columns.nodeFunctions[node],
  background(box) {
    const change = points(box);
    const strength = Math.min(1, Math.abs(change) / STRONGEST_POINTS);
    const colour = change > 0 ? "var(--grew)" : "var(--shrank)";
    return `color-mix(in oklab, ${colour} ${Math.round(100 * strength)}%, var(--line))`;
  },
  describe(box) {
    const [first, second] = [before, after].map((side) => share(measure(box, side), side.all));
    const change = points(box);
    return `${change > 0 ? "+" : ""}${change.toFixed(2)} points: ${first} before, ${second} after`;
  },
});
const showChanges = () =>
  inputById("widths").value === "after" ? changes.show(after, before) : changes.show(before, after);
byId("widths").onchange = showChanges;
byId("search").oninput = () => changes.search();
byId("tables").textContent = json.tables;
finishPage(json);
showChanges();
