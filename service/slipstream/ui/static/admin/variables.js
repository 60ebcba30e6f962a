import { call, MASK } from "../lib/api.js";
import { component, h } from "../lib/dom.js";
import { ofType, watch } from "../lib/live.js";
import { may } from "../lib/session.js";
import { button, iconButton, notice, paging, table, verbatim } from "../parts/basics.js";
import { openDialog } from "../parts/dialogs.js";
import { searched, searchFilter } from "../parts/filters.js";
import { bound, field } from "../parts/forms.js";
import { toast } from "../parts/toasts.js";
import { changed, clipped, confirmRemoval, LITERAL, listCard, rowButtons } from "./list.js";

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

/** @param {Api["VariableResponse"]} [old] */
function edit(old) {
  // Stars that could be typed after would be stored with what was typed.
  const isHidden = old?.value === MASK;
  const value = isHidden ? "" : (old?.value ?? "");
  const form = { key: old?.key ?? "", value, description: old?.description ?? "" };
  const fields = () => ({ ...form, description: form.description || null });
  const before = fields();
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
        old &&
          value.includes(MASK) &&
          `Each ${MASK} stands for a secret, which stays as it is unless you replace it.`,
      ),
      isBrokenJson(form.value) && notice("warning", "This is not valid JSON. It can be saved as plain text."),
      field("Description", h("input", bound(form, "description"))),
    ],
    confirm: () => (old ? "Save" : "Add"),
    async submit() {
      const key = old?.key ?? form.key.trim();
      if (old) await call("patch", ONE, { variable_key: key }, changed(before, fields()));
      else await call("post", ALL, {}, { ...fields(), key });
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
    () => edit(variable),
    () => confirmRemoval({ kind: "variable", name, effect, act }),
  );
}

export const Variables = component((self) => {
  const filters = () => ({ variable_key_pattern: searched(), order_by: "key", ...paging() });
  const variables = watch(self, ALL, filters, ofType("variable"));
  return () =>
    listCard("Variables", variables, {
      tools: [
        searchFilter("Search variables"),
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
