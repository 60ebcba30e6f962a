// Fields, each with its label.

import { h } from "../lib/dom.js";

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
