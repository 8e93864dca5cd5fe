// Records as text and elements. Whatever the guest wrote only ever becomes a text node.

/** @typedef {import("./api.js").Command} Command */

const STEERING = /(?![\t\n])[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu;
const MARKS = new Map([
  ["SUCCESSFUL", "✓"],
  ["FAILED", "✗"],
]);
const DATES = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  hourCycle: "h23",
});

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @param {string} tag
 * @param {string} className
 * @param {...(Node | string)} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/**
 * Spells out the characters that are invisible or that reorder their neighbours.
 * @param {string} text
 */
export function visible(text) {
  return text.replace(STEERING, (character) => {
    const code = character.charCodeAt(0);
    return code < 32 ? String.fromCharCode(0x2400 + code) : `‹U+${code.toString(16)}›`;
  });
}

/** @param {Command} command */
export function statusOf({ status, result }) {
  const words = status === "INPROGRESS" ? "running" : status === "FAILED" ? result : "successful";
  return element("span", `status ${status}`, `${MARKS.get(status) ?? "●"} ${words}`);
}

/** @param {Command} command */
export function tagsOf({ labels, context }) {
  const tags = [
    ["setup", labels["guestd.task"]],
    ["app", labels["guestd.app"]],
    ["context", context],
  ];
  return tags.flatMap(([kind, name]) =>
    name ? [element("span", "tag", visible(`${kind}: ${name}`))] : [],
  );
}

/** @param {Command} command */
export function startOf({ start_date }) {
  return start_date ? DATES.format(new Date(start_date)) : "–";
}

/** @param {Command} command */
export function durationOf({ status, start_date, duration_ms }) {
  if (status !== "INPROGRESS" || !start_date) return time(duration_ms);
  const seconds = Math.max(0, Math.floor((Date.now() - Date.parse(start_date)) / 1000));
  return seconds < 60 ? `${seconds} s` : time(seconds * 1000);
}

/** @param {?number} milliseconds */
export function time(milliseconds) {
  if (milliseconds === null) return "–";
  const seconds = Math.floor(milliseconds / 1000);
  if (seconds < 1) return `${milliseconds} ms`;
  if (seconds < 60) return `${(milliseconds / 1000).toFixed(1)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} m ${seconds % 60} s`;
  return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} m`;
}

/** @param {?number} bytes */
export function size(bytes) {
  if (bytes === null) return "–";
  const power = Math.min(3, Math.floor(Math.log2(bytes || 1) / 10));
  return `${(bytes / 1024 ** power).toFixed(power && 1)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}
