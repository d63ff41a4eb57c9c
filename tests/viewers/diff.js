// `diff.js PAGE GREW SHRANK`: the one method is red and wider than it was, and the other blue.

import assert from "node:assert/strict";
import { box, withPage } from "./browser.js";

const [file, grew, shrank] = process.argv.slice(2);

await withPage(file, async (page) => {
  const colour = (name) => box(page, name).evaluate((it) => it.style.background);
  assert.match(await colour(grew), /--grew/);
  assert.match(await colour(shrank), /--shrank/);
  await box(page, grew).hover();
  const [, before, after] = (await page.textContent("#pointed")).match(
    /([\d.]+)% before, ([\d.]+)% after/,
  );
  for (const [side, percent] of Object.entries({ before, after })) {
    await page.selectOption("#widths", side);
    const [part, whole] = [
      await box(page, grew).boundingBox(),
      await box(page, "all").boundingBox(),
    ];
    assert.ok(Math.abs((100 * part.width) / whole.width - percent) < 0.1);
  }
  assert.match(await page.textContent("#tables"), new RegExp(`^\\* +\\+.*${grew}$`, "m"));
});
