// One function's lines, ranges, call sites, callers and machine code.

import { button, byId, count, countIfAny, element, share, table } from "./dom.js";

/** @import { Content } from "./dom.js" */
/** @import { Code, Place } from "./code.js" */
/** @import { Model } from "./model.js" */

/** @typedef {{ node: number, own: number, total: number, countedUntil: number }} Account */

const MOST_BYTECODES = 6;
const VERSIONS_AT_FIRST = 5;

/** Samples by some key. Recursion counts once towards a total. */
class Accounts {
  /** @type {Map<unknown, Account>} */
  byKey = new Map();

  /** @param {Model} model */
  constructor(model) {
    this.model = model;
  }

  /** @type {(key: unknown, node: number) => void} */
  add(key, node) {
    const { weights, tree } = this.model;
    const account = this.byKey.get(key) ?? { node, own: 0, total: 0, countedUntil: 0 };
    this.byKey.set(key, account);
    account.own += weights.own(node);
    if (node < account.countedUntil) return;
    account.total += weights.total(node);
    account.countedUntil = tree.ends[node];
  }

  hottestFirst() {
    return [...this.byKey.values()].sort((one, other) => other.total - one.total);
  }
}

/** @param {Place | undefined} place */
function rangeTitle(place) {
  if (!place) return "unplaced";
  const { from, to, column, exact } = place;
  const title =
    from === undefined ? (column === undefined ? "" : `column ${column}`) : `${from}..${to}`;
  return exact ? title : `${title} ~`;
}

/** @param {Place | undefined} place */
const lineTitle = (place) => `${place?.line ?? ""}`;

/**
 * @param {Model} model
 * @param {Code} code
 * @param {number} chosen
 * @param {(other: number) => void} open
 */
export function showDetails(model, code, chosen, open) {
  const { nodeSpots, functions, weights, tree } = model;
  /** The chosen function's spots. @type {Map<number, { place?: Place, key: string }>} */
  const spots = new Map();
  model.spotFunctions.forEach((id, spot) => {
    const place = id === chosen ? code.placeOf(spot) : undefined;
    if (id === chosen) spots.set(spot, { place, key: JSON.stringify(place) });
  });
  const [whole, lines, ranges, sites, callers] = Array.from(
    { length: 5 },
    () => new Accounts(model),
  );
  model.forEachSelectedNode((node) => {
    const spot = model.functionOf(node) === chosen && spots.get(nodeSpots[node]);
    if (!spot) return;
    whole.add(chosen, node);
    ranges.add(spot.key, node);
    if (spot.place?.line !== undefined) lines.add(spot.place.line, node);
    if (tree.parents[node] >= 0) callers.add(model.functionOf(tree.parents[node]), node);
    for (let callee = node + 1; callee < tree.ends[node]; callee = tree.ends[callee]) {
      if (weights.total(callee) > 0) sites.add(`${model.functionOf(callee)} ${spot.key}`, callee);
    }
  });
  const { own = 0, total = 0 } = whole.byKey.get(chosen) ?? {};

  /** @param {number} node */
  const placeAt = (node) => spots.get(nodeSpots[node])?.place;
  /** @type {(accounts: Accounts, parts: ("from" | "line" | "column")[]) => Account[]} */
  const inOrder = (accounts, parts) =>
    [...accounts.byKey.values()].sort((one, other) => {
      const [first, second] = [placeAt(one.node), placeAt(other.node)];
      if (!first || !second) return first ? -1 : 1;
      return parts.map((part) => (first[part] ?? -1) - (second[part] ?? -1)).find(Boolean) ?? 0;
    });
  /** @param {Place | undefined} place */
  const bytecodes = ({ from = 0, to = 0 } = { exact: false }) => {
    const within = (code.bytecodes[chosen] ?? []).filter(([index]) => from <= index && index < to);
    const text = within.map(([index, instruction]) => `${index} ${instruction}`).join("\n");
    const summary = element("summary", "", `${within.length} bytecodes`);
    return within.length > MOST_BYTECODES ? element("details", "", summary, text) : text;
  };
  /** @param {number} id */
  const link = (id) => button("link", functions[id].name, () => open(id));
  /** @param {number} node */
  const callState = (node) =>
    code.spotDepths[nodeSpots[node]] > 0 ? "inlined" : functions[model.functionOf(node)].state;

  /** @typedef {Parameters<typeof table<Account>>[0]} Columns */
  /** @type {Columns} */
  const counts = [
    ["self", "number", (row) => countIfAny(row.own)],
    ["share", "number", (row) => (row.own > 0 ? share(row.own, own) : "")],
    ["total", "number", (row) => count(row.total)],
  ];
  /** @type {Columns[0]} */
  const totals = ["total", "number", (row) => count(row.total)];
  /** @type {(title: string, rows: Account[], columns: Columns) => Content[]} */
  const part = (title, rows, columns) =>
    rows.length === 0
      ? []
      : [element("h3", "", title), table(columns, rows, (row) => row.total / total / 2)];
  const hasRanges = [...ranges.byKey.values()].some(
    ({ node }) => rangeTitle(placeAt(node)) && placeAt(node),
  );

  const { name, signature, home } = functions[chosen];
  const ofAll = `${count(own)} samples of its own (${share(own, weights.all)}), ${count(total)} with its callees`;
  byId("details").replaceChildren(
    element("h2", "", name, element("span", "hint", signature)),
    element("p", "", home ? `${home}: ${ofAll}` : ofAll),
    ...part("Lines", inOrder(lines, ["line"]), [
      ...counts,
      ["line", "number", ({ node }) => lineTitle(placeAt(node))],
      ["", "code", ({ node }) => code.lines[chosen]?.[placeAt(node)?.line ?? 0] ?? ""],
    ]),
    ...part("Ranges", hasRanges ? inOrder(ranges, ["from", "line", "column"]) : [], [
      ...counts,
      [lines.byKey.size > 0 ? "line" : "", "number", ({ node }) => lineTitle(placeAt(node))],
      ["range", "", ({ node }) => rangeTitle(placeAt(node))],
      ["", "code", ({ node }) => bytecodes(placeAt(node))],
    ]),
    ...part("Call sites", sites.hottestFirst(), [
      totals,
      [
        lines.byKey.size > 0 ? "line" : "",
        "number",
        ({ node }) => lineTitle(placeAt(tree.parents[node])),
      ],
      ["range", "", ({ node }) => rangeTitle(placeAt(tree.parents[node]))],
      ["state", "", ({ node }) => callState(node)],
      ["calls", "name", ({ node }) => link(model.functionOf(node))],
    ]),
    ...part("Callers", callers.hottestFirst(), [
      totals,
      ["name", "name", ({ node }) => link(model.functionOf(tree.parents[node]))],
    ]),
    ...machineCode(model, code, chosen, [...spots.keys()]),
  );
}

