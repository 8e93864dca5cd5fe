// A thread that can stop a snippet even while that keeps the main thread busy.
"use strict";

const { openSync } = require("node:fs");
const { Socket } = require("node:net");
const path = require("node:path");
const { parentPort, workerData } = require("node:worker_threads");

/** How long the main thread gets to notice by itself. */
const PATIENCE_MILLIS = 100;

/** The number of the running snippet, negated while it is being stopped by force; else zero. */
const running = /** @type {Int32Array} */ (workerData);
/** Node cannot exit while a thread is blocked in a read, so this one waits in its event loop. */
const interrupts = new Socket({ fd: openSync(path.join(__dirname, "interrupts"), "r"), writable: false });

/** @param {number} number */
async function interrupt(number) {
  parentPort?.postMessage({ number });
  if (Atomics.wait(running, 0, number, PATIENCE_MILLIS) !== "timed-out") return;
  // A Node built without the inspector throws here, and the agent then kills it.
  const session = new (require("node:inspector").Session)();
  if (Atomics.compareExchange(running, 0, number, -number) !== number) return;
  session.connectToMainThread();
  // A session does not keep this thread alive.
  const keepAlive = setInterval(() => {}, 1000);
  await new Promise((resolve) => session.post("Runtime.terminateExecution", resolve));
  clearInterval(keepAlive);
  session.disconnect();
  parentPort?.postMessage({ number, wasForced: true });
}

async function serve() {
  parentPort?.postMessage({ isReady: true });
  for await (const lines of interrupts) await interrupt(Number(String(lines).trim().split("\n").at(-1)));
  // The agent has gone.
  process.kill(process.pid, "SIGKILL");
}

serve();
