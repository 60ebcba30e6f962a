// Having tasks run again.

import { call, DAG } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { openDialog } from "../parts/dialogs.js";
import { toggle } from "../parts/forms.js";
import { toast } from "../parts/toasts.js";
import {
  cutShortWarning,
  instanceList,
  LISTED,
  nameOf,
  newestCodeError,
  noReach,
  previewOf,
  reachToggles,
  stopWarning,
  tasks,
  withinReach,
} from "./preview.js";

/** @param {Api["ClearResponse"]} affected */
const countOf = (affected) => affected.total_entries + affected.total_added;

/**
 * @param {Api["ClearResponse"]} affected
 * @param {boolean} onlyFailed
 */
function show(affected, onlyFailed) {
  const { task_instances, total_entries, added, total_added, removed, total_removed } = affected;
  if (!countOf(affected))
    return h(
      "p.muted",
      null,
      onlyFailed
        ? "None of these tasks has failed. Untick “Only failed” to clear them."
        : "There is nothing to clear.",
    );
  const names = [...new Set(added.map((task) => task.task_id))].join(", ");
  return [
    total_entries > 0 &&
      h("p", null, `${tasks(total_entries)} will run again. The logs of earlier tries are kept.`),
    instanceList("Tasks to clear", task_instances, total_entries),
    total_added > 0 &&
      h(
        "p",
        null,
        `The newest code adds ${tasks(total_added)}: ${names}${total_added > added.length ? "…" : "."}`,
      ),
    total_removed > 0 && h("p", null, `The newest code no longer has ${tasks(total_removed)}.`),
    instanceList("Tasks to remove", removed, total_removed),
    stopWarning([...task_instances, ...removed]),
    cutShortWarning(affected, "Tick “All that was cut short” to run them too."),
  ];
}

/**
 * @param {import("../parts/runs.js").RunRef | import("../parts/runs.js").TaskRef} ref an index of -1 means all
 * @param {{downstream?: boolean, onlyFailed?: boolean}} [atFirst]
 */
export function clear(ref, { downstream = false, onlyFailed = false } = {}) {
  const { dag_id, dag_run_id } = ref;
  const task_ids = "task_id" in ref ? [[ref.task_id, ref.map_index]] : null;
  openDialog(`Clear ${nameOf(ref)}`, (self) => {
    const options = {
      ...noReach(),
      include_downstream: downstream,
      only_failed: onlyFailed,
      include_cut_short: onlyFailed,
      run_on_latest_version: true,
    };
    const send = (/** @type {boolean} */ dry_run) =>
      call(
        "post",
        `${DAG}/clearTaskInstances`,
        { dag_id, limit: dry_run ? LISTED : 0 },
        { ...options, dag_run_id, task_ids, dry_run },
      );
    const preview = previewOf(
      self,
      () => options,
      () => send(true),
      (change) => change.type === "import_error" || withinReach(ref, options)(change),
    );
    return {
      body: () => [
        h(
          ".row.action-options",
          null,
          reachToggles(options, task_ids !== null),
          toggle("Only failed", options, "only_failed"),
          task_ids !== null && toggle("All that was cut short", options, "include_cut_short"),
        ),
        toggle("Use the newest code, not the version that the run has", options, "run_on_latest_version"),
        preview.draw((affected) => [newestCodeError(affected), show(affected, options.only_failed)]),
      ],
      confirm() {
        const affected = preview.latest();
        return affected ? `Clear ${tasks(countOf(affected))}` : "Clear";
      },
      isHeld() {
        const affected = preview.current();
        return !affected || !countOf(affected) || !!affected.newest_code_problem;
      },
      confirmsOnEnter: true,
      submit: async () => toast(`Cleared ${tasks(countOf(await send(false)))}.`),
    };
  });
}
