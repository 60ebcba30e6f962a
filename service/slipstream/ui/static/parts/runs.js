// How runs and task instances are named and listed.

import { h } from "../lib/dom.js";
import { minute, period, took } from "../lib/format.js";
import { linkOf } from "../lib/router.js";
import { stateBadge, table, time } from "./basics.js";

/** @typedef {{dag_id: string, dag_run_id: string}} RunRef */
/** @typedef {RunRef & {task_id: string, map_index: number}} TaskRef */

/**
 * The ids alone, since the API refuses a parameter that it does not know.
 * @param {TaskRef} task
 * @returns {TaskRef}
 */
export const refOf = ({ dag_id, dag_run_id, task_id, map_index }) => ({
  dag_id,
  dag_run_id,
  task_id,
  map_index,
});

/**
 * A generated id is long, and says no more than its kind and its time.
 * @param {string} id
 */
export function runName(id) {
  const [, kind, when] =
    /^(scheduled|manual|backfill|(?:asset|dataset)_triggered)__(\d{4}-[\d-]+T[\d:.]+\+00:00)/.exec(id) ?? [];
  return kind && Date.parse(when) ? `${kind.replace(/_triggered/, "")} · ${minute(when)}` : id;
}

/** @param {{task_id: string, task_display_name?: string, map_index: number, rendered_map_index?: string | null}} task */
export function taskName({ task_id, task_display_name, map_index, rendered_map_index }) {
  return (task_display_name ?? task_id) + (map_index >= 0 ? ` [${rendered_map_index ?? map_index}]` : "");
}

/** @param {Api["RunResponse"]} run */
export const covers = (run) => period(run.data_interval_start, run.data_interval_end);

/** @param {Api["RunResponse"][]} runs */
export function runTable(runs) {
  return table(
    [
      { title: "State", show: (run) => stateBadge(run.state) },
      {
        title: "Run",
        show: (run) => h("a.strong", { href: linkOf(run), title: run.dag_run_id }, runName(run.dag_run_id)),
      },
      { title: "Starts at", class: "wide", show: (run) => time(run.run_after) },
      { title: "Covers", class: "wide nowrap", show: covers },
      { title: "Duration", class: "number", show: took },
      { title: "By", class: "wide muted", show: (run) => run.triggering_user_name },
      { title: "Note", class: "wide fill muted", show: (run) => h(".clip", null, run.note ?? run.reason) },
    ],
    runs,
    (run) => run.dag_run_id,
  );
}

/** @param {Api["InstanceResponse"][]} instances */
export function instanceTable(instances) {
  return table(
    [
      { title: "State", show: (task) => stateBadge(task.state) },
      { title: "Task", show: (task) => h("a.strong", { href: linkOf(task) }, taskName(task)) },
      { title: "Operator", class: "wide muted nowrap", show: (task) => task.operator_name },
      {
        title: "Started",
        class: "wide",
        show: (task) => task.try_number > 0 && time(task.start_date, "second"),
      },
      { title: "Duration", class: "number", show: (task) => task.try_number > 0 && took(task) },
      { title: "Tries", class: "wide number", show: (task) => task.try_number || "" },
      {
        title: "Reason",
        class: "wide fill muted",
        show: (task) => h(".clip", { title: task.reason }, task.reason ?? task.note),
      },
    ],
    instances,
    (task) => task.id,
  );
}
