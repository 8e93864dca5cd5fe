// Turns a snippet into code whose declarations outlive it. Every line keeps its number, and every
// function its text.
"use strict";

/** @typedef {any} Node A node of an ESTree. */

/** @type {any} */
const acorn = require(/** @type {string} */ ("internal/deps/acorn/acorn/dist/acorn"));

const OPTIONS = {
  ecmaVersion: "latest",
  allowAwaitOutsideFunction: true,
  allowHashBang: true,
  allowImportExportEverywhere: true,
  allowReturnOutsideFunction: true,
  preserveParens: true,
};

/** @param {string} text */
const blank = (text) => text.replace(/[^\n\r\u2028\u2029]/g, " ");

/** @param {Node} pattern @returns {string[]} */
function namesIn(pattern) {
  if (!pattern) return [];
  if (pattern.type === "Identifier") return [pattern.name];
  const { properties, elements, value, left, argument } = pattern;
  return (properties ?? elements ?? [value ?? left ?? argument]).flatMap(namesIn);
}

class Rewriter {
  /** @type {string[]} */
  names = [];
  /** @type {Node[]} */
  functions = [];
  /** @type {{start: number, end: number, text: string}[]} */
  edits = [];

  /** @param {string} source */
  constructor(source) {
    this.source = source;
  }

  /** @param {number} start @param {number} end @param {string} text */
  replace(start, end, text) {
    const spaces = blank(this.source.slice(start, end));
    this.edits.push({ start, end, text: text + spaces.replace(new RegExp(`^ {0,${text.length}}`), "") });
  }

  /** @param {number} at @param {string} text */
  insert(at, text) {
    this.edits.push({ start: at, end: at, text });
  }

  /** @param {Node} node @param {string} before @param {string} after @param {Node} [parent] */
  wrap(node, before, after, parent) {
    this.insert(node.start, before);
    this.visit(node, parent);
    this.insert(node.end, after);
  }

  /** @param {Node} node @param {boolean} isLast */
  topLevel(node, isLast) {
    if (node.type === "ExportNamedDeclaration" && node.declaration) {
      this.replace(node.start, node.declaration.start, ";");
      node = node.declaration;
    }
    if (node.type === "ImportDeclaration") {
      this.importing(node);
    } else if (node.type === "FunctionDeclaration") {
      this.names.push(node.id.name);
      this.functions.push(node);
      this.replace(node.start, node.end, ";");
    } else if (node.type === "ClassDeclaration") {
      this.names.push(node.id.name);
      this.wrap(node, `;${node.id.name} = `, ";");
    } else if (node.type === "VariableDeclaration" && !node.kind.includes("using")) {
      this.declaration(node);
    } else if (isLast && node.expression && node.expression.type !== "AssignmentExpression") {
      this.wrap(node.expression, ";return(", ")");
    } else {
      this.visit(node);
    }
  }

  /** @param {Node} node */
  importing(node) {
    /** @type {[string, string | null][]} */
    const bindings = node.specifiers.map((/** @type {Node} */ { type, local, imported }) => [
      local.name,
      type === "ImportNamespaceSpecifier" ? null : (imported?.name ?? imported?.value ?? "default"),
    ]);
    this.names.push(...bindings.map(([name]) => name));
    const attributes = node.attributes?.map((/** @type {Node} */ { start, end }) => this.source.slice(start, end));
    const loading = `import(${node.source.raw}${attributes?.length ? `, {with: {${attributes}}}` : ""})`;
    const call = `$snippet.bind(await $snippet.guard(${loading}), ${node.source.raw}, ${JSON.stringify(bindings)})`;
    this.replace(node.start, node.end, `;${call};`);
  }

  /** Makes it an assignment to globals. @param {Node} node @param {Node} [loop] */
  declaration(node, loop) {
    const { declarations } = node;
    for (const { id } of declarations) this.names.push(...namesIn(id));
    const isTarget = loop?.left === node;
    this.replace(node.start, declarations[0].start, isTarget ? "" : "void(");
    for (const declarator of declarations) {
      this.wrap(declarator, "", declarator.init || node.kind === "var" ? "" : " = undefined");
    }
    if (!isTarget) this.insert(declarations.at(-1).end, loop || this.source[node.end - 1] === ";" ? ")" : ");");
  }

  /** Goes through all that is outside functions. @param {Node} node @param {Node} [parent] */
  visit(node, parent) {
    if (/Function|StaticBlock/.test(node.type)) return;
    if (node.type === "VariableDeclaration" && node.kind === "var") {
      return this.declaration(node, [parent?.init, parent?.left].includes(node) ? parent : undefined);
    }
    if (node.type === "AwaitExpression") return this.wrap(node.argument, " $snippet.guard(", ")");
    for (const child of Object.values(node).flat()) {
      if (node.await && child === node.body) this.wrap(child, "{await $snippet.guard();", "}");
      else if (typeof child?.type === "string") this.visit(child, node);
    }
  }

  /** @param {{start: number, end: number, text: string}[]} edits @param {(text: string) => string} rest */
  apply(edits, rest) {
    let [text, done] = ["", 0];
    for (const edit of edits.sort((one, other) => one.start - other.start)) {
      text += rest(this.source.slice(done, edit.start)) + edit.text;
      done = edit.end;
    }
    return text + rest(this.source.slice(done));
  }
}

/**
 * Gives the names that a snippet declares, a script that declares its functions, and an async
 * function that does the rest and returns the last value.
 * @param {string} source
 */
function rewrite(source) {
  source = source.replace(/^#!/, "//");
  /** @type {Node[]} */
  const statements = acorn.parse(source, OPTIONS).body;
  const rewriter = new Rewriter(source);
  const last = statements.filter(({ type }) => !/^(FunctionDeclaration|EmptyStatement)$/.test(type)).at(-1);
  statements.forEach((node) => rewriter.topLevel(node, node === last));
  const kept = rewriter.functions.map(({ start, end }) => ({ start, end, text: source.slice(start, end) }));
  return {
    names: rewriter.names,
    functions: kept.length > 0 ? rewriter.apply(kept, blank) : "",
    body: `async($snippet)=>{${rewriter.apply(rewriter.edits, (text) => text)}\n}`,
  };
}

module.exports = { rewrite };
