// How long a DAG's last runs and their tasks took, so that one sees what has become slow.

import { DAG } from "../lib/api.js";
import { component, h } from "../lib/dom.js";
import { counted, figure, minute, span } from "../lib/format.js";
import { about, watch } from "../lib/live.js";
import { remembered } from "../lib/remembered.js";
import { linkOf, queried } from "../lib/router.js";
import { preferences } from "../lib/session.js";
import { card, empty, facts, loaded, pager, paging, table } from "../parts/basics.js";
import { searchFilter, selectFilter } from "../parts/filters.js";
import { runName } from "../parts/runs.js";
import { runCount, runCountChoice } from "./run-count.js";

/** @typedef {{seconds: number | null, failed: boolean, name: string, href: string}} Point */

// A change counts if it is both this share of the median and this many seconds.
const NOTABLE_SHARE = 0.25;
const NOTABLE_SECONDS = 1;

/** @param {number[]} values */
function medianOf(values) {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

/**
 * A bar for each run, on a scale of their own, and a line at the median.
 * @param {Point[]} points
 * @param {number} median
 * @param {boolean} isSmall small ones are too many to be stops for Tab
 */
function chart(points, median, isSmall) {
  const longest = Math.max(median, ...points.map(({ seconds }) => seconds ?? 0)) || 1;
  const bars = points.map(({ seconds, failed, name, href }) =>
    seconds === null
      ? h("span")
      : h("a", {
          href,
          title: `${name}: ${failed ? "failed after " : ""}${span(seconds)}`,
          tabindex: isSmall ? -1 : null,
          "data-state": failed ? "failed" : "success",
          style: { "--share": String(seconds / longest) },
        }),
  );
  return h(".trend", { class: isSmall && "small", style: { "--median": String(median / longest) } }, bars);
}

/** @param {Api["TaskDurations"]} task */
function change({ median, recent_median }) {
  const more = (recent_median ?? median) - median;
  if (!median || Math.abs(more) < Math.max(NOTABLE_SECONDS, NOTABLE_SHARE * median)) return "";
  const share = `${figure(Math.round((100 * Math.abs(more)) / median))}%`;
  return more > 0 ? h("span.tag.trouble", null, `${share} slower`) : h("span.tag", null, `${share} faster`);
}

/**
 * @param {string} dag_id
 * @param {Api["DatedRun"][]} runs
 */
function runTrend(dag_id, runs) {
  const points = runs.map(({ dag_run_id, duration, state }) => ({
    seconds: duration,
    failed: state === "failed",
    name: runName(dag_run_id),
    href: linkOf({ dag_id, dag_run_id }),
  }));
  const all = points.flatMap(({ seconds }) => seconds ?? []);
  if (!all.length) return empty("No run has ended yet.", "Durations appear here as runs end.");
  const good = points.flatMap(({ seconds, failed }) => (failed ? [] : (seconds ?? [])));
  const median = medianOf(good.length ? good : all);
  const dates = [runs[0], runs[runs.length - 1]].map((run) => h("span", null, minute(run.date)));
  return h(
    ".stack.padded",
    null,
    facts([
      ["Median (dashed)", span(median)],
      ["Last", span(all[all.length - 1])],
      ["Longest", span(Math.max(...all))],
      ["Failed", `${points.filter(({ failed }) => failed).length} of ${counted(runs.length, "run")}`],
    ]),
    h("div", null, chart(points, median, false), h(".row.spread.hint", null, dates)),
  );
}

/**
 * @param {string} dag_id
 * @param {Api["Durations"]} durations
 */
function taskTrends(dag_id, { runs, tasks }) {
  if (!tasks.length) return empty(queried("q") ? "No task that ran matches the search." : "No task has run.");
  const names = runs.map((run) => runName(run.dag_run_id));
  /** @param {Api["TaskDurations"]} task */
  const trend = ({ task_id, seconds, failed_in, median }) => {
    const points = runs.map(({ dag_run_id }, at) => ({
      seconds: seconds[at],
      failed: failed_in.includes(at),
      name: names[at],
      href: linkOf({ dag_id, dag_run_id, task_id }),
    }));
    return chart(points, median, true);
  };
  return table(
    [
      { title: "Task", show: (task) => h(".row", null, h("span.strong", null, task.task_id), change(task)) },
      { title: "Median", class: "number", show: (task) => span(task.median) },
      {
        title: "Last 5 runs",
        class: "wide number",
        show: ({ recent_median }) => recent_median !== null && span(recent_median),
      },
      { title: "Failures", class: "wide number", show: (task) => task.failed_in.length || "" },
      { title: "Oldest to newest", class: "trend-column", show: trend },
    ],
    tasks,
    (task) => task.task_id,
  );
}

export const Durations = component((/** @type {import("../pages/dag.js").OfDag} */ self) => {
  const { dag_id } = self.props.dag;
  const values = () => ({
    dag_id,
    runs: runCount(),
    search: queried("q").trim() || null,
    order_by: queried("order") || null,
    ...paging(),
  });
  const durations = watch(self, `${DAG}/durations`, values, about({ dag_id }, "run"));
  const trends = remembered((/** @type {Api["Durations"]} */ data, /** @type {string} */ _zone) => [
    runTrend(dag_id, data.runs),
    taskTrends(dag_id, data),
  ]);

  return () =>
    loaded(durations, (data) => {
      const [ofRuns, ofTasks] = trends(data, preferences.zone);
      const tools = [
        searchFilter("Search tasks"),
        selectFilter("Order", "order", [
          ["", "Slowest first"],
          ["growth", "Most slowed first"],
        ]),
      ];
      return h(
        ".stack",
        null,
        card("Run durations", runCountChoice(), ofRuns),
        data.runs.length > 0 && card("Task durations", tools, ofTasks, pager(data.total_entries)),
      );
    });
});
