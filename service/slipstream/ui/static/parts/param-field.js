// The control for one param.

import { parseExactly } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { bound, checkbox, field, select } from "./forms.js";
import { Markdown } from "./markdown.js";
import { json, plain } from "./param-kinds.js";
import { complaint, validity } from "./problems.js";

/** @typedef {import("./params.js").Draft} Draft */

/** @param {import("./param-kinds.js").Schema} schema */
function limits(schema) {
  /** @type {[string, unknown, string?][]} */
  const all = [
    ["at least", schema.minimum],
    ["above", schema.exclusiveMinimum],
    ["at most", schema.maximum],
    ["below", schema.exclusiveMaximum],
    ["at least", schema.minLength, " characters"],
    ["at most", schema.maxLength, " characters"],
  ];
  const said = all.flatMap(([words, limit, unit = ""]) =>
    limit == null ? [] : `${words} ${json(limit)}${unit}`,
  );
  return said.length ? sentence(`${said.join(", ")}.`) : "";
}

/**
 * @param {Draft} draft
 * @returns {[value: string, label: string][]}
 */
function optionsOf({ kind, param }) {
  const names = new Map(Object.entries(param.schema.values_display ?? {}));
  return (kind.options ?? []).map((option) => [json(option), plain(names.get(plain(option)) ?? option)]);
}

/**
 * @param {Draft} draft
 * @param {string} label
 */
function severalOf(draft, label) {
  /** @type {string[]} */
  const chosen = parseExactly(draft.text || "[]").map(json);
  const boxes = optionsOf(draft).map(([option, name]) =>
    checkbox(name, chosen.includes(option), (checked) => {
      const now = checked ? [...chosen, option] : chosen.filter((one) => one !== option);
      draft.text = now.length ? `[${now.join(",")}]` : "";
    }),
  );
  return h("fieldset", null, h("legend", null, label), h(".row.action-options", null, boxes));
}

/**
 * @param {Draft} draft
 * @param {string} label
 * @param {string} problem
 */
function control(draft, label, problem) {
  const { kind, param, name } = draft;
  const placeholder = draft.isDefaultHidden ? "Hidden. Leave empty to use the default." : null;
  const props = {
    ...bound(draft, "text"),
    ...validity(problem),
    name,
    placeholder,
    "aria-required": param.required,
  };
  const rows = Math.min(Math.max(draft.text.split("\n").length, 2), 10);
  if ("const" in param.schema)
    return field(label, h("input", { value: plain(param.schema.const), readonly: true }));
  switch (kind.control) {
    case "flag":
      return checkbox(label, draft.text === "true", (checked) => {
        draft.text = json(checked);
      });
    case "choices":
      return severalOf(draft, label);
    case "choice": {
      /** @type {[string, string][]} */
      const none =
        draft.isNullable || !draft.initial
          ? [["", placeholder ?? (draft.isNullable ? "None" : "Choose…")]]
          : [];
      return field(label, select([...none, ...optionsOf(draft)], props));
    }
    case "long":
    case "lines":
      return field(label, h("textarea", { ...props, rows }));
    case "json":
      return field(label, h("textarea.code", { ...props, rows, spellcheck: "false" }));
    case "date":
      return field(label, h("input", { ...props, type: "date" }));
    case "moment":
      return field(label, h("input", { ...props, type: "datetime-local", step: 1 }));
    default: {
      // Not type=number, which rounds long numbers and drops what it cannot read.
      const examples = [param.schema.examples ?? []].flat().map((one) => h("option", { value: plain(one) }));
      const list = examples.length ? draft.id : null;
      const input = h("input", { ...props, list, autocomplete: "off", autocapitalize: "off" });
      return [field(label, input), list && h("datalist", { id: list }, examples)];
    }
  }
}

/**
 * @param {Draft} draft
 * @param {string} problem
 */
export function paramField(draft, problem) {
  const { schema, description, required } = draft.param;
  const text = schema.description_md ?? description ?? schema.description;
  const hints = "const" in schema ? ["Fixed."] : [required && "Required.", draft.kind.advice, limits(schema)];
  const hint = hints.filter(Boolean).join(" ");
  return h(
    ".param",
    { key: draft.name },
    control(draft, plain(schema.title ?? draft.name), problem),
    complaint(problem),
    text && h(".hint", null, Markdown({ text: plain(text) })),
    hint && h("p.hint", null, hint),
  );
}
