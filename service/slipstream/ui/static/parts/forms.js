// Fields, each with its label.

import { h } from "../lib/dom.js";
import { queried, setQuery } from "../lib/router.js";
import { icon } from "./icons.js";

/** @typedef {import("../lib/dom.js").Child} Child */
/** @typedef {import("../lib/dom.js").Props} Props */

/**
 * @param {string} label
 * @param {Child} control
 * @param {Child} [hint]
 */
export function field(label, control, hint) {
  return h(
    ".field",
    null,
    h("label", null, h("span", null, label), control),
    hint && h("p.hint", null, hint),
  );
}

/**
 * The props that tie an input, a textarea or a select to one of an object's texts.
 * @template {string} K
 * @param {Record<K, string>} values
 * @param {K} name
 * @returns {Props}
 */
export function bound(values, name) {
  return {
    name,
    value: values[name],
    oninput: (/** @type {{target: HTMLInputElement}} */ { target }) => {
      values[name] = target.value;
    },
  };
}

/**
 * @param {[value: string, label: string][]} options
 * @param {Props} props
 */
export function select(options, props) {
  return h(
    "select",
    props,
    options.map(([value, label]) => h("option", { value }, label)),
  );
}

/**
 * @param {Child} label
 * @param {boolean} checked
 * @param {(checked: boolean) => unknown} set
 */
export function checkbox(label, checked, set) {
  const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) => set(target.checked);
  return h("label.check", null, h("input", { type: "checkbox", checked, oninput }), label);
}

/**
 * A checkbox that is tied to one of an object's flags.
 * @template {string} K
 * @param {string} label
 * @param {Record<NoInfer<K>, boolean>} options
 * @param {K} name
 */
export function toggle(label, options, name) {
  return checkbox(label, options[name], (checked) => {
    options[name] = checked;
  });
}

/**
 * A filter that lives in the address, as `name`.
 * @param {string} name
 * @returns {Props}
 */
function filtering(name) {
  const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) =>
    setQuery({ [name]: target.value, page: null });
  return { value: queried(name), oninput };
}

/** @param {string} label */
export function searchFilter(label, name = "q") {
  const input = h("input", { type: "search", "aria-label": label, placeholder: label, ...filtering(name) });
  return h(".search", null, icon("search"), input);
}

/**
 * @param {string} label
 * @param {string} name
 * @param {[value: string, label: string][]} options
 */
export function selectFilter(label, name, options) {
  return select(options, { "aria-label": label, ...filtering(name) });
}

/**
 * The search in the address, as one of the API's patterns, in which _ and % would be wildcards.
 */
export const searched = (name = "q") => queried(name).replace(/[\\%_]/g, "\\$&") || null;
