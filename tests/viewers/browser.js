// Opens a file in the Chromium on the PATH.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

/** Runs `check` on the page, which must raise no error and ask for nothing but files. */
export async function withPage(file, check, fragment = "") {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"]).toString().trim();
  const browser = await chromium.launch({ executablePath });
  try {
    const page = await browser.newPage({ viewport: { width: 1280, height: 900 }, offline: true });
    const [faults, requests] = [[], []];
    page.on("pageerror", (error) => faults.push(error.stack));
    page.on("dialog", (dialog) => faults.push(dialog.message()));
    page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
    page.on("request", (request) => requests.push(request.url()));
    await page.goto(pathToFileURL(file) + fragment);
    await check(page, requests).finally(() => assert.deepEqual(faults, []));
  } finally {
    await browser.close();
  }
}

export const number = (text) => Number(text.replaceAll(",", ""));

export const box = (page, name) => page.locator("#flame").getByLabel(name, { exact: true });

export const openTab = (page, name) => page.getByRole("tab", { name }).click();

/** The text of each cell of each row, with long tables built to their end. */
export function rowsOf(locator) {
  return locator.evaluate((table) => {
    const more = table.querySelector(".table > button");
    while (!more.hidden) more.click();
    const rows = [...table.querySelectorAll("tbody tr")];
    return rows.map((row) => [...row.cells].map((cell) => cell.textContent));
  });
}
