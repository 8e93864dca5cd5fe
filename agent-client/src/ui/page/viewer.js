// Scrolls through a transcript of any length, with only the pages near the reader in the document.

import { element, visible } from "./format.js";
import { PAGE_LINES, Transcript, expand } from "./transcript.js";

const LINE_PIXELS = 20;
const PAGE_PIXELS = PAGE_LINES * LINE_PIXELS;
const PADDING_PIXELS = 6;
/** Browsers make nothing much taller. In a longer log a pixel of scrolling moves further. */
const TALLEST_PIXELS = 8_000_000;
/** A log of up to this many pages is drawn whole, so that the browser can search and select it. */
const FEW_PAGES = 12;
const KINDS = ["line", "line stderr", "line gap"];

export class Viewer {
  #transcript = new Transcript();
  /** @type {Map<number, {block: HTMLElement, text: string, isFinal: boolean}>} */
  #drawn = new Map();
  #followsEnd = true;
  #isDue = false;
  #lastTop = 0;
  #window;
  #extent;
  #pages;

  /**
   * @param {HTMLElement} window What scrolls.
   * @param {HTMLElement} extent Inside it, and as tall as the log.
   * @param {HTMLElement} pages Inside that, and holds what is drawn.
   */
  constructor(window, extent, pages) {
    this.#window = window;
    this.#extent = extent;
    this.#pages = pages;
    window.addEventListener("scroll", () => {
      const { scrollTop, scrollHeight, clientHeight } = window;
      const below = scrollHeight - scrollTop - clientHeight;
      if (scrollTop < this.#lastTop && below >= 1) this.#followsEnd = false;
      else if (scrollTop > this.#lastTop && below < LINE_PIXELS) this.#followsEnd = true;
      this.#lastTop = scrollTop;
      this.refresh();
    });
    new ResizeObserver(() => this.refresh()).observe(window);
  }

  /** @param {Transcript} transcript */
  show(transcript) {
    [this.#transcript, this.#followsEnd] = [transcript, true];
    this.#drawn.clear();
    this.#pages.replaceChildren();
    this.refresh();
  }

  refresh() {
    if (this.#isDue) return;
    this.#isDue = true;
    requestAnimationFrame(() => {
      this.#isDue = false;
      this.#draw();
    });
  }

  #draw() {
    const { length } = this.#transcript;
    const [full, view] = [length * LINE_PIXELS + 2 * PADDING_PIXELS, this.#window.clientHeight];
    const height = Math.max(view, Math.min(full, TALLEST_PIXELS));
    this.#extent.style.height = `${height}px`;
    if (this.#followsEnd) this.#window.scrollTop = height;
    // Only a move away from here is the reader's own.
    const scrollTop = (this.#lastTop = this.#window.scrollTop);
    const top = full > height ? Math.round((scrollTop * (full - view)) / (height - view)) : scrollTop;

    const count = Math.ceil(length / PAGE_LINES);
    const isFew = count <= FEW_PAGES;
    const first = isFew ? 0 : Math.max(0, Math.floor((top - view) / PAGE_PIXELS));
    const end = isFew ? count : Math.min(count, Math.ceil((top + 2 * view) / PAGE_PIXELS));
    for (const [page, { block }] of this.#drawn) {
      if (page >= first && page < end) continue;
      block.remove();
      this.#drawn.delete(page);
    }
    for (let page = end - 1; page >= first; page -= 1) this.#drawPage(page);
    this.#pages.style.top = `${first * PAGE_PIXELS - top + scrollTop + PADDING_PIXELS}px`;
  }

  /**
   * Leaves a page that has not changed alone, and with it the reader's selection.
   * @param {number} page
   */
  #drawPage(page) {
    const known = this.#drawn.get(page);
    if (known?.isFinal) return;
    const lines = this.#transcript.page(page);
    const [text, block] = [JSON.stringify(lines), known?.block ?? element("div", "")];
    if (text !== known?.text) block.replaceChildren(...lines.map(lineOf));
    if (!known) this.#pages.insertBefore(block, this.#drawn.get(page + 1)?.block ?? null);
    this.#drawn.set(page, { block, text, isFinal: this.#transcript.isFrozen(page) });
  }
}

/** @param {import("./transcript.js").Line} line */
function lineOf(line) {
  const { kind, pieces } = expand(line);
  const parts = pieces.map(([style, text]) => {
    if (!style) return visible(text);
    const span = element("span", "", visible(text));
    span.style.cssText = style;
    return span;
  });
  return element("div", KINDS[kind], ...parts);
}
