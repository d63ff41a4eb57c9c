// The flame graph. Calls of one function are merged into a box only when that box is about to be
// seen, so the cost follows the screen and not the capture.

import {
  byId,
  count,
  element,
  fitName,
  inputById,
  onKeys,
  place,
  searchPattern,
  share,
} from "./dom.js";

/** @import { Tree, Weights } from "./tree.js" */

const ROW_PIXELS = 18;
const NARROWEST_PIXELS = 2;

/**
 * @typedef {object} Box
 * @property {number} function -1 for the root.
 * @property {number[]} nodes The calls that it merges.
 * @property {number[]} [leaves] When inverted, the node whose samples each of those stands for.
 * @property {number} samples
 * @property {number} start Samples to its left.
 * @property {number} depth
 * @property {Box} [parent]
 * @property {Box[]} [children]
 */

/**
 * @typedef {object} Subject
 * @property {Tree} tree
 * @property {string[]} names By function.
 * @property {(node: number) => number} functionOf
 * @property {(box: Box) => string} background
 * @property {(box: Box) => string} describe
 * @property {(chosen: number) => void} [open] Shows more of a function.
 */

/**
 * The samples that one of a box's nodes brings to it.
 * @type {(box: Box, index: number, weights: Weights) => number}
 */
export const contribution = ({ nodes, leaves }, index, weights) =>
  leaves ? weights.own(leaves[index]) : weights.total(nodes[index]);

/** @type {(box: Box, weights: Weights) => number} */
export function measure(box, weights) {
  return box.nodes.reduce((sum, _, index) => sum + contribution(box, index, weights), 0);
}

export class Flame {
  view = byId("flame");
  /** The first gives the widths. The others only keep their nodes in the boxes. @type {Weights[]} */
  weights = [];
  /** @type {Box} */
  root = { function: -1, nodes: [], samples: 0, start: 0, depth: 0 };
  zoomed = this.root;
  chosen = this.root;
  /** @type {Map<Box, HTMLElement>} */
  drawn = new Map();
  /** The deepest row that is drawn. @type {Box[]} */
  lastRow = [];
  /** By function, while there is a search. @type {boolean[] | undefined} */
  matches;
  pixels = 0;

  /** @param {Subject} subject */
  constructor(subject) {
    this.subject = subject;
    this.view.onscroll = () => this.drawRows(this.depthBelow(this.view.scrollTop));
    this.view.onpointerleave = () => this.point(this.chosen);
    addEventListener("resize", () => this.draw());
    byId("inverted").onchange = () => {
      this.zoomed = this.root;
      this.show(...this.weights);
    };
    byId("unzoom").onclick = () => this.zoom(this.root);
    byId("open").onclick = () => this.open();
    /** @param {number} step */
    const beside = (step) => {
      const row = [...this.drawn.keys()].filter((box) => box.depth === this.chosen.depth);
      return row[row.indexOf(this.chosen) + step];
    };
    const widestChild = () => {
      this.drawRows(this.chosen.depth + 1);
      const drawn = this.children(this.chosen).filter((box) => this.drawn.has(box));
      return drawn.sort((one, other) => other.samples - one.samples)[0];
    };
    onKeys(this.view, {
      ArrowUp: () => this.choose(this.chosen.parent),
      ArrowDown: () => this.choose(widestChild()),
      ArrowLeft: () => this.choose(beside(-1)),
      ArrowRight: () => this.choose(beside(1)),
      Enter: () => this.zoom(this.chosen),
      Escape: () => this.zoom(this.root),
      o: () => this.open(),
    });
  }

  /**
   * The zoom stays, as far as its stack still has samples.
   * @param {Weights[]} weights
   */
  show(...weights) {
    const path = pathTo(this.zoomed).slice(1);
    this.weights = weights;
    const leaves = inputById("inverted").checked ? [] : undefined;
    this.root = { function: -1, nodes: [], leaves, samples: weights[0].all, start: 0, depth: 0 };
    this.zoomed = this.root;
    for (const old of path) {
      const same = this.children(this.zoomed).find((box) => box.function === old.function);
      if (!same?.samples) break;
      this.zoomed = same;
    }
    this.chosen = this.zoomed;
    this.search();
  }

  search() {
    const { tree, names, functionOf } = this.subject;
    const [pattern, weights] = [searchPattern(), this.weights[0]];
    const matches = pattern && names.map(pattern);
    this.matches = matches;
    let matched = 0;
    for (let node = 0; matches && node < tree.length; ) {
      const isMatch = matches[functionOf(node)];
      if (isMatch) matched += weights.total(node);
      node = isMatch ? tree.ends[node] : node + 1;
    }
    const text = `Matches: ${count(matched)} samples, ${share(matched, weights.all)}`;
    byId("matched").textContent = matches ? text : "";
    this.draw();
  }

