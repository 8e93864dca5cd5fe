// Output as a terminal without a bottom would show it. It follows colours and what progress bars
// do with the cursor, and drops every other escape sequence, links and titles among them.

import { Pen } from "./pen.js";

/**
 * Plain stdout, or else a kind (stdout, stderr or a gap) and pieces, each a style and its text.
 * @typedef {string | {kind: number, pieces: [string, string][]}} Line
 */

export const GAP = 2;
/** Lines are stored and drawn this many at a time. The cursor reaches back at least one page. */
export const PAGE_LINES = 256;
/** A longer line wraps. */
const COLUMNS = 1000;
/** Past this many characters the oldest lines go, so that a command without end cannot fill memory. */
const MOST_CHARACTERS = 256 << 20;
const LONGEST_SEQUENCE = 4096;

/* eslint-disable no-control-regex */
const CONTROL = /[\x00-\x08\x0a-\x1f]/g;
const SEQUENCE = /\x1b(?:\[([0-?]*)[ -/]*([@-~])|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]+[0-~]|[0-OQ-WYZ\\`-~])/y;
const UNFINISHED = /\x1b(?:\[[0-?]*[ -/]*|[\]PX^_][^\x07\x1b\n]*\x1b?|[ -/]*)$/y;
/* eslint-enable no-control-regex */

export class Transcript {
  /** @type {string[]} Pages that can no longer change, as JSON, which takes the least memory. */
  #frozen = [];
  #characters = 0;
  #firstKept = 0;
  /** @type {Line[]} */
  #open = [""];
  #row = 0;
  #column = 0;
  #streams = [0, 1].map(() => ({ decoder: new TextDecoder(), pen: new Pen(), held: "" }));

  get length() {
    return this.#frozen.length * PAGE_LINES + this.#open.length - Number(this.#open.at(-1) === "");
  }

  /** @param {number} page */
  isFrozen(page) {
    return page < this.#frozen.length;
  }

  /**
   * @param {number} page
   * @returns {Line[]}
   */
  page(page) {
    if (page < this.#firstKept) {
      return Array(PAGE_LINES).fill({ kind: GAP, pieces: [["", "too old for this page"]] });
    }
    if (this.isFrozen(page)) return JSON.parse(this.#frozen[page]);
    const start = (page - this.#frozen.length) * PAGE_LINES;
    return this.#open.slice(start, start + Math.min(PAGE_LINES, this.length - page * PAGE_LINES));
  }

  /**
   * @param {number} kind 0 for stdout, 1 for stderr.
   * @param {Uint8Array} bytes
   */
  write(kind, bytes) {
    const stream = this.#streams[kind];
    const text = stream.held + stream.decoder.decode(bytes, { stream: true });
    stream.held = "";
    for (let at = 0; at < text.length; ) {
      CONTROL.lastIndex = at;
      const end = CONTROL.test(text) ? CONTROL.lastIndex - 1 : text.length;
      if (end > at) this.#put(kind, text.slice(at, end));
      at = end < text.length ? this.#control(kind, text, end) : end;
    }
  }

  /**
   * @param {number} kind
   * @param {string} words
   */
  gap(kind, words) {
    this.#streams[kind] = { decoder: new TextDecoder(), pen: new Pen(), held: "" };
    this.#row = this.#open.length - 1;
    if (this.#open[this.#row] !== "") this.#newLine();
    this.#open[this.#row] = { kind: GAP, pieces: [["", words]] };
    this.#newLine();
  }

  /** Shows what was held back in case more would follow. */
  end() {
    this.#streams.forEach(({ held, decoder }, kind) => this.#put(kind, held + decoder.decode()));
  }

  /**
   * Obeys the control character at `at`, and says where the text goes on.
   * @param {number} kind
   * @param {string} text
   * @param {number} at
   */
  #control(kind, text, at) {
    const character = text[at];
    if (character === "\n") this.#newLine();
    else if (character === "\r") this.#column = 0;
    else if (character === "\b") this.#column = Math.max(0, this.#column - 1);
    else if (character === "\x1b") return this.#escape(kind, text, at);
    else if (character !== "\x07") this.#put(kind, character);
    return at + 1;
  }

  /**
   * @param {number} kind
   * @param {string} text
   * @param {number} at
   */
  #escape(kind, text, at) {
    SEQUENCE.lastIndex = UNFINISHED.lastIndex = at;
    const [whole, parameters, verb] = SEQUENCE.exec(text) ?? [];
    if (!whole && text.length - at < LONGEST_SEQUENCE && UNFINISHED.test(text)) {
      this.#streams[kind].held = text.slice(at);
      return text.length;
    }
    if (!whole) this.#put(kind, "\x1b");
    else if (verb === "m" && !/[<-?]/.test(parameters)) this.#streams[kind].pen.change(parameters);
    else if (verb) this.#move(verb, parseInt(parameters) || 0);
    return at + (whole?.length ?? 1);
  }

  /**
   * @param {string} verb
   * @param {number} number
   */
  #move(verb, number) {
    const count = number || 1;
    if ("AF".includes(verb)) this.#row = Math.max(0, this.#row - count);
    if ("BE".includes(verb)) this.#row = Math.min(this.#open.length - 1, this.#row + count);
    if ("EF".includes(verb)) this.#column = 0;
    if (verb === "C") this.#column = Math.min(COLUMNS, this.#column + count);
    if (verb === "D") this.#column = Math.max(0, this.#column - count);
    if (verb === "G") this.#column = Math.min(COLUMNS, count - 1);
    if (verb === "J" && number === 0) this.#open.length = this.#row + 1;
    if (verb === "K" || (verb === "J" && number === 0)) {
      const { kind, pieces } = expand(this.#open[this.#row]);
      const after = [["", " ".repeat(this.#column)], ...cut(pieces, this.#column, COLUMNS)];
      const left = [cut(pieces, 0, this.#column), /** @type {typeof pieces} */ (after)][number];
      this.#open[this.#row] = left?.length ? { kind, pieces: left } : "";
    }
  }

  #newLine() {
    this.#column = 0;
    if (++this.#row < this.#open.length) return;
    if (this.#open.push("") <= 2 * PAGE_LINES) return;
    const page = JSON.stringify(this.#open.splice(0, PAGE_LINES));
    this.#row -= PAGE_LINES;
    this.#frozen.push(page);
    this.#characters += page.length;
    while (this.#characters > MOST_CHARACTERS) {
      this.#characters -= this.#frozen[this.#firstKept].length;
      this.#frozen[this.#firstKept++] = "";
    }
  }

  /**
   * @param {number} kind
   * @param {string} text
   */
  #put(kind, text) {
    const { style } = this.#streams[kind].pen;
    while (text) {
      const line = this.#open[this.#row];
      // Each stream has lines of its own, so neither can overwrite the other or pass for it.
      const isOthers = line !== "" && (typeof line === "string" ? 0 : line.kind) !== kind;
      if (isOthers || this.#column >= COLUMNS) {
        this.#newLine();
        continue;
      }
      let end = Math.min(text.length, COLUMNS - this.#column);
      if (end < text.length && (text.charCodeAt(end) & 0xfc00) === 0xdc00) end += 1;
      this.#open[this.#row] = overwrite(line, this.#column, kind, style, text.slice(0, end));
      this.#column += end;
      text = text.slice(end);
    }
  }
}

/** @param {Line} line */
export function expand(line) {
  if (typeof line !== "string") return line;
  return { kind: 0, pieces: /** @type {[string, string][]} */ (line ? [["", line]] : []) };
}

/**
 * @param {Line} line
 * @param {number} column
 * @param {number} kind
 * @param {string} style
 * @param {string} text
 * @returns {Line}
 */
function overwrite(line, column, kind, style, text) {
  if (typeof line === "string" && !kind && !style && column === line.length) return line + text;
  const { pieces } = expand(line);
  const length = pieces.reduce((sum, [, piece]) => sum + piece.length, 0);
  const changed = column >= length ? pieces : cut(pieces, 0, column);
  if (column > length) changed.push(["", " ".repeat(column - length)]);
  changed.push([style, text]);
  if (column + text.length < length) changed.push(...cut(pieces, column + text.length, length));
  return { kind, pieces: changed };
}

/**
 * @param {[string, string][]} pieces
 * @param {number} from
 * @param {number} to
 * @returns {[string, string][]}
 */
function cut(pieces, from, to) {
  let start = 0;
  return pieces.flatMap(([style, text]) => {
    const part = text.slice(Math.max(0, from - start), Math.max(0, to - start));
    start += text.length;
    return part ? [[style, part]] : [];
  });
}
