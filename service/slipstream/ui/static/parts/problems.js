// What is wrong with a field, shown beside it.

import { MASK } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { field } from "./forms.js";

/** @typedef {import("../lib/dom.js").Child} Child */
/** @typedef {import("../lib/dom.js").Props} Props */

export const MASKED = `${MASK} stands for a secret that is not shown. Type the real value in its place.`;

/**
 * What the server found wrong with a field, if it was that one.
 * @param {import("../lib/api.js").ApiError | undefined} refusal
 * @param {string} name
 */
export const problemIn = (refusal, name) =>
  refusal?.field === name ? sentence(refusal.message.replace(`${name}: `, "")) : "";

/** @param {string} problem */
export const complaint = (problem) => problem && h("p.param-problem", { role: "alert" }, problem);
/** @param {string} problem */
export const validity = (problem) => ({
  "aria-invalid": problem ? true : null,
  "aria-description": problem || null,
});

/**
 * A field with its problem beside it.
 * @param {string} label
 * @param {string} tag
 * @param {Props} props
 * @param {string} problem
 * @param {Child} [hint]
 */
export function checkedField(label, tag, props, problem, hint) {
  return h(
    ".param",
    null,
    field(label, h(tag, { ...props, ...validity(problem) }), hint),
    complaint(problem),
  );
}
