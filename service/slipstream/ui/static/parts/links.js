// Links that lead out of Slipstream, to addresses that users wrote.

import { h } from "../lib/dom.js";

/** @typedef {import("../lib/dom.js").Child} Child */

const SAFE = /^(https?:\/\/|mailto:)/i;
/** Less the punctuation that follows it in a sentence. */
export const ADDRESS = /\bhttps?:\/\/[^\s<>"'`]{0,2000}[^\s<>"'`.,;:!?)\]}]/g;

/**
 * @param {string} href
 * @param {Child} content
 * @returns {Child}
 */
export function outsideLink(href, content) {
  return SAFE.test(href) ? h("a", { href, target: "_blank", rel: "noopener noreferrer" }, content) : content;
}

/**
 * Text in which each address is a link.
 * @param {string} text
 * @returns {Child[]}
 */
export function withLinks(text) {
  const addresses = text.match(ADDRESS) ?? [];
  return text
    .split(ADDRESS)
    .map((plain, at) => [plain, at < addresses.length && outsideLink(addresses[at], addresses[at])]);
}
