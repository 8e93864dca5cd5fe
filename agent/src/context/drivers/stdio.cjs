// Gives each snippet its own stdin, stdout and stderr.
"use strict";

const { Buffer } = require("node:buffer");
const { closeSync, constants, openSync, writeSync } = require("node:fs");
const { Socket } = require("node:net");
const process = require("node:process");
const { Writable } = require("node:stream");

/** That is over two seconds. */
const MOST_REOPENINGS = 20_000;

const { kill, nextTick } = process;
const sleeper = new Int32Array(new SharedArrayBuffer(4));

/** @param {number} millis */
function block(millis) {
  Atomics.wait(sleeper, 0, 0, millis);
}

/** @param {number} fd @param {Uint8Array} bytes */
function writeAll(fd, bytes) {
  for (let done = 0; done < bytes.length; ) {
    try {
      done += writeSync(fd, bytes, done);
    } catch (error) {
      // A child that shares the pipe may have made it non-blocking.
      if (/** @type {NodeJS.ErrnoException} */ (error).code !== "EAGAIN") throw error;
      block(1);
    }
  }
}

/** Writes at once and keeps no state, so an interrupt cannot leave it stuck. */
class Output extends Writable {
  _isStdio = true;

  /** @param {number} fd */
  constructor(fd) {
    super();
    this.fd = fd;
    this.setMaxListeners(0);
  }

  /** @param {any} chunk @param {any} [encoding] @param {any} [done] */
  write(chunk, encoding, done) {
    if (typeof encoding === "function") [encoding, done] = [undefined, encoding];
    writeAll(this.fd, chunk instanceof Uint8Array ? chunk : Buffer.from(chunk, encoding));
    if (done) nextTick(done);
    return true;
  }

  /** @param {any[]} all */
  end(...all) {
    if (typeof all.at(-1) === "function") nextTick(all.pop());
    if (all[0]) this.write(all[0], all[1]);
    nextTick(() => this.emit("finish"));
    return this;
  }

  destroy() {
    return this;
  }
}

/** @type {Socket | undefined} */
let stdin;

function openStdin() {
  const fd = openSync("/proc/self/fd/0", constants.O_RDONLY | constants.O_NONBLOCK);
  return Object.assign(new Socket({ fd, readable: true, writable: false }), { fd: 0 });
}

function install() {
  const [stdout, stderr] = [new Output(1), new Output(2)];
  const getters = { stdin: () => (stdin ??= openStdin()), stdout: () => stdout, stderr: () => stderr };
  for (const [name, get] of Object.entries(getters)) {
    Object.defineProperty(process, name, { get, configurable: true, enumerable: true });
  }
  disconnect();
}

/**
 * Node has no dup2, but a file that is opened gets the lowest free number. Another thread may get
 * it first, and will most likely soon close it again.
 * @param {number} fd @param {string} path
 */
function reopen(fd, path) {
  closeSync(fd);
  for (let tries = 0, got; (got = openSync(path, constants.O_WRONLY)) !== fd; tries++) {
    closeSync(got);
    // Output must never go to a file that the other thread keeps.
    if (tries === MOST_REOPENINGS) kill(process.pid, "SIGABRT");
    block(0.1);
  }
}

/** @type {number[]} While these are open, closing 1 or 2 wakes no reader to take the CPU from us. */
let spares = [];

/** @param {string} stdout @param {string} stderr */
function connect(stdout, stderr) {
  // Lets the thread pool finish any open() that could take the number first.
  const resources = /** @type {any} */ (process).getActiveResourcesInfo();
  if (resources.some((/** @type {string} */ name) => name.startsWith("FSReq"))) block(5);
  // Fills the places of any that a snippet has closed.
  let filler;
  do filler = openSync("/dev/null", "r+");
  while (filler <= 2);
  const stale = [filler, ...spares];
  spares = [stdout, stderr].map((path) => openSync(path, constants.O_WRONLY));
  reopen(1, stdout);
  reopen(2, stderr);
  stale.forEach((fd) => closeSync(fd));
}

function disconnect() {
  stdin?.destroy();
  stdin = undefined;
  connect("/dev/null", "/dev/null");
}

module.exports = { connect, disconnect, install, writeAll };
