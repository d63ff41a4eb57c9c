// The table of functions.

import { button, byId, count, element, onKeys, searchPattern, share, table } from "./dom.js";

/** @import { Model } from "./model.js" */

/** @typedef {{ id: number, name: string, own: number, total: number, samples?: number[] }} Method */

/** @satisfies {Record<string, (one: Method, other: Method) => number>} */
const ORDERS = {
  self: (one, other) => other.own - one.own || other.total - one.total,
  total: (one, other) => other.total - one.total,
  name: (one, other) => (one.name < other.name ? -1 : 1),
};

export class Methods {
  view = byId("methods");
  /** @type {Method[]} */
  rows = [];
  /** @type {keyof typeof ORDERS} */
  order = "self";
  /** @type {number | undefined} */
  chosen;

  /**
   * @param {Model} model
   * @param {(chosen: number) => void} open
   */
  constructor(model, open) {
    this.model = model;
    this.open = open;
    /** @param {number} step */
    const move = (step) => {
      const names = [...this.view.querySelectorAll("button")].filter((it) => it.closest("tbody"));
      names[names.findIndex((it) => it.matches(":focus")) + step]?.focus();
    };
    onKeys(this.view, { ArrowDown: () => move(1), ArrowUp: () => move(-1) });
  }

  count() {
    const { model } = this;
    const totals = new Uint32Array(model.functions.length);
    // Recursion counts once: a call is skipped until the outer one's descendants end.
    const countedUntil = new Uint32Array(totals.length);
    model.forEachSelectedNode((node, total) => {
      const id = model.functionOf(node);
      if (node < countedUntil[id]) return;
      totals[id] += total;
      countedUntil[id] = model.tree.ends[node];
    });
    /** @type {Method[]} */
    const rows = model.functions.map(({ name }, id) => ({ id, name, own: 0, total: totals[id] }));
    model.forEachSampledSpot((spot, own) => {
      const row = rows[model.spotFunctions[spot]];
      row.own += own;
      row.samples ??= model.noSamples();
      row.samples[model.spotActivities[spot]] += own;
    });
    this.rows = rows.filter(({ total }) => total > 0).sort(ORDERS.self);
  }

  draw() {
    const { model } = this;
    const [all, pattern] = [model.weights.all, searchPattern()];
    const rows = this.rows.filter(({ name }) => pattern?.(name) ?? true).sort(ORDERS[this.order]);
    /** @param {keyof typeof ORDERS} order */
    const heading = (order) => {
      const made = button("link", order === this.order ? `${order} ▾` : order, () => {
        this.order = order;
        this.draw();
        byId(made.id).focus();
      });
      made.id = `by-${order}`;
      return made;
    };
    /** @param {Method} row */
    const name = ({ id, name }) => {
      const made = button("link", name, () => this.open(id));
      made.title = name + model.functions[id].signature;
      made.dataset.function = `${id}`;
      return made;
    };
    /** @param {Method} row */
    const activity = ({ samples }) => {
      if (!samples) return "";
      const swatch = element("i", "");
      swatch.style.background = model.stripes(samples);
      return element("span", "", swatch, model.ranked(samples)[0].name);
    };
    /** @type {Parameters<typeof table<Method>>[0]} */
    const columns = [
      [heading("self"), "number", ({ own }) => share(own, all)],
      ["samples", "number", ({ own }) => count(own)],
      [heading("total"), "number", ({ total }) => share(total, all)],
      ["mostly", "", activity],
      [heading("name"), "name", name],
    ];
    this.view.replaceChildren(table(columns, rows));
    this.mark(this.chosen);
  }

  /** @param {number | undefined} chosen */
  mark(chosen) {
    this.chosen = chosen;
    this.view.querySelector("[aria-current]")?.removeAttribute("aria-current");
    this.view.querySelector(`[data-function="${chosen}"]`)?.setAttribute("aria-current", "true");
  }
}
