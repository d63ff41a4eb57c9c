// Uses the HTML report of Shop.java as a person would, and holds what it shows against the other
// reports in the current directory.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { box, number, openTab, rowsOf, withPage } from "./browser.js";

const json = (name) => JSON.parse(readFileSync(`${name}.json`, "utf8"));
const sum = (numbers) => numbers.reduce((total, it) => total + it, 0);
const symbolOf = (report, name) => report.symbols.find((symbol) => symbol.name === name);
const firstNumber = async (locator) =>
  number((await locator.textContent()).match(/([\d,]+) (of|samples)/)[1]);

/** The folded samples whose stack, root first, passes `test`. */
function folded(name, test) {
  const lines = readFileSync(`${name}.folded`, "utf8").trim().split("\n");
  const stacks = lines.map((line) => line.match(/^(.*) (\d+)$/));
  return sum(stacks.filter(([, stack]) => test(stack.split(";"))).map((it) => Number(it[2])));
}

async function samplesOf(page, name) {
  await box(page, name).first().focus();
  return firstNumber(page.locator("#pointed"));
}

async function checkFlame(page, name) {
  const report = json(name);
  await openTab(page, "Flame graph");
  const under = folded(name, (stack) => stack[0] !== "[truncated]" && stack.includes("Shop.total"));
  assert.equal(await samplesOf(page, "all"), report.samples.total);
  assert.equal(await samplesOf(page, "Shop.total"), under);
  const width = async (name) => (await box(page, name).boundingBox()).width;
  const expected = ((await width("all")) * under) / report.samples.total;
  assert.ok(Math.abs((await width("Shop.total")) - expected) < 1);

  await box(page, "Shop.total").click();
  assert.equal(await width("Shop.total"), await width("all"));
  assert.equal(await box(page, "Shop.weigh").count(), 0);
  const colour = (name) =>
    box(page, name)
      .first()
      .evaluate((it) => it.style.background);
  assert.equal(await colour("itable stub #0"), "var(--purple)");
  assert.equal(await colour("JavaCalls::call_helper"), "var(--yellow)");
  await page.click("#unzoom");

  await page.fill("#search", "shop\\.(total|weigh)$");
  const matched = folded(name, (stack) => stack.some((it) => /Shop\.(total|weigh)$/.test(it)));
  assert.equal(await firstNumber(page.locator("#matched")), matched);
  assert.equal(await page.locator("#flame .match").count(), 2);
  await page.fill("#search", "");

  await page.check("#inverted");
  const isInStub = (stack) => stack.at(-1) === "itable stub #0";
  assert.equal(await samplesOf(page, "itable stub #0"), folded(name, isInStub));
  await page.keyboard.press("Enter");
  const fromTotal = folded(name, (stack) => isInStub(stack) && stack.at(-2) === "Shop.total");
  assert.equal(await samplesOf(page, "Shop.total"), fromTotal);
  await page.uncheck("#inverted");
}

async function checkMethods(page, report) {
  await openTab(page, "Methods");
  const percent = (part) => `${((100 * part) / report.samples.total).toFixed(2)}%`;
  const rows = await rowsOf(page.locator("#methods"));
  assert.deepEqual(
    rows
      .filter((row) => row[4] !== "[truncated]")
      .map((row) => [row[4], number(row[1]), row[2]].join())
      .sort(),
    report.symbols.map((it) => [it.name, it.self, percent(it.total)].join()).sort(),
  );
  const legend = await page.locator("#legend li").allTextContents();
  const activities = Object.entries(report.activities).map(
    ([name, it]) => `${name} ${percent(it)}`,
  );
  assert.deepEqual(legend.sort(), activities.sort());
}

async function checkDetails(page, report) {
  await openTab(page, "Methods");
  await page.locator("#methods").getByRole("button", { name: "Shop.total", exact: true }).click();
  await page.locator("#details h2", { hasText: "Shop.total" }).waitFor();
  const tables = (title) => page.locator(`#details h3:has-text("${title}") + .table`);
  const part = (title, index = 0) =>
    tables(title)
      .nth(index)
      .locator("tbody tr")
      .evaluateAll((rows) => rows.map((row) => [...row.cells].map((it) => it.textContent)));
  const symbol = symbolOf(report, "Shop.total");
  const ranges = (await part("Ranges")).filter((row) => row[4] !== "unplaced");
  assert.deepEqual(
    ranges.map((row) => [row[4], number(row[0]), number(row[2])].join()).sort(),
    symbol.ranges
      .map((it) => [`${it.from}..${it.to}${it.exact ? "" : " ~"}`, it.samples, it.total].join())
      .sort(),
  );
  assert.ok(ranges.some((row) => row[5].includes("invokeinterface Shop$Priced.price")));

  const [own, , , line] = (await part("Lines")).find((row) => row[4].endsWith("// interface call"));
  const onLine = symbol.ranges.filter((range) => range.line === number(line));
  assert.equal(number(own), sum(onLine.map((range) => range.samples)));
  const sites = await part("Call sites");
  assert.ok(sites.some((row) => row[1] === line && row[3] === "megamorphic"));
  assert.equal(sum(sites.map((row) => number(row[0]))), symbol.total - symbol.self);

  const more = page.locator("#details").getByRole("button", { name: "More versions" });
  if (await more.isVisible()) await more.click();
  const instructions = [];
  for (let index = 0; index < (await tables("Machine code").count()); index++) {
    instructions.push(...(await part("Machine code", index)));
  }
  assert.equal(
    sum(instructions.map((row) => number(row[0]))),
    symbol.self - (symbol.tiers.interpreter ?? 0),
  );
  assert.ok(
    instructions.some((row) => /call .*-> .*itable stub/.test(row[4]) && number(row[2]) > 0),
  );
}

