// Webhooks: the list, and the dialogs that change one.

import { call } from "../lib/api.js";
import { component, h } from "../lib/dom.js";
import { figure, sentence, stateName } from "../lib/format.js";
import { ofType, watch } from "../lib/live.js";
import { linkTo, queried } from "../lib/router.js";
import { button, card, paging, stateBadge, table } from "../parts/basics.js";
import { openDialog } from "../parts/dialogs.js";
import { bound, field, toggle } from "../parts/forms.js";
import { Deliveries, keepFresh } from "./deliveries.js";
import { changed, clipped, confirmRemoval, LITERAL, listCard, rowButtons, showOnce } from "./list.js";

/** @typedef {Api["WebhookResponse"]} Webhook */

const ALL = "/api/v2/webhooks";
const ONE = `${ALL}/{webhook_id}`;
const STATES = /** @type {const} */ (["success", "failed", "cancelled", "timed_out"]);

/** @param {Api["WebhookWithSecret"]} webhook */
const showSecret = ({ id, secret }) =>
  showOnce(`The secret of webhook ${id}`, "Secret", secret, [
    "The receiver checks each request's signature with it, as Standard Webhooks specifies.",
  ]);

/** @param {Webhook} [old] */
function edit(old) {
  const has = (/** @type {(typeof STATES)[number]} */ state) => !!old?.states?.includes(state);
  const form = {
    url: old?.url ?? "",
    dag_id: old?.dag_id ?? "",
    result: old?.result?.join(", ") ?? "",
    description: old?.description ?? "",
    is_enabled: old?.is_enabled ?? true,
    success: has("success"),
    failed: has("failed"),
    cancelled: has("cancelled"),
    timed_out: has("timed_out"),
  };
  const first = { ...form };

  async function submit() {
    const states = STATES.filter((state) => form[state]);
    const fields = {
      url: form.url,
      dag_id: form.dag_id.trim() || null,
      result: form.result.match(/[^\s,]+/g),
      description: form.description || null,
      states: states.length ? states : null,
    };
    if (!old) return showSecret(await call("post", ALL, {}, fields));
    const edited = Object.keys(changed(first, form));
    const names = edited.map((name) => (STATES.some((state) => state === name) ? "states" : name));
    const sent = Object.entries({ ...fields, is_enabled: form.is_enabled });
    await call(
      "patch",
      ONE,
      { webhook_id: old.id },
      Object.fromEntries(sent.filter(([name]) => names.includes(name))),
    );
  }

  openDialog(old ? `Edit webhook ${old.id}` : "Add a webhook", () => ({
    body: () => [
      field("URL", h("input", { ...bound(form, "url"), ...LITERAL, required: true })),
      field(
        "DAG",
        h("input", { ...bound(form, "dag_id"), ...LITERAL }),
        "Its id. Leave it empty for all DAGs.",
      ),
      h(
        ".field",
        { role: "group", "aria-label": "States" },
        h(
          ".row",
          null,
          STATES.map((state) => toggle(`${state[0].toUpperCase()}${stateName(state).slice(1)}`, form, state)),
        ),
        h("p.hint", null, "Only runs that end so; with none, all. Failed includes the last two."),
      ),
      field(
        "Results",
        h("input", { ...bound(form, "result"), ...LITERAL }),
        "The tasks whose return values are sent, with commas between. By default, the DAG's last tasks.",
      ),
      field("Description", h("input", { ...bound(form, "description"), autocomplete: "off" })),
      old && toggle("Enabled", form, "is_enabled"),
    ],
    confirm: () => (old ? "Save" : "Add"),
    submit,
  }));
}

/** @param {Webhook} webhook */
function rotate({ id }) {
  openDialog(`Rotate the secret of webhook ${id}?`, () => ({
    body: () => h("p", null, "For a day, requests are signed with both the new secret and the old one."),
    confirm: () => "Rotate",
    submit: async () => showSecret(await call("post", `${ONE}/rotateSecret`, { webhook_id: id }, {})),
  }));
}

/** @param {Webhook} webhook */
function remove({ id, url }) {
  const effect = "Its deliveries are deleted with it, and those that are pending are never sent.";
  confirmRemoval({ kind: "webhook", name: url, effect, act: () => call("delete", ONE, { webhook_id: id }) });
}

/** @param {Api["WebhookList"]} page */
const webhookTable = (page) =>
  table(
    [
      { title: "Id", class: "wide muted", show: (webhook) => webhook.id },
      {
        title: "URL",
        class: "admin-name",
        show: ({ id, url, description }) => [
          h("a.strong", { href: linkTo(["webhooks"], { id }) }, url),
          description && h(".muted", null, clipped(description)),
        ],
      },
      { title: "DAG", class: "wide admin-name", show: (webhook) => webhook.dag_id ?? "All" },
      {
        title: "States",
        class: "wide",
        show: (webhook) => webhook.states?.map(stateName).join(", ") ?? "All",
      },
      {
        title: "Status",
        show: ({ disabled_reason: why }) =>
          why
            ? [stateBadge("failed", "disabled"), h(".muted", null, sentence(why))]
            : stateBadge("success", "enabled"),
      },
      { title: "Pending", class: "wide number", show: (webhook) => figure(webhook.pending_deliveries) },
      {
        title: "Actions",
        class: "tools",
        show: (webhook) =>
          rowButtons(
            `webhook ${webhook.id}`,
            () => edit(webhook),
            () => remove(webhook),
          ),
      },
    ],
    page.webhooks,
    (webhook) => webhook.id,
  );

export const Webhooks = component((self) => {
  const chosen = () => Number.parseInt(queried("id"), 10) || null;
  const webhooks = watch(self, ALL, () => (chosen() ? { id: chosen() } : paging()), ofType("webhook"));
  keepFresh(self, webhooks);

  return () => {
    const webhook = webhooks.data?.webhooks.find(({ id }) => id === chosen());
    if (!webhook)
      return listCard("Webhooks", webhooks, {
        tools: button("Add a webhook", { icon: "plus", class: "primary", onclick: () => edit() }),
        advice: "A webhook posts each run that ends to a URL, with its result or its error.",
        show: webhookTable,
      });
    return [
      card(
        `Webhook ${webhook.id}`,
        button("Rotate the secret", { onclick: () => rotate(webhook) }),
        webhookTable({ webhooks: [webhook], total_entries: 1 }),
      ),
      Deliveries({ key: webhook.id, webhook_id: webhook.id }),
    ];
  };
});
