// `off_cpu.js REPORT RAN WAITED`: the page shows so many samples of each kind of time, in turn.

import assert from "node:assert/strict";
import { box, number, withPage } from "./browser.js";

const [report, ran, waited] = process.argv.slice(2);

await withPage(report, async (page) => {
  const selected = async () => {
    const text = await page.locator("#selected", { hasText: "samples" }).textContent();
    return number(text.match(/[\d,]+(?= samples)/)[0]);
  };
  await box(page, "compute").waitFor();
  assert.equal(await selected(), Number(ran));
  await page.getByText("Show off-CPU time").click();
  await box(page, "stuck").waitFor();
  assert.equal(await selected(), Number(waited));
  await page.getByText("Show CPU time").click();
  await box(page, "compute").waitFor();
});
