// Pausing and unpausing a DAG.

import { call, DAG } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted, minute } from "../lib/format.js";
import { about } from "../lib/live.js";
import { may } from "../lib/session.js";
import { openDialog } from "../parts/dialogs.js";
import { toggle } from "../parts/forms.js";
import { toast } from "../parts/toasts.js";
import { atOnce, single } from "./direct.js";
import { comingRuns, previewOf } from "./preview.js";

/** @typedef {Awaited<ReturnType<typeof backlogOf>>} Backlog */

const DUE_LISTED = 20;

/**
 * What unpausing would set going.
 * @param {string} dag_id
 */
export async function backlogOf(dag_id) {
  const held = { state: ["queued", "running"], run_type: ["scheduled", "manual", "asset_triggered"] };
  const [schedule, runs, events] = await Promise.all([
    call("get", `${DAG}/schedule`, { dag_id, count: DUE_LISTED }),
    call("get", `${DAG}/dagRuns`, { dag_id, ...held, limit: 1 }),
    call("get", `${DAG}/assets/queuedEvents`, { dag_id }),
  ]);
  const due = schedule.use_job_schedule ? schedule.runs_due : 0;
  const [waiting, updates] = [runs.total_entries ?? 0, events.total_entries];
  return { schedule, due, waiting, updates, isEmpty: !(due || waiting || updates) };
}

/**
 * @param {Backlog} backlog
 * @param {{wait_for_next_tick: boolean}} options
 */
export function showBacklog({ schedule, due, waiting, updates, isEmpty }, options) {
  const runs = `${schedule.more_runs_due ? "over " : ""}${counted(due, "run")}`;
  const pace =
    schedule.runs_at_once < due ? `, ${schedule.runs_at_once} at once and the rest as runs end` : "";
  const next = schedule.next_tick ? `, at ${minute(schedule.next_tick.starts_at)}` : "";
  const isDropping = options.wait_for_next_tick;
  return [
    isEmpty && h("p", null, "Nothing else is due or queued."),
    waiting > 0 && h("p", null, `Unpausing lets ${counted(waiting, "waiting run")} go on.`),
    updates > 0 && h("p", null, `Updates of ${counted(updates, "asset")} are queued, and may start one run.`),
    due > 0 && [
      h(
        "p",
        null,
        isDropping
          ? `The schedule skips ${runs}, which you can backfill later.`
          : `Unpausing starts ${runs} that the schedule has due${pace}.`,
      ),
      toggle(`Skip what is due, and wait for the next tick${next}`, options, "wait_for_next_tick"),
      !isDropping && comingRuns(schedule.next_runs.slice(0, due), due),
    ],
  ];
}

/**
 * @param {string} dag_id
 * @param {Api["DagPatch"]} patch
 */
export async function setPaused(dag_id, patch) {
  const dag = await call("patch", DAG, { dag_id }, patch);
  toast(`${dag.is_paused ? "Paused" : "Unpaused"} ${dag.dag_display_name}.`);
}

/**
 * Asks first only if that would start something.
 * @param {string} dag_id
 */
export function unpauseDag(dag_id) {
  return atOnce(dag_id, async () => {
    if ((await backlogOf(dag_id)).isEmpty) return setPaused(dag_id, { is_paused: false });
    openDialog(`Unpause ${dag_id}`, (self) => {
      const options = { is_paused: false, wait_for_next_tick: false };
      const preview = previewOf(self, () => dag_id, backlogOf, about({ dag_id }, "dag", "run"));
      return {
        body: () => preview.draw((backlog) => showBacklog(backlog, options)),
        confirm: () => "Unpause",
        isHeld: () => !preview.current(),
        submit: () => setPaused(dag_id, options),
      };
    });
  });
}

/** @param {{dag_id: string, dag_display_name: string, is_paused: boolean}} dag */
export function pauseSwitch({ dag_id, dag_display_name, is_paused }) {
  if (!may("operator"))
    return h("span.tag.nowrap", { class: is_paused ? "trouble" : null }, is_paused ? "paused" : "active");
  const flip = () =>
    is_paused ? unpauseDag(dag_id) : atOnce(dag_id, () => setPaused(dag_id, { is_paused: true }));
  return h("button.switch", {
    type: "button",
    role: "switch",
    "aria-checked": !is_paused,
    "aria-label": `${dag_display_name} is active`,
    title: is_paused ? "Paused. Click to unpause." : "Active. Click to pause.",
    onclick: single(flip),
  });
}
