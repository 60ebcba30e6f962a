// Deleting a run or a DAG.

import { call, DAG, RUN } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { about, watch } from "../lib/live.js";
import { go, linkOf, linkTo } from "../lib/router.js";
import { loaded, notice } from "../parts/basics.js";
import { openDialog } from "../parts/dialogs.js";
import { bound, field } from "../parts/forms.js";
import { runName } from "../parts/runs.js";
import { toast } from "../parts/toasts.js";
import { tasks } from "./preview.js";

/** @param {import("../parts/runs.js").RunRef} ref */
export function deleteRun({ dag_id, dag_run_id }) {
  const run = { dag_id, dag_run_id };
  openDialog(`Delete ${runName(dag_run_id)}`, (self) => {
    const instances = watch(self, `${RUN}/taskInstances`, () => ({ ...run, limit: 1 }));
    return {
      body: () =>
        loaded(instances, ({ total_entries }) => [
          h(
            "p",
            null,
            `This deletes the run and its ${tasks(total_entries ?? 0)}, with their logs and XComs.`,
          ),
          h("p", null, "It cannot be undone, and the schedule does not make the run again."),
        ]),
      confirm: () => "Delete the run",
      isHeld: () => !instances.data,
      isDangerous: true,
      async submit() {
        await call("delete", RUN, run);
        toast(`Deleted ${runName(dag_run_id)}.`);
        go(linkOf({ dag_id }));
      },
    };
  });
}

/** @param {string} dag_id */
export function deleteDag(dag_id) {
  openDialog(`Delete ${dag_id}`, (self) => {
    const dag = watch(self, DAG, () => ({ dag_id }));
    const runs = watch(self, `${DAG}/dagRuns`, () => ({ dag_id, limit: 1 }), about({ dag_id }, "run"));
    const typed = { id: "" };
    return {
      body: () => [
        loaded(runs, ({ total_entries }) =>
          h(
            "p",
            null,
            `This deletes the DAG and its ${counted(total_entries ?? 0, "run")}, with their logs and XComs. It cannot be undone.`,
          ),
        ),
        dag.data?.is_stale === false &&
          notice(
            "warning",
            `${dag.data.relative_fileloc} still defines it, so it will come back as a new DAG, with no history.`,
          ),
        field(
          "Type the DAG's id to confirm",
          h("input", { autocomplete: "off", autocapitalize: "off", ...bound(typed, "id") }),
          h("code", null, dag_id),
        ),
      ],
      confirm: () => "Delete the DAG",
      isHeld: () => !runs.data || typed.id.trim().normalize() !== dag_id.normalize(),
      isDangerous: true,
      async submit() {
        await call("delete", DAG, { dag_id });
        toast(`Deleted ${dag_id}.`);
        go(linkTo([]));
      },
    };
  });
}
