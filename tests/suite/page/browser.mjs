// Drives the page in headless Chromium. With $SCREENSHOTS set, it leaves pictures there.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";

import { chromium } from "playwright-core";

const [scenario, url, target, guestctl, executablePath] = process.argv.slice(2);

const start = (id, source, ...flags) =>
  spawnSync(guestctl, ["exec", "command", target, source, "--id", id, ...flags], { stdio: "ignore" });
const run = (id, source, ...flags) => start(id, source, "--wait", ...flags);

const browser = await chromium.launch({ executablePath });
const page = await browser.newPage({ viewport: { width: 1100, height: 620 } });
page.setDefaultTimeout(90_000);
const surprises = [];
page.on("pageerror", (error) => surprises.push(error));
page.on("dialog", (dialog) => surprises.push(dialog.message()));
page.on("request", (request) => request.url().startsWith(url) || surprises.push(request.url()));

const texts = (selector) => page.locator(selector).allTextContents();
const sees = (selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
const rowCount = (count) =>
  page.waitForFunction((count) => document.querySelectorAll("#rows tr").length === count, count);
const styleOf = (text, property) =>
  page
    .locator("#pages")
    .getByText(text, { exact: true })
    .evaluate((node, property) => getComputedStyle(node)[property], property);

async function picture(name) {
  for (const colorScheme of process.env.SCREENSHOTS ? ["dark", "light"] : []) {
    await page.emulateMedia({ colorScheme });
    await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}-${colorScheme}.png` });
  }
}

async function linesOf(id) {
  await page.goto(`${url}#${id}`);
  await sees("#facts", id);
  await page.evaluate(() => new Promise(requestAnimationFrame));
  await sees(".line", "END");
  return (await texts(".line")).slice(0, -1);
}

const scenarios = {
  async everyday() {
    await page.goto(url);
    await sees("#empty", "No command has run yet");
    run("deps", "echo installed", "--label", "guestd.task=deps");
    run("sum", "print(sum(range(10)))", "--runtime", "python", "--context", "notebook");
    run("bad", "echo out; echo problem >&2; exit 3");
    spawnSync(guestctl, ["app", "add", target, "web", "sleep 600"]);
    start("live", "echo first; until [ -e go ]; do sleep .1; done; echo second; sleep 600");
    await rowCount(5);
    assert.deepEqual(await texts("#rows .state"), [
      "● running",
      "● running",
      "✗ exit 3",
      "✓ successful",
      "✓ successful",
    ]);
    assert.deepEqual(await texts("#rows .tag"), ["app: web", "context: notebook", "setup: deps"]);
    await picture("list");

    await page.getByText(/^Failed/).click();
    assert.deepEqual(await texts("#rows a"), ["echo out; echo problem >&2; exit 3"]);
    await page.keyboard.press("ArrowRight");
    await page.keyboard.press("/");
    await page.keyboard.type("PYTHON range");
    assert.deepEqual(await texts("#rows a"), ["print(sum(range(10)))"]);
    await page.keyboard.press("Escape");
    await rowCount(5);

    for (const key of ["Enter", "j", "k", "Enter"]) await page.keyboard.press(key);
    await sees(".line", "first");
    assert.equal(page.url(), `${url}#live`);
    run("go", "touch go");
    await sees(".line", "second");
    await page.keyboard.press("Shift+Tab");
    await page.keyboard.press("Shift+Tab");
    await page.keyboard.press("Enter");
    await sees("#status", "✗ killed");
    await page.keyboard.press("Escape");
    await sees("#rows tr:focus-within", "✗ killed");

    await page.goto("about:blank");
    await page.goto(`${url}#bad`);
    await sees(".line.stderr", "problem");
    assert.deepEqual(await texts(".line:not(.stderr)"), ["out"]);
    assert.match((await texts("#facts"))[0], /^Exit code3.*CPU\d+ msPeak memory/);
    const [saved] = await Promise.all([page.waitForEvent("download"), page.click("#download-stderr")]);
    assert.equal(readFileSync(await saved.path(), "utf8"), "problem\n");

    const light = await styleOf("out", "color");
    await page.emulateMedia({ colorScheme: "dark" });
    assert.notEqual(await styleOf("out", "color"), light);
    await page.goto(`${url}#missing`);
    await sees("#problem", "no command has the id");
  },

  async rendering() {
    const show = (id, ...formats) => {
      run(id, `${formats.map((format) => `printf '${format}'; sleep .1; `).join("")}echo END`);
      return linesOf(id);
    };
    assert.deepEqual(await show("bar", "10%%\\r", "100%%\\n", "long text\\r\\e[Kok\\n", "ab\\bc\\n"), ["100%", "ok", "ac"]);
    assert.deepEqual(await show("layers", "a 1\\nb 1\\n", "\\e[2A\\e[2Ka 2\\n\\e[3G2\\n"), ["a 2", "b 2"]);
    const colours = ["\\e[1;3", "1mred\\e[0m \\e[38;2;1;2;3mtrue\\e[38;5;196mcube\\e[m \\342\\202", "\\254\\n"];
    assert.deepEqual(await show("colours", ...colours), ["red truecube €"]);
    assert.equal(await styleOf("red", "fontWeight"), "700");
    assert.equal(await styleOf("true", "color"), "rgb(1, 2, 3)");
    assert.equal(await styleOf("cube", "color"), "rgb(255, 0, 0)");
    assert.deepEqual((await show("wide", "%2500s\\n")).map((line) => line.length), [1000, 1000, 500]);

    run("capped", "seq 100000; echo END", "--max-output", "400");
    await linesOf("capped");
    assert.match((await texts(".line.gap"))[0], /KiB of stdout were not kept/);

    const markup = "<img src=x onerror=alert(1)><script>alert(2)</script>";
    const link = "\\e]8;;javascript:alert(3)\\e\\\\click\\e]8;;\\a\\e]0;title\\a";
    assert.deepEqual(await show("hostile", `${markup}\\n`, `${link}\\n`, "a\\0b\u202ec\\e[8m\\e[?25ld\\e]open\\n"), [
      markup,
      "click",
      "a␀b‹U+202e›cd␛]open",
    ]);
    run("labelled", `# ${markup}\x1b[2J`, "--label", `guestd.task=${markup}`);
    await page.goto(url);
    await sees("#rows a", `# ${markup}␛[2J`);
    await sees("#rows .tag", markup);
    assert.equal(await page.locator("body img, body script, #pages a").count(), 0);
  },

  async recovery() {
    start("cut", "echo before; sleep 600");
    await page.goto(`${url}#cut`);
    await sees(".line", "before");
    console.log("crash");
    await sees("#away", "The agent is unreachable");
    console.log("restart");
    await page.locator("#away").waitFor({ state: "hidden" });
    await sees("#status", "✗ lost");
    assert.deepEqual(await texts(".line"), ["before"]);
    run("after", "true");
    await page.keyboard.press("Escape");
    await rowCount(2);
  },

  async scale() {
    run("huge", "seq -f '%059.0f' 1000000");
    const timed = async (what, work) => {
      const began = performance.now();
      await work();
      console.log(`${what}: ${Math.round(performance.now() - began)} ms`);
      assert.ok((await page.locator("*").count()) < 5000);
    };
    await timed("the list", () => page.goto(url).then(() => sees("#statuses", /All 10\D?000/)));
    await timed("a filter", () => page.fill("#search", "filler-3-777").then(() => rowCount(1)));
    await timed("the end of the log", () => page.goto(`${url}#huge`).then(() => sees(".line", /01000000$/)));
    await timed("all of the log", async () => {
      await page.click("#whole");
      await page.locator("#partial").waitFor({ state: "hidden" });
      await page.waitForFunction(() => document.getElementById("extent").offsetHeight > 7e6);
      await sees(".line", /01000000$/);
    });
    await timed("its beginning", () => page.press("#output", "Home").then(() => sees(".line", /^0+1$/)));
  },
};

try {
  await scenarios[scenario]();
  assert.deepEqual(surprises, []);
} finally {
  await browser.close();
}
