import { call, callTagged } from "../lib/api.js";
import { component, h } from "../lib/dom.js";
import { ofType, watch } from "../lib/live.js";
import { linkTo } from "../lib/router.js";
import { session } from "../lib/session.js";
import { button, notice, paging, table, time } from "../parts/basics.js";
import { openDialog } from "../parts/dialogs.js";
import { startEditing } from "../parts/editing.js";
import { searched, searchFilter } from "../parts/filters.js";
import { bound, field, select } from "../parts/forms.js";
import { toast } from "../parts/toasts.js";
import { clipped, confirmRemoval, LITERAL, listCard, rowButtons } from "./list.js";

const ALL = "/api/v2/users";
const ONE = "/api/v2/users/{username}";
/** @type {Record<Api["Role"], string>} */
const POWERS = {
  viewer: "Reads DAGs, code, runs, logs, pools and assets.",
  operator: "Also acts on DAGs, runs, tasks, pools and assets, and reads variables.",
  admin: "Also manages users, connections and variables, and deletes DAGs.",
};
export const ROLES = /** @type {Api["Role"][]} */ (Object.keys(POWERS));
export const NEW_PASSWORD = { type: "password", autocomplete: "new-password", minlength: 12 };
export const PASSWORD_RULE = "At least 12 characters.";

/** @param {{role: Api["Role"]}} form */
export function roleField(form, roles = ROLES) {
  return field(
    "Role",
    select(
      roles.map((role) => [role, role]),
      bound(form, "role"),
    ),
    POWERS[form.role],
  );
}

/** @param {string} username */
const isMe = (username) => username === session.user?.username;

function add() {
  const form = { username: "", password: "", role: ROLES[0], first_name: "", last_name: "", email: "" };
  openDialog("Add a user", () => ({
    body: () => [
      field("Username", h("input", { ...bound(form, "username"), ...LITERAL, required: true })),
      field(
        "Password",
        h("input", { ...bound(form, "password"), ...NEW_PASSWORD, required: true }),
        PASSWORD_RULE,
      ),
      roleField(form),
      h(
        ".admin-pair",
        null,
        field("First name", h("input", { ...bound(form, "first_name"), autocomplete: "off" })),
        field("Last name", h("input", { ...bound(form, "last_name"), autocomplete: "off" })),
      ),
      field("Email", h("input", { ...bound(form, "email"), ...LITERAL, inputmode: "email" })),
    ],
    confirm: () => "Add",
    async submit() {
      const optional = {
        first_name: form.first_name || null,
        last_name: form.last_name || null,
        email: form.email || null,
      };
      const { username } = await call(
        "post",
        ALL,
        {},
        { ...form, ...optional, username: form.username.trim() },
      );
      toast(`Added ${username}.`);
    },
  }));
}

/** @param {Api["Account"]} account */
const change = ({ username }) => startEditing(() => callTagged("get", ONE, { username }), edit);

/** @param {import("../parts/editing.js").Edit<Api["Account"]>} editing */
function edit(editing) {
  const { username, role } = editing.old;
  const form = { role, password: "" };
  openDialog(`Edit ${username}`, () => ({
    body: () => [
      roleField(form),
      isMe(username) &&
        form.role !== role &&
        notice("warning", "This is you. Only another admin can undo it."),
      field(
        "New password",
        h("input", { ...bound(form, "password"), ...NEW_PASSWORD, placeholder: "Unchanged" }),
        PASSWORD_RULE,
      ),
      form.password &&
        notice("warning", `This ends all of ${isMe(username) ? "your" : "their"} logins and tokens.`),
      editing.conflict({ role: "The role" }),
    ],
    confirm: () => editing.confirm(),
    async submit() {
      const changes = { role: form.role === role ? null : form.role, password: form.password || null };
      if (!(await editing.save((how) => callTagged("patch", ONE, { username }, changes, how)))) return false;
      toast(`Saved ${username}.`);
    },
  }));
}

/** @param {Api["Account"]} account */
function remove({ username }) {
  const effect = `${isMe(username) ? "This is you. Your" : "Their"} logins and tokens end at once.`;
  confirmRemoval({ kind: "user", name: username, effect, act: () => call("delete", ONE, { username }) });
}

/** @param {Api["Account"]} account */
function nameCell({ username }) {
  const link = h(
    "a.strong",
    { href: linkTo(["audit"], { who: username }), title: "What they have changed" },
    username,
  );
  return h(".row.tight", null, link, isMe(username) && h("span.tag", null, "you"));
}

export const Users = component((self) => {
  const users = watch(self, ALL, () => ({ username_pattern: searched(), ...paging() }), ofType("user"));
  return () =>
    listCard("Users", users, {
      tools: [
        searchFilter("Search users"),
        button("Add a user", { icon: "plus", class: "primary", onclick: add }),
      ],
      advice: "Add one for each person.",
      show: (page) =>
        table(
          [
            { title: "Username", class: "admin-name", show: nameCell },
            { title: "Role", show: (user) => user.role },
            {
              title: "Name",
              class: "wide fill",
              show: (user) => clipped([user.first_name, user.last_name].join(" ")),
            },
            { title: "Email", class: "wide fill muted", show: (user) => clipped(user.email) },
            {
              title: "Last login",
              class: "wide muted",
              show: (user) => time(user.last_login_at, "relative") || "Never",
            },
            {
              title: "Actions",
              class: "tools",
              show: (user) =>
                rowButtons(
                  user.username,
                  () => change(user),
                  () => remove(user),
                ),
            },
          ],
          page.users,
          (user) => user.username,
        ),
    });
});
