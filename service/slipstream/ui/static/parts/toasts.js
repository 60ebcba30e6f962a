// Messages that pass.

import { h, redraw } from "../lib/dom.js";
import { icon } from "./icons.js";

/** @typedef {import("../lib/dom.js").Child} Child */

const TOAST_MS = 5000;
/** @type {{id: number, tone: string, content: Child}[]} */
let toasts = [];
let ids = 0;

/**
 * @param {Child} content
 * @param {"done" | "error"} tone
 */
export function toast(content, tone = "done") {
  const id = ++ids;
  toasts = [...toasts.slice(-2), { id, tone, content }];
  setTimeout(
    () => {
      toasts = toasts.filter((one) => one.id !== id);
      redraw();
    },
    tone === "error" ? 2 * TOAST_MS : TOAST_MS,
  );
  redraw();
}

export function toastsInView() {
  const messages = toasts.map(({ id, tone, content }) =>
    h(
      ".toast",
      { key: id, class: tone },
      icon(tone === "error" ? "warning" : "check"),
      h("span", null, content),
    ),
  );
  return h(".toasts", { role: "status" }, messages);
}
