import { ApiError, call, callTagged, MASK } from "../lib/api.js";
import { component, h } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { ofType, watch } from "../lib/live.js";
import { button, notice, paging, stateMark, table } from "../parts/basics.js";
import { openDialog } from "../parts/dialogs.js";
import { startEditing, withBreaksOf } from "../parts/editing.js";
import { searched, searchFilter } from "../parts/filters.js";
import { bound, checkbox, field } from "../parts/forms.js";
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

/** @typedef {Api["ConnectionResponse"] & {isRevealed?: boolean}} Connection */

const ALL = "/api/v2/connections";
const ONE = "/api/v2/connections/{connection_id}";
const COMMON_TYPES =
  "aws fs ftp generic google_cloud_platform http mysql postgres sftp slack smtp snowflake sqlite ssh trino";

const LABELS = {
  conn_type: "The type",
  host: "The host",
  port: "The port",
  login: "The login",
  schema: "The schema",
  description: "The description",
  extra: "The extra",
};

/**
 * With the real extra. The password is only ever replaced, and is not shown.
 * @param {string} connection_id
 * @returns {Promise<import("../lib/api.js").Tagged<Connection>>}
 */
async function read(connection_id) {
  const masked = await callTagged("get", ONE, { connection_id });
  if (!masked.value.extra?.includes(MASK)) return masked;
  const keys = [connection_id];
  const { value, etag } = await callTagged("post", "/api/v2/exports/connections", {}, { keys });
  return { value: { ...value.connections[0], isRevealed: true }, etag };
}

/** @param {import("../parts/editing.js").Edit<Connection>} [editing] */
function edit(editing) {
  const old = editing?.old;
  const form = {
    connection_id: old?.connection_id ?? "",
    conn_type: old?.conn_type ?? "",
    host: old?.host ?? "",
    port: String(old?.port ?? ""),
    login: old?.login ?? "",
    password: "",
    schema: old?.schema ?? "",
    extra: old?.extra ?? "",
    description: old?.description ?? "",
  };
  const options = { verbatim: form.extra.includes(MASK) };
  let keepsPassword = !!old?.password;
  const fields = () => ({
    connection_id: form.connection_id.trim(),
    conn_type: form.conn_type.trim(),
    host: form.host.trim() || null,
    port: form.port ? Number(form.port) : null,
    login: form.login || null,
    password: form.password || (keepsPassword ? MASK : null),
    schema: form.schema || null,
    extra: form.extra.trim() ? withBreaksOf(form.extra, old?.extra ?? "") : null,
    description: form.description || null,
  });
  const before = fields();
  /** @type {{of: string, outcome?: Api["ConnectionTest"]} | undefined} */
  let lastTest;
  const presentTest = () => (lastTest?.of === JSON.stringify(fields()) ? lastTest : undefined);
  const isTesting = () => !!presentTest() && !lastTest?.outcome;

  async function test(/** @type {{currentTarget: HTMLButtonElement}} */ { currentTarget }) {
    if (isTesting() || !currentTarget.form?.reportValidity()) return;
    /** @type {typeof lastTest} */
    const begun = { of: JSON.stringify(fields()) };
    lastTest = begun;
    const verbatim = options.verbatim && fields().password !== MASK;
    begun.outcome = await call("post", `${ALL}/test`, {}, { ...fields(), verbatim }).catch((error) => {
      if (!(error instanceof ApiError)) throw error;
      return { status: false, message: error.message };
    });
  }

  function testing() {
    const outcome = presentTest()?.outcome;
    const ref = (/** @type {Element} */ element) => element.scrollIntoView({ block: "nearest" });
    const said =
      outcome && h("span", { ref }, outcome.status && [stateMark("success"), " "], sentence(outcome.message));
    return [
      h(
        ".row",
        null,
        button(isTesting() ? "Testing…" : "Test", { onclick: test, "aria-busy": isTesting() }),
        h("span.hint", null, "Tries these values from the server, and saves nothing."),
      ),
      h("div", { role: "status" }, outcome && notice(outcome.status ? "info" : "error", said)),
    ];
  }

  const input = (/** @type {keyof typeof form} */ name, more = {}) =>
    h("input", { ...bound(form, name), ...LITERAL, ...more });
  const pair = (/** @type {import("../lib/dom.js").Child[]} */ ...both) => h(".admin-pair", null, both);
  const body = () => [
    pair(
      field("Connection id", input("connection_id", { required: true, disabled: !!old })),
      field("Type", input("conn_type", { required: true, list: "connection-types" })),
      h(
        "datalist",
        { id: "connection-types" },
        COMMON_TYPES.split(" ").map((value) => h("option", { value })),
      ),
    ),
    pair(
      field("Host", input("host")),
      field("Port", input("port", { inputmode: "numeric", pattern: "\\d{1,5}" })),
    ),
    pair(
      field("Login", input("login")),
      field(
        "Password",
        input("password", {
          type: "password",
          autocomplete: "new-password",
          placeholder: keepsPassword && "Unchanged",
        }),
      ),
    ),
    old?.password &&
      !form.password &&
      checkbox("Keep the stored password", keepsPassword, (checked) => {
        keepsPassword = checked;
      }),
    pair(field("Schema", input("schema")), field("Description", h("input", bound(form, "description")))),
    field("Extra", h("textarea.code", { ...bound(form, "extra"), ...LITERAL, rows: 4 }), [
      "A JSON object.",
      old?.isRevealed && ` ${AUDITED}`,
    ]),
    starsChoice(options, form.extra, form.password),
    testing(),
    editing?.conflict(LABELS),
  ];

  async function submit() {
    const { connection_id } = fields();
    const changes = { ...changed(before, fields()), ...options };
    if (!editing) await call("post", ALL, {}, { ...fields(), ...options });
    else if (!(await editing.save((how) => callTagged("patch", ONE, { connection_id }, changes, how))))
      return false;
    toast(`Saved ${connection_id}.`);
  }

  openDialog(old ? "Edit the connection" : "Add a connection", () => ({
    body,
    confirm: () => editing?.confirm() ?? "Add",
    submit,
  }));
}

