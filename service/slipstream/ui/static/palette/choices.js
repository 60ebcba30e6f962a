// What the palette offers.

import { backfillDag } from "../actions/backfill.js";
import { cancelRun } from "../actions/cancel.js";
import { clear } from "../actions/clear.js";
import { deleteDag, deleteRun } from "../actions/delete.js";
import { mark } from "../actions/mark.js";
import { editNote } from "../actions/note.js";
import { setPaused, unpauseDag } from "../actions/pause.js";
import { triggerDag, triggerLike } from "../actions/trigger.js";
import { go, linkOf, linkTo } from "../lib/router.js";
import { may, prefer, preferences } from "../lib/session.js";
import { ADMIN_PAGES } from "../pages/admin.js";
import { runName, taskName } from "../parts/runs.js";
import { askWhy } from "../parts/why.js";

/** @typedef {import("./places.js").Place} Place */
/**
 * @typedef {object} Choice
 * @property {string} id the same for two that do the same
 * @property {string} label
 * @property {string} [aside]
 * @property {string} [alias] another name by which it is found
 * @property {string} [state]
 * @property {() => unknown} act
 */

const DAG_VIEWS = ["Grid", "Graph", "Runs", "Calendar", "Durations", "Backfills", "Code", "Docs"];

/**
 * @param {string} label
 * @param {string} link
 * @param {Partial<Choice>} [more]
 * @returns {Choice}
 */
export const visit = (label, link, more) => ({ id: link, label, act: () => go(link), ...more });

/**
 * @param {([label: string, act: () => unknown] | false)[]} offered
 * @param {Partial<Choice>} [more]
 * @returns {Choice[]}
 */
const commands = (offered, more) =>
  offered.filter((one) => one !== false).map(([label, act]) => ({ id: label, label, act, ...more }));

/** @param {Place} place */
export function placeChoice(place) {
  const { dag_id, dag_run_id, task_id, map_index = -1 } = place;
  const [label, ...owners] = [
    task_id && taskName({ task_id, map_index }),
    dag_run_id && runName(dag_run_id),
    dag_id,
  ].filter(Boolean);
  return visit(label ?? dag_id, linkOf(place), { aside: owners.reverse().join(" / ") });
}

/** @param {Place | undefined} place */
export function pages(place) {
  const views = (/** @type {Place} */ { dag_id }) =>
    DAG_VIEWS.map((name, index) =>
      visit(name, linkOf({ dag_id }, index ? name.toLowerCase() : ""), { aside: dag_id }),
    );
  return [
    visit("DAGs", linkTo([]), { alias: "home" }),
    visit("Assets", linkTo(["assets"]), { alias: "datasets" }),
    visit("Health", linkTo(["status"]), { alias: "status" }),
    ...ADMIN_PAGES.filter((page) => may(page.role)).map(({ label, path }) =>
      visit(label, linkTo([path]), { alias: path === "tokens" ? "password" : "admin" }),
    ),
    ...(place ? views(place) : []),
  ];
}

export function settings() {
  const { theme, zone } = preferences;
  return commands([
    theme !== "dark" && ["Use the dark theme", () => prefer({ theme: "dark" })],
    theme !== "light" && ["Use the light theme", () => prefer({ theme: "light" })],
    theme !== "auto" && ["Use the system's theme", () => prefer({ theme: "auto" })],
    zone === "UTC"
      ? ["Show times in the local zone", () => prefer({ zone: "local" })]
      : ["Show times in the UTC zone", () => prefer({ zone: "UTC" })],
  ]);
}

/** @param {Api["DagResponse"]} dag */
export function dagActions(dag) {
  const { dag_id } = dag;
  const acts = may("operator") && !dag.is_stale;
  return commands(
    [
      acts && ["Trigger this DAG…", () => triggerDag(dag_id)],
      acts && dag.is_backfillable && ["Backfill this DAG…", () => backfillDag(dag_id)],
      acts && dag.is_paused && ["Unpause this DAG", () => unpauseDag(dag_id)],
      acts && !dag.is_paused && ["Pause this DAG", () => setPaused(dag_id, { is_paused: true })],
      ["Why is this DAG not running?", () => askWhy({ dag_id })],
      may("admin") && ["Delete this DAG…", () => deleteDag(dag_id)],
    ],
    { aside: dag.dag_display_name },
  );
}

/** @param {Api["RunResponse"]} run */
export function runActions(run) {
  const { dag_id, dag_run_id, state, end_date, note } = run;
  const ref = { dag_id, dag_run_id };
  const acts = may("operator");
  return commands(
    [
      acts && ["Clear this run…", () => clear(ref, { onlyFailed: state === "failed" })],
      acts && !end_date && ["Cancel this run…", () => cancelRun(ref)],
      acts && state !== "success" && ["Mark this run as success…", () => mark(ref, "success")],
      acts && state !== "failed" && ["Mark this run as failed…", () => mark(ref, "failed")],
      acts && ["Edit this run's note…", () => editNote(ref, note)],
      acts && ["Trigger with this run's conf…", () => triggerLike(ref)],
      !end_date && ["Why is this run not done?", () => askWhy(ref)],
      acts && state !== "running" && ["Delete this run…", () => deleteRun(ref)],
    ],
    { aside: runName(dag_run_id) },
  );
}

/**
 * @param {import("../parts/runs.js").TaskRef} ref
 * @param {Api["InstanceResponse"] | undefined} task none for all the instances of a mapped task
 */
export function taskActions(ref, task) {
  if (!may("operator")) return [];
  const state = task?.state;
  return commands(
    [
      state === "failed"
        ? ["Retry this task…", () => clear(ref, { downstream: true, onlyFailed: true })]
        : ["Clear this task…", () => clear(ref, { downstream: true })],
      state !== "success" && ["Mark this task as success…", () => mark(ref, "success")],
      state !== "failed" && ["Mark this task as failed…", () => mark(ref, "failed")],
      state !== "skipped" && ["Mark this task as skipped…", () => mark(ref, "skipped")],
      !!task && ["Edit this task's note…", () => editNote(ref, task.note)],
    ],
    { aside: taskName(ref) },
  );
}
