// The small parts that every page is made of.

import { h } from "../lib/dom.js";
import { asText, figure, minute, relative, sentence, stamp, stateName, zoneName } from "../lib/format.js";
import { linkHere, queried } from "../lib/router.js";
import { icon } from "./icons.js";

/** @typedef {import("../lib/dom.js").Child} Child */
/** @typedef {import("../lib/dom.js").Props} Props */

/**
 * A state's shape and colour, for beside text that names it or something else.
 * @param {string | null | undefined} state
 */
export function stateMark(state) {
  const name = stateName(state);
  return h("span.mark", { "data-state": state ?? "none", role: "img", "aria-label": name, title: name });
}

/** @param {string | null | undefined} state */
export function stateBadge(state, text = stateName(state)) {
  return h("span.badge", { "data-state": state ?? "none" }, h("span.mark"), text);
}

/**
 * @param {string | null | undefined} when
 * @param {"minute" | "second" | "relative"} form
 */
export function time(when, form = "minute") {
  if (!when) return "";
  const text = { minute, second: stamp, relative }[form](when);
  return h("time", { datetime: when, title: `${stamp(when)} ${zoneName()}` }, text);
}

/**
 * @param {Child} label
 * @param {Props & {icon?: import("./icons.js").IconName}} props its `class` may be primary, danger, quiet, small
 */
export function button(label, { icon: name, ...props }) {
  return h("button.button", { type: "button", ...props }, name && icon(name), label);
}

/**
 * @param {import("./icons.js").IconName} name
 * @param {string} label
 * @param {Props} props
 */
export function iconButton(name, label, props) {
  return h(
    "button.button.quiet.square",
    { type: "button", "aria-label": label, title: label, ...props },
    icon(name),
  );
}

/**
 * @param {string} label
 * @param {string} href
 * @param {string} download the file's name, if the server gives none
 */
export function downloadLink(label, href, download = "") {
  return h("a.button.quiet.square", { href, download, "aria-label": label, title: label }, icon("download"));
}

/**
 * @param {"error" | "warning" | "info"} tone
 * @param {Child[]} content
 */
export function notice(tone, ...content) {
  const props = { class: tone, role: tone === "error" ? "alert" : null };
  return h(".notice", props, tone !== "info" && icon("warning"), h("div", null, content));
}

/**
 * What to show where there is nothing, and what to do about that.
 * @param {string} title
 * @param {Child[]} advice
 */
export function empty(title, ...advice) {
  return h(".empty", null, h("p.strong", null, title), advice);
}

export const loading = () => h(".loading", { role: "status" }, "Loading…");

/**
 * @template T
 * @param {{data: T | undefined, error: Error | undefined}} resource
 * @param {(data: T) => Child} show
 * @returns {Child}
 */
export function loaded({ data, error }, show) {
  return data !== undefined ? show(data) : error ? notice("error", sentence(error.message)) : loading();
}

/**
 * @param {Child} title
 * @param {Child} tools at the right of the title
 * @param {Child[]} content
 */
export function card(title, tools, ...content) {
  return h("section.card", null, h("header", null, h("h2", null, title), h(".row", null, tools)), content);
}

/** @param {number | null | undefined} total */
export const titleCount = (total) => h("span.count", null, total == null ? "" : figure(total));

/**
 * @param {{trail?: [label: string, link: string][], title: Child, beside?: Child, actions?: Child}} parts
 */
export function pageHeader({ trail = [], title, beside, actions }) {
  const steps = trail.map(([label, href]) => h("a", { href }, label));
  return h(
    "header.page-header",
    null,
    steps.length > 0 && h("nav.trail", { "aria-label": "Breadcrumbs" }, steps),
    h(".row.spread", null, h(".row", null, h("h1", null, title), beside), h(".row", null, actions)),
  );
}

/** On a phone, the current tab may lie beyond the edge. @param {HTMLElement} tab */
function reveal(tab) {
  const beyond = tab.getBoundingClientRect().right - innerWidth;
  if (beyond > 0) tab.parentElement?.scrollBy(beyond + tab.offsetWidth, 0);
}

/** A name that may break after an underscore or a dot. @param {string} name */
export const breakable = (name) =>
  name.split(/(?<=[_.])/).map((part, place) => [place > 0 && h("wbr"), part]);

/**
 * @param {string} label
 * @param {([name: Child, link: string, isCurrent: boolean] | false)[]} choices
 * @param {"tabs" | "segments"} look
 */
export function tabs(label, choices, look = "tabs") {
  const links = choices.map(
    (one) =>
      one &&
      h(
        "a",
        { href: one[1], "aria-current": one[2] ? "page" : null, ref: one[2] ? reveal : undefined },
        one[0],
      ),
  );
  return h("nav", { class: look, "aria-label": label }, links);
}

/**
 * Names and values. Those with no value are left out.
 * @param {[name: string, value: Child, shown?: "wide"][]} pairs "wide" ones are hidden on a phone
 * @param {"facts" | "details"} look in a line, or one below another
 */
export function facts(pairs, look = "facts") {
  const given = pairs.filter(([, value]) => value || value === 0);
  return h(
    "dl",
    { class: look },
    given.map(([name, value, shown]) =>
      h("div", { key: name, class: shown }, h("dt", null, name), h("dd", null, value)),
    ),
  );
}

/**
 * A column's `class` may be number, wide (hidden on a phone), fill (takes the spare width) or tools.
 * @template T
 * @typedef {{title: string, show: (row: T) => Child, class?: string}} Column
 */

/**
 * @template T
 * @param {(Column<T> | false)[]} offered
 * @param {T[]} rows
 * @param {(row: T) => string | number} keyOf
 */
export function table(offered, rows, keyOf) {
  const columns = offered.filter((column) => column !== false);
  const head = columns.map((column) =>
    h("th", { class: column.class, scope: "col" }, h("span", null, column.title)),
  );
  const cells = (/** @type {T} */ row) =>
    columns.map((column) => h("td", { class: column.class }, column.show(row)));
  const body = rows.map((row) => h("tr", { key: keyOf(row) }, cells(row)));
  return h(".table", null, h("table", null, h("thead", null, h("tr", null, head)), h("tbody", null, body)));
}

export const PAGE_SIZE = 50;

/** The `limit` and `offset` of the page that the address names. */
export function paging() {
  return {
    limit: PAGE_SIZE,
    offset: PAGE_SIZE * (Math.max(Number.parseInt(queried("page"), 10) || 1, 1) - 1),
  };
}

/** @param {number | null} total */
export function pager(total) {
  const { offset } = paging();
  if (!total || (total <= PAGE_SIZE && !offset)) return "";
  const [page, last] = [offset / PAGE_SIZE + 1, Math.ceil(total / PAGE_SIZE)];
  const step = (/** @type {string} */ label, /** @type {number} */ to) =>
    h("a.button.small", { href: linkHere({ page: to > 1 ? to : null }) }, label);
  return h(
    "nav.pager",
    { "aria-label": "Pages" },
    `Page ${page} of ${figure(last)}`,
    page > 1 && step("Previous", Math.min(page - 1, last)),
    page < last && step("Next", page + 1),
  );
}

const LONGEST_TEXT = 200_000;

/**
 * Text or JSON, as it is.
 * @param {unknown} value
 */
export function verbatim(value) {
  const text = asText(value);
  const more =
    text.length > LONGEST_TEXT ? `\n… and ${figure(text.length - LONGEST_TEXT)} more characters` : "";
  return h(
    "pre.verbatim",
    { tabindex: text.length > 400 || text.includes("\n") ? 0 : null },
    text.slice(0, LONGEST_TEXT),
    more,
  );
}
