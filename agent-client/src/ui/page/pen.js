// The colours and weights that escape sequences choose. Only numbers reach the page's styles.

const FLAGS = new Map([
  [1, "bold"],
  [2, "dim"],
  [3, "italic"],
  [4, "underline"],
  [7, "inverse"],
  [9, "struck"],
]);

export class Pen {
  /** @type {Set<string | undefined>} */
  #flags = new Set();
  /** The foreground, then the background. */
  #colours = ["", ""];
  /** CSS declarations; empty for plain text. */
  style = "";

  /** @param {string} parameters What stood between `ESC [` and `m`. */
  change(parameters) {
    const groups = parameters.split(";");
    while (groups.length > 0) {
      const [code, ...details] = (groups.shift() ?? "").split(":").map(Number);
      if (code === 38 || code === 48 || code === 58) {
        const given = details.length ? details : groups.splice(0, groups[0] === "5" ? 2 : 4).map(Number);
        if (code < 58) this.#colours[(code - 38) / 10] = given[0] === 5 ? indexed(given[1]) : rgb(given.slice(-3));
      } else {
        this.#apply(code);
      }
    }
    this.style = this.#describe();
  }

  /** @param {number} code */
  #apply(code) {
    const [tens, units] = [Math.floor(code / 10), code % 10];
    if (code === 0) {
      this.#flags.clear();
      this.#colours = ["", ""];
    } else if (tens === 0) {
      this.#flags.add(FLAGS.get(code));
    } else if (tens === 2) {
      this.#flags.delete(FLAGS.get(units));
      if (code === 22) this.#flags.delete("bold");
    } else if (tens === 3 || tens === 4) {
      this.#colours[tens - 3] = units < 8 ? indexed(units) : "";
    } else if ((tens === 9 || tens === 10) && units < 8) {
      this.#colours[tens - 9] = indexed(units + 8);
    }
  }

  #describe() {
    const has = (/** @type {string} */ flag) => this.#flags.has(flag);
    let [ink, paper] = this.#colours;
    if (has("inverse")) [ink, paper] = [paper || "var(--panel)", ink || "var(--text)"];
    // The named colours are made to be read on the panel, so on one of them the panel's is legible.
    if (paper.startsWith("var") && !ink.startsWith("rgb")) ink = "var(--panel)";
    const declarations = [
      ink && `color:${ink}`,
      paper && `background:${paper}`,
      has("bold") && "font-weight:700",
      has("dim") && "opacity:.7",
      has("italic") && "font-style:italic",
      has("underline") && "text-decoration:underline",
      has("struck") && "text-decoration:line-through",
    ];
    return declarations.filter(Boolean).join(";");
  }
}

/** @param {number} index One of a terminal's 256 colours. */
function indexed(index) {
  if (!(index >= 0 && index < 256)) return "";
  if (index < 16) return `var(--c${index})`;
  if (index >= 232) return rgb(Array(3).fill(8 + (index - 232) * 10));
  const levels = [36, 6, 1].map((unit) => Math.floor((index - 16) / unit) % 6);
  return rgb(levels.map((level) => level && 55 + level * 40));
}

/** @param {number[]} parts */
function rgb(parts) {
  return `rgb(${parts.map((part) => part & 255).join(" ")})`;
}
