import { ApiError, call, callTagged, MASK } from "../lib/api.js";
import { component, h } from "../lib/dom.js";
import { ofType, watch } from "../lib/live.js";
import { may } from "../lib/session.js";
import { button, iconButton, notice, paging, table, verbatim } from "../parts/basics.js";
import { openDialog } from "../parts/dialogs.js";
import { startEditing, tellRefusal, withBreaksOf } from "../parts/editing.js";
import { searched, searchFilter } from "../parts/filters.js";
import { bound, field } from "../parts/forms.js";
import { toast } from "../parts/toasts.js";
import {
  AUDITED,
  changed,
  clipped,
  confirmRemoval,
  LITERAL,
  listCard,
  rowButtons,
  starsChoice,
} from "./list.js";

const ALL = "/api/v2/variables";
const ONE = "/api/v2/variables/{variable_key}";

/** @param {string} text */
function isBrokenJson(text) {
  if (!/^\s*[[{]/.test(text)) return false;
  try {
    JSON.parse(text);
    return false;
  } catch {
    return true;
  }
}

/** @typedef {Api["VariableResponse"] & {isRevealed?: boolean}} Variable */

/** @param {string} key */
async function reveal(key) {
  const { value, etag } = await callTagged("post", "/api/v2/exports/variables", {}, { keys: [key] });
  return { value: { ...value.variables[0], isRevealed: true }, etag };
}

/**
 * A value that is hidden whole is usually replaced and not edited, so it is revealed only on request.
 * @param {string} variable_key
 * @returns {Promise<import("../lib/api.js").Tagged<Variable>>}
 */
async function read(variable_key) {
  const masked = await callTagged("get", ONE, { variable_key });
  const { value } = masked.value;
  return value !== MASK && value.includes(MASK) ? reveal(variable_key) : masked;
}

/** @param {import("../parts/editing.js").Edit<Variable>} [editing] */
function edit(editing) {
  const old = editing?.old;
  // Stars that could be typed after would be stored with what was typed.
  let isHidden = old?.value === MASK && !old.isRevealed;
  let isRevealed = !!old?.isRevealed;
  const form = {
    key: old?.key ?? "",
    value: isHidden ? "" : (old?.value ?? ""),
    description: old?.description ?? "",
  };
  const options = { verbatim: form.value.includes(MASK) };
  const before = { ...form, description: form.description || null };
  const fields = () => ({
    ...form,
    value: withBreaksOf(form.value, before.value),
    description: form.description || null,
  });

  async function show() {
    const { value } = (await reveal(form.key)).value;
    before.value = value;
    form.value ||= value;
    [isHidden, isRevealed, options.verbatim] = [false, true, value.includes(MASK)];
  }

  openDialog(old ? "Edit the variable" : "Add a variable", () => ({
    body: () => [
      field("Key", h("input", { ...bound(form, "key"), ...LITERAL, required: true, disabled: !!old })),
      field(
        "Value",
        h("textarea.code", {
          ...bound(form, "value"),
          ...LITERAL,
          rows: 8,
          placeholder: isHidden && "Hidden. Leave empty to keep it.",
        }),
        isRevealed && AUDITED,
      ),
      isHidden &&
        !form.value &&
        h(".row", null, button("Reveal", { onclick: () => show().catch(tellRefusal) })),
      starsChoice(options, form.value),
      isBrokenJson(form.value) && notice("warning", "This is not valid JSON. It can be saved as plain text."),
      field("Description", h("input", bound(form, "description"))),
      editing?.conflict({ value: "The value", description: "The description" }),
    ],
    confirm: () => editing?.confirm() ?? "Add",
    async submit() {
      const key = old?.key ?? form.key.trim();
      const changes = { ...changed(before, fields()), ...options };
      if (!editing) await call("post", ALL, {}, { ...fields(), key, ...options });
      else if (!(await editing.save((how) => callTagged("patch", ONE, { variable_key: key }, changes, how))))
        return false;
      toast(`Saved ${key}.`);
    },
  }));
}

/** @param {Api["VariableResponse"]} variable */
function view({ key, value, description }) {
  openDialog(key, () => ({
    body: () => [description && h("p.muted", null, description), verbatim(value)],
  }));
}

/** @param {Api["VariableResponse"]} variable */
function buttons(variable) {
  const name = variable.key;
  if (!may("admin")) return iconButton("search", `Show ${name}`, { onclick: () => view(variable) });
  const effect =
    "Tasks and DAG files that read it with no default will fail. Its value cannot be brought back.";
  const act = () => call("delete", ONE, { variable_key: name });
  return rowButtons(
    name,
    () => startEditing(() => read(name), edit),
    () => confirmRemoval({ kind: "variable", name, effect, act }),
  );
}

function forgetSecret() {
  const form = { value: "" };
  openDialog("Forget a secret", () => ({
    body: () =>
      field(
        "Value",
        h("textarea.code", { ...bound(form, "value"), ...LITERAL, rows: 3, required: true }),
        "A secret stays masked after it is changed or deleted. Once it is forgotten, every viewer can read it in XComs, conf and notes.",
      ),
    confirm: () => "Forget",
    async submit() {
      const { result, message } = await call("post", "/api/v2/secrets/forget", {}, form);
      if (result !== "forgotten") throw new ApiError(409, message);
      toast(message);
    },
  }));
}

export const Variables = component((self) => {
  const filters = () => ({ variable_key_pattern: searched(), order_by: "key", ...paging() });
  const variables = watch(self, ALL, filters, ofType("variable"));
  return () =>
    listCard("Variables", variables, {
      tools: [
        searchFilter("Search variables"),
        may("admin") && button("Forget a secret", { onclick: forgetSecret }),
        may("admin") && button("Add a variable", { icon: "plus", class: "primary", onclick: () => edit() }),
      ],
      advice:
        "Tasks read a variable with Variable.get(key). Those that are set as AIRFLOW_VAR_* are not listed.",
      show: (page) =>
        table(
          [
            { title: "Key", class: "admin-name", show: ({ key }) => h("span.strong", null, key) },
            { title: "Value", class: "fill admin-value", show: ({ value }) => clipped(value) },
            { title: "Description", class: "wide fill muted", show: (one) => clipped(one.description) },
            { title: "Actions", class: "tools", show: buttons },
          ],
          page.variables,
          ({ key }) => key,
        ),
    });
});