/**
 * The busiest versions of a function's own code, and of the code that it is inlined into.
 * @param {Model} model
 * @param {Code} code
 * @param {number} chosen
 * @param {number[]} spots
 */
function machineCode(model, code, chosen, spots) {
  const [{ nodeSpots }, { spotDepths, spotOffsets }] = [model, code];
  const hosts = new Set(
    spots.filter((spot) => spotDepths[spot] > 0).map((spot) => code.versionOf(spot)),
  );
  const versions = code.versions.map((version, id) =>
    code.blocks[id] && (version.function === chosen || hosts.has(id))
      ? {
          id,
          samples: 0,
          own: /** @type {Map<number, number>} */ (new Map()),
          called: new Accounts(model),
        }
      : undefined,
  );
  model.forEachSampledSpot((spot, samples) => {
    const version = versions[code.versionOf(spot)];
    if (!version) return;
    version.samples += samples;
    version.own.set(spotOffsets[spot], (version.own.get(spotOffsets[spot]) ?? 0) + samples);
  });
  model.forEachSelectedNode((node) => {
    const parent = model.tree.parents[node];
    if (parent < 0 || spotDepths[nodeSpots[node]] > 0) return;
    const caller = nodeSpots[parent];
    versions[code.versionOf(caller)]?.called.add(spotOffsets[caller], node);
  });
  const sampled = versions.flatMap((it) =>
    it && it.samples + it.called.byKey.size > 0 ? [it] : [],
  );
  sampled.sort((one, other) => other.samples - one.samples);

  if (sampled.length === 0) {
    const why =
      "Only the busiest compiled code is listed here; vmprof annotate has all that the capture kept.";
    return [element("h3", "", "Machine code"), element("p", "hint", why)];
  }

  /** @param {(typeof sampled)[0]} sampledVersion */
  const describe = ({ id, samples, own, called }) => {
    const version = code.versions[id];
    const isInlined = version.function !== chosen;
    const offsets = spots
      .filter((spot) => code.versionOf(spot) === id)
      .map((spot) => spotOffsets[spot]);
    const rows = (code.blocks[id] ?? []).flatMap(({ number, instructions }) => {
      const block = instructions.map(([offset, length, text], index) => {
        const bytes = Array.from({ length }, (_, byte) => offset + byte);
        return {
          label: index === 0 ? `${number}` : "",
          text: `${(version.address + offset).toString(16)}  ${text}`,
          own: own.get(offset) ?? 0,
          called: bytes.reduce((sum, byte) => sum + (called.byKey.get(byte)?.total ?? 0), 0),
          isChosen: !isInlined || bytes.some((byte) => offsets.includes(byte)),
        };
      });
      return block.some((row) => row.isChosen && row.own + row.called > 0) ? block : [];
    });
    const host = isInlined ? `, inlined into ${model.functions[version.function].name}` : "";
    const title = `Machine code (${model.activities[version.activity]}${host}): ${count(samples)} samples`;
    /** @type {Parameters<typeof table<(typeof rows)[0]>>[0]} */
    const columns = [
      ["self", "number", (row) => countIfAny(row.own)],
      ["share", "number", (row) => (row.own > 0 ? share(row.own, samples) : "")],
      ["called", "number", (row) => countIfAny(row.called)],
      ["block", "number", (row) => row.label],
      ["", "code", (row) => row.text],
    ];
    const listing = table(columns, rows, (row) => row.own / Math.max(1, samples));
    return rows.length === 0 ? [] : [element("h3", "", title), listing];
  };
  const rest = sampled.splice(VERSIONS_AT_FIRST);
  const more = button("", `More versions (${rest.length})`, () =>
    more.replaceWith(...rest.flatMap(describe)),
  );
  more.hidden = rest.length === 0;
  return [...sampled.flatMap(describe), more];
}