async function checkZone(page, report) {
  await openTab(page, "Code zone");
  await page.locator("#constituents table").waitFor();
  const rows = await rowsOf(page.locator("#constituents"));
  const stub = rows.findIndex((row) => row[5] === "itable stub #0");
  const inStubs = rows.filter((row) => row[5] === "itable stub #0").map((row) => number(row[1]));
  assert.equal(sum(inStubs), symbolOf(report, "itable stub #0").self);
  assert.equal(sum(rows.map((row) => number(row[1]))), report.sections.generated);

  await page.locator("#constituents tbody tr").nth(stub).getByRole("button").first().click();
  const span = () => page.locator("#zone-span").textContent();
  assert.match(
    await span(),
    new RegExp(`^${rows[stub][2]} .*: 1 constituent, ${rows[stub][1]} samples`),
  );
  assert.deepEqual(await page.locator("#zone .box").allTextContents(), ["itable stub #0"]);
  await page.keyboard.press("Escape");
  const whole = await span();
  await page.keyboard.press("+");
  assert.notEqual(await span(), whole);
  await page.click("#zone-all");
  assert.equal(await span(), whole);
}

async function checkCounters(page, report) {
  await openTab(page, "Counters");
  const rows = await rowsOf(page.locator("#counters-panel"));
  assert.equal(rows.length, report.counters.length);
  const millis = number(rows.find((row) => row[1] === "cpu time")[2]);
  assert.ok(Math.abs(millis - 1000 * report.capture.cpu_seconds) < 0.1, `${millis}`);
}

async function checkSelection(page) {
  const selected = () => firstNumber(page.locator("#selected"));
  const { x, y, width } = await page.locator(".tracks").boundingBox();
  await page.mouse.move(x + width / 3, y + 5);
  await page.mouse.down();
  await page.mouse.move(x + (2 * width) / 3, y + 5);
  await page.mouse.up();
  const times = [await page.inputValue("#from"), await page.inputValue("#to")].map(Number);
  assert.ok(Math.abs(times[0] - 1.5) < 0.1 && Math.abs(times[1] - 3) < 0.1, `${times}`);

  for (const [id, seconds] of [
    ["#from", "1.5"],
    ["#to", "3"],
  ]) {
    await page.fill(id, seconds);
    await page.keyboard.press("Enter");
  }
  assert.equal(await selected(), json("span").samples.total);
  await checkFlame(page, "span");
  for (const check of [checkMethods, checkZone, checkCounters]) await check(page, json("span"));
  await page.locator(".labels").getByRole("button", { name: "main", exact: true }).click();
  await checkMethods(page, json("thread"));
  await page.click("#everything");
  assert.equal(await selected(), json("all").samples.total);
}

async function checkKeyboard(page) {
  await page.reload();
  await box(page, "all").waitFor();
  const focused = () =>
    page.evaluate(() => document.activeElement.ariaLabel ?? document.activeElement.textContent);
  const pressUntil = async (key, name) => {
    for (let presses = 0; (await focused()) !== name; presses++) {
      assert.ok(presses < 60, `${key} never reaches ${name}`);
      await page.keyboard.press(key);
    }
  };
  await pressUntil("Tab", "all");
  await pressUntil("ArrowDown", "Shop.main");
  await page.keyboard.press("ArrowDown");
  for (let presses = 0; presses < 10; presses++) await page.keyboard.press("ArrowRight");
  await pressUntil("ArrowLeft", "Shop.total");
  await page.keyboard.press("o");
  await page.locator("#details h2", { hasText: "Shop.total" }).waitFor();
  await page.keyboard.press("/");
  await page.keyboard.type("Shop.weigh");
  assert.deepEqual(
    (await rowsOf(page.locator("#methods"))).map((row) => row[4]),
    ["Shop.weigh"],
  );
  await pressUntil("Shift+Tab", "Methods");
  await page.keyboard.press("ArrowRight");
  assert.ok(await page.locator("#zone").isVisible());
}

async function checkThemes(page) {
  const isDark = () =>
    page.evaluate(() => getComputedStyle(document.body).backgroundColor.match(/\d+/)[0] < 128);
  assert.equal(await isDark(), false);
  await page.emulateMedia({ colorScheme: "dark" });
  await page.reload();
  assert.equal(await isDark(), true);
  await page.getByRole("button", { name: "Light theme" }).click();
  assert.equal(await isDark(), false);
}

await withPage("report.html", async (page, requests) => {
  await checkFlame(page, "all");
  for (const check of [checkMethods, checkDetails, checkZone, checkCounters])
    await check(page, json("all"));
  await checkSelection(page);
  await checkKeyboard(page);
  await checkThemes(page);
  assert.deepEqual([...new Set(requests)], [page.url()]);
});
