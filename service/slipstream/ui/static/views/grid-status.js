// The line below the grid, which says what the pointer or the focus is on.

import { RUN } from "../lib/api.js";
import { component, h, redraw } from "../lib/dom.js";
import { counted, period, took } from "../lib/format.js";
import { about, watch } from "../lib/live.js";
import { facts, stateBadge, time } from "../parts/basics.js";
import { icon } from "../parts/icons.js";
import { runName } from "../parts/runs.js";
import { KIND_ICONS } from "./grid-parts.js";

/** @typedef {{run: import("./grid-data.js").Run, row?: import("./grid-rows.js").Row, state?: string | null}} Spot */

const DWELL_MS = 120; // so that a pointer which passes over cells asks nothing

export function gridLegend() {
  const kinds = Object.entries(KIND_ICONS).map(
    ([kind, name]) => name && h("span.row.tight", null, icon(name), kind.replace("_", "-")),
  );
  return [
    h("span.row.muted", null, "Bars show how long each run took. Runs off the schedule:", kinds),
    h("span.muted.wide", null, "Arrow keys move, and Enter opens."),
  ];
}

/** It takes a key for each cell. */
export const SpotStatus = component((/** @type {import("../lib/dom.js").Self<Spot>} */ self) => {
  const { dag_id, dag_run_id } = self.props.run;
  const task_id = self.props.row?.kind === "group" ? undefined : self.props.row?.id;
  const subject = { dag_id, dag_run_id, task_id };
  let hasDwelt = false;
  const timer = setTimeout(() => {
    hasDwelt = true;
    redraw();
  }, DWELL_MS);
  self.onRemove(() => clearTimeout(timer));
  const which = () => (hasDwelt && task_id ? { ...subject, limit: 1 } : null);
  const instances = watch(self, `${RUN}/taskInstances`, which, about(subject, "task"));

  return () => {
    const { run, row, state } = self.props;
    const first = instances.data?.task_instances[0];
    const isMapped = first && first.map_index >= 0;
    const task = first && !isMapped && first.try_number > 0 ? first : null;
    return facts([
      [
        row ? row.id : "State",
        !row ? stateBadge(run.state) : state === undefined ? "not in this run" : stateBadge(state),
      ],
      ["Run", runName(run.dag_run_id)],
      ["Starts at", time(run.run_after)],
      ["Covers", period(run.data_interval_start, run.data_interval_end)],
      ["Code", `version ${run.version_number}`],
      ["Kind", !row && run.run_type.replace("_", "-")],
      ["Duration", row ? task && took(task) : took(run)],
      ["Tries", task?.try_number],
      ["Mapped", isMapped && counted(instances.data?.total_entries ?? 0, "instance")],
      ["Reason", !isMapped && first?.reason && h(".clip", null, first.reason)],
    ]);
  };
});
