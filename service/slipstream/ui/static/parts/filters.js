// Filters, each of which lives in the address under its name.

import { literally } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { linkHere, queried, setQuery } from "../lib/router.js";
import { tabs } from "./basics.js";
import { select } from "./forms.js";
import { icon } from "./icons.js";

/** A page or a cursor is a place among one filter's results, so another filter starts from the first. */
const FROM_THE_START = { page: null, cursor: null };

/**
 * The props of an input or a select.
 * @param {string} label
 * @param {string} name
 * @returns {import("../lib/dom.js").Props}
 */
export function filtering(label, name) {
  const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) =>
    setQuery({ [name]: target.value, ...FROM_THE_START });
  return { "aria-label": label, value: queried(name), oninput };
}

/**
 * @param {string} label
 * @param {import("../lib/dom.js").Props} [more]
 */
export function searchFilter(label, more) {
  const input = h("input", { type: "search", placeholder: label, ...filtering(label, "q"), ...more });
  return h(".search", null, icon("search"), input);
}

/**
 * @param {string} label
 * @param {string} name
 * @param {[value: string, label: string][]} options
 */
export const selectFilter = (label, name, options) => select(options, filtering(label, name));

/**
 * @param {string} label
 * @param {string} name
 * @param {[value: string, label: string][]} options the first holds unless the address names another
 */
export function segmentFilter(label, name, options) {
  const chosen = options.find(([value]) => value === queried(name)) ?? options[0];
  return tabs(
    label,
    options.map((one) => [one[1], linkHere({ [name]: one[0], ...FROM_THE_START }), one === chosen]),
    "segments",
  );
}

/** The search in the address, as one of the API's patterns. */
export const searched = (name = "q") => literally(queried(name)) || null;
