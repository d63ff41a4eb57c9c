// `speedscope.js FILE` prints the names and own samples in speedscope's table of functions.

import { readFileSync, writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { number, withPage } from "./browser.js";

const file = process.argv[2];
// This is how speedscope's own command hands a file to its page.
const content = readFileSync(file).toString("base64");
writeFileSync(`${file}.js`, `speedscope.loadFileFromBase64("stacks.txt", "${content}")`);

const viewer = new URL("node_modules/speedscope/dist/release/index.html", import.meta.url);
await withPage(
  fileURLToPath(viewer),
  async (page) => {
    await page.getByText("Sandwich").click();
    const rows = page.locator("tr", { hasText: "%" });
    await rows.first().waitFor();
    const cells = await rows.evaluateAll((all) =>
      all.map((row) => [...row.cells].map((cell) => cell.textContent)),
    );
    console.log(JSON.stringify(cells.map(([, own, name]) => [name, number(own.split(" ")[0])])));
  },
  `#localProfilePath=${file}.js`,
);
