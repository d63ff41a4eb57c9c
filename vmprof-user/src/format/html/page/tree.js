// A forest in depth-first order, so that a node's descendants are the nodes right after it.

export class Tree {
  /** @param {Uint32Array} endings For each node, how many end just before it. It is overwritten. */
  constructor(endings) {
    this.length = endings.length;
    /** -1 for a root. */
    this.parents = new Int32Array(this.length);
    /** The first node after each one's descendants. */
    this.ends = endings;
    const { length, parents, ends } = this;
    let open = -1;
    for (let node = 0; node < length; node++) {
      for (let left = endings[node]; left > 0; left--) {
        ends[open] = node;
        open = parents[open];
      }
      parents[node] = open;
      open = node;
    }
    for (; open >= 0; open = parents[open]) ends[open] = length;
  }
}

/** Samples on a tree. */
export class Weights {
  /**
   * @param {Tree} tree
   * @param {Uint32Array} own By node. It is overwritten.
   */
  constructor(tree, own) {
    for (let node = 1; node < own.length; node++) own[node] += own[node - 1];
    this.ends = tree.ends;
    /** The samples in each node and all before it. */
    this.sums = own;
    this.all = own.at(-1) ?? 0;
  }

  /** @param {number} node */
  own(node) {
    return this.sums[node] - (node > 0 ? this.sums[node - 1] : 0);
  }

  /** @param {number} node */
  total(node) {
    return this.sums[this.ends[node] - 1] - (node > 0 ? this.sums[node - 1] : 0);
  }
}
