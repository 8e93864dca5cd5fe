// Every command, newest first.

import { Refusal, pause, request, showAway } from "./api.js";
import { byId, durationOf, element, startOf, statusOf, tagsOf, visible } from "./format.js";

/** @typedef {import("./api.js").Command} Command */

const POLL_MILLISECONDS = 500;
/** Rows are made this many at a time, as the reader scrolls. */
const ROWS = 200;

const search = /** @type {HTMLInputElement} */ (byId("search"));
const statuses = [...byId("statuses").querySelectorAll("input")];

/** @type {Command[]} */
let commands = [];
/** @type {Map<string, {row: HTMLElement, status: string}>} */
let rows = new Map();
/** @type {WeakMap<Command, string>} */
const words = new WeakMap();
let instance = "";
let wanted = ROWS;

/** Keeps the list current, for ever. */
export async function watchCommands() {
  for (;;) {
    try {
      await update();
      showAway(null);
    } catch (error) {
      showAway(error);
    }
    await pause(POLL_MILLISECONDS);
  }
}

async function update() {
  const from = (commands[0]?.sequence ?? -1) + 1;
  /** @type {{title: string, instance: string, most: number, records: Command[]}} */
  const news = await (await request("records", { from, instance })).json();
  const fresh = new Map(news.records.map((command) => [command.id, command]));
  const older = news.instance === instance ? commands : [];
  const ended = older.filter(({ id, status }) => status === "INPROGRESS" && !fresh.has(id));
  for (const command of await Promise.all(ended.map(({ id }) => lookUp(id)))) {
    if (command) fresh.set(command.id, command);
  }
  if (fresh.size === 0 && ended.length === 0 && news.instance === instance) return;

  const kept = older.filter(({ id, status }) => status !== "INPROGRESS" && !fresh.has(id));
  commands = [...fresh.values(), ...kept]
    .sort((left, right) => right.sequence - left.sequence)
    .filter(({ status }, index) => index < news.most || status === "INPROGRESS");
  instance = news.instance;
  byId("target").textContent = visible(news.title);
  draw();
}

/**
 * @param {string} id
 * @returns {Promise<?Command>}
 */
async function lookUp(id) {
  try {
    return await (await request("record", { id })).json();
  } catch (error) {
    if (error instanceof Refusal) return null;
    throw error;
  }
}

/** @param {Command} command */
function wordsOf(command) {
  let text = words.get(command);
  if (text === undefined) {
    const { command: source, id, runtime, user, result, labels } = command;
    const tags = tagsOf(command).map((tag) => tag.textContent);
    const all = [source, id, runtime, user, result, ...tags, ...Object.entries(labels).flat()];
    words.set(command, (text = all.join("\n").toLowerCase()));
  }
  return text;
}

function draw() {
  const terms = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const found = commands.filter((command) => terms.every((term) => wordsOf(command).includes(term)));
  let chosen = found;
  for (const input of statuses) {
    const matching = found.filter(({ status }) => !input.value || status === input.value);
    /** @type {Element} */ (input.nextElementSibling).textContent = matching.length.toLocaleString();
    if (input.checked) chosen = matching;
  }

  // Rows that stay are not moved, so they keep the focus.
  const [body, before] = [byId("rows"), rows];
  rows = new Map(chosen.slice(0, wanted).map((it) => [it.id, rowOf(it, before.get(it.id))]));
  for (const [id, { row }] of before) if (!rows.has(id)) row.remove();
  let next = body.firstElementChild;
  for (const { row } of rows.values()) {
    if (row === next) next = row.nextElementSibling;
    else body.insertBefore(row, next);
  }
  byId("more").hidden = chosen.length <= wanted;
  byId("empty").hidden = chosen.length > 0;
  byId("empty").textContent = commands.length ? "No command matches." : "No command has run yet.";
}

/**
 * @param {Command} command
 * @param {{row: HTMLElement, status: string}} [known]
 */
function rowOf(command, known) {
  if (known?.status === command.status && command.status !== "INPROGRESS") return known;
  let row = known?.row;
  if (!row) {
    const link = element("a", "", visible(command.command.slice(0, 300).trim().replaceAll("\n", " ↵ ")));
    link.setAttribute("href", `#${encodeURIComponent(command.id)}`);
    row = element(
      "tr",
      "",
      element("td", "state"),
      element("td", "", ...tagsOf(command), link),
      element("td", "runtime", visible(command.runtime)),
      element("td", "started", startOf(command)),
      element("td", "duration"),
    );
  }
  row.className = command.status;
  row.children[0].replaceChildren(statusOf(command));
  row.children[4].textContent = durationOf(command);
  return { row, status: command.status };
}

/** @param {string} id */
export function focusRow(id) {
  rows.get(id)?.row.querySelector("a")?.focus();
}

/** @param {number} step */
export function moveFocus(step) {
  const links = [...byId("rows").querySelectorAll("a")];
  const at = links.findIndex((link) => link === document.activeElement);
  links[Math.max(0, at + step)]?.focus();
}

function showMore() {
  wanted += ROWS;
  draw();
}

for (const input of [search, ...statuses]) {
  input.addEventListener("input", () => {
    wanted = ROWS;
    byId("scroller").scrollTop = 0;
    draw();
  });
}
byId("more").addEventListener("click", showMore);
new IntersectionObserver((seen) => seen.at(-1)?.isIntersecting && showMore(), {
  root: byId("scroller"),
  rootMargin: "600px",
}).observe(byId("more"));
