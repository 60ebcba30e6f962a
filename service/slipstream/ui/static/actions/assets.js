// What an operator can do to an asset. Each says first which DAGs it touches.

import { ApiError, call, DAG, parseExactly } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { ofType, watch } from "../lib/live.js";
import { linkOf } from "../lib/router.js";
import { button, loaded, notice } from "../parts/basics.js";
import { openDialog } from "../parts/dialogs.js";
import { bound, field } from "../parts/forms.js";
import { toast } from "../parts/toasts.js";
import { triggerDag } from "./trigger.js";

/** @typedef {Api["Asset"]} Asset */

const NAMED_AT_MOST = 20;

/** @param {{dag_id: string}[]} users */
export const dagIds = (users) => [...new Set(users.map((user) => user.dag_id))];

/**
 * Returns the function that draws the DAGs, each with its schedule and whether it is paused.
 * @param {import("../lib/events.js").Owner} self
 * @param {() => string[]} ids
 */
function dagList(self, ids) {
  const filters = () => (ids().length ? { dag_ids: ids().slice(0, NAMED_AT_MOST) } : null);
  const dags = watch(self, "/api/v2/dags", filters, ofType("dag"));
  const item = (/** @type {Api["DagResponse"]} */ dag) =>
    h(
      "li",
      null,
      h(
        ".row.tight",
        null,
        h("span.strong", null, dag.dag_display_name),
        dag.is_paused && h("span.tag.trouble", null, "paused: runs once it is unpaused"),
      ),
      h("p.hint", null, dag.timetable_description),
    );
  const rest = () =>
    ids().length > NAMED_AT_MOST && h("li.muted", null, `and ${ids().length - NAMED_AT_MOST} more`);
  return () => loaded(dags, (page) => h("ul.asset-touched", null, page.dags.map(item), rest()));
}

/** @param {string} text */
function readExtra(text) {
  try {
    return parseExactly(text.trim() || "{}");
  } catch (error) {
    throw new ApiError(422, `the extra is not valid JSON: ${/** @type {Error} */ (error).message}`);
  }
}

/** @param {Asset} asset */
export function createEvent(asset) {
  const form = { extra: "" };
  const waiting = dagIds(asset.scheduled_dags);
  openDialog("Create an event", (self) => {
    const list = dagList(self, () => waiting);
    return {
      body: () => [
        h(
          "p",
          null,
          "This says that ",
          h("span.strong", null, asset.name),
          " was updated, without running what updates it.",
        ),
        waiting.length
          ? [
              h(
                "p",
                null,
                `It goes to ${counted(waiting.length, "DAG")}. Each runs once its whole condition is met:`,
              ),
              list(),
            ]
          : notice("info", "No DAG is scheduled on it, so nothing will run."),
        field(
          "Extra",
          h("textarea.code", { ...bound(form, "extra"), rows: 3, spellcheck: "false" }),
          "Optional: a JSON object, which tasks can read from the event.",
        ),
      ],
      confirm: () => "Create the event",
      async submit() {
        await call("post", "/api/v2/assets/events", {}, { asset_id: asset.id, extra: readExtra(form.extra) });
        toast("Created the event.");
      },
    };
  });
}

/** @param {string[]} producers */
function chooseProducer(producers) {
  const choice = (/** @type {string} */ dag_id) =>
    h(
      "li.row.spread",
      null,
      h("span.strong", null, dag_id),
      button("Trigger…", {
        class: "small",
        "aria-label": `Trigger ${dag_id}`,
        onclick: () => triggerDag(dag_id),
      }),
    );
  openDialog("Materialize", () => ({
    body: () => [
      h("p", null, "Several DAGs update this asset. Choose the one to run:"),
      h("ul.asset-touched", null, producers.map(choice)),
    ],
  }));
}

/** @param {Asset} asset */
export function materialize(asset) {
  const producers = dagIds(asset.producing_tasks);
  if (producers.length > 1) return chooseProducer(producers);
  const [dag_id] = producers;
  openDialog("Materialize", (self) => {
    const related = watch(self, "/api/v2/assets", () => ({ dag_ids: dag_id, limit: 1000 }));
    const outlets = () =>
      related.data?.assets.filter((one) => dagIds(one.producing_tasks).includes(dag_id)) ?? [];
    const followers = () => dagIds(outlets().flatMap((one) => one.scheduled_dags));
    const [producer, following] = [dagList(self, () => producers), dagList(self, followers)];
    const afterwards = () => [
      h(
        "p",
        null,
        `It updates ${counted(outlets().length, "asset")}, on which `,
        followers().length ? "these DAGs are scheduled:" : "no DAG is scheduled.",
      ),
      followers().length > 0 && following(),
    ];
    return {
      body: () => [
        h(
          "p",
          null,
          "This starts a run, with all its tasks, of the DAG that updates ",
          h("span.strong", null, asset.name),
          ":",
        ),
        producer(),
        loaded(related, afterwards),
      ],
      confirm: () => "Start the run",
      async submit() {
        const run = await call("post", "/api/v2/assets/{asset_id}/materialize", { asset_id: asset.id });
        toast(["Triggered ", h("a", { href: linkOf(run) }, `a run of ${run.dag_display_name}`), "."]);
      },
    };
  });
}

/** @param {Api["QueuedEvent"]} queued */
export function dequeue({ dag_id, dag_display_name, asset_id }) {
  openDialog("Take the events out of the queue?", () => ({
    body: () =>
      h(
        "p",
        null,
        h("span.strong", null, dag_display_name),
        " will not get its queued events of this asset. The asset's history keeps them.",
      ),
    confirm: () => "Take them out",
    isDangerous: true,
    submit: () => call("delete", `${DAG}/assets/{asset_id}/queuedEvents`, { dag_id, asset_id }),
  }));
}
