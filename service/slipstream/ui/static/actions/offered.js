// Which actions a DAG, a run or a task allows to this user, for its page and for the palette.
// Each is a function, or false where it is not on offer.

import { may } from "../lib/session.js";
import { backfillDag, mayBackfill } from "./backfill.js";
import { cancelRun } from "./cancel.js";
import { clear } from "./clear.js";
import { deleteDag, deleteRun } from "./delete.js";
import { mark } from "./mark.js";
import { editNote } from "./note.js";
import { setPaused, unpauseDag } from "./pause.js";
import { triggerDag, triggerLike } from "./trigger.js";

/** @typedef {(() => unknown) | false} Offer */

/** @param {Api["DagResponse"]} dag */
export function dagOffers(dag) {
  const { dag_id, is_paused } = dag;
  const acts = may("operator") && !dag.is_stale;
  return {
    trigger: acts && (() => triggerDag(dag_id)),
    backfill: mayBackfill(dag) && (() => backfillDag(dag_id)),
    unpause: acts && is_paused && (() => unpauseDag(dag_id)),
    pause: acts && !is_paused && (() => setPaused(dag_id, { is_paused: true })),
    remove: may("admin") && (() => deleteDag(dag_id)),
  };
}

/** @param {Api["RunResponse"]} run */
export function runOffers({ dag_id, dag_run_id, state, end_date }) {
  const [ref, acts] = [{ dag_id, dag_run_id }, may("operator")];
  return {
    cancel: acts && !end_date && (() => cancelRun(ref)),
    retry: acts && state === "failed" && (() => clear(ref, { onlyFailed: true })),
    clear: acts && (() => clear(ref, { onlyFailed: state === "failed" })),
    markAs: (/** @type {"success" | "failed"} */ to) => acts && state !== to && (() => mark(ref, to)),
    note: acts && (() => editNote(ref)),
    trigger: acts && (() => triggerLike(ref)),
    remove: acts && state !== "running" && (() => deleteRun(ref)),
  };
}

/**
 * @param {import("../parts/runs.js").TaskRef} ref
 * @param {Api["InstanceResponse"] | null} task null for all the instances of a mapped task
 */
export function taskOffers(ref, task) {
  const [state, acts] = [task?.state, may("operator")];
  const isUndone = state === "failed" || !!task?.cut_short;
  // The skip of a task that was cut short counts only once somebody has marked it so.
  const settled = task?.cut_short && state === "skipped" ? null : state;
  return {
    retry: acts && isUndone && (() => clear(ref, { downstream: true, onlyFailed: true })),
    clear: acts && !isUndone && (() => clear(ref, { downstream: true })),
    markAs: (/** @type {import("./mark.js").State} */ to) => acts && settled !== to && (() => mark(ref, to)),
    note: acts && task !== null && (() => editNote(ref)),
  };
}
