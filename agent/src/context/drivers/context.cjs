// Runs one snippet after another in the same global scope. The protocol is in driver.rs.
"use strict";

// A snippet may declare globals of these names.
const { Buffer } = require("node:buffer");
const process = require("node:process");
const { clearTimeout, setImmediate } = require("node:timers");

const { AsyncLocalStorage } = require("node:async_hooks");
const { constants, openSync } = require("node:fs");
const { Socket } = require("node:net");
const path = require("node:path");
const { inspect } = require("node:util");
const { Worker } = require("node:worker_threads");
/** @type {any} The loader's older parts have no published types. */
const Module = require("node:module");

/** @type {any} */
const asyncWrap = require(/** @type {string} */ ("internal/test/binding")).internalBinding("async_wrap");

const { rewrite } = require("./rewrite.cjs");
const stdio = require("./stdio.cjs");

const INTERRUPTED = 130;
/** Tracebacks can quote this much of the latest sources. */
const MOST_SOURCE_CHARACTERS = 16 << 20;
/** Unwinds a snippet that has called `process.exit`. */
const EXIT = new Error("process.exit() was called");

/** @type {any} */
const globals = globalThis;
const replies = openSync(path.join(__dirname, "replies"), "w");
/** Shared with interrupter.cjs, which says what it holds. */
const running = new Int32Array(new SharedArrayBuffer(4));
/** @type {AsyncLocalStorage<Snippet>} The snippet that a callback stems from. */
const origin = new AsyncLocalStorage();
/** @type {Map<string, string>} */
const sources = new Map();
let sourceCharacters = 0;
/** @type {Snippet | undefined} */
let current;
/** @type {{cwd: string, evaluate: (code: string) => any} | undefined} */
let place;

class Snippet {
  /** It was cut short, so what it was waiting for must not bring it back. */
  isAbandoned = false;
  /** @type {number | undefined} */
  exitCode;

  /** @param {number} number */
  constructor(number) {
    this.number = number;
    this.name = `<snippet-${number}>`;
  }

  /** @param {string} source @param {string} cwd @param {string[]} variables */
  async run(source, cwd, variables) {
    // Any async hook, ours too, turns on checks that end Node when a callback is stopped by force.
    for (const field of ["kCheck", "kTotals"]) asyncWrap.async_hook_fields[asyncWrap.constants[field]] = 0;
    try {
      if (cwd) process.chdir(cwd);
      for (const variable of variables) {
        const at = variable.indexOf("=");
        process.env[variable.slice(0, at)] = variable.slice(at + 1);
      }
      remember(this.name, source);
      const { names, functions, body } = this.parse(source);
      const evaluate = (/** @type {string} */ code) => evaluator()(`${code}\n//# sourceURL=${this.name}`);
      const main = evaluate(body);
      names.forEach(declare);
      if (functions) evaluate(functions);
      const value = await this.guard(main(this));
      if (value !== undefined) write(1, inspect(value));
      // Lets callbacks that are due write, and rejections that no one handles be found.
      setImmediate(() => this.end(Number(process.exitCode ?? 0)));
    } catch (error) {
      this.fail(error);
    }
  }

  /** @param {string} source */
  parse(source) {
    try {
      return rewrite(source);
    } catch (/** @type {any} */ error) {
      const message = error.message.replace(/ \(\d+:\d+\)$/, "");
      if (error.loc) error.stack = `SyntaxError: ${message}\n    at ${this.name}:${error.loc.line}`;
      throw error;
    }
  }

  /** Settles as `value` does, unless the snippet is abandoned first. @param {unknown} value */
  async guard(value) {
    try {
      return await value;
    } finally {
      if (this.isAbandoned) await new Promise(() => {});
    }
  }

  /** Completes an import. @param {any} loaded @param {string} from @param {[string, string | null][]} bindings */
  bind(loaded, from, bindings) {
    for (const [local, name] of bindings) {
      if (name !== null && !(name in loaded)) throw new SyntaxError(`'${from}' has no export named '${name}'`);
      globals[local] = name === null ? loaded : loaded[name];
    }
  }

  /** @param {unknown} error */
  fail(error) {
    if (error === EXIT || this.exitCode !== undefined) return;
    write(2, describe(error));
    this.abandon(1);
  }

  /** @param {number} exitCode */
  abandon(exitCode) {
    this.isAbandoned = true;
    this.end(exitCode);
  }

  /** @param {number} exitCode */
  end(exitCode) {
    this.exitCode ??= exitCode;
    // If it is being stopped by force, that must be over before the next one begins.
    if (Atomics.compareExchange(running, 0, this.number, 0) !== this.number) return;
    Atomics.notify(running, 0);
    current = undefined;
    stdio.disconnect();
    stdio.writeAll(replies, Buffer.from([0x44, this.exitCode & 0xff]));
  }
}

/** @param {number} fd @param {string} line */
function write(fd, line) {
  stdio.writeAll(fd, Buffer.from(`${line}\n`));
}

/** Makes a global that can be assigned to, as `crypto` cannot. @param {string} name */
function declare(name) {
  if (Object.getOwnPropertyDescriptor(globals, name)?.writable) return;
  Object.defineProperty(globals, name, { value: undefined, writable: true, configurable: true, enumerable: true });
}

