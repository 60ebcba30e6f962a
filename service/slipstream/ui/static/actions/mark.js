// Setting the state of a run or of tasks by hand.

import { call, RUN, TASK } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { openDialog } from "../parts/dialogs.js";
import { refOf } from "../parts/runs.js";
import { toast } from "../parts/toasts.js";
import { endRun } from "./ending.js";
import {
  cutShortWarning,
  instanceList,
  LISTED,
  nameOf,
  noReach,
  previewOf,
  reachToggles,
  stopWarning,
  tasks,
  withinReach,
} from "./preview.js";

/** @typedef {import("../parts/runs.js").RunRef} RunRef */
/** @typedef {import("../parts/runs.js").TaskRef} TaskRef */
/** @typedef {"success" | "failed" | "skipped"} State */

/**
 * @param {RunRef | TaskRef} ref
 * @param {State} state a run cannot be skipped
 */
export function mark(ref, state) {
  if ("task_id" in ref) markTask(refOf(ref), state);
  else if (state !== "skipped") markRun({ dag_id: ref.dag_id, dag_run_id: ref.dag_run_id }, state);
}

/**
 * @param {RunRef} run
 * @param {"success" | "failed"} state
 */
function markRun(run, state) {
  endRun(run, {
    title: `Mark ${nameOf(run)} as ${state}`,
    confirm: `Mark the run as ${state}`,
    done: `Marked the run as ${state}.`,
    state,
    dryRun: () => call("patch", `${RUN}/dry_run`, { ...run, limit: LISTED }, { state }),
    act: () => call("patch", RUN, run, { state }),
  });
}

/**
 * @param {Api["Marking"]} marking
 * @param {State} state
 */
function show(marking, state) {
  const { task_instances, total_entries, resumed, total_resumed } = marking;
  if (!total_entries) return h("p.muted", null, `Nothing would change: the state is already ${state}.`);
  return [
    h("p", null, `${tasks(total_entries)} will be marked as ${state}.`),
    instanceList("Tasks to mark", task_instances, total_entries),
    total_resumed > 0 && h("p", null, `That frees ${tasks(total_resumed)} to run again.`),
    instanceList("Tasks that are freed", resumed, total_resumed),
    stopWarning([...task_instances, ...resumed]),
    cutShortWarning(marking, "Retry the run to complete it."),
  ];
}

/**
 * @param {TaskRef} task
 * @param {State} new_state
 */
function markTask(task, new_state) {
  openDialog(`Mark ${nameOf(task)} as ${new_state}`, (self) => {
    const options = { ...noReach(), new_state };
    const dryRun = () => call("patch", `${TASK}/dry_run`, { ...task, limit: LISTED }, options);
    const preview = previewOf(self, () => options, dryRun, withinReach(task, options));
    return {
      body: () => [
        h(".row.action-options", null, reachToggles(options, true)),
        preview.draw((marking) => show(marking, new_state)),
      ],
      confirm() {
        const marking = preview.latest();
        return marking ? `Mark ${tasks(marking.total_entries)} as ${new_state}` : "Mark";
      },
      isHeld: () => !preview.current()?.total_entries,
      isDangerous: new_state === "failed",
      async submit() {
        const { total_entries } = await call("patch", TASK, { ...task, limit: 0 }, options);
        toast(`Marked ${tasks(total_entries)} as ${new_state}.`);
      },
    };
  });
}
