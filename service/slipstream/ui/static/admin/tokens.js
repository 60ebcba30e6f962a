// Tokens and logins, and one's own password.

import { call } from "../lib/api.js";
import { component, h } from "../lib/dom.js";
import { ofType, watch } from "../lib/live.js";
import { queried } from "../lib/router.js";
import { may, session } from "../lib/session.js";
import { button, card, paging, table, time } from "../parts/basics.js";
import { openDialog } from "../parts/dialogs.js";
import { segmentFilter } from "../parts/filters.js";
import { bound, field, select } from "../parts/forms.js";
import { toast } from "../parts/toasts.js";
import { confirmRemoval, LITERAL, listCard, showOnce } from "./list.js";
import { NEW_PASSWORD, PASSWORD_RULE, ROLES, roleField } from "./users.js";

const ALL = "/api/v2/tokens";
const DAY_MS = 86_400_000;
/** @type {[days: string, label: string][]} */
const LIFETIMES = [
  ["7", "In 7 days"],
  ["30", "In 30 days"],
  ["90", "In 90 days"],
  ["365", "In a year"],
  ["", "Never"],
];
/** @type {Record<string, string>} */
const KINDS = { session: "Browser session", login: "API login" };

/** @param {Api["CreatedToken"]} made */
const showToken = ({ name, token }) =>
  showOnce(`The token ${name}`, "Token", token, [
    "Send it as ",
    h("code", null, "Authorization: Bearer …"),
    ", or set ",
    h("code", null, "SLIPSTREAM_TOKEN"),
    ".",
  ]);

/** @param {() => void} done */
function create(done) {
  const form = { name: "", role: ROLES[0], days: "90", username: session.user?.username ?? "" };
  openDialog("Create a token", () => ({
    body: () => [
      field(
        "Name",
        h("input", { ...bound(form, "name"), required: true, autocomplete: "off" }),
        "What it is for.",
      ),
      may("admin") &&
        field("Acts as the user", h("input", { ...bound(form, "username"), ...LITERAL, required: true })),
      roleField(form, ROLES.filter(may)),
      field("Expires", select(LIFETIMES, bound(form, "days"))),
    ],
    confirm: () => "Create",
    async submit() {
      const { days, ...rest } = form;
      const expires_at = days ? new Date(Date.now() + Number(days) * DAY_MS).toISOString() : null;
      showToken(await call("post", ALL, {}, { ...rest, expires_at }));
      done();
    },
  }));
}

/** @param {() => void} done */
function changePassword(done) {
  const form = { current_password: "", new_password: "", again: "" };
  const confirmed = (/** @type {{currentTarget: HTMLElement}} */ { currentTarget }) =>
    /** @type {HTMLInputElement} */ (currentTarget.querySelector("[name=again]")).setCustomValidity(
      form.again === form.new_password ? "" : "The two passwords differ.",
    );
  openDialog("Change your password", () => ({
    body: () =>
      h(
        ".stack",
        { oninput: confirmed },
        field(
          "Current password",
          h("input", {
            ...bound(form, "current_password"),
            type: "password",
            autocomplete: "current-password",
            required: true,
          }),
        ),
        field(
          "New password",
          h("input", { ...bound(form, "new_password"), ...NEW_PASSWORD, required: true }),
          PASSWORD_RULE,
        ),
        field("New password again", h("input", { ...bound(form, "again"), ...NEW_PASSWORD, required: true })),
      ),
    confirm: () => "Change it",
    async submit() {
      const { current_password, new_password } = form;
      await call("put", "/api/v2/me/password", {}, { current_password, new_password });
      toast("Your password is changed.");
      done();
    },
  }));
}

/** @param {Api["Token"]} token */
const nameOf = ({ name, kind }) => name ?? KINDS[kind] ?? "The server's own commands";

export const Tokens = component((self) => {
  const showsAll = () => queried("show") === "all";
  const filters = () => ({ kind: showsAll() ? null : "api", order_by: "-id", ...paging() });
  // Only an admin hears of these changes, so each action also reads the list again.
  const tokens = watch(self, ALL, filters, ofType("token", "user"));

  function revokeButton(/** @type {Api["Token"]} */ token) {
    const name = nameOf(token);
    const effect = `Whatever uses it${token.username ? ` as ${token.username}` : ""} is refused from now on.`;
    const act = () => call("delete", `${ALL}/{token_id}`, { token_id: token.id }).then(tokens.reload);
    const onclick = () => confirmRemoval({ verb: "Revoke", kind: "token", name, effect, act });
    return button("Revoke", { class: "small", "aria-label": `Revoke ${name}`, onclick });
  }

  const tokenTable = (/** @type {Api["Tokens"]} */ page) =>
    table(
      [
        { title: "Name", class: "admin-name", show: (token) => h("span.strong", null, nameOf(token)) },
        may("admin") && { title: "User", class: "admin-name", show: (token) => token.username },
        { title: "Role", show: (token) => token.role },
        { title: "Created", class: "wide muted", show: (token) => time(token.created_at) },
        {
          title: "Last used",
          class: "wide muted",
          show: (token) => time(token.last_used_at, "relative") || "Never",
        },
        {
          title: "Expires",
          class: "wide muted",
          show: (token) => time(token.expires_at, "relative") || "Never",
        },
        { title: "Actions", class: "tools", show: revokeButton },
      ],
      page.tokens,
      (token) => token.id,
    );

  return () => [
    listCard("Tokens", tokens, {
      tools: [
        segmentFilter("Show", "show", [
          ["", "Named"],
          ["all", "With logins"],
        ]),
        button("Create a token", { icon: "plus", class: "primary", onclick: () => create(tokens.reload) }),
      ],
      advice: "Create one for each script or service that calls the API.",
      show: tokenTable,
    }),
    card(
      "Your password",
      button("Change password", { onclick: () => changePassword(tokens.reload) }),
      h("p.padded.muted", null, "Changing it ends your other logins. Your named tokens keep working."),
    ),
  ];
});
