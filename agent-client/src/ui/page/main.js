// Which view shows, and the keys. The part of the URL after # is a command's id.

import { closeCommand, showCommand } from "./detail.js";
import { byId } from "./format.js";
import { focusRow, moveFocus, watchCommands } from "./list.js";

const STEPS = new Map([
  ["j", 1],
  ["ArrowDown", 1],
  ["k", -1],
  ["ArrowUp", -1],
]);

let shown = "";

function route() {
  const id = new URLSearchParams(`id=${location.hash.slice(1)}`).get("id") ?? "";
  byId("list").hidden = id !== "";
  byId("detail").hidden = id === "";
  document.title = id ? `${id} · guestd` : "guestd";
  if (id) {
    showCommand(id);
    byId("output").focus({ focusVisible: false });
  } else {
    closeCommand();
    focusRow(shown);
  }
  shown = id;
}

/** @param {KeyboardEvent} event */
function press(event) {
  const { key, target } = event;
  const isTyping = target === byId("search");
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (shown) {
    if (key === "Escape") location.hash = "";
    return;
  }
  const step = STEPS.get(key);
  if (key === "/" && !isTyping) {
    byId("search").focus();
  } else if (isTyping && (key === "Enter" || key === "ArrowDown")) {
    moveFocus(1);
  } else if (step && !isTyping && !(target instanceof HTMLInputElement && key.length > 1)) {
    moveFocus(step);
  } else {
    return;
  }
  event.preventDefault();
}

addEventListener("hashchange", route);
addEventListener("keydown", press);
route();
watchCommands();
