// Samples over time, by thread and activity. What is selected here is what all else shows.

import {
  button,
  byId,
  clamp,
  count,
  element,
  histogram,
  inputById,
  onDrag,
  place,
  share,
  tallest,
} from "./dom.js";

/** @import { Model, Span } from "./model.js" */

const TICKS = 10;

/**
 * @param {Model} model
 * @param {() => void} changed
 */
export function startTimeline(model, changed) {
  const { buckets, bucketSeconds } = model;
  const [all, inputs] = [model.weights.all, [inputById("from"), inputById("to")]];
  /** @param {number} bucket */
  const timeAt = (bucket) => `${Number(model.secondsAt(bucket).toFixed(3))}`;

  /** @param {Partial<Span>} change */
  const select = (change) => {
    const span = { ...model.span, ...change };
    span.first = clamp(span.first, 0, buckets - 1);
    span.end = clamp(span.end, span.first + 1, buckets);
    model.select(span);
    showSelection();
    changed();
  };

  const layers = model.lanes.map((_, lane) => {
    const heights = model.activities.map(() => new Uint32Array(buckets));
    model.forEachCell({ first: 0, end: buckets, lane }, (node, samples, bucket) => {
      heights[model.activityOf(node)][bucket] += samples;
    });
    return heights;
  });
  const height = Math.max(...layers.map(tallest));
  const labels = model.lanes.map((name, lane) => {
    const label = button("link", name, () =>
      select({ lane: model.span.lane === lane ? undefined : lane }),
    );
    label.title = `Select only ${name}`;
    return label;
  });
  const charts = layers.map((heights) => histogram(heights, model.colours, height));
  const veils = [element("div", "veil"), element("div", "veil")];
  const tracks = element("div", "tracks", ...charts, ...veils);
  byId("lanes").append(element("div", "labels", ...labels), tracks);

  const steps = [1, 2, 5, 10, 20, 50, 100];
  const step = steps.find((it) => it * TICKS >= buckets) ?? buckets;
  for (let bucket = 0; bucket + step / 2 < buckets; bucket += step) {
    byId("axis").append(
      place(element("span", "", `${timeAt(bucket)} s`), bucket / buckets, step / buckets / 2),
    );
  }

  const showSelection = () => {
    const { first, end, lane } = model.span;
    place(veils[0], 0, first / buckets);
    place(veils[1], end / buckets, 1 - end / buckets);
    [inputs[0].value, inputs[1].value] = [timeAt(first), timeAt(end)];
    labels.forEach((label, index) => {
      label.ariaPressed = `${index === lane}`;
      charts[index].classList.toggle("faded", lane !== undefined && index !== lane);
    });
    const [selected, samples] = [model.weights.all, model.noSamples()];
    byId("selected").textContent = `${count(selected)} of ${count(all)} samples`;
    model.forEachSampledSpot((spot, own) => (samples[model.spotActivities[spot]] += own));
    const entries = model.ranked(samples).map(({ name, colour, part }) => {
      const swatch = element("i", "");
      swatch.style.background = colour;
      return element("li", "", swatch, `${name} ${share(part, selected)}`);
    });
    byId("legend").replaceChildren(...entries);
  };

  onDrag(tracks, (from, to, isClick) =>
    select(
      isClick
        ? { first: 0, end: buckets }
        : { first: Math.floor(from * buckets), end: Math.ceil(to * buckets) },
    ),
  );
  for (const input of inputs) {
    input.step = `${bucketSeconds}`;
    input.onchange = () => {
      const [first = 0, end = buckets] = inputs.map(({ value }) =>
        value ? Math.round(Number(value) / bucketSeconds) : undefined,
      );
      select({ first, end });
    };
  }
  byId("everything").onclick = () => select({ first: 0, end: buckets, lane: undefined });
  showSelection();
}
