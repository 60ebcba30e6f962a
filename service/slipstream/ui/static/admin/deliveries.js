// A webhook's delivery log.

import { call } from "../lib/api.js";
import { component, h } from "../lib/dom.js";
import { counted, span } from "../lib/format.js";
import { watch } from "../lib/live.js";
import { linkOf, queried } from "../lib/router.js";
import {
  button,
  facts,
  loaded,
  paging,
  stateBadge,
  stateMark,
  table,
  time,
  verbatim,
} from "../parts/basics.js";
import { openDialog } from "../parts/dialogs.js";
import { tellRefusal } from "../parts/editing.js";
import { segmentFilter } from "../parts/filters.js";
import { runName } from "../parts/runs.js";
import { toast } from "../parts/toasts.js";
import { listCard } from "./list.js";

const WEBHOOK = "/api/v2/webhooks/{webhook_id}";
const ALL = `${WEBHOOK}/deliveries`;
const ONE = `${ALL}/{delivery_id}`;
const REFRESH_MS = 2000;

/**
 * Attempts are not in the event log, so no change announces them.
 * @param {import("../lib/live.js").Owner} owner
 * @param {{reload: () => void}} resource
 */
export function keepFresh(owner, { reload }) {
  const timer = setInterval(reload, REFRESH_MS);
  owner.onRemove(() => clearInterval(timer));
}

/** @param {Api["DeliveryAttempt"] | undefined} attempt */
const answerOf = (attempt) => attempt?.status ?? attempt?.error;

/** @param {Api["Delivery"]} delivery */
const badgeOf = ({ state }) => stateBadge(state === "pending" ? "queued" : state, state);

/** @param {Api["DeliveryWithPayload"]} delivery */
const details = (delivery) => [
  facts([
    ["State", badgeOf(delivery)],
    ["webhook-id", h("code", null, delivery.message_id)],
    ["Next attempt", time(delivery.next_attempt_at, "second")],
  ]),
  delivery.attempts.length > 0 &&
    table(
      [
        { title: "Attempt", show: (attempt) => time(attempt.at, "second") },
        { title: "Took", class: "wide muted", show: (attempt) => span(attempt.duration) },
        { title: "Answer", show: answerOf },
        { title: "Body", class: "admin-name admin-value", show: (attempt) => attempt.response },
      ],
      delivery.attempts,
      (attempt) => attempt.at,
    ),
  verbatim(delivery.payload),
];

/** @param {Api["Delivery"]} delivery */
function open({ webhook_id, id: delivery_id }) {
  openDialog(
    `Delivery ${delivery_id}`,
    (self) => {
      const delivery = watch(self, ONE, () => ({ webhook_id, delivery_id }));
      keepFresh(self, delivery);
      return {
        body: () => loaded(delivery, details),
        confirm: () => "Redeliver",
        submit: () =>
          call("post", `${ONE}/redeliver`, { webhook_id, delivery_id }).then(() =>
            toast("It is being sent again."),
          ),
      };
    },
    "wide",
  );
}

/** @param {Api["DeliveryList"]} page */
const deliveryTable = (page) =>
  table(
    [
      { title: "Created", class: "wide muted", show: (delivery) => time(delivery.created_at, "second") },
      { title: "DAG", class: "wide admin-name", show: (delivery) => delivery.dag_id },
      {
        title: "Run",
        class: "admin-name",
        show: ({ dag_id, dag_run_id, run_state }) =>
          h(
            "a.row.tight.nowrap",
            { href: linkOf({ dag_id, dag_run_id }) },
            stateMark(run_state),
            runName(dag_run_id),
          ),
      },
      { title: "Delivery", show: badgeOf },
      { title: "Attempts", class: "wide number", show: (delivery) => delivery.attempts.length },
      { title: "Last answer", class: "wide", show: (delivery) => answerOf(delivery.attempts.at(-1)) },
      { title: "Next attempt", class: "wide muted", show: (one) => time(one.next_attempt_at, "relative") },
      {
        title: "Actions",
        class: "tools",
        show: (delivery) =>
          button("Details", {
            class: "small",
            "aria-label": `Details of delivery ${delivery.id}`,
            onclick: () => open(delivery),
          }),
      },
    ],
    page.deliveries,
    (delivery) => delivery.id,
  );

export const Deliveries = component(
  (/** @type {import("../lib/dom.js").Self<{webhook_id: number}>} */ self) => {
    const { webhook_id } = self.props;
    const filters = () => ({ webhook_id, state: queried("state") || null, order_by: "-id", ...paging() });
    // A deleted webhook has no deliveries to read, and the page around this view then removes it.
    const deliveries = watch(
      self,
      ALL,
      filters,
      (change) => change.type === "webhook" && change.state !== "deleted",
    );
    keepFresh(self, deliveries);

    const redeliverFailed = () =>
      call("post", `${WEBHOOK}/redeliver`, { webhook_id }, {}).then(
        ({ redelivered }) => toast(`Sending ${counted(redelivered, "delivery", "deliveries")} again.`),
        tellRefusal,
      );

    return () =>
      listCard("Deliveries", deliveries, {
        tools: [
          segmentFilter("State", "state", [
            ["", "All"],
            ["pending", "Pending"],
            ["failed", "Failed"],
          ]),
          button("Redeliver all that failed", { onclick: redeliverFailed }),
        ],
        advice: "One is made when a run ends.",
        show: deliveryTable,
      });
  },
);