/** @param {Connection} connection */
function buttons(connection) {
  const name = connection.connection_id;
  const effect = "Tasks that use it will fail. Its password cannot be brought back.";
  const act = () => call("delete", ONE, { connection_id: name });
  return rowButtons(
    name,
    () => startEditing(() => read(name), edit),
    () => confirmRemoval({ kind: "connection", name, effect, act }),
  );
}

/** @param {Connection} connection */
const address = ({ host, port, schema }) =>
  (host ?? "") + (port === null ? "" : `:${port}`) + (schema ? `/${schema}` : "");

export const Connections = component((self) => {
  const filters = () => ({ connection_id_pattern: searched(), order_by: "connection_id", ...paging() });
  const connections = watch(self, ALL, filters, ofType("connection"));
  return () =>
    listCard("Connections", connections, {
      tools: [
        searchFilter("Search connections"),
        button("Add a connection", { icon: "plus", class: "primary", onclick: () => edit() }),
      ],
      advice:
        "Add one for each system that tasks log in to. Those that are set as AIRFLOW_CONN_* are not listed.",
      show: (page) =>
        table(
          [
            { title: "Id", class: "admin-name", show: (one) => h("span.strong", null, one.connection_id) },
            { title: "Type", show: (one) => h("span.tag", null, one.conn_type) },
            { title: "Address", class: "wide fill", show: (one) => clipped(address(one)) },
            { title: "Login", class: "wide", show: (one) => one.login },
            { title: "Description", class: "wide fill muted", show: (one) => clipped(one.description) },
            { title: "Actions", class: "tools", show: buttons },
          ],
          page.connections,
          (one) => one.connection_id,
        ),
    });
});