/** Evaluates code globally, with `require` and `import()` starting from the working directory. */
function evaluator() {
  const cwd = process.cwd();
  if (place?.cwd !== cwd) {
    const module = new Module(path.join(cwd, "[context]"));
    module.filename = module.id;
    module.paths = Module._nodeModulePaths(cwd);
    const [evaluate, require] = module._compile("return [(code) => (0, eval)(code), require]", module.id);
    require.main = module;
    Object.assign(globals, { require, module, exports: module.exports, __dirname: cwd, __filename: module.id });
    place = { cwd, evaluate };
  }
  return place.evaluate;
}

/** @param {string} name @param {string} source */
function remember(name, source) {
  sources.set(name, source);
  sourceCharacters += name.length + source.length;
  for (const [oldest, text] of sources) {
    if (sourceCharacters <= MOST_SOURCE_CHARACTERS) break;
    sources.delete(oldest);
    sourceCharacters -= oldest.length + text.length;
  }
}

/** The error with the snippets' own lines, and without this driver's frames. @param {unknown} error */
function describe(error) {
  let text;
  try {
    text = inspect(error);
  } catch {
    return "Uncaught: a value that cannot be shown";
  }
  const isOurs = (/** @type {string} */ frame) => frame.includes(__dirname) || /\[context\]|async_hooks|async_context|async_local|eval \(<anonymous>\)/.test(frame);
  const lines = (error instanceof Error ? text : `Uncaught ${text}`).split("\n").flatMap((line) => {
    const [, indent, frame, brace = ""] = /^( +)at (.*?)( \{)?$/.exec(line) ?? [];
    if (frame === undefined) return [line];
    const [, name, row] = /(<snippet-\d+>):(\d+)/.exec(frame) ?? [];
    if (!name) return isOurs(frame) ? (brace ? [indent + "{"] : []) : [line];
    // Columns are left out, as the rewriting shifts them.
    const shown = frame.replace(/:(\d+):\d+(\)?)$/, ":$1$2").replace(/^(?:async )?eval \((.*)\)$/, "$1");
    const quoted = sources.get(name)?.split(/\r\n|[\n\r\u2028\u2029]/, Number(row))[Number(row) - 1];
    return [`${indent}at ${shown}`, ...(quoted ? [`${indent}    ${quoted.trim().slice(0, 200)}${brace}`] : [])];
  });
  return lines.join("\n");
}

/** The timers of an abandoned snippet do not fire, just as those of a killed process would not. */
function guardTimers() {
  for (const name of ["setTimeout", "setInterval", "setImmediate"]) {
    globals[name] = new Proxy(globals[name], {
      apply(set, _, [callback, ...rest]) {
        const snippet = origin.getStore();
        if (!snippet || typeof callback !== "function") return set(callback, ...rest);
        /** @this {any} @param {unknown[]} values */
        function guarded(...values) {
          if (!snippet?.isAbandoned) callback.apply(this, values);
          else if (name === "setInterval") clearTimeout(this);
        }
        return set(guarded, ...rest);
      },
    });
  }
  /** @type {any} */
  const promises = require("node:timers/promises");
  promises.setTimeout = new Proxy(promises.setTimeout, {
    apply: (set, _, all) => origin.getStore()?.guard(set(...all)) ?? set(...all),
  });
}

/** @param {unknown} error */
function uncaught(error) {
  if (current && (origin.getStore() ?? current) === current) current.fail(error);
  else if (error !== EXIT) write(2, `In the background of an earlier snippet: ${describe(error)}`);
}

/** @param {string} request */
function begin(request) {
  const [number, stdout, stderr, cwd, source, ...variables] = request.split("\0");
  const snippet = (current = new Snippet(Number(number)));
  stdio.connect(stdout, stderr);
  process.exitCode = undefined;
  Atomics.store(running, 0, snippet.number);
  stdio.writeAll(replies, Buffer.from("S\0"));
  // Outside the socket's callback, which an interrupt would leave half done.
  setImmediate(() => origin.run(snippet, () => snippet.run(source, cwd, variables)));
}

function serve() {
  const fd = openSync(path.join(__dirname, "requests"), constants.O_RDONLY);
  const requests = new Socket({ fd, readable: true, writable: false });
  /** @type {Buffer[]} */
  let chunks = [];
  let received = 0;
  requests.on("data", (/** @type {Buffer} */ chunk) => {
    chunks.push(chunk);
    received += chunk.length;
    if (received < 4 || received < 4 + Buffer.concat(chunks, 4).readUInt32LE()) return;
    const request = Buffer.concat(chunks).toString("utf8", 4);
    [chunks, received] = [[], 0];
    begin(request);
  });
}

/** Settles once the thread has opened its files, which must not happen while stdio is reopened. */
function listenForInterrupts() {
  const options = { workerData: running, execArgv: [], env: {}, stdout: true, stderr: true };
  const interrupter = new Worker(path.join(__dirname, "interrupter.cjs"), options);
  interrupter.on("error", () => {});
  interrupter.on("message", ({ number, wasForced }) => {
    if (!current || current.number !== number) return;
    if (wasForced) Atomics.store(running, 0, number);
    if (current.exitCode === undefined) write(2, "Interrupted");
    current.abandon(INTERRUPTED);
  });
  return new Promise((resolve) => interrupter.once("message", resolve).once("exit", resolve));
}

process.execArgv = [];
process.argv.length = 1;
process.exit = (code) => {
  if (current && (origin.getStore() ?? current) === current) current.abandon(Number(code ?? process.exitCode ?? 0));
  throw EXIT;
};
process.on("uncaughtException", uncaught);
process.on("unhandledRejection", uncaught);
stdio.install();
guardTimers();
listenForInterrupts().then(serve);
