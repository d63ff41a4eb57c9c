// The profile as `../report.rs` packs it, and the part of it that is selected.
//
// A node is a call in the tree of all stacks. Its spot says where in which function it is. A cell is
// the samples of one node, in one lane and one bucket of time.

import { Tree, Weights } from "./tree.js";
/** @import { Packet } from "./packet.js" */

/**
 * @typedef {object} Counter
 * @property {string} pid
 * @property {string} group
 * @property {string} name
 * @property {string} unit
 * @property {"dynamic" | "static" | "level"} kind
 * @property {[micros: number, value: number][]} points
 */

/**
 * Buckets `first` up to `end`, in one lane or in all.
 * @typedef {{ first: number, end: number, lane?: number }} Span
 */

export class Model {
  /** @param {Packet} packet */
  constructor({ json, columns }) {
    /** @type {number} */
    this.seconds = json.seconds;
    /** @type {number} */
    this.buckets = json.buckets;
    this.bucketSeconds = json.bucketMicros / 1e6;
    /** @type {string[]} */
    this.lanes = json.lanes;
    /** @type {[name: string, colour: string][]} */
    const activities = json.activities;
    this.activities = activities.map(([name]) => name);
    this.colours = activities.map(([, colour]) => `var(--${colour})`);
    /** @type {{ name: string, signature: string, home: string, state: string }[]} */
    this.functions = json.functions;

    /** @type {Counter[]} */
    this.counters = json.counters;
    this.columns = columns;
    this.tree = new Tree(columns.ends);
    this.nodeSpots = columns.nodeSpots;
    this.spotFunctions = columns.spotFunctions;
    this.spotActivities = columns.spotActivities;

    /** For each lane and bucket, its first cell. */
    this.groupStarts = [0];
    for (const size of columns.groupSizes) {
      this.groupStarts.push(this.groupStarts[this.groupStarts.length - 1] + size);
    }
    /** @type {Span} */
    this.span = { first: 0, end: this.buckets };
    this.weights = new Weights(this.tree, new Uint32Array());
    this.spotSamples = new Uint32Array();
    this.select(this.span);
  }

  /**
   * @param {Span} span
   * @param {(node: number, samples: number, bucket: number) => void} visit
   */
  forEachCell({ first, end, lane }, visit) {
    const { cellNodeSteps, cellCounts } = this.columns;
    for (const chosen of lane === undefined ? this.lanes.keys() : [lane]) {
      for (let bucket = first; bucket < end; bucket++) {
        const group = chosen * this.buckets + bucket;
        let node = 0;
        for (let cell = this.groupStarts[group]; cell < this.groupStarts[group + 1]; cell++) {
          node += cellNodeSteps[cell];
          visit(node, cellCounts[cell], bucket);
        }
      }
    }
  }

  /** @param {Span} span */
  select(span) {
    const own = new Uint32Array(this.tree.length);
    const bySpot = new Uint32Array(this.spotFunctions.length);
    this.forEachCell(span, (node, samples) => {
      own[node] += samples;
      bySpot[this.nodeSpots[node]] += samples;
    });
    [this.span, this.weights, this.spotSamples] = [span, new Weights(this.tree, own), bySpot];
  }

  /**
   * Callers first.
   * @param {(node: number, total: number) => void} visit
   */
  forEachSelectedNode(visit) {
    const { tree, weights } = this;
    for (let node = 0; node < tree.length; ) {
      const total = weights.total(node);
      if (total > 0) visit(node, total);
      node = total > 0 ? node + 1 : tree.ends[node];
    }
  }

  /** @param {(spot: number, samples: number) => void} visit */
  forEachSampledSpot(visit) {
    this.spotSamples.forEach((samples, spot) => {
      if (samples > 0) visit(spot, samples);
    });
  }

  /** @param {number} node */
  functionOf(node) {
    return this.spotFunctions[this.nodeSpots[node]];
  }

  /** @param {number} node */
  activityOf(node) {
    return this.spotActivities[this.nodeSpots[node]];
  }

  /**
   * When a bucket begins. The last one ends with the capture.
   * @param {number} bucket
   */
  secondsAt(bucket) {
    return bucket === this.buckets ? this.seconds : bucket * this.bucketSeconds;
  }

  /**
   * Those that have any, with the most first.
   * @param {number[]} samples By activity.
   */
  ranked(samples) {
    const rows = samples.map((part, id) => ({
      name: this.activities[id],
      colour: this.colours[id],
      part,
    }));
    return rows.filter(({ part }) => part > 0).sort((one, other) => other.part - one.part);
  }

  /**
   * A background with a stripe for each activity.
   * @param {number[]} samples By activity.
   */
  stripes(samples) {
    const parts = this.ranked(samples);
    const whole = parts.reduce((sum, { part }) => sum + part, 0);
    let sum = 0;
    const stops = parts.map(({ colour, part }) => {
      sum += part;
      return `${colour} 0 ${(100 * sum) / whole}%`;
    });
    return parts.length > 1
      ? `linear-gradient(90deg, ${stops.join()})`
      : (parts[0]?.colour ?? "none");
  }

  /** Zeros, by activity. */
  noSamples() {
    return this.activities.map(() => 0);
  }
}
