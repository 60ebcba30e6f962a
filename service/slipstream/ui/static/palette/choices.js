// What the palette offers.

import { dagOffers, runOffers, taskOffers } from "../actions/offered.js";
import { go, linkOf, linkTo } from "../lib/router.js";
import { may, prefer, preferences } from "../lib/session.js";
import { ADMIN_PAGES } from "../pages/admin.js";
import { DAG_TABS } from "../pages/dag.js";
import { runName, taskName } from "../parts/runs.js";
import { askWhy } from "../parts/why.js";

/** @typedef {import("../lib/router.js").Place} Place */
/**
 * @typedef {object} Choice
 * @property {string} id the same for two that do the same
 * @property {string} label
 * @property {string} [aside]
 * @property {string} [alias] another name by which it is found
 * @property {string} [state]
 * @property {() => unknown} act
 */

/**
 * @param {string} label
 * @param {string} link
 * @param {Partial<Choice>} [more]
 * @returns {Choice}
 */
export const visit = (label, link, more) => ({ id: link, label, act: () => go(link), ...more });

/**
 * @param {[label: string, act: import("../actions/offered.js").Offer][]} offered
 * @param {Partial<Choice>} [more]
 * @returns {Choice[]}
 */
const commands = (offered, more) =>
  offered.flatMap(([label, act]) => (act ? { id: label, label, act, ...more } : []));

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
    Object.entries(DAG_TABS).map(([tab, [label]]) =>
      visit(label, linkOf({ dag_id }, tab), { aside: dag_id }),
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
    ["Use the dark theme", theme !== "dark" && (() => prefer({ theme: "dark" }))],
    ["Use the light theme", theme !== "light" && (() => prefer({ theme: "light" }))],
    ["Use the system's theme", theme !== "auto" && (() => prefer({ theme: "auto" }))],
    ["Show times in the local zone", zone === "UTC" && (() => prefer({ zone: "local" }))],
    ["Show times in the UTC zone", zone !== "UTC" && (() => prefer({ zone: "UTC" }))],
  ]);
}

/** @param {Api["DagResponse"]} dag */
export function dagActions(dag) {
  const offers = dagOffers(dag);
  return commands(
    [
      ["Trigger this DAG…", offers.trigger],
      ["Backfill this DAG…", offers.backfill],
      ["Unpause this DAG", offers.unpause],
      ["Pause this DAG", offers.pause],
      ["Why is this DAG not running?", () => askWhy({ dag_id: dag.dag_id })],
      ["Delete this DAG…", offers.remove],
    ],
    { aside: dag.dag_display_name },
  );
}

/** @param {Api["RunResponse"]} run */
export function runActions(run) {
  const { dag_id, dag_run_id } = run;
  const offers = runOffers(run);
  return commands(
    [
      ["Clear this run…", offers.clear],
      ["Cancel this run…", offers.cancel],
      ["Mark this run as success…", offers.markAs("success")],
      ["Mark this run as failed…", offers.markAs("failed")],
      ["Edit this run's note…", offers.note],
      ["Trigger with this run's conf…", offers.trigger],
      ["Why is this run not done?", !run.end_date && (() => askWhy({ dag_id, dag_run_id }))],
      ["Delete this run…", offers.remove],
    ],
    { aside: runName(dag_run_id) },
  );
}

/**
 * @param {import("../parts/runs.js").TaskRef} ref
 * @param {Api["InstanceResponse"] | null} task null for all the instances of a mapped task
 */
export function taskActions(ref, task) {
  const offers = taskOffers(ref, task);
  return commands(
    [
      ["Retry this task…", offers.retry],
      ["Clear this task…", offers.clear],
      ["Mark this task as success…", offers.markAs("success")],
      ["Mark this task as failed…", offers.markAs("failed")],
      ["Mark this task as skipped…", offers.markAs("skipped")],
      ["Edit this task's note…", offers.note],
    ],
    { aside: taskName(ref) },
  );
}
