// Puts the report together. Only the panel that is seen is kept up to date.

import { Code } from "./code.js";
import { showCounters } from "./counters.js";
import { showDetails } from "./details.js";
import { byId, count, finishPage, onKeys, share } from "./dom.js";
import { contribution, Flame } from "./flame.js";
import { Methods } from "./methods.js";
import { Model } from "./model.js";
import { unpack } from "./packet.js";
import { startTimeline } from "./timeline.js";
import { Zone } from "./zone.js";

/** @import { Box } from "./flame.js" */

const canSwitch = document.getElementById("profile-off-cpu") !== null;
const kind = canSwitch && location.hash === "#off-cpu" ? "-off-cpu" : "";
const packet = await unpack(`profile${kind}`);
const profile = new Model(packet);
/** @type {Promise<Code> | undefined} */
let unpackedCode;
/** @type {Zone | undefined} */
let zone;

/** @param {Box} box */
function activitiesIn(box) {
  const samples = profile.noSamples();
  box.nodes.forEach((node, index) => {
    samples[profile.activityOf(node)] += contribution(box, index, profile.weights);
  });
  return samples;
}

const flame = new Flame({
  tree: profile.tree,
  names: profile.functions.map(({ name }) => name),
  functionOf: (node) => profile.functionOf(node),
  background: (box) => profile.stripes(activitiesIn(box)),
  describe(box) {
    const parts = profile
      .ranked(activitiesIn(box))
      .map(({ name, part }) => `${name} ${share(part, box.samples)}`);
    return `${count(box.samples)} samples, ${share(box.samples, profile.weights.all)} (${parts.join(", ")})`;
  },
  open: openMethod,
});
const methods = new Methods(profile, openMethod);

const tabs = [...byId("tabs").querySelectorAll("button")];
/** In the order of the tabs. */
const panels = [
  { show: () => flame.show(profile.weights), search: () => flame.search() },
  { show: showMethods, search: () => methods.draw() },
  { show: showZone },
  { show: () => showCounters(profile) },
];
const METHODS_TAB = 1;
let currentTab = 0;

/** @param {number} chosen */
function showTab(chosen) {
  currentTab = chosen;
  tabs.forEach((tab, index) => {
    [tab.ariaSelected, tab.tabIndex] = [`${index === chosen}`, index === chosen ? 0 : -1];
    byId(tab.getAttribute("aria-controls") ?? "").hidden = index !== chosen;
  });
  byId("search").hidden = !panels[chosen].search;
  panels[chosen].show();
}

function loadCode() {
  unpackedCode ??= unpack(`code${kind}`).then((it) => new Code(it));
  return unpackedCode;
}

async function showZone() {
  const code = await loadCode();
  zone ??= new Zone(profile, code, openMethod);
  zone.draw();
}

function showMethods() {
  methods.count();
  methods.chosen ??= methods.rows[0]?.id;
  methods.draw();
  showChosenMethod();
}

async function showChosenMethod() {
  const code = await loadCode();
  if (methods.chosen !== undefined) showDetails(profile, code, methods.chosen, openMethod);
}

/** @param {number} chosen */
function openMethod(chosen) {
  // What was pressed elsewhere is about to be hidden or replaced, and the focus would be lost.
  const keepsFocus = methods.view.contains(document.activeElement);
  methods.mark(chosen);
  if (currentTab === METHODS_TAB) showChosenMethod();
  else showTab(METHODS_TAB);
  byId("details").scrollTop = 0;
  if (!keepsFocus) byId("details").focus();
}

/** @param {number} step */
function stepTab(step) {
  showTab((currentTab + step + tabs.length) % tabs.length);
  tabs[currentTab].focus();
}

for (const [index, tab] of tabs.entries()) tab.onclick = () => showTab(index);
onKeys(byId("tabs"), { ArrowLeft: () => stepTab(-1), ArrowRight: () => stepTab(1) });
byId("search").oninput = () => panels[currentTab].search?.();
byId("kind").hidden = !canSwitch;
byId("kind").textContent = kind ? "Show CPU time" : "Show off-CPU time";
byId("kind").onclick = () => {
  location.hash = kind ? "" : "off-cpu";
};
addEventListener("hashchange", () => location.reload());
startTimeline(profile, () => panels[currentTab].show());
finishPage(packet.json);
showTab(0);
