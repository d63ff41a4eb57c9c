// `names.js TEXT REPORT DIFF`: every name ends with TEXT, which must be shown and never be markup.

import assert from "node:assert/strict";
import { box, openTab, withPage } from "./browser.js";

const [text, report, diff] = process.argv.slice(2);

async function check(page, selectors) {
  for (const selector of selectors)
    await page.locator(selector, { hasText: text }).first().waitFor();
  assert.equal(await page.locator("img").count(), 0);
}

await withPage(report, async (page) => {
  await box(page, `Shop.total${text}`).click();
  await check(page, ["#title", ".labels", "#flame", "#pointed"]);
  await page.click("#open");
  await check(page, ["#methods", "#details h2", "#details .code"]);
  await openTab(page, "Code zone");
  await check(page, ["#constituents"]);
  await openTab(page, "Counters");
  await check(page, ["#counters-panel"]);
});
await withPage(diff, async (page) => {
  await box(page, `Shop.total${text}`).click();
  await check(page, ["#flame", "#pointed"]);
});
