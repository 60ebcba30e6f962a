// A DAG's last runs side by side, with the state of each task in each.

import { component, h } from "../lib/dom.js";
import { remembered } from "../lib/remembered.js";
import { linkHere, queried } from "../lib/router.js";
import { may } from "../lib/session.js";
import { button, card, empty, loaded, notice, PAGE_SIZE, paging, time } from "../parts/basics.js";
import { searchFilter, selectFilter } from "../parts/filters.js";
import { icon } from "../parts/icons.js";
import { watchGrid } from "./grid-data.js";
import { foldAll, shownRows, startsFolded } from "./grid-rows.js";
import { GridTable } from "./grid-table.js";
import { runCount, runCountChoice } from "./run-count.js";

/** @type {[string, string][]} */
const STATES = [
  ["", "All runs"],
  ["failed", "Failed runs"],
  ["running", "Running runs"],
  ["queued", "Queued runs"],
  ["success", "Successful runs"],
];

const pagesBack = () => paging().offset / PAGE_SIZE;

/** @param {Api["DagDetails"]} dag */
function howOneStarts(dag) {
  const due = dag.next_dagrun_run_after;
  if (dag.is_stale) return "None can start, since its file no longer defines it.";
  if (dag.is_paused) return "The DAG is paused, and none starts until it is unpaused.";
  if (due) return ["The first starts at ", time(due), " (", time(due, "relative"), ")."];
  if (dag.asset_expression) return "One starts when the assets that it waits for are updated.";
  return may("operator") ? "Press Trigger to start one." : "One starts when an operator triggers it.";
}

/** @param {Api["DagDetails"]} dag */
function noRuns(dag) {
  if (!queried("state") && !pagesBack()) return notice("info", "No run yet. ", howOneStarts(dag));
  const all = h("a", { href: linkHere({ state: null, page: null }) }, "Show the newest runs");
  return notice("info", pagesBack() ? "There are no older runs. " : "No run has this state. ", all);
}

/** @param {boolean} hasOlder */
function pages(hasOlder) {
  const page = pagesBack() + 1;
  const step = (/** @type {number} */ to, /** @type {import("../lib/dom.js").Child[]} */ ...label) =>
    h("a.button", { href: linkHere({ page: to > 1 ? to : null }) }, label);
  return [
    hasOlder && step(page + 1, icon("left"), "Older"),
    page > 1 && step(page - 1, "Newer", icon("right")),
  ];
}

export const Grid = component((/** @type {import("../pages/dag.js").OfDag} */ self) => {
  const { dag_id } = self.props.dag;
  const current = watchGrid(self, dag_id, () => ({
    limit: runCount(),
    offset: runCount() * pagesBack(),
    state: queried("state") || null,
  }));
  const rowsOf = remembered((/** @type {Api["GridRow"][]} */ all, /** @type {string} */ _search) =>
    shownRows(all),
  );

  return () => {
    const grid = current();
    const canFold = !queried("q") && grid.data?.rows.some((row) => row.kind === "group");
    const tools = [
      searchFilter("Search tasks"),
      selectFilter("Run state", "state", STATES),
      canFold &&
        button(startsFolded() ? "Unfold all" : "Fold all", { onclick: () => foldAll(!startsFolded()) }),
      runCountChoice(),
      pages(grid.data?.has_older ?? false),
    ];
    const content = loaded(grid, (data) => {
      const rows = rowsOf(data.rows, location.search);
      return [
        !data.runs.length && noRuns(self.props.dag),
        rows.length + data.runs.length > 0 && GridTable({ dag_id, data, rows, count: runCount() }),
        !rows.length && empty(data.rows.length ? "No task matches the search." : "This DAG has no tasks."),
      ];
    });
    return card("Runs and tasks", tools, content);
  };
});
