// Markdown, which the server parses. Only the tags named here are ever made from its tree.

import { ApiError, call } from "../lib/api.js";
import { component, h, redraw } from "../lib/dom.js";
import { onChange } from "../lib/events.js";
import { outsideLink, withLinks } from "./links.js";

/** @typedef {import("../lib/dom.js").Child} Child */

const LONGEST_TEXT = 100_000;
const REMEMBERED = 200;
const TAGS = "p em strong s code ul ol li blockquote hr br thead tbody tr th td".split(" ");
/** @type {Map<string, Promise<Api["MarkdownTree"]>>} */
const parsed = new Map();

/**
 * @param {Api["MarkdownNode"] | string} node
 * @param {boolean} isLiteral within a link or code
 * @returns {Child}
 */
function build(node, isLiteral) {
  if (typeof node === "string") return isLiteral ? node : withLinks(node);
  const { tag, href = "", start, align } = node;
  const inner = node.children.map((child) => build(child, isLiteral || ["a", "code", "pre"].includes(tag)));
  if (tag === "a") return outsideLink(href, inner);
  if (tag === "pre") return h("pre.verbatim", { tabindex: 0 }, inner);
  if (tag === "table") return h(".table", { tabindex: 0 }, h("table", null, inner));
  // The page has the first two levels of heading.
  if (/^h[1-6]$/.test(tag)) return h(`h${Math.min(Number(tag[1]) + 2, 6)}`, null, inner);
  return TAGS.includes(tag) ? h(tag, { start, style: { "text-align": align } }, inner) : inner;
}

/** @param {string} text */
function parse(text) {
  if (parsed.size > REMEMBERED) parsed.clear();
  const tree = parsed.get(text) ?? call("post", "/api/v2/markdown", {}, { text: text.toWellFormed() });
  parsed.set(text, tree);
  return tree;
}

export const Markdown = component((/** @type {import("../lib/dom.js").Self<{text: string}>} */ self) => {
  /** @type {string | undefined} */
  let asked;
  /** @type {Child} */
  let shown;

  /** @param {string} text */
  async function show(text) {
    const plain = h(".markdown.note", null, text);
    asked = text;
    shown = text.length > LONGEST_TEXT ? plain : (shown ?? h(".markdown.note", { "aria-busy": true }, text));
    if (shown === plain) return;
    let tree = plain;
    try {
      const { nodes } = await parse(text);
      tree = h(
        ".markdown",
        null,
        nodes.map((node) => build(node, false)),
      );
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      parsed.delete(text);
    }
    if (asked === text) shown = tree;
    redraw();
  }

  onChange(self, (change) => change || show(self.props.text));
  return () => {
    if (self.props.text !== asked) show(self.props.text);
    return shown;
  };
});
