// The map of the code zone: samples by address, above the constituents that lie there.

import {
  button,
  byId,
  clamp,
  count,
  element,
  fitName,
  histogram,
  onDrag,
  onKeys,
  place,
  share,
  table,
  tallest,
} from "./dom.js";

/** @import { Code, Version } from "./code.js" */
/** @import { Model } from "./model.js" */

/**
 * `start` is its place on the map, where long gaps are left out.
 * @typedef {Version & { start: number, followsGap: boolean, samples: number }} Constituent
 */

const BARS = 400;
const FEWEST_BYTES = 16;
/** A longer gap is left out. Segments of one zone can lie a hundred megabytes apart. */
const LONGEST_GAP_BYTES = 1 << 16;
const ZOOM_STEP = 4;

export class Zone {
  view = byId("zone");
  /** In address order. @type {Constituent[]} */
  constituents = [];
  /** @type {(Constituent | undefined)[]} */
  byVersion;
  length = 0;
  from = 0;
  to = 0;

  /**
   * @param {Model} model
   * @param {Code} code
   * @param {(chosen: number) => void} open
   */
  constructor(model, code, open) {
    this.code = code;
    this.model = model;
    this.open = open;
    // Merged captures of one process each have a version of the same constituent.
    /** @type {Map<string, Constituent>} */
    const distinct = new Map();
    this.byVersion = code.versions.map((version) => {
      if (!version.generated) return undefined;
      const key = Object.values(version).join();
      if (!distinct.has(key))
        distinct.set(key, { ...version, start: 0, followsGap: false, samples: 0 });
      return distinct.get(key);
    });
    this.constituents = [...distinct.values()].sort((one, other) => one.address - other.address);
    let [leftOut, end] = [this.constituents[0]?.address ?? 0, this.constituents[0]?.address ?? 0];
    for (const constituent of this.constituents) {
      constituent.followsGap = constituent.address - end > LONGEST_GAP_BYTES;
      if (constituent.followsGap) leftOut += constituent.address - end;
      constituent.start = constituent.address - leftOut;
      end = Math.max(end, constituent.address + constituent.size);
    }
    this.length = this.to = end - leftOut;

    /** @type {(from: number, to: number) => void} */
    const showPart = (from, to) => {
      const width = this.to - this.from;
      this.show(this.from + from * width, this.from + to * width);
    };
    /** @type {(middle: number, factor: number) => void} */
    const scale = (middle, factor) => showPart(middle - factor / 2, middle + factor / 2);
    onDrag(this.view, (from, to, isClick) =>
      isClick ? scale(from, 1 / ZOOM_STEP) : showPart(from, to),
    );
    onKeys(this.view, {
      "+": () => scale(0.5, 1 / ZOOM_STEP),
      "-": () => scale(0.5, ZOOM_STEP),
      ArrowLeft: () => scale(0.25, 1),
      ArrowRight: () => scale(0.75, 1),
      Escape: () => this.show(0, this.length),
    });
    byId("zone-out").onclick = () => scale(0.5, ZOOM_STEP);
    byId("zone-all").onclick = () => this.show(0, this.length);
  }

  /** @type {(from: number, to: number) => void} */
  show(from, to) {
    const width = Math.min(this.length, Math.max(FEWEST_BYTES, Math.round(to - from)));
    this.from = clamp(Math.round(from), 0, this.length - width);
    this.to = this.from + width;
    this.draw();
  }

  draw() {
    const { model, from, to } = this;
    if (this.length === 0) {
      byId("zone-span").textContent = "No generated code was sampled.";
      return;
    }
    const [width, pixels] = [to - from, this.view.clientWidth];
    const bars = Math.min(BARS, width);
    /** @param {number} position */
    const barOf = (position) => Math.floor(((position - from) * bars) / width);
    const layers = model.activities.map(() => new Uint32Array(bars));
    const visible = this.constituents.filter(
      ({ start, size }) => start < to && start + size > from,
    );
    for (const constituent of visible) constituent.samples = 0;
    model.forEachSampledSpot((spot, samples) => {
      const constituent = this.byVersion[this.code.versionOf(spot)];
      const position = (constituent?.start ?? NaN) + this.code.spotOffsets[spot];
      if (!constituent || position < from || position >= to) return;
      layers[constituent.activity][barOf(position)] += samples;
      constituent.samples += samples;
    });

    /** @param {Constituent} constituent */
    const nameOf = (constituent) => model.functions[constituent.function].name;
    // Of those too small to tell apart, one for each bar is drawn.

    const boxes = visible
      .filter(
        ({ start, size }, index) =>
          size * bars >= width || barOf(start) !== barOf(visible[index - 1]?.start),
      )
      .map((constituent) => {
        const [left, right] = [
          Math.max(from, constituent.start),
          Math.min(to, constituent.start + constituent.size),
        ];
        const box = element(
          "div",
          "box",
          fitName(nameOf(constituent), (pixels * (right - left)) / width),
        );
        box.title = nameOf(constituent);
        box.style.background = model.colours[constituent.activity];
        return place(box, (left - from) / width, (right - left) / width);
      });
    const gaps = visible
      .filter(({ start, followsGap }) => followsGap && start > from)
      .map(({ start }) => place(element("div", "gap"), (start - from) / width, 0));
    const height = tallest(layers);
    const peak = element("span", "hint", `${count(height)} samples`);
    this.view.replaceChildren(histogram(layers, model.colours, height), peak, ...boxes, ...gaps);

    /** @param {number} position */
    const addressAt = (position) => {
      const { address, start } =
        this.constituents.findLast((it) => it.start <= position) ?? this.constituents[0];
      return `0x${(address + position - start).toString(16)}`;
    };
    const sum = visible.reduce((total, { samples }) => total + samples, 0);
    const noun = visible.length === 1 ? "constituent" : "constituents";
    byId("zone-span").textContent =
      `${addressAt(from)} to ${addressAt(to - 1)}: ${count(visible.length)} ${noun}, ${count(sum)} samples`;
    /** @param {Constituent} constituent */
    const zoomButton = ({ address, start, size }) =>
      button("link", `0x${address.toString(16)}`, () => {
        this.show(start, start + size);
        this.view.focus();
      });
    /** @type {Parameters<typeof table<Constituent>>[0]} */
    const columns = [
      ["self", "number", ({ samples }) => share(samples, model.weights.all)],
      ["samples", "number", ({ samples }) => count(samples)],
      ["zoom to", "", zoomButton],
      ["bytes", "number", ({ size }) => count(size)],
      ["kind", "", ({ activity }) => model.activities[activity]],
      ["name", "name", (it) => button("link", nameOf(it), () => this.open(it.function))],
    ];
    visible.sort((one, other) => other.samples - one.samples);
    byId("constituents").replaceChildren(table(columns, visible));
  }
}
