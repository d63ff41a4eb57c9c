// Elements, tables and wording that all parts share. Text only ever becomes text nodes.

/** @typedef {Node | string} Content */

const ROWS_AT_ONCE = 200;
const LETTER_PIXELS = 6.5;

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} id */
export const inputById = (id) => /** @type {HTMLInputElement} */ (byId(id));

/**
 * @param {string} tag
 * @param {string} className
 * @param {Content[]} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/**
 * @param {string} className
 * @param {string} text
 * @param {() => void} press
 */
export function button(className, text, press) {
  const made = element("button", className, text);
  made.onclick = press;
  return made;
}

/**
 * A drawing that stretches to its place.
 * @param {number} width
 * @param {number} height
 * @param {[style: string, outline: string][]} paths
 */
export function drawing(width, height, paths) {
  const namespace = "http://www.w3.org/2000/svg";
  const svg = document.createElementNS(namespace, "svg");
  svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
  svg.setAttribute("preserveAspectRatio", "none");
  for (const [style, outline] of paths) {
    const path = svg.appendChild(document.createElementNS(namespace, "path"));
    path.setAttribute("style", style);
    path.setAttribute("d", outline);
  }
  return svg;
}

/**
 * Stacked bars.
 * @param {ArrayLike<number>[]} layers The height of each bar, for each colour.
 * @param {string[]} colours
 * @param {number} height
 */
export function histogram(layers, colours, height) {
  const tops = new Float64Array(layers[0].length).fill(height);
  /** @type {[string, string][]} */
  const paths = layers.map((layer, index) => {
    let outline = "";
    tops.forEach((top, x) => {
      if (layer[x] > 0) outline += `M${x} ${top}h1v${-layer[x]}h-1z`;
      tops[x] -= layer[x];
    });
    return [`fill: ${colours[index]}`, outline];
  });
  return drawing(tops.length, height, paths);
}

/**
 * @param {ArrayLike<number>[]} layers
 * @returns {number} The height of the tallest stack, or 1.
 */
export function tallest(layers) {
  const stacks = Array.from(layers[0], (_, x) => layers.reduce((sum, layer) => sum + layer[x], 0));
  return Math.max(1, ...stacks);
}

/**
 * @param {HTMLElement} box
 * @param {number} left As a fraction of its parent's width, like `width`.
 * @param {number} width
 */
export function place(box, left, width) {
  box.style.left = `${100 * left}%`;
  box.style.width = `${100 * width}%`;
  return box;
}

/**
 * Lets the pointer mark a span of `surface`, and reports it as fractions of the width.
 * @param {HTMLElement} surface
 * @param {(from: number, to: number, isClick: boolean) => void} marked
 */
export function onDrag(surface, marked) {
  surface.onpointerdown = (down) => {
    if (down.button !== 0) return;
    const { left, width } = surface.getBoundingClientRect();
    /** @param {PointerEvent} event */
    const span = (event) =>
      [down, event].map((it) => clamp((it.clientX - left) / width, 0, 1)).sort((a, b) => a - b);
    const mark = surface.appendChild(element("div", "dragged"));
    surface.setPointerCapture(down.pointerId);
    surface.onpointermove = (move) => {
      const [from, to] = span(move);
      place(mark, from, to - from);
    };
    surface.onpointerup = surface.onpointercancel = (end) => {
      surface.onpointermove = surface.onpointerup = surface.onpointercancel = null;
      mark.remove();
      const [from, to] = span(end);
      if (end.type === "pointerup") marked(from, to, (to - from) * width < 3);
    };
  };
}

/**
 * @param {HTMLElement} target
 * @param {Record<string, () => void>} actions By key.
 */
export function onKeys(target, actions) {
  target.addEventListener("keydown", (event) => {
    const isTyping = event.target instanceof HTMLInputElement && event.target.type === "search";
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
    if (!Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    actions[event.key]();
  });
}

/**
 * Long ones are built a part at a time.
 * @template Row
 * @param {[heading: Content, className: string, cell: (row: Row) => Content][]} columns
 * @param {Row[]} rows
 * @param {(row: Row) => number} [heat] From 0 to 1.
 */
export function table(columns, rows, heat = () => 0) {
  const headings = columns.map(([heading, className]) => element("th", className, heading));
  const body = element("tbody", "");
  const addRows = () => {
    for (const row of rows.slice(body.children.length, body.children.length + ROWS_AT_ONCE)) {
      const cells = columns.map(([, className, cell]) => element("td", className, cell(row)));
      body.appendChild(element("tr", "", ...cells)).style.setProperty("--heat", `${heat(row)}`);
    }
    more.textContent = `More (${count(rows.length - body.children.length)})`;
    more.hidden = body.children.length === rows.length;
  };
  const more = button("", "", addRows);
  addRows();
  const head = element("thead", "", element("tr", "", ...headings));
  return element("div", "table", element("table", "", head, body), more);
}

/** @type {(value: number, least: number, most: number) => number} */
export const clamp = (value, least, most) => Math.max(least, Math.min(most, value));

const NUMBERS = new Intl.NumberFormat("en-US", { maximumFractionDigits: 1 });

/** @param {number} number */
export const count = (number) => NUMBERS.format(number);

/** @param {number} number */
export const countIfAny = (number) => (number === 0 ? "" : count(number));

/** @type {(part: number, whole: number) => string} */
export const share = (part, whole) => `${((100 * part) / Math.max(1, whole)).toFixed(2)}%`;

/**
 * The label of a box. A long name loses its packages first.
 * @type {(name: string, pixels: number) => string}
 */
export function fitName(name, pixels) {
  const letters = pixels / LETTER_PIXELS;
  if (letters < 4) return "";
  return name.length > letters ? name.replace(/^(?:[a-z][a-z0-9]*\.)+(?=[A-Z])/, "") : name;
}

/**
 * Like the command line's patterns, but in any case: plain text, or a regular expression.
 * @returns {((name: string) => boolean) | undefined} Nothing if the search box is empty.
 */
export function searchPattern() {
  const text = inputById("search").value;
  if (!text) return undefined;
  const lowerCase = text.toLowerCase();
  /** @type {RegExp | undefined} */
  let regex;
  try {
    regex = new RegExp(text, "i");
  } catch {
    // Such as `operator[`, which is still good as plain text.
  }
  return (name) => name.toLowerCase().includes(lowerCase) || (regex?.test(name) ?? false);
}

/** @typedef {{ title: string, facts: [string, string][], notes: string[] }} Heading */

/**
 * Fills in the heading, and declares the page ready.
 * @param {Heading} heading
 */
export function finishPage({ title, facts, notes }) {
  document.title = `${title} – vmprof`;
  byId("title").textContent = byId("title").title = title;
  for (const [label, text] of facts) {
    byId("facts").append(element("div", "", element("dt", "", label), element("dd", "", text)));
  }
  byId("notes").append(...notes.map((note) => element("li", "", note)));
  let isDark = matchMedia("(prefers-color-scheme: dark)").matches;
  const nameOther = () => (byId("theme").textContent = isDark ? "Light theme" : "Dark theme");
  nameOther();
  byId("theme").onclick = () => {
    isDark = !isDark;
    document.documentElement.style.colorScheme = isDark ? "dark" : "light";
    nameOther();
  };
  onKeys(document.body, { "/": () => byId("search").focus() });
  document.querySelector("main")?.removeAttribute("aria-busy");
}
