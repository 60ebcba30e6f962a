import { h } from "../lib/dom.js";
import { icon } from "./icons.js";

/** @typedef {import("../lib/dom.js").Child} Child */

/**
 * A button that opens a short list of links and buttons.
 * @param {Child} label
 * @param {Child[]} items
 */
export function menu(label, ...items) {
  return h("details.menu", null, h("summary.button", null, label, icon("down")), h(".items", null, items));
}

/**
 * @param {string} label
 * @param {(() => unknown) | false} onclick false to leave it out
 */
export const menuItem = (label, onclick) => onclick && h("button", { onclick }, label);

export function closeMenusWhenDone() {
  const close = (/** @type {Element | null} */ spared) => {
    for (const open of document.querySelectorAll("details.menu[open]"))
      if (open !== spared) open.removeAttribute("open");
  };
  addEventListener("click", ({ target }) =>
    close(target instanceof Element ? (target.closest("summary, .stays")?.closest("details") ?? null) : null),
  );
  addEventListener("keydown", ({ key }) => key === "Escape" && close(null));
}