  /**
   * In the order of their names.
   * @param {Box} parent
   */
  children(parent) {
    if (parent.children) return parent.children;
    const { tree, names, functionOf } = this.subject;
    const [widths, others = widths] = this.weights;
    /** @type {Map<number, Box>} */
    const boxes = new Map();
    /** @type {(node: number, samples: number) => Box} */
    const add = (node, samples) => {
      const id = functionOf(node);
      let box = boxes.get(id);
      if (!box) {
        const [leaves, depth] = [parent.leaves && [], parent.depth + 1];
        box = { function: id, nodes: [], leaves, samples: 0, start: 0, depth, parent };
        boxes.set(id, box);
      }
      box.nodes.push(node);
      box.samples += samples;
      return box;
    };
    /** @type {(first: number, end: number) => void} */
    const addSiblings = (first, end) => {
      for (let node = first; node < end; node = tree.ends[node]) {
        if (widths.total(node) > 0 || others.total(node) > 0) add(node, widths.total(node));
      }
    };
    /** @type {(node: number, leaf: number) => void} */
    const addForLeaf = (node, leaf) => {
      if (node < 0 || (widths.own(leaf) === 0 && others.own(leaf) === 0)) return;
      add(node, widths.own(leaf)).leaves?.push(leaf);
    };
    const { nodes, leaves } = parent;
    if (parent !== this.root) {
      nodes.forEach((node, index) => {
        if (leaves) addForLeaf(tree.parents[node], leaves[index]);
        else addSiblings(node + 1, tree.ends[node]);
      });
    } else if (leaves) {
      for (let node = 0; node < tree.length; node++) addForLeaf(node, node);
    } else {
      addSiblings(0, tree.length);
    }
    // Inverted, the question is what is hottest.
    parent.children = [...boxes.values()].sort((one, other) =>
      leaves ? other.samples - one.samples : names[one.function] < names[other.function] ? -1 : 1,
    );
    let start = parent.start;
    for (const child of parent.children) [child.start, start] = [start, start + child.samples];
    return parent.children;
  }

  /** @param {Box} box */
  zoom(box) {
    this.zoomed = this.chosen = box;
    this.draw();
    this.choose(box);
  }

  draw() {
    const { scrollTop, clientWidth } = this.view;
    // Hidden, it has no width to draw for.
    if (clientWidth === 0) return;
    this.pixels = clientWidth;
    this.drawn.clear();
    this.view.replaceChildren(...pathTo(this.zoomed).map((box) => this.drawBox(box)));
    this.lastRow = [this.zoomed];
    this.drawRows(this.depthBelow(scrollTop));
    this.view.scrollTop = scrollTop;
    if (!this.drawn.has(this.chosen)) this.chosen = this.zoomed;
    this.drawn.get(this.chosen)?.setAttribute("tabindex", "0");
    this.point(this.chosen);
  }

  /**
   * Far enough below what is seen to leave something to scroll to.
   * @param {number} scrollTop
   */
  depthBelow(scrollTop) {
    return (scrollTop + 1.5 * this.view.clientHeight) / ROW_PIXELS;
  }

  /** @param {number} depth */
  drawRows(depth) {
    const fewest = Math.max(1, (this.zoomed.samples * NARROWEST_PIXELS) / this.pixels);
    while (this.lastRow.length > 0 && this.lastRow[0].depth < depth) {
      const row = this.lastRow.flatMap((box) => this.children(box));
      this.lastRow = row.filter((box) => box.samples >= fewest);
      this.view.append(...this.lastRow.map((box) => this.drawBox(box)));
    }
  }

  /** @param {Box} box */
  drawBox(box) {
    const { zoomed, matches } = this;
    const isAbove = box.depth <= zoomed.depth;
    const width = isAbove ? 1 : box.samples / zoomed.samples;
    const name = this.nameOf(box);
    const label = fitName(name, width * this.pixels);
    const look = matches ? (matches[box.function] ? "box match" : "box faded") : "box";
    const made = element("div", look, label);
    place(made, isAbove ? 0 : (box.start - zoomed.start) / zoomed.samples, width);
    made.style.top = `${box.depth * ROW_PIXELS}px`;
    if (box !== this.root) made.style.background = this.subject.background(box);
    [made.role, made.ariaLabel, made.tabIndex] = ["button", name, -1];
    made.onclick = () => this.zoom(box);
    made.onpointerenter = () => this.point(box);
    made.onfocus = () => this.choose(box);
    this.drawn.set(box, made);
    return made;
  }

  /** @param {Box} box */
  nameOf(box) {
    return this.subject.names[box.function] ?? "all";
  }

  /** @param {Box | undefined} box */
  choose(box) {
    if (!box) return;
    this.drawn.get(this.chosen)?.setAttribute("tabindex", "-1");
    this.chosen = box;
    this.drawn.get(box)?.setAttribute("tabindex", "0");
    this.drawn.get(box)?.focus();
    this.point(box);
  }

  /** @param {Box} box */
  point(box) {
    const about = box === this.root ? `${count(box.samples)} samples` : this.subject.describe(box);
    byId("pointed").replaceChildren(element("b", "", this.nameOf(box)), ` ${about}`);
    byId("open").hidden = !this.subject.open || box !== this.chosen || box === this.root;
  }

  open() {
    if (this.chosen !== this.root) this.subject.open?.(this.chosen.function);
  }
}

/**
 * From the root.
 * @param {Box} box
 */
function pathTo(box) {
  const path = [box];
  for (let above = box.parent; above; above = above.parent) path.push(above);
  return path.reverse();
}
