// One command: its record, and its output as it comes.

import { Refusal, address, frames, messageOf, pause, request } from "./api.js";
import { byId, durationOf, element, size, startOf, statusOf, tagsOf, time, visible } from "./format.js";
import { Transcript } from "./transcript.js";
import { Viewer } from "./viewer.js";

/** @typedef {import("./api.js").Command} Command */

/** A longer stream opens at its end. */
const FIRST_BYTES = 2 << 20;
const SOURCE_CHARACTERS = 100_000;
/** How long to read before the page may draw and answer keys. */
const SLICE_MILLISECONDS = 30;
const RETRY_MILLISECONDS = 1000;

const viewer = new Viewer(byId("output"), byId("extent"), byId("pages"));
let showing = new AbortController();

export function closeCommand() {
  showing.abort();
}

/**
 * @param {string} id
 * @param {boolean} [isWhole] Read a long log from its beginning.
 */
export async function showCommand(id, isWhole = false) {
  closeCommand();
  const { signal } = (showing = new AbortController());
  const transcript = new Transcript();
  reset(id, transcript);
  /** @type {number[] | undefined} */
  let offsets;
  while (!signal.aborted) {
    try {
      /** @type {Command} */
      const command = await (await request("record", { id }, { signal })).json();
      const cut = command.command_truncated || command.command.length > SOURCE_CHARACTERS;
      const source = command.command.slice(0, SOURCE_CHARACTERS).replaceAll("\r\n", "\n");
      byId("source").textContent = visible(source.trimEnd()) + (cut ? "…" : "");
      if (!offsets) {
        const totals = [command.stdout_bytes, command.stderr_bytes];
        offsets = totals.map((total) => (isWhole ? 0 : Math.max(0, total - FIRST_BYTES)));
        byId("partial").hidden = !offsets.some(Boolean);
      }
      return await follow(command, offsets, transcript, signal);
    } catch (error) {
      if (error instanceof Refusal && !signal.aborted) return showProblem(error.message);
      await pause(RETRY_MILLISECONDS);
    }
  }
}

/**
 * @param {string} id
 * @param {Transcript} transcript
 */
function reset(id, transcript) {
  for (const part of ["status", "tags", "source", "facts"]) byId(part).replaceChildren();
  for (const part of ["kill", "problem", "partial"]) byId(part).hidden = true;
  byId("download").setAttribute("href", address("download", { id }));
  for (const stream of ["stdout", "stderr"]) {
    byId(`download-${stream}`).setAttribute("href", address("download", { id, stream }));
  }
  byId("kill").onclick = () => kill(id);
  byId("whole").onclick = () => showCommand(id, true);
  viewer.show(transcript);
}

/**
 * Reads to the result, and keeps in `offsets` how far it has come.
 * @param {Command} command
 * @param {number[]} offsets
 * @param {Transcript} transcript
 * @param {AbortSignal} signal
 */
async function follow(command, offsets, transcript, signal) {
  const describeNow = () => {
    const stdout_bytes = Math.max(command.stdout_bytes, offsets[0]);
    describe({ ...command, stdout_bytes, stderr_bytes: Math.max(command.stderr_bytes, offsets[1]) });
  };
  describeNow();
  const [stdout, stderr] = offsets;
  const response = await request("output", { id: command.id, stdout, stderr }, { signal });
  const ticker = command.status === "INPROGRESS" ? setInterval(describeNow, 1000) : undefined;
  let sliceEnd = 0;
  try {
    for await (const { kind, bytes } of frames(response)) {
      signal.throwIfAborted();
      if (kind < 2) {
        offsets[kind] += bytes.length;
        transcript.write(kind, bytes);
      } else {
        const { gap, stream, result } = JSON.parse(new TextDecoder().decode(bytes));
        if (result) {
          transcript.end();
          viewer.refresh();
          return describe(result);
        }
        const number = Number(stream === "stderr");
        offsets[number] += gap;
        transcript.gap(number, `${size(gap)} of ${stream} were not kept`);
      }
      viewer.refresh();
      if (performance.now() > sliceEnd) {
        await pause(0);
        sliceEnd = performance.now() + SLICE_MILLISECONDS;
      }
    }
    throw new Error("the output broke off");
  } finally {
    clearInterval(ticker);
  }
}

/** @param {Command} command */
function describe(command) {
  const status = statusOf(command);
  if (byId("status").textContent !== status.textContent) byId("status").replaceChildren(status);
  byId("tags").replaceChildren(...tagsOf(command));
  byId("kill").hidden = command.status !== "INPROGRESS";
  const facts = [
    ["Exit code", String(command.exit_code ?? "–")],
    ["Started", startOf(command)],
    ["Duration", durationOf(command)],
    ["CPU", time(command.cpu_ms)],
    ["Peak memory", size(command.peak_memory_bytes)],
    ["stdout", size(command.stdout_bytes)],
    ["stderr", size(command.stderr_bytes)],
    ["Runtime", command.runtime],
    ["User", command.user],
    ["Directory", command.cwd],
    ["Id", command.id],
    ...Object.entries(command.labels).filter(([name]) => !name.startsWith("guestd.")),
  ];
  const pair = (/** @type {string[]} */ [name, value]) =>
    element("div", "", element("dt", "", visible(name)), element("dd", "", visible(value)));
  byId("facts").replaceChildren(...facts.map(pair));
  if (command.error) showProblem(command.error);
}

/** @param {string} id */
async function kill(id) {
  byId("kill").textContent = "Killing…";
  try {
    const { survivors } = await (await request("kill", { id }, { method: "POST" })).json();
    if (survivors.length > 0) showProblem(`These would not die: ${survivors.join(", ")}`);
  } catch (error) {
    showProblem(messageOf(error));
  }
  byId("kill").textContent = "Kill";
}

/** @param {string} text */
function showProblem(text) {
  byId("problem").textContent = visible(text);
  byId("problem").hidden = false;
}
