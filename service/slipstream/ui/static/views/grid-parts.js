// The grid's header, with a bar for each run, and its rows.

import { h } from "../lib/dom.js";
import { elapsed, minute, span, stateName } from "../lib/format.js";
import { linkOf } from "../lib/router.js";
import { icon } from "../parts/icons.js";
import { runName } from "../parts/runs.js";
import { toggleGroup } from "./grid-rows.js";

/** @typedef {import("./grid-data.js").GridData} GridData */
/** @typedef {import("./grid-data.js").Run} Run */
/** @typedef {import("./grid-rows.js").Row} Row */

export const NAMES = -1; // the column of the tasks' names
const LABEL_WIDTH = 84;
/** @type {Record<string, import("../parts/icons.js").IconName | undefined>} */
export const KIND_ICONS = { manual: "play", backfill: "calendar", asset_triggered: "right" };

/** @param {number} runs how many may be shown */
export const columnWidth = (runs) => (runs > 50 ? 16 : runs > 25 ? 20 : 26);

/**
 * @param {Run[]} runs
 * @param {number} at
 */
const startsVersion = (runs, at) => at > 0 && runs[at].version_number !== runs[at - 1].version_number;

/**
 * Null if the task has not started, and undefined if the run lacks it.
 * @param {GridData} data
 * @param {Run} run
 * @param {Row} row
 */
export const stateAt = (data, run, row) => data.letters[run.cells[row.position]];

/**
 * Labels for some of the columns, counted from the newest. A day is named once, and times only if they differ.
 * @param {Run[]} runs
 * @param {number} width
 */
function dateLabels(runs, width) {
  const every = Math.ceil(LABEL_WIDTH / width);
  const dates = runs.map((run) => minute(run.date).split(" "));
  const isDaily = new Set(dates.map(([day]) => day)).size > runs.length / 2;
  let lastDay = "";
  return dates.map(([day, time], at) => {
    const fromNewest = runs.length - 1 - at;
    if (fromNewest % every || (fromNewest && at < every - 1)) return null;
    const lines = [day !== lastDay && day, !isDaily && time].filter(Boolean);
    lastDay = day;
    return lines.join("\n") || time;
  });
}

/**
 * @param {GridData} data
 * @param {number} width of a column
 * @param {number | null} tabStop the column that Tab leads to, if that is in this row
 */
export function gridHeader({ runs }, width, tabStop) {
  const longest = Math.max(0, ...runs.map((run) => elapsed(run) ?? 0));
  const labels = dateLabels(runs, width);
  const bars = runs.map((run, at) => {
    const kind = KIND_ICONS[run.run_type];
    const props = {
      href: linkOf(run),
      tabindex: at === tabStop ? 0 : -1,
      "aria-label": `${runName(run.dag_run_id)}: ${run.state}`,
      "data-state": run.state,
      style: { "--share": String(longest && (elapsed(run) ?? 0) / longest) },
    };
    const isNew = startsVersion(runs, at);
    return h(
      ".grid-run",
      { key: run.dag_run_id, role: "columnheader", "data-column": at, class: isNew && "new-version" },
      labels[at] && h("span.grid-date", { class: (at + 1) * width < LABEL_WIDTH && "rightward" }, labels[at]),
      isNew && h("span.grid-version", null, `v${run.version_number}`),
      h("a", props, h("span.grid-bar"), h("span.grid-kind", null, kind && icon(kind))),
    );
  });
  const scale = [h("span.unseen", null, "Task"), longest > 0 && h("span.grid-scale", null, span(longest))];
  return h(
    ".grid-head",
    { key: "head", role: "row", "aria-rowindex": 1, "data-row": -1 },
    h(".grid-name", { role: "columnheader" }, scale),
    bars,
  );
}

/**
 * @param {string} dag_id
 * @param {Row} row
 * @param {number} tabindex
 */
function rowName(dag_id, row, tabindex) {
  const name = [
    h("span.clip", null, row.name),
    row.kind === "mapped" && h("span.muted.nowrap", { title: "Mapped" }, "[ ]"),
    row.is_gone && h("span.tag.nowrap", null, "removed"),
  ];
  const props = { tabindex, title: row.id, style: { "--depth": String(row.depth) } };
  if (row.kind !== "group")
    return h("a.plain", { ...props, href: linkOf({ dag_id }, "durations", { q: row.id }) }, name);
  const folding = { type: "button", "aria-expanded": row.isOpen, onclick: () => toggleGroup(row.id) };
  return h("button.strong", { ...props, ...folding }, icon(row.isOpen ? "down" : "right"), name);
}

/**
 * @param {string} dag_id
 * @param {GridData} data
 * @param {Row} row
 * @param {number} index among the rows shown
 * @param {number | null} tabStop
 */
export function gridRow(dag_id, data, row, index, tabStop) {
  const task_id = row.kind === "group" ? null : row.id;
  const cells = data.runs.map((run, at) => {
    const state = stateAt(data, run, row);
    const isAbsent = state === undefined;
    const link = h("a", {
      href: linkOf({ dag_id, dag_run_id: run.dag_run_id, task_id: isAbsent ? null : task_id }),
      tabindex: at === tabStop ? 0 : -1,
      "aria-label": `${row.id}: ${isAbsent ? "not in this run" : stateName(state)}`,
      "data-state": isAbsent ? null : (state ?? "none"),
    });
    const look = startsVersion(data.runs, at) ? "grid-cell new-version" : "grid-cell";
    return h("div", { key: run.dag_run_id, class: look, role: "gridcell", "data-column": at }, link);
  });
  const name = rowName(dag_id, row, tabStop === NAMES ? 0 : -1);
  return h(
    ".grid-row",
    {
      key: row.key,
      role: "row",
      class: row.isOpen && "open",
      "aria-rowindex": index + 2,
      "data-row": index,
      style: { "--row": String(index) },
    },
    h(".grid-name", { role: "rowheader", "data-column": NAMES }, name),
    cells,
  );
}
