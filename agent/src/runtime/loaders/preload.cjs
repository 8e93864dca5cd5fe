// Runs the source beside this file as if it were saved in the working directory. As a preload it is
// inherited by fork(), cluster and workers, so they can start that script too.
"use strict";

const { readFileSync } = require("node:fs");
const path = require("node:path");
const { pathToFileURL } = require("node:url");
const { compileFunction } = require("node:vm");
/** @type {any} The loader's older parts have no published types. */
const Module = require("node:module");

const scriptName = `guestd_${path.basename(__dirname)}.js`;
const runMain = Module.runMain;

Module.runMain = (main = process.argv[1]) => {
  if (path.basename(main) !== scriptName) return runMain(main);
  const source = readFileSync(path.join(__dirname, "source.js"), "utf8").replace(/^\uFEFF/, "");
  return isModule(source) ? runModule(main, source) : runCommonJs(main, source);
};

/** @param {string} source */
function isModule(source) {
  if (!/\b(import|export|await)\b/.test(source)) return false;
  try {
    compileFunction(source, ["exports", "require", "module", "__filename", "__dirname"]);
    return false;
  } catch {
    return true;
  }
}

/** @param {string} script @param {string} source */
function runCommonJs(script, source) {
  const main = new Module(".", null);
  main.filename = script;
  main.path = path.dirname(script);
  main.paths = Module._nodeModulePaths(main.path);
  process.mainModule = Module._cache[script] = main;
  main._compile(source, script);
  main.loaded = true;
}

/** @param {string} url @param {string} source */
function hooksFor(url, source) {
  /** @typedef {(name: string, context: object, next: Function) => object} Hook */
  const found = { url, source, format: "module", shortCircuit: true };
  /** @type {Hook} */
  const hook = (name, context, next) => (name === url ? found : next(name, context));
  return { resolve: hook, load: hook };
}

/** @param {string} script @param {string} source */
function runModule(script, source) {
  const url = pathToFileURL(script).href;
  if (Module.registerHooks) {
    Module.registerHooks(hooksFor(url, source));
  } else {
    const hooks = `let hooks;
      export const initialize = (data) => { hooks = (${hooksFor})(...data); };
      export const resolve = (...all) => hooks.resolve(...all);
      export const load = (...all) => hooks.load(...all);`;
    Module.register(`data:text/javascript,${encodeURIComponent(hooks)}`, { data: [url, source] });
  }
  // Node's own exit code for a top-level await that never settles.
  const unsettled = () => (process.exitCode ??= 13);
  process.once("beforeExit", unsettled);
  import(url).finally(() => process.off("beforeExit", unsettled));
}
