// Cancelling a run.

import { call, RUN } from "../lib/api.js";
import { runName } from "../parts/runs.js";
import { endRun } from "./ending.js";
import { LISTED } from "./preview.js";

/** @param {import("../parts/runs.js").RunRef} ref */
export function cancelRun({ dag_id, dag_run_id }) {
  const run = { dag_id, dag_run_id };
  endRun(run, {
    title: `Cancel ${runName(dag_run_id)}`,
    confirm: "Stop the run",
    done: "Cancelled the run.",
    state: "failed",
    dryRun: () => call("post", `${RUN}/cancel/dry_run`, { ...run, limit: LISTED }),
    act: () => call("post", `${RUN}/cancel`, run),
  });
}
