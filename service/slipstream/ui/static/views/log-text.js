// What a line of a log looks like: a terminal's colours are kept, and its other controls do nothing.

import { h } from "../lib/dom.js";
import { ADDRESS, outsideLink } from "../parts/links.js";

/** @typedef {import("../lib/dom.js").Child} Child */
/** @typedef {{from: number, to: number, wrap: (inner: Child) => Child}} Stretch */

const ESC = "\x1b";
const ESCAPE = new RegExp(
  `${ESC}(?:\\[([0-?]*)[ -/]*([@-~])|\\][^\x07${ESC}]*(?:\x07|${ESC}\\\\)|[()][0-~])`,
  "g",
);
const CONTROL = /(?!\t)[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu;
const COLOURS = ["muted", "red", "green", "amber", "accent", "purple", "accent", "text"];
const MOST_STRETCHES = 100;

/** @param {string} text */
function harmless(text) {
  return text.replace(CONTROL, (one) => (one < " " ? String.fromCharCode(0x2400 + one.charCodeAt(0)) : "�"));
}

/** @param {string} event */
export const plainText = (event) => event.replace(ESCAPE, "");

/**
 * @param {Record<string, string>} style
 * @param {string} parameters of an ANSI "select graphic rendition"
 */
function restyled(style, parameters) {
  const codes = parameters.split(";").map(Number);
  let next = { ...style };
  for (let at = 0; at < codes.length; at++) {
    const code = codes[at];
    if (code === 0) next = {};
    else if (code === 1) next["font-weight"] = "700";
    else if (code === 22) delete next["font-weight"];
    else if (code === 38 || code === 39) delete next.color;
    else if ((code >= 30 && code <= 37) || (code >= 90 && code <= 97))
      next.color = `var(--${COLOURS[code % 10]})`;
    // Colours by number are dropped, since they may be unreadable in one of the themes.
    if (code === 38 || code === 48) at += codes[at + 1] === 5 ? 2 : 4;
  }
  return next;
}

/** @param {string} event */
function coloured(event) {
  /** @type {Stretch[]} */
  const stretches = [];
  let [text, read, current] = ["", 0, {}];
  const take = (/** @type {string} */ more) => {
    const [from, style] = [text.length, current];
    text += harmless(more);
    if (more && Object.keys(style).length && stretches.length < MOST_STRETCHES)
      stretches.push({ from, to: text.length, wrap: (inner) => h("span", { style }, inner) });
  };
  for (const { 0: sequence, 1: parameters, 2: command, index } of event.matchAll(ESCAPE)) {
    take(event.slice(read, index));
    read = index + sequence.length;
    if (command === "m") current = restyled(current, parameters);
  }
  take(event.slice(read));
  return { text, stretches };
}

/**
 * @param {string} text
 * @param {RegExp} pattern
 * @param {(inner: Child, found: string) => Child} wrap
 * @returns {Stretch[]}
 */
function finding(text, pattern, wrap) {
  return [...text.matchAll(pattern)].slice(0, MOST_STRETCHES).map(({ 0: found, index }) => ({
    from: index,
    to: index + found.length,
    wrap: (inner) => wrap(inner, found),
  }));
}

/**
 * @param {string} event
 * @param {RegExp | null} sought
 * @returns {Child}
 */
export function richText(event, sought) {
  // A progress bar draws over itself. Its last state is shown, unless the search found something in it.
  const isMatch = sought && event.search(sought) >= 0;
  const { text, stretches } = coloured(isMatch ? event : (event.split("\r").findLast(plainText) ?? ""));
  stretches.push(...finding(text, ADDRESS, (inner, href) => outsideLink(href, inner)));
  if (sought) stretches.unshift(...finding(text, sought, (inner) => h("mark", null, inner)));
  const cuts = [...new Set([0, text.length, ...stretches.flatMap(({ from, to }) => [from, to])])];
  cuts.sort((a, b) => a - b);
  return cuts
    .slice(1)
    .map((end, at) =>
      stretches
        .filter(({ from, to }) => from < end && end <= to)
        .reduce((inner, { wrap }) => wrap(inner), /** @type {Child} */ (text.slice(cuts[at], end))),
    );
}
